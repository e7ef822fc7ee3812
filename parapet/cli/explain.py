"""`parapet explain`: the policies behind a described call, or behind an audit line."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import pydantic

from parapet.authoring import events
from parapet.authoring.explain import Explanation, PolicyOutcome, explain_call, explain_event
from parapet.authoring.rehearsal import Rehearsal
from parapet.authoring.scenario import Scenario, mistakes
from parapet.cli._options import (
    add_folder,
)
from parapet.cli._output import errors_as_json, say
from parapet.errors import ParapetError
from parapet.policy.rule import PolicyRule


def _value(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        return text


def _pair(text: str) -> dict[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    return {name: _value(value)}


def _object(text: str) -> dict[str, Any]:
    if not isinstance(value := _value(text), dict):
        raise argparse.ArgumentTypeError('expected a JSON object, such as {"amount": 250}')
    return value


_ONE: dict[str, Any] = {}
_MANY = {"action": "append"}
_PAIRS = {"action": "append", "type": _pair, "metavar": "NAME=VALUE"}
_COUNT = {"type": int, "metavar": "N"}
# Each option's place in a test case, how it is read, and its help.
_OPTIONS: dict[str, dict[str, tuple[str, dict[str, Any], str]]] = {
    "who calls": {
        "--principal": ("principal.id", {"metavar": "ID"}, "the user's id (default: someone)"),
        "--tenant": ("principal.tenant", _ONE, "their tenant"),
        "--role": ("principal.roles", _MANY, "one of their roles"),
        "--group": ("principal.groups", _MANY, "one of their groups"),
        "--scope": ("principal.scopes", _MANY, "one of their scopes"),
        "--claim": ("principal.claims", _PAIRS, "one of their claims"),
        "--via": ("via", _MANY | {"type": _value, "metavar": "WHO"}, "a delegate: an id, or JSON with roles"),
    },
    "the call": {
        "--tool": ("tool", _ONE, "a call of this tool"),
        "--arg": ("args", _PAIRS, "one argument"),
        "--args": ("args", _MANY | {"type": _object, "metavar": "JSON"}, "several arguments"),
        "--label": ("labels", _MANY, "a label that the tool's decorator gives"),
        "--result": ("result", {"type": _value, "metavar": "VALUE"}, "explain what the tool returned"),
        "--prompt": ("prompt", {"metavar": "TEXT"}, "a model's input"),
        "--model": ("model", {"metavar": "NAME"}, "context.model"),
        "--answer": ("answer", {"metavar": "TEXT"}, "an answer"),
        "--source": ("sources", _MANY | {"metavar": "TEXT"}, "one of the answer's sources"),
        "--resource": ("resource", {"metavar": "NAME"}, "the name of the model or answer"),
        "--approve": ("approve.requester.id", {"metavar": "ID"}, "explain approving this user's held call"),
        "--reveal": ("reveal", {"metavar": "KIND"}, "explain revealing this kind to the tool or answer"),
        "--held-by": ("approve.held_by", _MANY | {"metavar": "ID"}, "a policy that held it"),
    },
    "what is known": {
        "--fact": ("facts", _PAIRS, "one fact"),
        "--now": ("now", {"metavar": "TIME"}, "the time, such as 2030-01-31T09:00:00Z"),
        "--seen": ("seen", _PAIRS, "a result that the call's policies have seen"),
        "--origin": ("origins", _PAIRS, "where an argument came from, such as to=user"),
        "--session-label": ("history.labels", _MANY | {"metavar": "LABEL"}, "a label in the history"),
        "--called": ("history.called", _MANY | {"metavar": "TOOL"}, "a tool that has returned"),
        "--tool-calls": ("history.tool_calls", _COUNT, "tool calls so far"),
        "--model-calls": ("history.model_calls", _COUNT, "model calls so far"),
        "--used": ("used", _PAIRS, "what a budget has counted before this call"),
        "--violation": ("verdicts.violations", _MANY, "a violation that the judge finds"),
        "--verdict": ("verdicts", _PAIRS, "what another check says, such as grounded=false"),
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR (--tool NAME | --prompt TEXT | --answer TEXT | --audit LINE) [options]"
    parser.epilog = "A VALUE is JSON if it parses, and text otherwise. Exits with 0 whatever the decision is."
    add_folder(parser)
    parser.add_argument("--audit", metavar="LINE", help="explain an audit line, or with - each one on stdin")
    for title, options in _OPTIONS.items():
        group = parser.add_argument_group(title)
        for flag, (_, how, summary) in options.items():
            group.add_argument(flag, default=argparse.SUPPRESS, help=summary, **how)
    parser.set_defaults(misuse=parser.error)


@errors_as_json
def run(args: argparse.Namespace) -> int:
    described = _described(args)
    if args.audit is not None and described:
        args.misuse("--audit takes the place of a described call")
    scenario = _scenario(described, args.misuse) if args.audit is None else None
    rehearsal = Rehearsal(args.folder, args.app, args.transform)
    if scenario:
        _print(explain_call(rehearsal, scenario), args)
        return 0
    found = events.Log().events(sys.stdin.buffer) if args.audit == "-" else [events.parse(args.audit)]
    explained = 0
    for event in filter(None, found):
        if explained and not args.json:
            say()
        _print(explain_event(rehearsal, event), args)
        explained += 1
    if not explained:
        raise ParapetError("found no decision event: give its whole JSON line, or pipe it to --audit -")
    return 0


def _described(args: argparse.Namespace) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for flag, (place, how, _) in (item for options in _OPTIONS.values() for item in options.items()):
        if (dest := flag[2:].replace("-", "_")) not in args:
            continue
        *parents, field = place.split(".")
        record, value = described, getattr(args, dest)
        for parent in parents:
            record = record.setdefault(parent, {})
        if how.get("type") not in (_pair, _object):
            record[field] = value
            continue
        for pairs in value:
            for name in record.setdefault(field, {}).keys() & pairs.keys():
                args.misuse(f"{flag}: {name} is given twice")
            record[field] |= pairs
    return described


def _scenario(described: dict[str, Any], misuse: Callable[[str], NoReturn]) -> Scenario:
    principal = described.setdefault("principal", {})
    principal.setdefault("id", "someone")
    if requester := described.get("approve", {}).get("requester"):
        requester["tenant"] = principal.get("tenant", "")
    try:
        return Scenario.model_validate(described)
    except pydantic.ValidationError as invalid:
        _, message, hint = next(mistakes(invalid, Scenario))
        misuse(message + (f" ({hint})" if hint else ""))


def _print(explanation: Explanation, args: argparse.Namespace) -> None:
    if args.json:
        record = {"ok": True, **explanation._asdict(), "policies": list(map(_as_record, explanation.entries))}
        del record["entries"]
        print(json.dumps(record, default=str, indent=None if args.audit == "-" else 2))
        return
    effect, reason, principal, resource, gate, entries, context, notes, messages = explanation
    say(f"{effect.upper()}: {principal or 'no principal'} on {resource}, at the {gate} gate")
    told = [f"message: {message}" for message in messages]
    for line in (
        reason,
        *told,
        *notes,
        *(f"{key} = {json.dumps(context[key], default=str)}" for key in context),
    ):
        say(f"  {line}")
    say()
    for rule, status, determining, detail in entries:
        place = f"{args.folder / rule.ref.file}:{rule.ref.line}"
        line = f"{'*' if determining else ' '} {status:<15}  {_kind(rule):<6}  {rule.label}  {place}"
        say(line + (f"  ({detail})" if detail else ""))
        for source in rule.text.split("\n") if determining else ():
            say(f"      | {source}")


def _kind(rule: PolicyRule) -> str:
    return f"shadow {rule.kind}" if rule.is_shadow else rule.kind


def _as_record(entry: PolicyOutcome) -> dict[str, Any]:
    rule = entry.rule
    details = {"status": entry.status, "determining": entry.determining, "detail": entry.detail}
    return rule.ref._asdict() | {"kind": _kind(rule), **details, "text": rule.text}
