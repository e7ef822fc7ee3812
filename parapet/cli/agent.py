"""`parapet agent`: enrol, list and revoke the control plane's agents. It works on the store itself."""

from __future__ import annotations

import argparse
import contextlib
from pathlib import Path

from parapet.cli._options import (
    add_server_store,
    label,
    open_plane,
)
from parapet.cli._output import inert, table
from parapet.control.bundle import DEFAULT_AUDIENCE
from parapet.control.keys import load_public
from parapet.server.agents import Agents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    enrol = actions.add_parser("enrol", help="let an agent's key in; again with a new key, to rotate")
    enrol.add_argument("name", metavar="NAME")
    enrol.add_argument("--public-key", type=Path, required=True, metavar="PUB")
    enrol.add_argument(
        "--audience", default=DEFAULT_AUDIENCE, help="whose bundle it gets (default: %(default)s)"
    )
    enrol.add_argument(
        "--tenant", type=label, help="confine it to one tenant (default: each principal's own)"
    )
    enrol.add_argument(
        "--answers", action="store_true", help="let it answer its own reviews, as whichever approver it names"
    )

    revoke = actions.add_parser("revoke", help="shut an agent's keys out for good")
    revoke.add_argument("name", metavar="NAME")
    revoke.add_argument("--public-key", type=Path, metavar="PUB", help="this key only")

    for each, action in (
        (enrol, _enrol),
        (revoke, _revoke),
        (actions.add_parser("list", help="list the keys"), _list),
    ):
        each.set_defaults(action=action)
        add_server_store(each)


def run(args: argparse.Namespace) -> int:
    with contextlib.closing(open_plane(args)) as plane:
        plane.stores.open(may_create=args.action is _enrol)
        print(inert(args.action(plane.agents, args)))
    return 0


def _enrol(agents: Agents, args: argparse.Namespace) -> str:
    key = load_public(args.public_key)
    agents.enrol(args.name, key, audience=args.audience, tenant=args.tenant or "", answers=args.answers)
    return f'Enrolled "{args.name}" for the audience "{args.audience}".'


def _revoke(agents: Agents, args: argparse.Namespace) -> str:
    agents.revoke(args.name, args.public_key and load_public(args.public_key))
    return f'Revoked {"one key" if args.public_key else "every key"} of "{args.name}".'


def _list(agents: Agents, _: argparse.Namespace) -> str:
    rows = [
        (
            a.name,
            a.audience,
            a.tenant,
            a.key_id[:16],
            "revoked" if a.revoked else "answers" if a.answers else "",
        )
        for a in agents.all()
    ]
    return table(("AGENT", "AUDIENCE", "TENANT", "KEY", "NOTE"), rows)
