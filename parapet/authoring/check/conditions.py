"""Following a policy's conditions under an assumption, for advice alone. This decides no call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from cedarpy import pst

from parapet.policy import exact
from parapet.policy.analysis import CallSite, analyse
from parapet.policy.entities import Entities
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import Path

Assumption = Callable[[pst.Expr], bool | None]
"""What one test comes to, or None where that depends on the call."""


class Trace:
    def __init__(self, rule: PolicyRule, entities: Entities, place: CallSite, assume: Assumption) -> None:
        self._rule, self._entities, self._place, self._assume = rule, entities, place, assume
        self.tests: list[tuple[pst.Expr, bool]] = []
        """Each test that Cedar may reach, and whether it always does."""
        whole: pst.Expr = pst.BoolLit(True)
        for clause in rule.policy.clauses:
            condition = pst.UnaryOp("not", clause.expr) if isinstance(clause, pst.Unless) else clause.expr
            whole = pst.BinaryOp("and", whole, condition)
        self.truth = self._follow(whole, always=True)

    def _follow(self, expr: pst.Expr, *, always: bool) -> bool | None:
        match expr:
            case pst.BoolLit(value):
                return value
            case pst.UnaryOp("not", operand):
                truth = self._follow(operand, always=always)
                return None if truth is None else not truth
            case pst.BinaryOp("and" | "or" as op, left, right):
                decisive = op == "or"
                if (first := self._follow(left, always=always)) is decisive:
                    return decisive
                second = self._follow(right, always=always and first is not None)
                return second if second is decisive or first is not None else None
            case pst.IfThenElse(test, then, otherwise):
                if (holds := self._follow(test, always=always)) is not None:
                    return self._follow(then if holds else otherwise, always=always)
                truths = {self._follow(branch, always=False) for branch in (then, otherwise)}
                return truths.pop() if len(truths) == 1 else None
        self.tests.append((expr, always))
        if (assumed := self._assume(expr)) is not None or not self._rule.uses.varies_by_place:
            return assumed
        if any(map(exact.path_of, operands(expr))):  # No place settles a test on the request's values.
            return None
        alone = dataclasses.replace(self._rule.policy, clauses=(pst.When(expr),))
        return analyse(alone, self._entities, self._place).truth


def tested_path(expr: pst.Expr) -> Path | None:
    """The path whose presence `expr` tests, if it is such a test."""
    if not isinstance(expr, pst.HasAttr):
        return None
    base = ("context",) if expr.base == pst.Var("context") else exact.path_of(expr.base)
    return (*base, *expr.attrs) if base else None


def operands(expr: pst.Expr) -> tuple[pst.Expr, ...]:
    match expr:
        case pst.BinaryOp(_, left, right):
            return left, right
        case pst.UnaryOp(_, base) | pst.GetAttr(base) | pst.HasAttr(base) | pst.Like(base) | pst.Is(base):
            return (base,)
        case pst.IfThenElse(test, then, otherwise):
            return test, then, otherwise
        case pst.Set(elements):
            return elements
        case pst.Record(fields):
            return tuple(fields.values())
    return ()


def paths_read(expr: pst.Expr) -> Iterator[Path]:
    """The values that `expr` reads whenever it is evaluated."""
    if path := exact.path_of(expr):
        yield path
        return
    branches = isinstance(expr, pst.IfThenElse) or getattr(expr, "op", "") in ("and", "or")
    for operand in operands(expr)[: 1 if branches else None]:
        yield from paths_read(operand)


def is_argument(path: Path | None) -> bool:
    return path is not None and len(path) > 2 and path[:2] == ("context", "args")
