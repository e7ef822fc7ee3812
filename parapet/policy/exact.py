"""Exact comparisons of fractions, which Cedar lacks.

A number that is ordered travels as its `floor`, its `ceil` and the digits of the `part` between them,
under `context.ordered`. Each comparison is rewritten to read those: `amount > 500` becomes
`ceil > 500`, and two fractions compare by floor and then by part. Datetimes and durations, which Cedar
keeps to the millisecond, travel in the same way. For equality a fraction is a token that equals only itself.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable
from datetime import MAXYEAR, UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from typing import Any, assert_never

from cedarpy import pst

from parapet.policy.vocabulary import PRINCIPAL_ATTRIBUTES, Path

Number = int | Decimal | Fraction
NUMBER_TYPES = frozenset({int, Decimal, Fraction})

ORDERINGS: dict[str, pst.BinaryOpName] = {
    "less": "less",
    "less_eq": "less_eq",
    "greater": "greater",
    "greater_eq": "greater_eq",
    "decimal_less_than": "less",
    "decimal_less_eq": "less_eq",
    "decimal_greater": "greater",
    "decimal_greater_eq": "greater_eq",
}
EQUALITIES = frozenset({"eq", "not_eq", "contains", "contains_all", "contains_any"})
ORDERED = "ordered"

_DIGITS = 10**18
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND, HALF = timedelta(milliseconds=1), Fraction(1, 2)
_DECIMAL = re.compile(r"-?[0-9]{1,14}\.[0-9]{1,4}")


@functools.lru_cache(maxsize=1024)
def ordered_key(path: Path) -> str:
    return json.dumps(path)


def ordered_form(value: Number | datetime | timedelta) -> dict[str, Any]:
    if isinstance(value, int):
        return {"floor": value, "ceil": value, "part": 0}
    if isinstance(value, datetime):
        part = value.microsecond % 1000
        return {"floor": _cedar_datetime(value), "ceil": _cedar_datetime(value, bool(part)), "part": part}
    if isinstance(value, timedelta):
        whole, part = value // MILLISECOND, value.microseconds % 1000
        return {"floor": _cedar_duration(whole), "ceil": _cedar_duration(whole + bool(part)), "part": part}
    exact = Fraction(value)
    floor = math.floor(exact)
    digits, rest = divmod((exact - floor) * _DIGITS, 1)
    # An odd part says that more digits follow, which keeps the order against any shorter number.
    return {"floor": floor, "ceil": math.ceil(exact), "part": 2 * digits + bool(rest)}


def equal_form(value: Number | datetime | timedelta) -> Any:
    if isinstance(value, timedelta):
        return _cedar_duration(odd_milliseconds(value))
    if isinstance(value, datetime):
        milliseconds = odd_milliseconds(timedelta(microseconds=value.microsecond))
        return _cedar_datetime(value.replace(microsecond=milliseconds * 1000))
    exact = Fraction(value)
    return exact.numerator if exact.denominator == 1 else {"fraction": str(exact)}


def odd_milliseconds(length: timedelta) -> int:
    """Rounding to an odd millisecond keeps date arithmetic on the right side of every whole second."""
    whole, rest = divmod(length, MILLISECOND)
    return whole | bool(rest)


def _cedar_duration(milliseconds: int) -> dict[str, Any]:
    return {"__extn": {"fn": "duration", "arg": f"{milliseconds}ms"}}


def _cedar_datetime(value: datetime, more_ms: int = 0) -> dict[str, Any]:
    # Python cannot round `datetime.max` up, but it can name that instant in a zone further west.
    zone = timezone(timedelta(hours=-1)) if value.year == MAXYEAR else UTC
    moment = value.astimezone(zone) + timedelta(milliseconds=more_ms)
    text = moment.replace(tzinfo=None).isoformat(timespec="milliseconds") + moment.strftime("%z")
    return {"__extn": {"fn": "datetime", "arg": text}}


def path_of(expr: pst.Expr) -> Path | None:
    """The request's value that `expr` plainly names, if it does."""
    steps: list[str] = []
    while isinstance(expr, pst.GetAttr):
        steps.insert(0, expr.attr)
        expr = expr.base
    if isinstance(expr, pst.Var) and steps:
        in_context = expr.name == "context" and steps[0] != "requester"
        if in_context or (expr.name == "principal" and steps[0] in PRINCIPAL_ATTRIBUTES):
            return (expr.name, *steps)
    return None


