"""Asking Cedar's validator about a policy's tests, with the types of a real signature.

Cedar would refuse much that works at run time: fractions, optional arguments, and facts or claims, which
have no declared type. So it is shown one test at a time, with each value replaced by an attribute of that
value's type, and a test on a value of unknown type is left out. Alike tests are asked about once.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator

import cedarpy
from cedarpy import pst

from parapet.authoring.check.conditions import is_argument, operands
from parapet.authoring.signatures import ABSENT, ToolSignature
from parapet.policy import exact
from parapet.policy.decide import on_big_stack
from parapet.policy.vocabulary import (
    BOOL,
    CONSTRUCTORS,
    DATETIME,
    DURATION,
    EACH,
    IP,
    NUMBER,
    RECORD,
    SET,
    STRING,
    TYPES,
    Path,
)

_CEDAR_TYPES: dict[str, dict[str, object]] = {
    BOOL: {"type": "Boolean"},
    NUMBER: {"type": "Long"},
    STRING: {"type": "String"},
    DATETIME: {"type": "Extension", "name": "datetime"},
    DURATION: {"type": "Extension", "name": "duration"},
    IP: {"type": "Extension", "name": "ipaddr"},
    RECORD: {"type": "Record", "attributes": {}},
}
_ATTRIBUTES = _CEDAR_TYPES | {
    f"{SET} of {kind}": {"type": "Set", "element": element} for kind, element in _CEDAR_TYPES.items()
}
_APPLIES = {
    "principalTypes": ["Entity"],
    "resourceTypes": ["Entity"],
    "context": {"type": "Record", "attributes": _ATTRIBUTES},
}
_SCHEMA = json.dumps({"": {"entityTypes": {"Entity": {}}, "actions": {"call": {"appliesTo": _APPLIES}}}})
_STRICT_ONLY = "non-literal expressions"  # ip(context.args.host) is fine at run time.
_MAX_READINGS = 64

Readings = tuple[pst.Expr, ...]
"""A test under each choice of type that its unions allow. Empty where it cannot be validated."""


def readings(expr: pst.Expr, signature: ToolSignature) -> Readings:
    if path := exact.path_of(expr):
        kinds = _kinds(path, signature)
        return tuple(map(_a_value, sorted(kinds))) if kinds <= _ATTRIBUTES.keys() else ()
    match expr:
        case pst.LongLit() | pst.StringLit() | pst.BoolLit():
            return (_a_value({int: NUMBER, str: STRING, bool: BOOL}[type(expr.value)]),)
        case pst.EntityLit() | pst.Var("principal" | "action" | "resource"):
            return (pst.Var("principal"),)
        case pst.Record():
            return (_a_value(RECORD),)
        case pst.HasAttr(base, names) if is_argument(exact.path_of(base)):
            return tuple(pst.HasAttr(each, names[:1]) for each in readings(base, signature))
        case pst.HasAttr() | pst.Is():
            return (_a_value(BOOL),)
        case pst.IfThenElse(_, then, otherwise):
            branches = readings(then, signature), readings(otherwise, signature)
            return (branches[0] + branches[1]) if all(branches) else ()
        case pst.Like(base):
            return tuple(pst.Like(each, ()) for each in readings(base, signature))
        case pst.UnaryOp(op, operand):
            return tuple(pst.UnaryOp(op, each) for each in readings(operand, signature))
        case pst.Set(elements) if elements:
            return tuple(
                map(pst.Set, _choices(dict.fromkeys(readings(each, signature) for each in elements)))
            )
        case pst.BinaryOp(op, left, right):
            if (op in exact.ORDERINGS or op in exact.EQUALITIES) and exact.compares_decimals(expr):
                op, left, right = exact.ORDERINGS.get(op, op), _as_number(left), _as_number(right)
            sides = readings(left, signature), readings(right, signature)
            return tuple(pst.BinaryOp(op, *pair) for pair in _choices(sides))
    return ()


def constructed(expr: pst.Expr) -> Iterator[tuple[str, Readings]]:
    """Each `ip("…")`, `datetime("…")` and the like in `expr`: its text, and a test that validates it."""
    match expr:
        case pst.UnaryOp(op, pst.StringLit(text)) if op in CONSTRUCTORS:
            yield text, (pst.BinaryOp("eq", expr, expr),)
        case _:
            for operand in operands(expr):
                yield from constructed(operand)


def validate(tests: Iterable[Readings]) -> dict[Readings, str]:
    """Cedar's complaint about each test that is wrong under every reading."""
    distinct = set(filter(None, tests))
    exprs = list({expr for test in distinct for expr in test})
    errors = on_big_stack(lambda: _ask(exprs)) if exprs else {}
    return {test: errors[test[0]] for test in distinct if all(expr in errors for expr in test)}


def _ask(exprs: list[pst.Expr]) -> dict[pst.Expr, str]:
    schema, anyone, errors = cedarpy.Schema.from_json_str(_SCHEMA), pst.ScopeAny(), {}
    for expr in exprs:
        policy = pst.Template("test", "permit", anyone, anyone, anyone, (pst.When(expr),), pst.FrozenMap())
        policies = pst.PolicySet(pst.FrozenMap(), pst.FrozenMap({policy.id: policy}), ())
        result = cedarpy.validate_policies(str(cedarpy.PolicySet.from_pst(policies)), schema)
        if found := sorted(each.error for each in result.errors if _STRICT_ONLY not in each.error):
            errors[expr] = re.sub(r"^for policy `\w+`, |__cedar::internal::", "", found[0])
    return errors


def _kinds(path: Path, signature: ToolSignature) -> set[str]:
    def at(path: Path) -> set[str]:
        return set(signature.find(path).kinds - {ABSENT}) if is_argument(path) else {TYPES.get(path, "")}

    kinds = {NUMBER} if path[:-1] == ("context", "usage") else at(path)
    if SET in kinds:
        # Elements of an unknown type leave it a set all the same, and one of these readings will fit.
        elements = at((*path, EACH))
        known = elements if elements and elements <= _CEDAR_TYPES.keys() else _CEDAR_TYPES
        kinds = kinds - {SET} | {f"{SET} of {kind}" for kind in known}
    return kinds


def _a_value(kind: str) -> pst.Expr:
    return pst.GetAttr(pst.Var("context"), kind)


def _as_number(expr: pst.Expr) -> pst.Expr:
    if isinstance(expr, pst.Set):
        return pst.Set(tuple(map(_as_number, expr.elements)))
    return expr if exact.decimal_of(expr) is None else pst.LongLit(0)


def _choices(options: Iterable[Readings]) -> list[tuple[pst.Expr, ...]]:
    choices = list(itertools.islice(itertools.product(*options), _MAX_READINGS + 1))
    return choices if len(choices) <= _MAX_READINGS else []
