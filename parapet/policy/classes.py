"""Remembering Cedar's answer for each *class* of request: the requests that it cannot tell apart.

Cedar's answer follows from the outcome of each test in the policies, so two requests share an answer if
they share all of these:

1. The gate and the resource, and the principal's class (`principal_class`). Each such triple has a
   `DecisionCache` of its own, which dies with its generation of the folder.
2. The class of their values (`RequestClasses`): for each path, whether it is there, its type, and how it
   stands to each literal, pattern and other path that it is tested against. Where an operand is computed,
   how its measure (`measures.py`) stands to the other's. An attribute in `entities.json` counts as a literal.

`RequestClasses._note` lists the forms of test for which that is enough. Any other form, known or new, sends
every request to Cedar. A class is taken from the same converted values that Cedar is given, so an object
that changes meanwhile cannot poison it, and a summary or the time is classed like any other value. It holds
positions and booleans, never a value.
"""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar

from cedarpy import pst

from parapet.policy import exact
from parapet.policy.analysis import Pattern, pattern_of, uid_of
from parapet.policy.entities import Entities, is_record
from parapet.policy.lists import EntityRef, Unordered
from parapet.policy.measures import Measure, Measures, NoClass, address_edges
from parapet.policy.request import Address, Finder, Values, finder
from parapet.policy.vocabulary import EACH, PRINCIPAL_ATTRIBUTES, Path
from parapet.principal import Principal, Uid

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 30_000
"""Entries in each cache of one generation. A full cache starts again."""
MAX_ELEMENT_CLASSES = 32
"""Of one set. With more, a caller could choose how much the cache holds."""

_PRINCIPAL, _RESOURCE, _CONTEXT = pst.Var("principal"), pst.Var("resource"), pst.Var("context")
_COMPARISONS = frozenset({"less", "less_eq", "greater", "greater_eq", "eq", "not_eq"})


def remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value


PrincipalClass = tuple[frozenset[Uid], Uid | None, bool]


def principal_class(principal: Principal, mentioned: frozenset[Uid], entities: Entities) -> PrincipalClass:
    """Policies see which of the `mentioned` entities a user is in, and who it is only if it is named."""
    user, memberships = principal.entity, principal.memberships
    if entities.named:
        memberships = entities.expand(memberships)
    is_named = user in mentioned or user in entities.named
    return memberships & mentioned, user if is_named else None, principal.groups_known


class DecisionCache(Generic[V]):
    """The answers for one gate, resource and class of principal. All of a generation share one `store`."""

    def __init__(
        self,
        classes: RequestClasses,
        ask_cedar: Callable[[Principal, Values, Principal | None], V],
        store: dict[Hashable, V],
    ) -> None:
        self._class_of, self._ask_cedar, self._store = classes.class_of, ask_cedar, store

    def answer(self, principal: Principal, values: Values, requester: Principal | None) -> V:
        if (request_class := self._class_of(values)) is None:
            return self._ask_cedar(principal, values, requester)
        key = (self, request_class)
        return self._store.get(key) or remember(
            self._store, key, self._ask_cedar(principal, values, requester)
        )


def _no_class(_: object) -> Hashable:
    raise NoClass


