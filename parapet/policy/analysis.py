"""Walking a policy's conditions to list their `Uses`. This decides nothing: Cedar does."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import assert_never

from cedarpy import pst

from parapet.policy import exact
from parapet.policy.entities import Entities
from parapet.policy.nesting import MAX_DEPTH, TOO_DEEP, TOO_DEEP_HINT
from parapet.policy.operands import Operands
from parapet.policy.place import Place
from parapet.policy.terms import CONSTRUCTORS, Data, Party, RecordOf, SetOf, Terms, Value
from parapet.policy.uses import How, Uses, uid_of
from parapet.policy.vocabulary import (
    BOOL,
    DATETIME,
    DECIMAL,
    DURATION,
    ENTITY,
    ENTITY_TYPES,
    IP,
    NUMBER,
    STRING,
    suggest,
)

# Cedar's other functions: the types of their operands, then of their result.
_FUNCTIONS = {
    **{name: (STRING, result) for name, result in CONSTRUCTORS.items()},
    **dict.fromkeys(["is_ipv4", "is_ipv6", "is_loopback", "is_multicast"], (IP, BOOL)),
    **dict.fromkeys(
        ["to_milliseconds", "to_seconds", "to_minutes", "to_hours", "to_days"], (DURATION, NUMBER)
    ),
    **dict.fromkeys(["add", "sub", "mul"], (NUMBER, NUMBER, NUMBER)),
    "neg": (NUMBER, NUMBER),
    "to_date": (DATETIME, DATETIME),
    "to_time": (DATETIME, DURATION),
    "is_in_range": (IP, IP, BOOL),
    "offset": (DATETIME, DURATION, DATETIME),
    "duration_since": (DATETIME, DATETIME, DURATION),
    "has_tag": (ENTITY, STRING, BOOL),
    "get_tag": (ENTITY, STRING, ENTITY),
}
_WILDCARD = "\ud800"  # No Cedar string holds a surrogate.
_CONTEXT = Data(("context",))
_SETTLED = {truth: Value(BOOL, ("settled", truth)) for truth in (True, False)}


def analyse(policy: pst.Template, entities: Entities, place: Place) -> Uses:
    walk = _Walk(entities, place, len(policy.clauses))
    truth: bool | None = True
    for clause in policy.clauses:
        holds = walk.condition(clause.expr)
        if holds is isinstance(clause, pst.Unless):
            truth = False
            break
        truth = None if holds is None else truth
    walk.uses.truth = truth
    return walk.uses


def _boolean(truth: bool | None) -> Terms:
    return [Value(BOOL) if truth is None else _SETTLED[truth]]


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


class _Walk:
    def __init__(self, entities: Entities, place: Place, depth: int) -> None:
        self.entities, self.place, self.depth = entities, place, depth - 1
        self.uses = Uses()
        self.operands = Operands(self.uses, entities)

    def condition(self, expr: pst.Expr) -> bool | None:
        terms = self.typed(expr, BOOL)
        return next((truth for truth, term in _SETTLED.items() if terms == [term]), None)

    def typed(self, expr: pst.Expr, kind: str) -> Terms:
        terms = self.terms(expr)
        self.uses.add(terms, How.TYPED, kind)
        return terms

    def terms(self, expr: pst.Expr) -> Terms:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.uses.mistakes[TOO_DEEP] = TOO_DEEP_HINT
        terms = self._terms(expr)
        self.depth -= 1
        return terms

    def _terms(self, expr: pst.Expr) -> Terms:
        match expr:
            case pst.GetAttr(base, name):
                return self.operands.attribute(self.terms(base), name)
            case pst.BinaryOp():
                return self.binary(expr)
            case pst.Var(name):
                self.uses.variables.add(name)
                self.uses.varies_by_place |= name in ("action", "resource")
                return [_CONTEXT if name == "context" else Party(name)]
            case pst.LongLit(number):
                return [Value(NUMBER, number)]
            case pst.StringLit(text):
                return [Value(STRING, text)]
            case pst.BoolLit(truth):
                return [Value(BOOL, truth)]
            case pst.EntityLit(entity):
                self.uses.entities.add(uid_of(entity))
                return [Value(ENTITY, uid_of(entity))]
            case pst.Set(elements):
                return [SetOf(tuple(term for element in elements for term in self.terms(element)))]
            case pst.Record(fields):
                return [RecordOf(tuple((name, term) for name in fields for term in self.terms(fields[name])))]
            case pst.HasAttr(base, names):
                return _boolean(self.has(self.terms(base), names))
            case pst.Like(base, pattern):
                text = "".join(each.value if isinstance(each, pst.Char) else _WILDCARD for each in pattern)
                self.uses.add(self.typed(base, STRING), How.LIKE, tuple(text.split(_WILDCARD)))
                return _boolean(None)
            case pst.Is():
                return _boolean(self.is_a(expr))
            case pst.IfThenElse(test, then, otherwise):
                holds = self.condition(test)
                branches = [then, otherwise] if holds is None else [then if holds else otherwise]
                return [term for branch in branches for term in self.terms(branch)]
            case pst.UnaryOp("not", operand):
                return _boolean(_negated(self.condition(operand)))
            case pst.UnaryOp("is_empty", operand):
                self.operands.elements(self.terms(operand))
                return _boolean(None)
            case pst.UnaryOp(op, operand):
                return self.function(op, operand)
            case pst.Slot():
                return [Value(ENTITY)]
        assert_never(expr)

    def binary(self, expr: pst.BinaryOp) -> Terms:
        op = expr.op
        if op in ("and", "or"):
            decisive = op == "or"
            first = self.condition(expr.left)
            second = decisive if first is decisive else self.condition(expr.right)
            return _boolean(second if second is decisive or first is not None else None)
        if op in exact.ORDERINGS:
            self.order(expr)
            return _boolean(None)
        if op == "in":
            return _boolean(self.within(self.typed(expr.left, ENTITY), self.terms(expr.right)))
        if op not in exact.EQUALITIES:
            return self.function(op, expr.left, expr.right)
        left, right = self.sides(expr)
        if op == "contains":
            self.operands.equate(self.operands.elements(left), right)
            return _boolean(
                self.place.settle(right, left, self.entities, exactly=True)
                if isinstance(expr.left, pst.Set)
                else None
            )
        if op in ("contains_all", "contains_any"):
            self.operands.compare_sets(left, right)
            self.operands.compare_sets(right, left)
            return _boolean(None)
        self.operands.equate(left, right)
        subject, literal = (right, left) if any(isinstance(term, Party) for term in right) else (left, right)
        is_literal = len(literal) == 1 and isinstance(literal[0], Value)
        same = self.place.settle(subject, literal, self.entities, exactly=True) if is_literal else None
        return _boolean(same if op == "eq" else _negated(same))

    def sides(self, expr: pst.BinaryOp) -> tuple[Terms, Terms]:
        """Both sides of a comparison, with decimal literals as numbers where the rewrite makes them so."""
        as_numbers = exact.compares_decimals(expr) and expr.op not in exact.ORDERINGS.values()

        def side(expr: pst.Expr) -> Terms:
            if as_numbers and isinstance(expr, pst.Set):
                return [SetOf(tuple(term for element in expr.elements for term in side(element)))]
            number = exact.decimal_of(expr) if as_numbers else None
            return self.terms(expr) if number is None else [Value(NUMBER, number)]

        return side(expr.left), side(expr.right)

    def function(self, name: str, *operands: pst.Expr) -> Terms:
        *types, result = _FUNCTIONS[name]
        for operand, kind in zip(operands, types, strict=True):
            terms = self.typed(operand, kind)
            if kind == NUMBER:
                self.uses.add(terms, How.INTEGER)
            self.uses.classed &= not any(isinstance(term, Data) for term in terms)
        return list(self.entities.tags) if name == "get_tag" else [Value(result)]

    def has(self, bases: Terms, names: Iterable[str]) -> bool | None:
        first, *rest = names
        gate = self.place.gate if bases == [_CONTEXT] else None
        self.uses.varies_by_place |= bases == [_CONTEXT]
        if gate and first not in gate.keys:
            return False
        for name in (first, *rest):
            bases = self.operands.attribute(bases, name)
        return True if gate and not rest else None

    def order(self, expr: pst.BinaryOp) -> None:
        left, right = self.sides(expr)
        decimal = expr.op.startswith("decimal")
        if not decimal and Value(DECIMAL) in left + right:
            self.uses.mistakes["<, <=, > and >= do not take a decimal"] = (
                'write .greaterThan(decimal("9.99"))'
            )
        for side, ones, others in ((expr.left, left, right), (expr.right, right, left)):
            data: Terms = [term for term in ones if isinstance(term, Data)]
            if decimal:
                self.uses.add(data, How.TYPED, NUMBER if exact.compares_decimals(expr) else DECIMAL)
            if data and not exact.path_of(side):  # The rewrite does not reach into an `if` or a literal.
                self.uses.add(data, How.INTEGER)
                self.uses.classed = False
            for one, other in itertools.product(data, others):
                literal = other.literal if isinstance(other, Value) and other.type == NUMBER else None
                self.uses.add([one], How.ORDERED, literal)
                if isinstance(other, Data):
                    self.uses.add([one], How.PAIRED, other.path)
                else:
                    self.uses.add([one], How.TYPED, other.type if isinstance(other, Value) else NUMBER)
                    self.uses.classed &= literal is not None

    def within(self, members: Terms, containers: Terms) -> bool | None:
        listed = [
            each for term in containers for each in (term.elements if isinstance(term, SetOf) else [term])
        ]
        self.uses.add(listed, How.TYPED, ENTITY)
        named = listed + [term for term in members if not isinstance(term, Party)]
        self.uses.classed &= all(isinstance(term, Value) and term.literal for term in named)
        return self.place.settle(members, containers, self.entities, exactly=False)

    def is_a(self, expr: pst.Is) -> bool | None:
        terms, kind = self.typed(expr.base, ENTITY), str(expr.entity_type)
        if kind not in (*ENTITY_TYPES, "Action"):
            self.uses.mistakes[f'unknown entity type "{kind}"'] = suggest(kind, ENTITY_TYPES)
        types = self.place.resource_types if terms == [Party("resource")] else ()
        holds = None if not types or (kind in types and len(types) > 1) else kind in types
        if expr.in_expr is None or holds is False:
            return holds
        inside = self.within(terms, self.terms(expr.in_expr))
        return inside if holds or inside is False else None
