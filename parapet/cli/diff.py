"""`parapet diff`: what a change to the policies allows, holds or denies."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from parapet.authoring.rehearsal import Rehearsal
from parapet.cli._options import (
    add_app,
    add_json,
    add_transform,
)
from parapet.cli._output import counted, print_json, say
from parapet.control import bundle as bundles
from parapet.control import dsse
from parapet.errors import ParapetError
from parapet.policy.decide import Verdict
from parapet.policy.vocabulary import ENTITIES
from parapet.principal import show_uid

if TYPE_CHECKING:
    from parapet.authoring.prove.diff import Change, Comparison
    from parapet.authoring.prove.unknowns import Site

SAME, CHANGED, UNKNOWN = 0, 1, 3
_WORDS = {"allow": "allowed", "review": "held for review", "deny": "denied"}
_MOST_NAMES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if no call can have another outcome, 1 if one can, and 3 if it cannot tell."
    parser.add_argument("old", type=Path, metavar="OLD", help="a policy folder or a bundle")
    parser.add_argument("new", type=Path, metavar="NEW", help="another")
    parser.add_argument("--grants", action="store_true", help="count only looser outcomes")
    add_app(parser, "compare this module's tools")
    add_transform(parser)
    parser.add_argument("--time-limit", type=_seconds, default=30.0, metavar="SECONDS", help="by default 30")
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")
    add_json(parser)


def _seconds(written: str) -> float:
    if not 0 < (seconds := float(written)) < math.inf:
        raise argparse.ArgumentTypeError("must be a number of seconds above 0")
    return seconds


def run(args: argparse.Namespace) -> int:
    opened, failed = [], ""
    try:
        from parapet.authoring.prove.diff import compare  # Without the extra, --help still works.

        for side, path in (("old", args.old), ("new", args.new)):
            failed = f"the {side} folder, {path}, did not load: "
            opened.append(_open(path, args))
    except (ParapetError, OSError) as error:  # Exiting with 1 would claim a change.
        why = f"{failed}{error}"
        if args.json:
            print_json({"ok": False, "error": why, "changes": [], "unknown": [{"reason": why}]})
        else:
            for line in f"Could not compare: {why}".split("\n"):
                say(line)
        return UNKNOWN
    old, new = opened
    found = compare(old, new, grants=args.grants, seconds=args.time_limit)
    code = CHANGED if found.changes else UNKNOWN if found.unknown else SAME
    if args.json:
        unknown = [{"reason": reason, "where": list(map(_place, where))} for reason, where in found.unknown]
        print_json({"ok": code == SAME, "changes": list(map(_as_json, found.changes)), "unknown": unknown})
    else:
        for line in _lines(found, args.grants, args.markdown):
            say(line)
    return code


def _open(path: Path, args: argparse.Namespace) -> Rehearsal:
    if not path.is_file():
        return Rehearsal(path, args.app, args.transform)
    bundles.check_form(envelope := bundles.read(path), str(path))
    # Nothing is enforced here, so no signer need be trusted. A key of our own gets the content checked.
    key, payload = Ed25519PrivateKey.generate(), dsse.parts(envelope, bundles.PAYLOAD_TYPE)[0]
    bundle = bundles.verify(dsse.seal(payload, bundles.PAYLOAD_TYPE, [key]), [key.public_key()], str(path))
    return Rehearsal(path, args.app, [*args.transform, *bundle.supplied.transforms], bundle.files)


def _lines(found: Comparison, grants: bool, markdown: bool) -> Iterator[str]:
    from parapet.authoring.prove.example import as_yaml

    def block(title: str, details: list[str]) -> list[str]:
        heading = [f"**{title}**", ""] if markdown else [title]
        # Names stay inside an indented block, where nothing is markup.
        return [*heading, *(f"    {line}" for line in details), ""]

    for change in found.changes:
        title = (
            f"Now {_WORDS[change.new.effect]}, was {_WORDS[change.old.effect]}: {change.sites[0].gate.name}"
        )
        details = [f"of:      {_names(change.sites)}", f"for:     {_who(change.case['principal'])}"]
        details += [f"was:     {_why(change.old)}", f"now:     {_why(change.new)}"]
        details += [f"cause:   the change to {ENTITIES}"] * change.by_entities
        details += [f"cause:   {rule.ref} in the {side} folder" for side, rule in change.causes]
        yield from block(title, [*details, f"example: {as_yaml(_case(change))}"])
    for reason, where in found.unknown:
        gates = dict.fromkeys(site.gate for site in where)
        places = [f"{gate.name}: {_names([site for site in where if site.gate is gate])}" for gate in gates]
        yield from block("Unknown", [reason, *places])
    if found.changes or found.unknown:
        yield f"{counted(len(found.changes), 'change')}, {len(found.unknown):,} unknown"
    else:
        yield f"No call can have {'a looser' if grants else 'another'} outcome."


def _name(site: Site) -> str:
    return f"a {site.resource.type.lower()} that no policy names" if site.is_other else show_uid(site.uid)


def _names(sites: list[Site]) -> str:
    more = f" and {len(sites) - _MOST_NAMES:,} more" if len(sites) > _MOST_NAMES else ""
    return ", ".join(map(_name, sites[:_MOST_NAMES])).replace("a answer", "an answer") + more


def _who(principal: dict[str, Any]) -> str:
    held = [
        show_uid((kind, name)) for kind in ("Role", "Group") for name in principal.get(f"{kind.lower()}s", ())
    ]
    name = "a user" if principal["id"] == "someone" else f'the user "{principal["id"]}"'
    unsure = "" if principal.get("groups_known", True) else ", whose groups are not known"
    return f"{name} {'in ' + ' and '.join(held) if held else 'with no role or group'}{unsure}"


def _why(verdict: Verdict) -> str:
    if verdict.errors:
        return verdict.reason + "".join(f", in {rule.ref}" for rule in verdict.failed)
    # A review that matches a denied call is not why it was denied.
    rules = [rule for rule in verdict.rules if not (rule.is_review and verdict.effect == "deny")]
    if not rules:
        return "no permit matches" if verdict.effect == "deny" else "no forbid matches"
    return f"{_WORDS[verdict.effect]} by {', '.join(str(rule.ref) for rule in rules)}"


def _case(change: Change) -> dict[str, Any]:
    case = {"name": f"now {_WORDS[change.new.effect]}", **change.case, "expect": change.new.effect}
    return case | {"error": True} if change.new.errors else case


def _place(site: Site) -> dict[str, Any]:
    return {"gate": site.gate.name, "resource": None if site.is_other else show_uid(site.uid)}


def _as_json(change: Change) -> dict[str, Any]:
    from parapet.authoring.prove.example import as_json, as_yaml

    return {
        "old": change.old.effect,
        "new": change.new.effect,
        "where": list(map(_place, change.sites)),
        "causes": [{"folder": side, **rule.ref._asdict()} for side, rule in change.causes],
        "by_entities": change.by_entities,
        "case": as_json(_case(change)),
        "yaml": as_yaml(_case(change)),
    }