class RequestClasses:
    """Sorts requests by the `tests` that Cedar may evaluate for them."""

    def __init__(
        self, tests: Iterable[pst.Expr], entities: Entities, resource: Uid, user: Uid | None = None
    ) -> None:
        self._entities, self._resource, self._user = entities, resource, user
        self.is_personal = False
        """Whether they hold only for `user`, or without one, for the users whom the file does not declare."""
        self._compared: dict[pst.Expr, list[Measure]] = {}
        self._context, self._principal = _PathClasses(), _PathClasses()
        self._pairs: dict[tuple[Finder, Finder, bool, bool], None] = {}
        self._is_classed = all(map(self._note, tests))
        self._context.finish()
        self._principal.finish()

    def class_of(self, values: Values) -> Hashable | None:
        """None if the request has no class."""
        if not self._is_classed:
            return None
        context, principal, reordered = values
        try:
            of_context = self._context.of_record(context)
            if not (principal or reordered or self._pairs or self._compared):
                return (of_context,)
            found: tuple[Hashable, ...] = (of_context, self._principal.of_record(principal), reordered)
            for one, other, ordered, as_sets in self._pairs:
                found += (_relation(one(values), other(values), ordered, as_sets),)
            for sorters in self._compared.values():
                for sort in sorters:
                    found += (sort(values),)
            return found
        except NoClass:
            return None

    def _note(self, test: pst.Expr) -> bool:
        """Note what the outcome of `test` follows from. False if that is more than a class holds."""
        match test:
            case pst.BinaryOp("and" | "or", left, right):
                return self._note(left) and self._note(right)
            case pst.UnaryOp("not", operand):
                return self._note(operand)
            case pst.IfThenElse(condition, then, otherwise):
                return all(map(self._note, (condition, then, otherwise)))
            case _ if _is_fixed(test):
                return True
            case pst.GetAttr():
                return self._at(exact.path_of(test)) is not None
            case pst.HasAttr(base, names):
                for name in names:
                    base = pst.GetAttr(base, name)
                return self._note(base)
            case pst.Like(base, pattern) if at := self._at(exact.path_of(base)):
                at.patterns.append(pattern_of(pattern))
                return True
            case pst.UnaryOp("is_empty", operand):
                return self._at(_elements(operand)) is not None
            case pst.BinaryOp() | pst.UnaryOp():
                if self._entities.attributes:
                    test = exact.with_parts(test, self._with_literals)
                return (isinstance(test, pst.BinaryOp) and self._note_comparison(test)) or self._measure(test)
        return False

    def _measure(self, test: Any) -> bool:
        """Note a comparison with a computed operand, or a test of an IP address."""
        measures = Measures()
        try:
            if test.op in _COMPARISONS:
                sides = itertools.product(measures.of_side(test.left), measures.of_side(test.right))
                self._compared[test] = [functools.partial(_order, *pair) for pair in sides]
            else:
                edges, addresses = address_edges(test), measures.of(exact.operands_of(test)[0])
                self._compared[test] = [functools.partial(_between, edges, each) for each in addresses]
        except NoClass:
            return False
        return all(map(self._at, measures.paths)) and all(map(self._note, measures.conditions))

    def _with_literals(self, node: Any) -> Any:
        """`node`, with the value that `entities.json` gives in the place of each attribute."""
        if isinstance(node, pst.GetAttr) and _is_fixed(node):
            return _as_literal(self._written(node)) or node
        return node if isinstance(node, pst.HasAttr) else exact.with_parts(node, self._with_literals)

    def _written(self, expr: pst.Expr) -> Any:
        """A fixed value in Cedar's JSON form, or None if it cannot be told."""
        if not isinstance(expr, pst.GetAttr):
            return None
        self.is_personal |= expr.base == _PRINCIPAL
        match expr.base, self._written(expr.base):
            case pst.Var("principal" | "resource" as name), _:
                uid = self._user if name == "principal" else self._resource
            case pst.EntityLit(entity), _:
                uid = uid_of(entity)
            case _, record if is_record(record):
                return record.get(expr.attr)
            case _, {"__entity": {"type": kind, "id": name}}:
                uid = (kind, name)
            case _:
                return None
        declared = self._entities.declared.get(uid) if uid else None
        # Cedar fails on an attribute that is absent, whatever the other side is. So any literal will do.
        return declared.attrs.get(expr.attr, 0) if declared else 0

    def _note_comparison(self, test: pst.BinaryOp) -> bool:
        op, left, right = test.op, test.left, test.right
        if op in exact.ORDERINGS:
            return self._relate(_operand(left), _operand(right), ordered=True)
        if op == "contains" and isinstance(left, pst.Set):
            return bool(left.elements) and all(
                self._note(pst.BinaryOp("eq", each, right)) for each in left.elements
            )
        if op == "contains":
            return self._relate(_elements(left), _operand(right))
        if op not in exact.EQUALITIES:
            return False
        if isinstance(left, pst.Set):
            left, right = right, left
        if isinstance(right, pst.Set):  # Which literals are among the elements, and whether any other is.
            literals = [_operand(each) for each in right.elements]
            return self._at(elements := _elements(left)) is not None and all(
                isinstance(each, _Literal) and self._relate(elements, each) for each in literals
            )
        if op in ("eq", "not_eq"):
            return self._relate(_operand(left), _operand(right))
        return self._relate(_elements(left), _elements(right))

    def _relate(
        self, one: _Literal | Path | None, other: _Literal | Path | None, ordered: bool = False
    ) -> bool:
        if isinstance(one, _Literal):
            one, other = other, one
        if one is None or other is None or isinstance(one, _Literal) or not (at := self._at(one)):
            return False
        if not isinstance(other, _Literal):
            self._at(other)
            self._pairs[finder(one), finder(other), ordered, EACH in (one[-1], other[-1])] = None
        elif isinstance(other.value, str):
            at.strings.setdefault(other.value, ~len(at.strings))
        elif not isinstance(other.value, bool):  # A boolean is its own class.
            at.numbers.append(Decimal(other.value))
        return True

    def _at(self, path: Path | None) -> _PathClasses | None:
        if path is None:
            return None
        at = self._context if path[0] == "context" else self._principal
        for step in path[1:]:
            at = at.parts.get(step) or at.parts.setdefault(step, _PathClasses())
        return at


