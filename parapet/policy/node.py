"""Converting the value at one path of a request, and noting how it stands to the policies' literals."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from parapet.errors import Refusal
from parapet.policy import exact, patterns
from parapet.policy.uses import How, Use
from parapet.policy.values import MAX_VALUE_DEPTH, MAX_VALUES, Unfit, field_name, typed
from parapet.policy.vocabulary import DATETIME, EACH, NUMBER, RECORD, SET, STRING, Path, show_path

MAX_ELEMENT_CLASSES = 32
"""Of all the sets in one request. With more, a caller could choose how much the cache holds."""


class UnfitValue(Refusal):
    """A value that the policy with the positional id `policy` reads cannot be judged exactly."""

    def __init__(self, message: str, policy: str) -> None:
        super().__init__(message)
        self.policy = policy


class RequestClass(list[Hashable]):
    """A request's class as it is built up. It holds positions and booleans, never values.

    Each path that a policy names adds a first entry which tells how many follow, so no two requests can
    line up different paths. Whatever else a request holds leaves it without a class.
    """

    converted = 0
    """Elements and fields so far, for the limit."""
    element_classes = 0
    is_complete = True


class Node:
    """One path, with every use that the policies make of it."""

    def __init__(self, path: Path, policy: str, *, whole: bool = False) -> None:
        self.path, self.policy, self.whole = path, policy, whole
        self.types: dict[str, str] = {}  # Each type that is asked for, with a policy that asks.
        self.fields: dict[str | None, Node] = {}
        self.strings: dict[str, int] = {}
        self.numbers: list[exact.Number] = []
        self.patterns: list[patterns.Pattern] = []
        self.path_prefixes: dict[patterns.Pattern, str] = {}
        self.equated = self.ordered = False
        self.integer_for = ""

    def child(self, step: str | None, policy: str) -> Node:
        if step not in self.fields:
            self.fields[step] = Node((*self.path, step), policy)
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

    def shortcut(self) -> tuple[type | None, Callable[[Any, RequestClass], Any]]:
        """The built-in type that is sure to suit every use, and the step that `take` would come to for it."""
        if self.only_present or len(self.types) > 1:
            return None, self.take
        steps: dict[str, tuple[type, Callable[[Any, RequestClass], Any]]] = {
            NUMBER: (int, self.take_number),
            STRING: (str, self.take_string),
            RECORD: (dict, self.take_record),
            SET: (list, self.take_set),
        }
        return steps.get(next(iter(self.types), STRING), (None, self.take))

    def take(self, raw: Any, key: RequestClass) -> Any:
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

    def take_string(self, value: str, key: RequestClass) -> str:
        if not value.isascii():
            self.typed(value)  # Refuses a lone surrogate.
        key.append(self.strings.get(value, -1))
        if self.path_prefixes and not patterns.is_normal_path(value, self.path_prefixes):
            blamed = next(iter(self.path_prefixes.values()))
            raise self.unfit('is a path with a "..", "." or empty segment', blamed)
        if self.patterns:
            matched = 0
            for pattern in self.patterns:
                matched = matched << 1 | patterns.matches(pattern, value)
            key.append(matched)
        return value

    def take_number(self, value: exact.Number, key: RequestClass) -> exact.Number:
        if type(value) is int:
            if value.bit_length() > 63:
                self.typed(value)  # Refuses what Cedar cannot hold.
        elif self.integer_for and value != math.floor(value):
            raise self.unfit("is a fraction, and Cedar computes only with whole numbers", self.integer_for)
        key.append(bisect_left(self.numbers, value) + bisect_right(self.numbers, value))
        return value

    def take_record(self, fields: Mapping[Any, Any], key: RequestClass) -> dict[Any, Any]:
        key.append(RECORD)
        record = {}
        for name, child, plain, take_plain in self.steps:
            if type(raw := fields.get(name)) is plain:
                record[name] = take_plain(raw, key)
            elif (value := child.take(raw, key)) is not None:
                record[name] = value
        if self.whole:
            if not record.keys() <= set(fields):  # What it is compared with would lack that entry.
                raise self.unfit("is compared whole, and also read by an alias or a property")
            other = self.anything(len(fields), key)
            for name, raw in fields.items():
                if name not in self.fields and raw is not None:
                    try:
                        record[field_name(name)] = other.take(raw, key)
                    except Unfit as unfit:
                        raise self.unfit(str(unfit)) from None
        return record

    def take_set(self, elements: Any, key: RequestClass) -> list[Any]:
        node = self.anything(len(elements), key)
        taken, classes, start = [], set(), len(key)
        for element in elements:
            if element is None:
                raise self.unfit("contains None")
            taken.append(node.take(element, key))
            classes.add(tuple(key[start:]))
            del key[start:]
        key.append(frozenset(classes))
        key.element_classes += len(classes)
        key.is_complete &= key.element_classes <= MAX_ELEMENT_CLASSES
        return taken

    def anything(self, count: int, key: RequestClass) -> Node:
        """The node for `count` elements or unnamed fields, which count towards the limits."""
        key.converted += count
        if key.converted > MAX_VALUES:
            raise self.unfit(f"takes the request past {MAX_VALUES:,} values")
        if node := self.fields.get(EACH):
            return node
        if len(self.path) > MAX_VALUE_DEPTH:
            raise self.unfit(f"is nested more than {MAX_VALUE_DEPTH} levels deep")
        key.is_complete = False
        node = Node((*self.path, EACH), self.policy, whole=True)
        node.finish()
        return node

    def unfit(self, why: str, policy: str = "") -> UnfitValue:
        return UnfitValue(f"{show_path(self.path)} {why}", policy or self.policy)
