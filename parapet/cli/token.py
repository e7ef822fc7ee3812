"""`parapet token`: issue, list and revoke operators' tokens. It works on the store itself."""

from __future__ import annotations

import argparse
import contextlib

from parapet.cli._options import (
    add_server_store,
    duration,
    label,
    open_plane,
)
from parapet.cli._output import inert, table
from parapet.principal import Principal
from parapet.server.operators import DEFAULT_LIFETIME, Operator, Operators


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    issue = actions.add_parser("issue", help="print a new token, once")
    issue.add_argument("name", type=label, metavar="NAME", help="the operator's id, as policies see it")
    for name in ("--role", "--group"):
        issue.add_argument(
            name, type=label, action="append", default=[], help="for the approve gate; repeatable"
        )
    issue.add_argument(
        "--tenant",
        type=label,
        help="whose reviews, decisions and agents the operator sees (default: those without a tenant)",
    )
    issue.add_argument(
        "--all-tenants",
        action="store_true",
        help="see every tenant's decisions and agents, but not their reviews",
    )
    issue.add_argument("--publish", action="store_true", help="may publish signed bundles, to any audience")
    issue.add_argument(
        "--expires", type=duration, default=DEFAULT_LIFETIME, metavar="AFTER", help="default: 30d"
    )

    revoke = actions.add_parser("revoke", help="end a token now")
    revoke.add_argument("id", metavar="ID", help="from `parapet token list`")

    for each, action in (
        (issue, _issue),
        (revoke, _revoke),
        (actions.add_parser("list", help="list the live tokens"), _list),
    ):
        each.set_defaults(action=action)
        add_server_store(each)


def run(args: argparse.Namespace) -> int:
    with contextlib.closing(open_plane(args)) as plane:
        plane.stores.open(may_create=args.action is _issue)
        print(inert(args.action(plane.operators, args)))
    return 0


def _issue(operators: Operators, args: argparse.Namespace) -> str:
    who = Principal(args.name, tenant=args.tenant or "", roles=args.role, groups=args.group)
    return operators.issue(who, all_tenants=args.all_tenants, publishes=args.publish, lifetime=args.expires)


def _revoke(operators: Operators, args: argparse.Namespace) -> str:
    operators.revoke(args.id)
    return f"Revoked {args.id}."


def _list(operators: Operators, _: argparse.Namespace) -> str:
    heads = ("ID", "OPERATOR", "TENANT", "ROLES", "GROUPS", "POWERS", "EXPIRES")
    return table(heads, [_row(operator) for operator in operators.all()])


def _row(operator: Operator) -> tuple[str, ...]:
    who = operator.principal
    powers = ["all-tenants"] * operator.all_tenants + ["publish"] * operator.publishes
    lists = (",".join(each) for each in (who.roles, who.groups, powers))
    return (operator.token_id, who.id, who.tenant, *lists, f"{operator.expires:%Y-%m-%d %H:%M}Z")
