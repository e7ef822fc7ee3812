"""`parapet bundle`: sign a policy folder, check a signed one, or send it to the control plane."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from parapet.cli._options import (
    add_transform,
    duration,
)
from parapet.cli._output import inert
from parapet.control import bundle as bundles
from parapet.control.bundle import Supplied
from parapet.control.keys import load_private, load_trusted
from parapet.errors import ParapetError
from parapet.policy.load.folder import read_folder

TOKEN_VARIABLE = "PARAPET_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    build = actions.add_parser("build", help="check a policy folder, and sign it")
    build.set_defaults(action=_build)
    build.add_argument("folder", type=Path, metavar="DIR")
    build.add_argument(
        "--key", type=Path, action="append", required=True, help="the signing key; repeat while rotating"
    )
    build.add_argument("--out", type=Path, required=True, metavar="FILE")
    build.add_argument(
        "--serial", type=int, help="higher than any before, below 2**53 (default: the time in microseconds)"
    )
    build.add_argument(
        "--expires", type=duration, default=bundles.DEFAULT_LIFETIME, metavar="AFTER", help="default: 90d"
    )
    add_transform(build, "one that the application supplies")
    build.add_argument(
        "--kind",
        type=_kind,
        action="append",
        default=[],
        metavar="CATEGORY:KIND",
        help="one that the application's scanners find, such as pii:name",
    )

    verify = actions.add_parser("verify", help="check a bundle's signature, audience, expiry and policies")
    verify.set_defaults(action=_verify)
    verify.add_argument("file", type=Path, metavar="FILE")
    verify.add_argument("--public-key", type=Path, action="append", required=True, metavar="PUB")
    for each in (build, verify):
        each.add_argument("--audience", default=bundles.DEFAULT_AUDIENCE, help="default: %(default)s")

    publish = actions.add_parser(
        "publish",
        help="send a bundle to the control plane",
        epilog=f"The token is read from {TOKEN_VARIABLE}.",
    )
    publish.set_defaults(action=_publish)
    publish.add_argument("file", type=Path, metavar="FILE")
    publish.add_argument("--url", default="http://127.0.0.1:8700", help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    print(inert(args.action(args)))
    return 0


def _build(args: argparse.Namespace) -> str:
    if args.serial is not None and not 1 <= args.serial < 2**53:
        raise ParapetError("--serial must be from 1 to below 2**53")
    keys = [load_private(key) for key in args.key]
    if args.out.exists() and any(args.out.samefile(key) for key in args.key):
        raise ParapetError(f"{args.out} is the signing key: choose another --out")
    if not args.out.parent.is_dir() or args.out.is_dir():
        raise ParapetError(f"{args.out} must name a file in a folder that exists")
    kinds = {category: [kind for of, kind in args.kind if of == category] for category, _ in args.kind}
    supplied = Supplied(transforms=args.transform, kinds=kinds)
    files = read_folder(args.folder)
    supplied.load(files, str(args.folder))
    bundle = bundles.sign(
        files, keys, audience=args.audience, serial=args.serial, lifetime=args.expires, supplied=supplied
    )
    bundles.write(args.out, bundle)
    return f"Wrote {args.out}\n{_describe(bundle)}"


def _verify(args: argparse.Namespace) -> str:
    origin = str(args.file)
    bundle = bundles.verify(bundles.read(args.file), load_trusted(args.public_key), origin)
    bundle.require(origin, audience=args.audience)
    bundle.supplied.load(bundle.files, origin)
    return f"Verified {origin}\n{_describe(bundle)}"


def _publish(args: argparse.Namespace) -> str:
    from parapet.control.client import PlaneClient

    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable() and token):
        raise ParapetError(f"set {TOKEN_VARIABLE} to a token from `parapet token issue NAME --publish`")
    envelope = bundles.read(args.file)
    bundles.check_form(envelope, str(args.file))  # A slip must not send the signing key to the server.
    try:
        http = PlaneClient(args.url, timeout=120)
    except ValueError as error:
        raise ParapetError(str(error)) from None
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    reply = http.request("POST", "/v1/operator/bundles", headers, envelope)
    http.close()
    try:
        answer = json.loads(reply.body)
    except (ValueError, RecursionError):
        answer = None
    match reply.status, answer:
        case 200, {"audience": str(audience), "serial": int(serial)}:
            return f'Published serial {serial} to the audience "{audience}".'
        case _, {"detail": str(detail)}:
            raise ParapetError(f"the control plane answered with status {reply.status}: {detail}")
    raise ParapetError(f"{http.url} answered with status {reply.status}, and not as a control plane does")


def _describe(bundle: bundles.Bundle) -> str:
    facts = {
        "audience": bundle.audience,
        "serial": bundle.serial,
        "expires": bundle.expires.isoformat(),
        "digest": bundle.digest,
        "files": ", ".join(bundle.files),
    }
    return "\n".join(f"  {name:9}{value}" for name, value in facts.items())


def _kind(text: str) -> tuple[str, str]:
    category, _, kind = text.partition(":")
    if category not in ("pii", "secret") or not kind:
        raise argparse.ArgumentTypeError("write pii:KIND or secret:KIND")
    return category, kind
