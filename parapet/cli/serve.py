"""`parapet serve`: run the control plane."""

from __future__ import annotations

import argparse
import os
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from parapet.cli._options import (
    add_server_store,
    duration,
    open_plane,
)
from parapet.cli._output import print_json
from parapet.control.keys import load_public
from parapet.errors import ParapetError
from parapet.http import check_url, is_loopback
from parapet.lazy import require_extra
from parapet.server.rate_limit import DEFAULT_RATE

if TYPE_CHECKING:
    from parapet.server.console.company_sign_in import CompanySignIn
    from parapet.server.webhooks import Webhook

# Not options, since a chat's webhook address is a secret too, and a command line shows in `ps`.
WEBHOOK_URL, WEBHOOK_SECRET = "PARAPET_WEBHOOK_URL", "PARAPET_WEBHOOK_SECRET"
CLIENT_SECRET = "PARAPET_OIDC_CLIENT_SECRET"
_CLAIMS = ("user", "tenant", "roles", "groups")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--public-key",
        type=Path,
        action="append",
        default=[],
        metavar="PUB",
        help="a key whose bundles may be published; repeat while rotating",
    )
    add_server_store(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8700, help="0 picks a free one (default: %(default)s)")
    parser.add_argument(
        "--tls-cert", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain"
    )
    parser.add_argument("--tls-key", type=Path, metavar="PEM", help="its key, if that is in another file")
    parser.add_argument(
        "--behind-tls-proxy", action="store_true", help="allow plain HTTP on an address that is not loopback"
    )
    parser.add_argument(
        "--keep", type=duration, default="30d", metavar="TIME", help="how long decisions stay (default: 30d)"
    )
    parser.add_argument(
        "--rate",
        type=int,
        default=DEFAULT_RATE,
        help="decisions a second from one agent (default: %(default)s)",
    )
    parser.add_argument("--url", help="the address at which people reach this server, for links to it")
    parser.add_argument("--openapi", action="store_true", help="print the OpenAPI description, and exit")
    oidc = parser.add_argument_group(
        "company sign-in", f"The client's secret, if it has one, is in {CLIENT_SECRET}."
    )
    oidc.add_argument("--oidc-issuer", metavar="URL", help="the OpenID Connect provider")
    oidc.add_argument("--oidc-client-id", metavar="ID", help="the console's client there")
    oidc.add_argument(
        "--oidc-admit", action="append", metavar="NAME", help="a role or group that may sign in; repeatable"
    )
    oidc.add_argument(
        "--oidc-provider", metavar="NAME", help="picks where the claims are, as for parapet.OIDC"
    )
    oidc.add_argument("--oidc-scope", metavar="WORDS", help='default: "openid profile"')
    for name in _CLAIMS:
        oidc.add_argument(f"--oidc-{name}-claim", metavar="CLAIM", help=f"the claim with the {name}")


def run(args: argparse.Namespace) -> int:
    require_extra("server", "fastapi", "jinja2", "uvicorn", needed_by="parapet serve")
    import uvicorn

    from parapet.server.app import create_app

    _check(args)
    keys = [load_public(key) for key in args.public_key]
    try:
        webhook, company = _webhook(args), _company(args)
    except ValueError as error:
        raise ParapetError(str(error)) from None
    plane = open_plane(args, public_keys=keys, keep=args.keep, rate=args.rate, webhook=webhook)
    app = create_app(plane, company)
    if args.openapi:
        print_json(app.openapi())
        return 0
    plane.stores.open()
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=10,
        ssl_certfile=args.tls_cert,
        ssl_keyfile=args.tls_key,
    )
    try:
        config.load()
    except OSError:
        files = " and ".join(str(file) for file in (args.tls_cert, args.tls_key) if file)
        raise ParapetError(f"no certificate with its key can be read, as PEM, from {files}") from None
    is_v6 = ":" in args.host
    family = socket.AF_INET6 if is_v6 else socket.AF_INET
    with socket.create_server((args.host, args.port), family=family, backlog=config.backlog) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not keys:
            print(
                "No --public-key was given, so no bundle can be published or review answered.",
                file=sys.stderr,
            )
        host, scheme = f"[{args.host}]" if is_v6 else args.host, "https" if args.tls_cert else "http"
        print(f"Serving on {scheme}://{host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])
    return 0


def _webhook(args: argparse.Namespace) -> Webhook | None:
    from parapet.server.webhooks import Webhook

    if not (url := os.environ.get(WEBHOOK_URL, "").strip()):
        return None
    if not (secret := os.environ.get(WEBHOOK_SECRET)):
        raise ValueError(f"{WEBHOOK_URL} needs {WEBHOOK_SECRET}")
    return Webhook(url, secret, _own_address(args, WEBHOOK_URL))


def _company(args: argparse.Namespace) -> CompanySignIn | None:
    if not any(value for name, value in vars(args).items() if name.startswith("oidc_")):
        return None
    if not (args.oidc_issuer and args.oidc_client_id and args.oidc_admit):
        raise ValueError("a company sign-in needs --oidc-issuer, --oidc-client-id and --oidc-admit")
    require_extra("server", "authlib", "jwt", needed_by="--oidc-issuer")
    from parapet.server.console.company_sign_in import CompanySignIn

    return CompanySignIn(
        args.oidc_issuer,
        args.oidc_client_id,
        os.environ.get(CLIENT_SECRET),
        console=_own_address(args, "--oidc-issuer"),
        admits=args.oidc_admit,
        provider=args.oidc_provider,
        scope=args.oidc_scope or "openid profile",
        claims={name: getattr(args, f"oidc_{name}_claim") for name in _CLAIMS},
    )


def _own_address(args: argparse.Namespace, needed_by: str) -> str:
    if not args.url:
        raise ValueError(f"{needed_by} needs --url, the address at which people reach this server")
    check_url(args.url, "--url")
    if (address := str(args.url).rstrip("/")).count("/") > 2 or "?" in address:
        raise ValueError("--url must have no path or query")
    return address


def _check(args: argparse.Namespace) -> None:
    if args.tls_key and not args.tls_cert:
        raise ParapetError("--tls-key needs --tls-cert")
    if not (is_loopback(args.host) or args.tls_cert or args.behind_tls_proxy):
        raise ParapetError(
            "tokens would cross the network in the clear: give --tls-cert, or --behind-tls-proxy"
        )
    if not 0 <= args.port < 1 << 16:
        raise ParapetError("--port must be from 0 to 65535")
    if args.rate < 1:
        raise ParapetError("--rate must be at least 1")