def operands_of(expr: pst.Expr) -> list[pst.Expr]:
    """The expressions directly within `expr`."""
    match expr:
        case pst.Set(elements):
            return list(elements)
        case pst.Record(fields):
            return list(fields.values())
        case pst.BinaryOp(_, left, right):
            return [left, right]
        case pst.IfThenElse(test, then, otherwise):
            return [test, then, otherwise]
        case pst.Is(base, _, containers):
            return [base, containers] if containers else [base]
        case pst.UnaryOp(_, base) | pst.GetAttr(base) | pst.HasAttr(base) | pst.Like(base):
            return [base]
        case pst.Var() | pst.LongLit() | pst.StringLit() | pst.BoolLit() | pst.EntityLit() | pst.Slot():
            return []
    assert_never(expr)


def decimal_of(expr: pst.Expr) -> Decimal | None:
    match expr:
        case pst.UnaryOp("decimal", pst.StringLit(text)) if _DECIMAL.fullmatch(text):
            return Decimal(text)
    return None


def compares_decimals(expr: pst.BinaryOp) -> bool:
    """Whether a comparison is between the request's values and decimal literals, and so is rewritten."""
    sides = (expr.left, expr.right)
    return any(map(path_of, sides)) and all(path_of(side) or _is_decimals(side) for side in sides)


def _is_decimals(expr: pst.Expr) -> bool:
    if isinstance(expr, pst.Set):
        return all(isinstance(each, pst.LongLit) or decimal_of(each) is not None for each in expr.elements)
    return decimal_of(expr) is not None


def rewrite(node: Any) -> Any:
    """`node` with its comparisons reading the forms above. Every other part stays as it is."""
    match node:
        case pst.BinaryOp(op, left, right) if op in ORDERINGS:
            if not isinstance(left, pst.Set) and not isinstance(right, pst.Set):
                if compares_decimals(node) and (
                    op.startswith("decimal") or (path_of(left) and path_of(right))
                ):
                    return _by_floor_then_part(ORDERINGS[op], left, right)
                if not op.startswith("decimal"):
                    ends = ("ceil", "floor") if op in ("greater", "less_eq") else ("floor", "ceil")
                    return pst.BinaryOp(op, _piece(left, ends[0]), _piece(right, ends[1]))
        case pst.BinaryOp(op, left, right) if op in EQUALITIES and compares_decimals(node):
            return pst.BinaryOp(op, _equal_literal(left), _equal_literal(right))
    return with_parts(node, rewrite)


def with_parts(node: Any, change: Callable[[Any], Any]) -> Any:
    """`node`, with `change` applied to each of the parts directly within it."""
    match node:
        case tuple():
            return tuple(map(change, node))
        case pst.Record(fields):
            return pst.Record(pst.FrozenMap({name: change(field) for name, field in fields.items()}))
        case pst.Like(base, pattern):
            return pst.Like(change(base), pattern)
        case pst.EntityLit() | pst.StringLit() | pst.LongLit() | pst.Var():
            return node
    if not dataclasses.is_dataclass(node) or isinstance(node, type):
        return node
    return type(node)(*[change(getattr(node, field.name)) for field in dataclasses.fields(node)])


def _piece(expr: pst.Expr, piece: str) -> Any:
    if path := path_of(expr):
        return pst.GetAttr(pst.GetAttr(pst.GetAttr(pst.Var("context"), ORDERED), ordered_key(path)), piece)
    return rewrite(expr)


def _by_floor_then_part(op: pst.BinaryOpName, left: pst.Expr, right: pst.Expr) -> pst.Expr:
    def compare(op: pst.BinaryOpName, piece: str) -> pst.Expr:
        operands = [
            _piece(side, piece)
            if (number := decimal_of(side)) is None
            else pst.LongLit(ordered_form(number)[piece])
            for side in (left, right)
        ]
        return pst.BinaryOp(op, *operands)

    return pst.IfThenElse(compare("eq", "floor"), compare(op, "part"), compare(op, "floor"))


def _equal_literal(expr: pst.Expr) -> pst.Expr:
    if isinstance(expr, pst.Set):
        return pst.Set(tuple(map(_equal_literal, expr.elements)))
    if (number := decimal_of(expr)) is None:
        return expr
    form = equal_form(number)
    if isinstance(form, int):
        return pst.LongLit(form)
    return pst.Record(pst.FrozenMap({name: pst.StringLit(text) for name, text in form.items()}))