class _PathClasses:
    """The literals and patterns that the value at one path is tested against, and the paths below it."""

    def __init__(self) -> None:
        self.parts: dict[str | None, _PathClasses] = {}
        self.strings: dict[str, int] = {}
        self.numbers: list[Decimal] = []
        self.patterns: list[Pattern] = []

    def finish(self) -> None:
        self.numbers, self.patterns = sorted(set(self.numbers)), sorted(set(self.patterns))
        # Each whole number at which the outcome of a comparison with some literal changes.
        edges = sorted({edge for each in self.numbers for edge in (math.ceil(each), math.floor(each) + 1)})
        self.by_type: dict[type, Callable[[Any], Hashable]] = {
            # Each type's classes are of a kind of its own, so no value can pass for one of another type.
            dict: self.of_record,  # A tuple.
            str: self._of_text if self.patterns else self.strings.get,  # A negative number, or None.
            int: functools.partial(bisect_right, edges),  # Any other whole number.
            **dict.fromkeys((Decimal, Fraction), self._of_fraction),  # A number and a half.
            bool: str,  # A word, since True == 1.
            **dict.fromkeys((list, Unordered), self._of_set),  # A set.
            **dict.fromkeys((datetime, timedelta, Address, type(None)), type),  # The type alone.
            EntityRef: _no_class,  # Cedar reads its attributes from the entities, not from the request.
        }
        for part in self.parts.values():
            part.finish()
        self._fields = [(name, part.by_type) for name, part in self.parts.items() if name is not EACH]

    def of_record(self, record: dict[Any, Any]) -> Hashable:
        classes: tuple[Hashable, ...] = ()
        for name, by_type in self._fields:
            value = record.get(name)
            classes += (by_type[type(value)](value),)
        return classes

    def _of_text(self, text: str) -> int:
        """Which literal it is, if any, and then a bit for each pattern."""
        found = -self.strings.get(text, 0)
        for pattern in self.patterns:
            found *= 2
            if pattern[0] in text and pattern[-1] in text and matches(pattern, text):
                found += 1
        return ~found

    def _of_fraction(self, number: exact.Number) -> float:
        """Which literal it is, or between which two."""
        return bisect_left(self.numbers, number) + bisect_right(self.numbers, number) + 0.5

    def _of_set(self, elements: list[Any]) -> Hashable:
        if not elements or (each := self.parts.get(EACH)) is None:
            return frozenset()
        classes = frozenset([each.by_type[type(element)](element) for element in elements])
        if len(classes) > MAX_ELEMENT_CLASSES:
            raise NoClass
        return classes


