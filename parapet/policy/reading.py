"""Taking from a request only what some policies read, checked against how they use it.

The same pass yields the request's *class*: how each value stands to the literals it is compared with.
Requests of one class get one answer from Cedar, and a class holds no content.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from datetime import datetime
from typing import Any

from parapet.policy import exact
from parapet.policy.node import Node, RequestClass
from parapet.policy.uses import How, Use, Uses
from parapet.policy.values import as_json
from parapet.policy.vocabulary import EACH, Path, show_path

_ALIKE = ({str}, {int})
"""The commonest sets of types among compared values, which need no closer look."""


class Reading:
    """The values that a group of policies read, each given by its positional id."""

    def __init__(self, uses: Mapping[str, Uses]) -> None:
        self._root = Node((), "")
        self._ordered: set[Path] = set()
        self._pairs: dict[tuple[Path, Path], Node] = {}
        self._ordered_pairs: set[tuple[Path, Path]] = set()
        self._classed = all(each.classed for each in uses.values())
        for policy, each in uses.items():
            for use in each.values:
                node = self._root
                for step in use.path:
                    node = node.child(step, policy)
                node.note(use, policy)
                if use.how is How.ORDERED:
                    self._ordered.add(use.path)
                if use.how is How.PAIRED:
                    pair = (use.path, use.detail)
                    if pair[::-1] not in self._pairs:
                        self._pairs[pair] = node
                    if all(Use(path, How.ORDERED) in each.values for path in pair):
                        self._ordered_pairs |= {pair, pair[::-1]}
        self._root.finish()
        self._context, self._principal = (self._root.fields.get(name) for name in ("context", "principal"))

    def take(self, context: Mapping[str, Any], principal: Any) -> tuple[dict[str, Any], Hashable | None]:
        """The converted `context` and `principal`, and their class: None if they cannot be classed."""
        key = RequestClass()
        values = {
            "context": self._context.take_record(context, key) if self._context else {},
            "principal": {},
        }
        if self._principal:
            fields = {name: getattr(principal, str(name)) for name in self._principal.fields}
            values["principal"] = self._principal.take_record(fields, key)
        classed = self._classed and key.is_complete
        for pair, node in self._pairs.items() if self._pairs else ():
            classed &= _relate(node, pair[1], pair in self._ordered_pairs, values, key)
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


def _lookup(value: Any, path: Path) -> list[Any]:
    """The converted values at `path`: none if it is absent, and several within a set."""
    for depth, step in enumerate(path, 1):
        if step is EACH:
            rest = path[depth:]
            return [found for element in value for found in _lookup(element, rest)] if rest else [*value]
        if (value := value.get(step)) is None:
            return []
    return [value]


def _is_ordered(value: Any) -> bool:
    return isinstance(value, exact.Number | datetime) and not isinstance(value, bool)


def _relate(node: Node, other: Path, ordered: bool, values: dict[str, Any], key: RequestClass) -> bool:
    """Check that two compared values are of one type. Returns whether their relation could be classed."""
    ones, others = _lookup(values, node.path), _lookup(values, other)
    if not ones or not others:
        key.append(None)  # The class already says which is absent or empty.
        return True
    if _mixes_types(ones + others):
        raise node.unfit(f"and {show_path(other)} are compared, but differ in type")
    a, b = ones[0], others[0]
    if isinstance(a, list | dict) or EACH in (*node.path[:-1], *other[:-1]):
        return False
    if EACH in (node.path[-1], other[-1]):
        these, those = set(ones), set(others)
        key.append((these <= those, these >= those, these.isdisjoint(those)))
        return True
    if ordered and not _is_ordered(a):
        raise node.unfit(f"and {show_path(other)} are ordered, but are not numbers or datetimes")
    is_close = ordered and a != b and not isinstance(a, datetime) and math.isclose(a, b, abs_tol=1e-9)
    if is_close and exact.ordered_form(a) == exact.ordered_form(b):
        raise node.unfit(f"and {show_path(other)} differ only past 18 decimal places")
    key.append((a > b) - (a < b) if ordered else a == b)
    return True


def _mixes_types(values: list[Any]) -> bool:
    if {*map(type, values)} in _ALIKE:
        return False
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
