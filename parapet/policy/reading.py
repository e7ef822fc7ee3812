"""Taking from a request only what some policies read, checked against how they use it.

The same pass yields the request's *class*: how each value stands to the literals it is compared with.
Requests of one class get one answer from Cedar, and a class holds no content.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import datetime
from typing import Any

from parapet.errors import Refusal
from parapet.policy import exact, patterns
from parapet.policy.uses import How, Use, Uses
from parapet.policy.values import MAX_VALUE_DEPTH, MAX_VALUES, Unfit, as_json, field_name, typed
from parapet.policy.vocabulary import DATETIME, EACH, NUMBER, RECORD, SET, STRING, Path, show_path


class UnfitValue(Refusal):
    """A value that the policy with the positional id `policy` reads cannot be judged exactly."""

    def __init__(self, message: str, policy: str) -> None:
        super().__init__(message)
        self.policy = policy


class _Class(list[Hashable]):
    __slots__ = ("converted",)
    converted: int


class _Node:
    """One path, with every use that the policies make of it."""

    def __init__(self, path: Path, policy: str, *, whole: bool = False) -> None:
        self.path, self.policy, self.whole = path, policy, whole
        self.types: dict[str, str] = {}  # Each type that is asked for, with a policy that asks.
        self.fields: dict[str | None, _Node] = {}
        self.strings: dict[str, int] = {}
        self.numbers: list[exact.Number] = []
        self.patterns: list[patterns.Pattern] = []
        self.path_prefixes: dict[patterns.Pattern, str] = {}
        self.equated = self.ordered = False
        self.integer_for = ""

    def child(self, step: str | None, policy: str) -> _Node:
        if step not in self.fields:
            self.fields[step] = _Node((*self.path, step), policy)
        return self.fields[step]

    def note(self, use: Use, policy: str) -> None:
        self.equated |= use.how is How.EQUALS
        self.ordered |= use.how is How.ORDERED
        self.whole |= use.how is How.WHOLE
        if use.how is How.TYPED:
            self.types.setdefault(use.detail, policy)
        elif use.how is How.INTEGER:
            self.integer_for = policy
        elif use.how is How.LIKE:
            self.patterns.append(use.detail)
            if patterns.is_path_prefix(use.detail):
                self.path_prefixes[use.detail] = policy
        elif use.how is How.EQUALS and isinstance(use.detail, str):
            self.strings.setdefault(use.detail, len(self.strings))
        elif isinstance(use.detail, exact.Number):
            self.numbers.append(use.detail)

    def finish(self) -> None:
        self.numbers, self.patterns = sorted(set(self.numbers)), sorted(set(self.patterns))
        self.only_present = not (self.types or self.whole or self.ordered)
        for child in self.fields.values():
            child.whole |= self.whole
            child.finish()
        self.steps = [(name, child, *child.shortcut()) for name, child in self.fields.items()]

    def shortcut(self) -> tuple[type | None, Callable[[Any, _Class], Any]]:
        """The built-in type that is sure to suit every use, and the step that `take` would come to for it."""
        kinds = [*self.types]
        if kinds == [NUMBER]:
            return int, self.take_number
        if kinds == [STRING]:
            return str, self.take_string
        return (dict, self.take_record) if kinds == [RECORD] else (None, self.take)

    def take(self, raw: Any, key: _Class) -> Any:
        """The converted value, or None if it is absent. Its class is appended to `key`."""
        if raw is None or self.only_present:
            key.append(None if raw is None else "present")
            return None if raw is None else True
        kind, value = self.typed(raw)
        for expected in self.types:
            if kind is not expected:
                raise self.unfit(f"is {kind} where the policy expects {expected}", self.types[expected])
        if kind is NUMBER:
            return self.take_number(value, key)
        if kind is STRING:
            return self.take_string(value, key)
        if kind is RECORD:
            return self.take_record(value, key)
        if kind is SET:
            return self.take_set(value, key)
        if kind is DATETIME and value.microsecond % 1000 and (self.equated or self.whole):
            raise self.unfit("is finer than the milliseconds that Cedar can equate")
        key.append(kind if kind is DATETIME else value)
        return value

    def typed(self, raw: Any) -> tuple[str, Any]:
        try:
            return typed(raw)
        except Unfit as unfit:
            raise self.unfit(str(unfit)) from None

    def take_string(self, value: str, key: _Class) -> str:
        if not value.isascii():
            self.typed(value)  # Refuses a lone surrogate.
        key.append(self.strings.get(value, -1))
        if self.path_prefixes and not patterns.is_normal_path(value, self.path_prefixes):
            blamed = next(iter(self.path_prefixes.values()))
            raise self.unfit('is a path with a "..", "." or empty segment', blamed)
        for pattern in self.patterns:
            key.append(patterns.matches(pattern, value))
        return value

    def take_number(self, value: exact.Number, key: _Class) -> exact.Number:
        if type(value) is int:
            if value.bit_length() > 63:
                self.typed(value)  # Refuses what Cedar cannot hold.
        elif self.integer_for and value != math.floor(value):
            raise self.unfit("is a fraction, and Cedar computes only with whole numbers", self.integer_for)
        key.append(bisect_left(self.numbers, value) + bisect_right(self.numbers, value))
        return value

    def take_record(self, fields: Mapping[Any, Any], key: _Class) -> dict[Any, Any]:
        key.append(RECORD)
        record = {}
        for name, child, plain, take_plain in self.steps:
            if type(raw := fields.get(name)) is plain:
                record[name] = take_plain(raw, key)
            elif (value := child.take(raw, key)) is not None:
                record[name] = value
        if self.whole:
            other = self.anything(len(fields), key)
            for name, raw in fields.items():
                if name not in self.fields and raw is not None:
                    try:
                        record[field_name(name)] = other.take(raw, key)
                    except Unfit as unfit:
                        raise self.unfit(str(unfit)) from None
        return record

    def take_set(self, elements: Any, key: _Class) -> list[Any]:
        node = self.anything(len(elements), key)
        taken, classes, start = [], set(), len(key)
        for element in elements:
            if element is None:
                raise self.unfit("contains None")
            taken.append(node.take(element, key))
            classes.add(tuple(key[start:]))
            del key[start:]
        key.append(frozenset(classes))
        return taken

    def anything(self, count: int, key: _Class) -> _Node:
        """The node for `count` elements or unnamed fields, which count towards the limits."""
        key.converted += count
        if key.converted > MAX_VALUES:
            raise self.unfit(f"takes the request past {MAX_VALUES:,} values")
        if node := self.fields.get(EACH):
            return node
        if len(self.path) > MAX_VALUE_DEPTH:
            raise self.unfit(f"is nested more than {MAX_VALUE_DEPTH} levels deep")
        node = _Node((*self.path, EACH), self.policy, whole=True)
        node.finish()
        return node

    def unfit(self, why: str, policy: str = "") -> UnfitValue:
        return UnfitValue(f"{show_path(self.path)} {why}", policy or self.policy)


class Reading:
    """The values that a group of policies read, each given by its positional id."""

    def __init__(self, uses: Mapping[str, Uses]) -> None:
        self._root = _Node((), "")
        self._ordered: set[Path] = set()
        self._pairs: dict[tuple[Path, Path], _Node] = {}
        self._classed = all(each.classed for each in uses.values())
        for policy, each in uses.items():
            for use in each.values:
                node = self._root
                for step in use.path:
                    node = node.child(step, policy)
                node.note(use, policy)
                if use.how is How.ORDERED:
                    self._ordered.add(use.path)
                if use.how is How.PAIRED and (use.detail, use.path) not in self._pairs:
                    self._pairs[use.path, use.detail] = node
        self._root.finish()
        self._context, self._principal = (self._root.fields.get(name) for name in ("context", "principal"))

    def take(self, context: Mapping[str, Any], principal: Any) -> tuple[dict[str, Any], Hashable | None]:
        """The converted `context` and `principal`, and their class: None if they cannot be classed."""
        key = _Class()
        key.converted = 0
        values = {
            "context": self._context.take_record(context, key) if self._context else {},
            "principal": {},
        }
        if self._principal:
            fields = {name: getattr(principal, str(name)) for name in self._principal.fields}
            values["principal"] = self._principal.take_record(fields, key)
        classed = self._classed
        for (one, other), node in self._pairs.items() if self._pairs else ():
            classed &= _relate(node, other, _lookup(values, one), _lookup(values, other), key)
        return values, tuple(key) if classed else None

    def context_json(self, values: dict[str, Any]) -> dict[str, Any]:
        context: dict[str, Any] = as_json(values["context"])
        if self._ordered:
            context[exact.ORDERED] = {
                exact.ordered_key(path): exact.ordered_form(value)
                for path in self._ordered
                for value in _lookup(values, path)
                if _is_ordered(value)
            }
        return context


def absent_paths(uses: Uses, values: dict[str, Any]) -> list[str]:
    """What a policy reads that is not among the converted `values`, for an error message."""
    paths = dict.fromkeys(use.path for use in uses.values if EACH not in use.path)
    return [show_path(path) for path in paths if _lookup(values, path[:-1]) and not _lookup(values, path)]


def _lookup(values: dict[str, Any], path: Path) -> list[Any]:
    found: list[Any] = [values]
    for step in path:
        if step is EACH:
            found = [element for value in found for element in value]
        else:
            found = [value[step] for value in found if step in value]
    return found


def _is_ordered(value: Any) -> bool:
    return isinstance(value, exact.Number | datetime) and not isinstance(value, bool)


def _relate(node: _Node, other: Path, ones: list[Any], others: list[Any], key: _Class) -> bool:
    """Check that two compared values are of one type. Returns whether their relation could be classed."""
    if not ones or not others:
        return True  # The class already says which is absent or empty.
    if _mixes_types(ones + others):
        raise node.unfit(f"and {show_path(other)} are compared, but differ in type")
    a, b = ones[0], others[0]
    if isinstance(a, list | dict) or EACH in (*node.path[:-1], *other[:-1]):
        return False
    if EACH in (node.path[-1], other[-1]):
        these, those = set(ones), set(others)
        key.append((these <= those, these >= those, these.isdisjoint(those)))
        return True
    if node.ordered and not _is_ordered(a):
        raise node.unfit(f"and {show_path(other)} are ordered, but are not numbers or datetimes")
    is_close = node.ordered and a != b and not isinstance(a, datetime) and math.isclose(a, b, abs_tol=1e-9)
    if is_close and exact.ordered_form(a) == exact.ordered_form(b):
        raise node.unfit(f"and {show_path(other)} differ only past 18 decimal places")
    key.append((a > b) - (a < b) if node.ordered else a == b)
    return True


def _mixes_types(values: Iterable[Any]) -> bool:
    by_step: dict[str | None, list[Any]] = {}
    kinds = set()
    for value in values:
        kinds.add(int if _is_ordered(value) and not isinstance(value, datetime) else type(value))
        if isinstance(value, list):
            by_step.setdefault(EACH, []).extend(value)
        elif isinstance(value, dict):
            for name, field in value.items():
                by_step.setdefault(name, []).append(field)
    return len(kinds) > 1 or any(map(_mixes_types, by_step.values()))
