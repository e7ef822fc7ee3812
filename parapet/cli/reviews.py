"""`parapet reviews`: answering held calls from a terminal."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from typing import Any

from parapet.cli._options import (
    add_json,
)
from parapet.cli._output import errors_as_json, inert, print_json, say
from parapet.errors import GovernanceDenied, ParapetError
from parapet.gate.decide import keeper_for
from parapet.gate.reviews import Reviews, checked_note
from parapet.governor import Governor
from parapet.principal import Principal, show_uid
from parapet.store import location
from parapet.store.review import Review

_ACTIONS = {
    "list": "list the pending reviews that you may answer",
    "show": "show a review, with all its arguments",
    "approve": "let a held call run once",
    "reject": "deny a held call until its review expires",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in _ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if name == "list":
            action.add_argument("--limit", type=int, metavar="N", help="list at most this many")
            action.add_argument("--after", metavar="ID", help="list those behind this review")
        else:
            action.add_argument("id", help="the review's id")
        if name in ("approve", "reject"):
            action.add_argument("--note", metavar="TEXT", help="why; the model is told a rejection's")
        action.add_argument("--as", dest="who", required=True, metavar="ID", help="the approver")
        action.add_argument("--tenant", default="", help="the approver's tenant")
        for kind in ("role", "group", "scope"):
            action.add_argument(f"--{kind}", action="append", default=[], help=f"a {kind} of the approver")
        action.add_argument("--policies", metavar="DIR", help="the policy folder (default: policies)")
        _add_store(action)
        action.add_argument(
            "--app", metavar="MODULE", help="use the governor that this module configures, for both"
        )
        add_json(action)
    _add_store(actions.add_parser("prune", help="delete all that has expired in the store"))
    parser.set_defaults(misuse=parser.error)


def _add_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store", metavar="URL", help=f"the store (default: {location.VARIABLE}, else {location.DEFAULT})"
    )


@errors_as_json
def run(args: argparse.Namespace) -> int:
    try:
        if args.action == "prune":
            return _prune(_existing(args.store))
        by = Principal(args.who, tenant=args.tenant, roles=args.role, groups=args.group, scopes=args.scope)
        reviews = _open(args)
        if args.action == "list":
            _print_list(reviews.pending(by=by, limit=args.limit, after=args.after), args.json)
            return 0
        note = {} if args.action == "show" else {"note": checked_note(args.note)}
    except (ValueError, TypeError) as error:
        return int(args.misuse(inert(str(error))))
    act = getattr(reviews, "get" if args.action == "show" else args.action)
    try:
        review = act(args.id, by=by, **note)
    except GovernanceDenied as denied:
        raise ParapetError("; ".join([str(denied), *getattr(denied, "__notes__", ())])) from None
    if args.json:
        print_json(_as_json(review))
    else:
        _print_review(review)
    return 0


def _open(args: argparse.Namespace) -> Reviews:
    if not args.app:
        return Governor.from_policy_dir(args.policies or "policies", store=_existing(args.store)).reviews
    if args.policies or args.store:
        raise ValueError("--app takes the place of --policies and --store")
    from parapet.authoring.app import import_modules

    import_modules([args.app])
    keeper = keeper_for(None)
    if keeper.policies is None:
        raise ParapetError(f"{args.app} does not call parapet.configure() when it is imported")
    keeper.ledger.storage.may_create = False
    return Reviews(keeper)


def _existing(store: str | None) -> str:
    url = location.resolve(store)
    location.require_existing(url)
    return url


def _prune(url: str) -> int:
    from parapet.store.database import Database

    with contextlib.closing(Database(url)) as database:
        print(f"expired rows deleted: {database.prune():,}")
    return 0


def _print_list(reviews: list[Review], as_json: bool) -> None:
    if as_json:
        print_json([_as_json(review) for review in reviews])
        return
    for review in reviews:
        when = f"{review.created:%Y-%m-%d %H:%M}"
        _say(review.id, when, review.subject.requester.uid, _resource(review), ", ".join(review.waiting_for))
    if not reviews:
        print("No review is waiting for this approver.")


def _print_review(review: Review) -> None:
    _say("review   ", review.id)
    _say("status   ", review.status + (f" (answered by {review.answered_by})" if review.answered_by else ""))
    _say("requester", review.subject.requester.uid)
    _say("call     ", _resource(review))
    for rule in review.subject.rules:
        _say("held by  ", f"{rule.name}: {rule.reason}" if rule.reason else rule.name)
    for answer in review.answers:
        _say(
            "answer   ",
            f"{answer.by} {answer.outcome} {', '.join(answer.rules)}",
            *filter(None, [answer.note]),
        )
    if review.answers and review.waiting_for:
        _say("waits for", ", ".join(review.waiting_for))
    _say("expires  ", f"{review.expires:%Y-%m-%d %H:%M:%S} UTC")
    if review.arguments is None and review.status == "pending":
        print("The content is not stored. The application has it, in session.held.")
    for name, value in (review.arguments or {}).items():
        _say("argument ", line := f"{name} = {value}")
        if not line.isascii():  # A Cyrillic letter can pass for a Latin one.
            _say("  escaped", line.encode("ascii", "backslashreplace").decode())


def _say(*columns: str) -> None:
    say("  ".join(columns))


def _resource(review: Review) -> str:
    return show_uid((review.subject.kind, review.subject.name))


def _as_json(review: Review) -> dict[str, Any]:
    return {
        "id": review.id,
        "status": review.status,
        "requester": review.subject.requester.uid,
        "resource": _resource(review),
        "held_by": {rule.name: rule.reason for rule in review.subject.rules},
        "created": review.created.isoformat(),
        "expires": review.expires.isoformat(),
        "answered_by": review.answered_by,
        "arguments": review.arguments,
        "waiting_for": review.waiting_for,
        "answers": [
            {**dataclasses.asdict(each), "at": each.at and each.at.isoformat()} for each in review.answers
        ],
        "session": review.session,
    }
