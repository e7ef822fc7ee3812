"""From the solver's answer to a test case. This may get it wrong: the real gate is asked next."""

from __future__ import annotations

import contextlib
import ctypes
import json
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import z3

from parapet.authoring.prove.unknowns import Formula, UnknownCall, Unmodelled, V, literal_of
from parapet.policy.exact import EPOCH, MILLISECOND
from parapet.policy.load import Policies
from parapet.policy.vocabulary import (
    ANSWER,
    FINDING_KEYS,
    MODEL,
    RESULT,
    REVEAL,
    SUMMARIES,
    Path,
    source_of,
    summary_steps,
)
from parapet.principal import Principal

_LONGEST = 100_000
_SOME_MONDAY = datetime.fromisoformat("2030-01-07T12:00:00Z")


class ExampleReader:
    def __init__(self, call: UnknownCall, model: Any, policies: Policies) -> None:
        self._call, self._model, self._checks = call, model, policies.checks

    def is_true(self, formula: Formula) -> bool:
        return formula if isinstance(formula, bool) else z3.is_true(self._model.eval(formula, True))

    def reads(self, path: Path) -> bool:
        return any(source_of(each)[: len(path)] == path for each in self._call.values)

    def case(self) -> dict[str, Any]:
        tree: dict[Any, Any] = {"context": {}, "principal": {}, "requester": {}}
        summaries: dict[Path, dict[Any, Any]] = {}
        for path in sorted((path for path in self._call.values if len(path) > 1), key=len):
            if (value := self._plain(self._call.values[path], path)) is None:
                continue
            if summary_steps(path):
                summaries.setdefault(source_of(path), {})[path[1]] = value
            elif path[1] not in SUMMARIES and (above := _at(tree, path[:-1])) is not None:
                above[path[-1]] = value
        origins: dict[str, Any] = {}
        for path in sorted(summaries, key=len):
            if isinstance(found := summaries[path].pop("origins", None), list):
                origins |= {".".join(map(str, path[2:])): found} if found else {}
                if not summaries[path]:
                    _put(tree, path, "example" if found else "")
            if summaries[path]:
                _put(tree, path, _list_with(summaries[path]))
        fields = dict(self._fields(tree)) | {"origins": origins}
        return {name: value for name, value in fields.items() if value not in ({}, [], None)}

    def _fields(self, tree: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
        gate, resource, *_ = self._call.site
        context, who = tree["context"], tree["principal"]
        yield "principal", self._person("principal", who)
        words = "x" * _size(context["chars"]) if "chars" in context else "Hello"
        if resource.type == "Tool":
            yield "tool", resource.name
            yield "labels", self._given("resource", "Label")
            args = context.get("args", {})
            yield "used", dict(self._used(context.get("usage", {}), args))
            if gate is RESULT:
                yield "result", words
            elif "chars" in context and resource.open:
                args["text"] = words[sum(len(str(each)) for each in args.values()) :]
            yield "args", args
        else:
            yield "prompt" if resource.type == "Model" else "answer", words
            yield "resource", resource.name
            yield "used", context.get("usage")
        if gate is MODEL:
            if isinstance(model := context.get("model", ""), str):
                yield "model", model or None
            else:
                yield "prompt", {"model": model, "prompt": words}
        elif gate is ANSWER:
            yield "sources", [f"source {number}" for number in range(_size(context.get("sources", 0)))]
        elif gate is REVEAL:
            yield "reveal", context.get("kind") or "email"
        elif gate.action == "approve":
            asker = {"id": who["id"], "tenant": who["tenant"]} | tree["requester"]
            yield (
                "approve",
                {"requester": self._person("requester", asker), "held_by": context.get("held_by", [])},
            )
        verdicts = {key: context[key] for key in (*FINDING_KEYS, "injection", "media") if key in context}
        if "groundedness" in context:
            verdicts["grounded"] = not context["groundedness"].get("failed")
        if "judge" in context:
            verdicts["violations"] = context["judge"].get("violations", [])
        yield from (("verdicts", verdicts), ("history", context.get("session")))
        yield from ((key, context.get(key)) for key in ("facts", "seen"))
        if "now" in context:
            yield "now", self._moment(context["now"]).isoformat()

    def _person(self, party: str, known: dict[str, Any]) -> dict[str, Any]:
        found = known | {"roles": self._given(party, "Role"), "groups": self._given(party, "Group")}
        found = {name: value for name, value in found.items() if value}
        is_unknown = self.is_true(self._call.memo.get(("free", ("groups unknown", party)), False))
        return found | {"groups_known": False} if is_unknown else found

    def _given(self, party: str, kind: str) -> list[str]:
        given = self._call.given.items()
        return sorted(
            uid[1] for (whose, uid), it in given if (whose, uid[0]) == (party, kind) and self.is_true(it)
        )

    def _used(self, usage: dict[str, Any], args: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, total in usage.items():
            if budget := self._checks.budgets.get(name):
                amount = args.setdefault(budget.sum, min(total, 1)) if budget.sum else 1
                yield name, max(total - amount, 0) if isinstance(amount, int | Decimal) else total

    def _moment(self, now: dict[str, Any]) -> datetime:
        start: datetime = now.pop("time", _SOME_MONDAY)
        week = (start + timedelta(hours=hours) for hours in range(7 * 24))
        return next((each for each in week if now.items() <= self._checks.now(each).items()), start)

    def _plain(self, unknown: Formula, path: Path | None = None) -> Any:
        value = self._model.eval(unknown, True)
        parts = value.children()
        match value.decl().name():
            case "boolean":
                return z3.is_true(parts[0])
            case "number":
                number = (parts[0] if z3.is_rational_value(parts[0]) else parts[0].approx()).as_fraction()
                return (
                    int(number) if number.denominator == 1 else Decimal(number.numerator) / number.denominator
                )
            case "string":
                return self._text(parts[0])
            case "datetime":
                return EPOCH + parts[0].as_long() * MILLISECOND
            case "duration":
                return parts[0].as_long() * MILLISECOND
            case "entity":
                kind, tenant, name = map(self._text, parts)
                name = Principal(name, tenant=tenant).entity[1] if kind == "User" and name else name
                return {"__entity": {"type": kind, "id": name}}
            case "set" if path and ("members", path) in self._call.memo:  # Else no policy looks into it.
                members = (
                    it for it in self._call.elements.values() if self.is_true(self._call.holds(path, it))
                )
                found = {repr(each): each for each in map(self._plain, members)}
                return [found[key] for key in sorted(found)]
            case "set":
                return []
            case "record":
                return {}
            case "absent":
                return None
        return float("nan")

    def _text(self, number: Any) -> str:
        for value, spelling in self._call.spelt.values():
            if self.is_true(V.text(value) == number):
                return _letters(self._model.eval(spelling, True))
        return literal_of(number.as_long())


def _letters(value: Any) -> str:
    context, length = value.ctx.ref(), z3.Z3_get_string_length(value.ctx.ref(), value.ast)
    z3.Z3_get_string_contents(context, value.ast, length, characters := (ctypes.c_uint * length)())
    return "".join(map(chr, characters))


def _size(number: Any) -> int:
    if not isinstance(number, int) or number > _LONGEST:
        raise Unmodelled("its example is too large")
    return number


def _at(tree: Any, path: Path) -> Any:
    for step in path:
        tree = tree.get(step) if isinstance(tree, dict) else None
    return tree if isinstance(tree, dict) and "__entity" not in tree else None


def _list_with(summaries: dict[Any, Any]) -> Any:
    """Values with these summaries, if a simple guess finds any."""
    values = summaries.get("each") or [summaries[key] for key in ("min", "max") if key in summaries]
    with contextlib.suppress(TypeError, Unmodelled):
        if "sum" in summaries and (rest := summaries["sum"] - sum(values)):
            values = [*values, rest]
        if "count" in summaries:
            filler = [0] if "sum" in summaries else values[-1:] or ["example"]
            return (values + filler * _size(summaries["count"]))[: summaries["count"]]
    return values


def _put(tree: Any, path: Path, value: Any) -> None:
    """A summary's path goes through lists, so the first element can hold all the values."""
    if isinstance(tree, list):
        for index, element in enumerate(tree):
            tree[index] = dict(element) if isinstance(element, dict) else {}
            _put(tree[index], path, [] if index and isinstance(value, list) else value)
    elif isinstance(tree, dict) and len(path) > 1:
        _put(tree.setdefault(path[0], {}), path[1:], value)
    elif isinstance(tree, dict) and (tree.get(path[0]) in (None, {}) or isinstance(value, list)):
        tree[path[0]] = value


def as_yaml(value: Any) -> str:
    """On one line, as a test file reads it."""
    match value:
        case Mapping():
            return "{" + ", ".join(f"{_word(key)}: {as_yaml(each)}" for key, each in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(as_yaml, value)) + "]"
        case datetime():
            return f"!datetime {json.dumps(value.isoformat())}"
        case timedelta():
            return f"!duration {value // MILLISECOND}ms"
        case Decimal():
            return f"{value:f}"
        case float():
            return ".nan"
        case str():
            escaped = (
                each if " " <= each <= "~" else f"\\U{ord(each):08x}" for each in value.replace("\\", "\\\\")
            )
            return '"' + "".join(escaped).replace('"', '\\"') + '"'
    return json.dumps(value)


def _word(key: str) -> str:
    is_plain = key.isascii() and key.isidentifier()
    return (
        key
        if is_plain and key.lower() not in ("yes", "no", "on", "off", "true", "false", "null")
        else as_yaml(key)
    )


def as_json(value: Any) -> Any:
    """JSON has no times, no NaN, and no more digits than a float. Those keep their YAML spelling."""
    match value:
        case Mapping():
            return {key: as_json(each) for key, each in value.items()}
        case list():
            return list(map(as_json, value))
        case Decimal() if Decimal(repr(float(value))) == value:
            return float(value)
        case Decimal() | float() | datetime() | timedelta():
            return as_yaml(value)
    return value