def matches(pattern: Pattern, text: str) -> bool:
    """Cedar's `like`. It only sorts strings into classes, and never decides a call."""
    if len(pattern) == 1:
        return text == pattern[0]
    start, end = len(pattern[0]), len(text) - len(pattern[-1])
    if start > end or not (text.startswith(pattern[0]) and text.endswith(pattern[-1])):
        return False
    for middle in pattern[1:-1]:
        if (found := text.find(middle, start, end)) < 0:
            return False
        start = found + len(middle)
    return True


def _relation(ones: list[Any], others: list[Any], ordered: bool, as_sets: bool) -> Hashable:
    """How the values at two paths stand to each other. Their own classes tell if one is absent or empty."""
    if not ones or not others:
        return None
    a, b = ones[0], others[0]
    if isinstance(a, (list, dict)):  # Compared values are all of one type, or they were refused.
        raise NoClass
    if as_sets:
        these, those = set(ones), set(others)
        return these <= those, these >= those, these.isdisjoint(those)
    return int(a > b) - int(a < b) if ordered else bool(a == b)


def _order(one: Measure, other: Measure, values: Values) -> int | None:
    a, b = one(values), other(values)
    return None if a is None or b is None else int(a > b) - int(a < b)


def _between(edges: list[int], measure: Measure, values: Values) -> int | None:
    return None if (place := measure(values)) is None else bisect_right(edges, place)


def _as_literal(value: Any) -> pst.Expr | None:
    match value:
        case dict() if is_record(value):
            return None
        case bool():
            return pst.BoolLit(value)
        case int():
            return pst.LongLit(value)
        case str():
            return pst.StringLit(value)
        case list() if None not in (elements := tuple(map(_as_literal, value))):
            return pst.Set(tuple(filter(None, elements)))
        case {"__extn": {"fn": "datetime" | "duration" | "ip" as constructor, "arg": str(text)}}:
            return pst.UnaryOp(constructor, pst.StringLit(text))
    return None


class _Literal(NamedTuple):
    value: Any


def _operand(expr: pst.Expr) -> _Literal | Path | None:
    if isinstance(expr, pst.LongLit | pst.StringLit | pst.BoolLit):
        return _Literal(expr.value)
    return exact.path_of(expr) if (number := exact.decimal_of(expr)) is None else _Literal(number)


def _elements(expr: pst.Expr) -> Path | None:
    return (*path, EACH) if (path := exact.path_of(expr)) else None


def _is_fixed(expr: pst.Expr) -> bool:
    """Whether `expr` has one value for a gate, a resource and a class of principal."""
    match expr:
        case pst.BinaryOp("in", member, containers):
            return (isinstance(member, pst.Var) or _are_named(member)) and _are_named(containers)
        case pst.Is(base, _, containers):
            return (base == _PRINCIPAL and not containers) or (
                _is_fixed(pst.BinaryOp("in", base, containers) if containers else base)
            )
        case pst.BinaryOp("eq" | "not_eq" | "contains", left, right) if _PRINCIPAL in (left, right):
            return _are_named(left) or _are_named(right)
        case pst.GetAttr(base, name):
            return _is_in_file(base, [name])
        case pst.HasAttr(base, names):
            return _is_in_file(base, names)
        case pst.BinaryOp("has_tag" | "get_tag", base, name):
            return _is_in_file(base, []) and _is_fixed(name)
        case pst.Var():
            return expr not in (_PRINCIPAL, _CONTEXT)
    return all(map(_is_fixed, exact.operands_of(expr)))


def _is_in_file(base: pst.Expr, names: Collection[str]) -> bool:
    """Whether these attributes can only come from `entities.json`. `resource.owner` may be the caller."""
    if base == _RESOURCE:
        names = list(names)[1:]
    return set(names).isdisjoint(PRINCIPAL_ATTRIBUTES) and (base == _PRINCIPAL or _is_fixed(base))


def _are_named(expr: pst.Expr) -> bool:
    return all(
        isinstance(each, pst.EntityLit) for each in (expr.elements if isinstance(expr, pst.Set) else [expr])
    )
