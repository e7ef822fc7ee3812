"""The order of lists, which Cedar lacks: to it, `["cp", "b", "a"]` is the set `["cp", "a", "b"]`.

Where a list and what it is equated with differ only in order or repeats, the comparison could come out
either way, so it comes out against the call. Cedar's own "equal" already does that in a forbid. Where "equal"
would help the call, the comparison is rewritten to read a flag first. This can only make a decision stricter.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from cedarpy import pst

from parapet.policy import exact
from parapet.policy.analysis import uid_of
from parapet.policy.entities import is_record
from parapet.policy.vocabulary import EACH, Path
from parapet.principal import Uid

_COMPUTED = object()
"""What only Cedar can work out. It is never a list."""


class Unordered(list[Any]):
    """The converted elements of a real set. Those of a Python list are a `list`, and a policy's a `tuple`."""


class ListComparison(NamedTuple):
    flag: str | None
    """The context key that makes it come out unequal. None where either outcome may help the call."""
    test: pst.BinaryOp


class Scope(NamedTuple):
    """What a comparison can name: the request's variables, and each entity's attributes and tags."""

    variables: Mapping[str, Any]
    attribute: Callable[[Uid, Any, bool], Any]
    """Takes an entity, a name and whether that is a tag's. Gives None for what is absent."""


@dataclasses.dataclass(frozen=True)
class EntityRef:
    uid: Uid
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    """Of an entity that is a fact: those that policies read through it, converted."""


def guard(
    clauses: tuple[Any, ...], policy: str, grants: bool
) -> tuple[tuple[Any, ...], list[ListComparison]]:
    """The clauses with their flags, and the comparisons that each request must be checked against."""
    found: list[ListComparison] = []

    def guarded(expr: pst.Expr, helps: bool | None) -> pst.Expr:
        """`helps` says whether the call gains if `expr` is true."""
        match expr:
            case pst.BinaryOp("and" | "or", left, right):
                return pst.BinaryOp(expr.op, guarded(left, helps), guarded(right, helps))
            case pst.UnaryOp("not", operand):
                return pst.UnaryOp("not", guarded(operand, None if helps is None else not helps))
            case pst.IfThenElse(test, then, otherwise):
                return pst.IfThenElse(guarded(test, None), guarded(then, helps), guarded(otherwise, helps))
        for operand in exact.operands_of(expr):
            guarded(operand, None)
        if not isinstance(expr, pst.BinaryOp) or not _may_equate_lists(expr):
            return expr
        if helps is None:
            found.append(ListComparison(None, expr))
        elif helps is (expr.op != "not_eq"):
            found.append(ListComparison(flag := f"reordered {policy} {len(found)}", expr))
            return pst.IfThenElse(pst.HasAttr(pst.Var("context"), (flag,)), pst.BoolLit(not helps), expr)
        return expr

    return tuple(
        type(each)(guarded(each.expr, grants is isinstance(each, pst.When))) for each in clauses
    ), found


def _may_equate_lists(test: pst.BinaryOp) -> bool:
    def may_nest(expr: pst.Expr, levels: int) -> bool:
        if isinstance(expr, pst.Set) and levels > 1:
            return any(may_nest(each, levels - 1) for each in expr.elements)
        is_tag = isinstance(expr, pst.BinaryOp) and expr.op == "get_tag"
        return is_tag or isinstance(expr, pst.Set | pst.Record | pst.GetAttr | pst.IfThenElse)

    levels = {"eq": (1, 1), "not_eq": (1, 1), "contains": (2, 1)}.get(test.op, (2, 2))
    return test.op in exact.EQUALITIES and all(map(may_nest, (test.left, test.right), levels))


def is_reordered(test: pst.BinaryOp, scope: Scope) -> bool:
    """Whether `test` may find its operands equal as sets, although a list in them has another order."""
    for left, right in itertools.product(_values(test.left, scope), _values(test.right, scope)):
        sides = (left, (right,) if test.op == "contains" else right)
        parts = {part for side in sides for part in _parts(side, ())}
        lists = {at for at, kind in parts if kind is list} - {at for at, kind in parts if kind is Unordered}
        if test.op.startswith("contains"):  # These ask about members, in any order.
            lists.discard(())
        is_computed = any(kind is object for _, kind in parts)
        if lists and not _holds(test.op, sides, lists) and (is_computed or _holds(test.op, sides, set())):
            return True
    return False


def _holds(op: str, sides: tuple[Any, Any], lists: set[Path]) -> bool:
    one, other = (_frozen(side, (), lists) for side in sides)
    if op.startswith("contains") and isinstance(one, frozenset) and isinstance(other, frozenset):
        return not one.isdisjoint(other) if op == "contains_any" else one >= other
    return one == other


def _parts(value: Any, at: Path) -> Iterator[tuple[Path, type]]:
    yield at, type(value)
    if isinstance(value, dict):
        for name, field in value.items():
            yield from _parts(field, (*at, name))
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _parts(element, (*at, EACH))


def _frozen(value: Any, at: Path, lists: set[Path]) -> Hashable:
    """`value` in a form that Python compares: in order at the paths in `lists`, and elsewhere as sets."""
    if isinstance(value, dict):
        return dict, frozenset((name, _frozen(field, (*at, name), lists)) for name, field in value.items())
    if isinstance(value, list | tuple):
        return (tuple if at in lists else frozenset)(_frozen(each, (*at, EACH), lists) for each in value)
    scalar: Hashable = value
    return scalar


def _values(expr: pst.Expr, scope: Scope) -> list[Any]:
    """What `expr` may come to: nothing if it is absent, and with `if`, either branch."""
    match expr:
        case pst.LongLit() | pst.StringLit() | pst.BoolLit():
            return [expr.value]
        case pst.Var(name):
            return [scope.variables[name]]
        case pst.EntityLit(entity):
            return [EntityRef(uid_of(entity))]
        case pst.GetAttr(base, name):
            return _named(_values(base, scope), [name], False, scope)
        case pst.BinaryOp("get_tag", base, key):
            return _named(_values(base, scope), _values(key, scope), True, scope)
        case pst.IfThenElse(_, then, otherwise):
            return _values(then, scope) + _values(otherwise, scope)
        case pst.Set(elements):
            return list(itertools.product(*(_values(each, scope) for each in elements)))
        case pst.Record(fields):
            choices = itertools.product(*(_values(fields[name], scope) for name in fields))
            return [dict(zip(fields, each, strict=True)) for each in choices]
    return [_COMPUTED if (number := exact.decimal_of(expr)) is None else number]


def _named(owners: list[Any], names: list[Any], is_tag: bool, scope: Scope) -> list[Any]:
    found = [
        owner.get(name) if isinstance(owner, dict) else scope.attribute(owner.uid, name, is_tag)
        for owner, name in itertools.product(owners, names)
        if isinstance(owner, dict | EntityRef) and isinstance(name, str)
    ]
    return [value for value in found if value is not None]


def as_written(value: Any) -> Any:
    """A value of `entities.json`, in the form that a policy's own literals have here."""
    match value:
        case dict() if is_record(value):
            return {name: as_written(field) for name, field in value.items()}
        case {"__entity": {"type": kind, "id": name}}:
            return EntityRef((kind, name))
        case {"__extn": _}:
            return _COMPUTED
        case list():
            return tuple(map(as_written, value))
    return value
