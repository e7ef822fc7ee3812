"""Cedar's conditions as formulas. A test that has no exact form may be true, false or an error."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable
from fractions import Fraction
from typing import Any, NamedTuple

import cedarpy
import z3
from cedarpy import pst

from parapet.authoring.prove.unknowns import (
    Formula,
    UnknownCall,
    Unmodelled,
    V,
    both,
    either,
    entity,
    is_collection,
    letters,
    no,
    string,
    text,
)
from parapet.policy import exact
from parapet.policy.analysis import pattern_of, uid_of
from parapet.policy.entities import Entities, is_record
from parapet.policy.request import LONG, as_datetime, as_duration
from parapet.policy.vocabulary import PRINCIPAL_ATTRIBUTES, SELF_APPROVE, Path
from parapet.principal import Uid

_DAY = 86_400_000
_ORDER = {"less": operator.lt, "less_eq": operator.le, "greater": operator.gt, "greater_eq": operator.ge}
_ARITHMETIC = ("add", "sub", "mul")
_UNITS = {
    "to_milliseconds": 1,
    "to_seconds": 1000,
    "to_minutes": 60_000,
    "to_hours": 3_600_000,
    "to_days": _DAY,
}


class Truth(NamedTuple):
    holds: Formula
    """It means nothing where `fails` is true."""
    fails: Formula


class Operand(NamedTuple):
    value: Formula
    fails: Formula = False
    path: Path | None = None
    """Where the call brings it."""
    uid: Uid | None = None
    """The entity, if it is the same in every call."""
    party: str | None = None
    items: tuple[Operand, ...] | None = None
    """The elements of a set that is spelt out."""


class Hierarchy:
    """A folder's entities, from the top down."""

    def __init__(self, entities: Entities) -> None:
        self.entities = entities
        self._below: dict[Uid, set[Uid]] = defaultdict(set)
        for uid in entities.named:
            for above in entities.expand(frozenset([uid])) - {uid}:
                self._below[above].add(uid)
        self.passes_on = any(kind in ("User", "Tool") for kind, _ in self._below)
        """Whether an entity could inherit the roles or labels that come with a call."""

    def within(self, container: Uid) -> list[Uid]:
        """The container comes last, and so is the one that an example takes."""
        return [*sorted(self._below.get(container, ())), container]

    def is_like(self, other: Hierarchy) -> bool:
        return self._below == other._below and self.has_values_of(other)

    def has_values_of(self, other: Hierarchy) -> bool:
        """Compared as text, since to Python `true` is 1."""
        mine, others = (
            (each.types, {uid: repr(it) for uid, it in each.declared.items() if it.attrs or it.tags})
            for each in (self.entities, other.entities)
        )
        return mine == others


class Conditions:
    def __init__(self, call: UnknownCall, hierarchy: Hierarchy) -> None:
        self.call, self.hierarchy, self._declared = call, hierarchy, hierarchy.entities.declared

    def _once(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if (found := self.call.memo.get((self.hierarchy, key))) is None:
            found = self.call.memo[self.hierarchy, key] = build()
        return found

    def is_in(self, party: str, container: Uid) -> Formula:
        def build() -> Formula:
            call, within = self.call, self.hierarchy.within(container)
            if party == "resource":
                return either(call.site.uid in within, *(call.is_given(party, uid) for uid in within))
            users = (call.parties[party] == entity(uid) for uid in within if uid[0] == "User")
            return either(*users, *(call.is_given(party, uid) for uid in within))

        return self._once((party, container), build)

    def test(self, expr: pst.Expr) -> Truth:
        def build() -> Truth:
            try:
                return self._test(expr)
            except Unmodelled:
                key = (self.hierarchy, expr)
                return Truth(self.call.free(key, None), self.call.free((key, "fails")))

        found: Truth = self._once(expr, build)
        return found

    def _test(self, expr: pst.Expr) -> Truth:
        match expr:
            case pst.BoolLit(truth):
                return Truth(truth, False)
            case pst.BinaryOp("and" | "or" as op, left, right):
                one = self.test(left)
                if (goes_on := one.holds if op == "and" else no(one.holds)) is False:
                    return one
                other = self.test(right)
                holds = (both if op == "and" else either)(one.holds, other.holds)
                return Truth(holds, either(one.fails, both(goes_on, other.fails)))
            case pst.UnaryOp("not", operand):
                return Truth(no((one := self.test(operand)).holds), one.fails)
            case pst.IfThenElse(pst.HasAttr(_, (flag,)), then, otherwise) if flag.startswith("reordered "):
                return self._choice(Truth(self.reordered(otherwise), False), then, otherwise)
            case pst.IfThenElse(condition, then, otherwise):
                return self._choice(self.test(condition), then, otherwise)
            case pst.BinaryOp(op) if op in exact.ORDERINGS:
                return self._order(expr)
            case pst.BinaryOp(op) if op in exact.EQUALITIES:
                return self._equality(expr)
            case pst.BinaryOp("in", left, right):
                return self._in(self.operand(left), self.operand(right))
            case pst.Is(base, kind, containers):
                it = self.operand(base)
                is_a = V.type(it.value) == text(str(kind))
                if str(kind) == "User":
                    is_a = either(is_a, V.type(it.value) == text("nobody "))
                inside = self._in(it, self.operand(containers)) if containers else Truth(True, False)
                fails = either(it.fails, no(V.is_entity(it.value)), both(is_a, inside.fails))
                return Truth(both(is_a, inside.holds), fails)
            case pst.HasAttr(base, names):
                it = self.operand(base)
                holds, fails = True, it.fails
                for name in names:
                    has_names = either(V.is_record(it.value), V.is_entity(it.value))
                    fails = either(fails, both(holds, no(has_names)))
                    it = self._attribute(it, name)
                    holds = both(holds, no(V.is_absent(it.value)))
                return Truth(holds, fails)
            case pst.Like(base, pattern):
                it = self.operand(base)
                parts = pattern_of(pattern)
                self.call.samples.update(filler.join(parts) for filler in ("", "x"))
                first, *rest = (z3.Re(letters(part)) for part in parts)
                anything = z3.Full(z3.ReSort(z3.StringSort()))
                shape = functools.reduce(lambda so_far, part: z3.Concat(so_far, anything, part), rest, first)
                return Truth(
                    z3.InRe(self.call.spelling(it.value), shape), either(it.fails, no(V.is_string(it.value)))
                )
            case pst.UnaryOp("is_empty", operand):
                it = self.operand(operand)
                holds = self._subset(it, self._set([]))
                return Truth(holds, either(it.fails, no(V.is_set(it.value))))
            case pst.GetAttr():
                it = self.operand(expr)
                return Truth(V.truth(it.value), either(it.fails, no(V.is_boolean(it.value))))
        raise Unmodelled

    def _choice(self, condition: Truth, then: pst.Expr, otherwise: pst.Expr) -> Truth:
        holds, fails = (
            either(both(condition.holds, one), both(no(condition.holds), other))
            for one, other in zip(self.test(then), self.test(otherwise), strict=True)
        )
        return Truth(holds, either(condition.fails, fails))

    def reordered(self, test: Any) -> Formula:
        """Whether a list in the comparison differs only in order. That takes a list."""
        ways = []
        for side, is_set in ((test.left, "contains" in test.op), (test.right, "contains_" in test.op)):
            if not (path := exact.path_of(side)):
                ways.append(not isinstance(side, pst.Set | pst.EntityLit) or _reads_the_call(side))
            elif is_set:
                ways.append(no(self.call.every(path, "flat", lambda each: no(is_collection(each)))))
            else:
                ways.append(is_collection(self.call.value(path)))
        return both(either(*ways), self.call.free((self.hierarchy, "reordered", test)))

    def _sides(self, expr: pst.BinaryOp, as_numbers: bool) -> list[Operand]:
        def side(expr: pst.Expr) -> Operand:
            if as_numbers and isinstance(expr, pst.Set):
                return self._set(list(map(side, expr.elements)))
            if as_numbers and (number := exact.decimal_of(expr)) is not None:
                return Operand(V.number(z3.RealVal(str(Fraction(number)))))
            return self.operand(expr)

        return [side(expr.left), side(expr.right)]

    def _order(self, expr: pst.BinaryOp) -> Truth:
        is_decimal = expr.op.startswith("decimal")
        if is_decimal and not exact.compares_decimals(expr):
            raise Unmodelled
        one, other = sides = self._sides(expr, is_decimal)
        compare = _ORDER[exact.ORDERINGS[expr.op]]
        fits = both(V.is_number(one.value), V.is_number(other.value))
        holds = both(fits, compare(V.amount(one.value), V.amount(other.value)))
        is_plain = isinstance(expr.left, pst.LongLit) or isinstance(expr.right, pst.LongLit)
        for is_a, read in () if is_plain else ((V.is_datetime, V.since_1970), (V.is_duration, V.length)):
            exactly = [read(it.value) + (self.call.excess(it.path) if it.path else 0) for it in sides]
            fits = either(fits, are := both(is_a(one.value), is_a(other.value)))
            holds = either(holds, both(are, compare(*exactly)))
        return Truth(holds, either(one.fails, other.fails, no(fits)))

    def _equality(self, expr: pst.BinaryOp) -> Truth:
        one, other = self._sides(expr, exact.compares_decimals(expr))
        fails = either(one.fails, other.fails)
        if expr.op in ("eq", "not_eq"):
            holds = one.uid == other.uid if one.uid and other.uid else one.value == other.value
            if all(it.path or it.items is not None for it in (one, other)):
                are_sets = both(V.is_set(one.value), V.is_set(other.value))
                same = both(self._subset(one, other), self._subset(other, one))
                holds = either(both(are_sets, same), both(no(are_sets), holds))
            return Truth(holds if expr.op == "eq" else no(holds), fails)
        fails = either(fails, one.items is None and no(V.is_set(one.value)))
        if expr.op == "contains" and other.uid and one.items and all(item.uid for item in one.items):
            return Truth(any(item.uid == other.uid for item in one.items), fails)
        if expr.op == "contains":
            return Truth(self._subset(self._set([other]), one), fails)
        holds = self._subset(other, one) if expr.op == "contains_all" else self._meet(one, other)
        return Truth(holds, either(fails, no(V.is_set(other.value))))

    def _has(self, it: Operand, element: Formula) -> Formula:
        if it.path:
            return self.call.holds(it.path, element)
        if it.items is None:
            raise Unmodelled
        return either(*(element == item.value for item in it.items))

    def _subset(self, part: Operand, whole: Operand) -> Formula:
        if part.items is not None:
            return both(*(self._has(whole, self.call.note(item.value)) for item in part.items))
        if not part.path or not (whole.path or whole.items is not None):
            raise Unmodelled
        key = whole.path or tuple(self.call.note(item.value).get_id() for item in whole.items or ())
        return self.call.every(part.path, ("in", key), lambda each: self._has(whole, each))

    def _meet(self, one: Operand, other: Operand) -> Formula:
        for listed, rest in ((one, other), (other, one)):
            if listed.items is not None:
                return either(*(self._has(rest, self.call.note(item.value)) for item in listed.items))
        if not (one.path and other.path):
            raise Unmodelled
        return no(self.call.every(one.path, ("not in", other.path), lambda each: no(self._has(other, each))))

    def _in(self, it: Operand, containers: Operand) -> Truth:
        listed = (containers,) if containers.items is None else containers.items
        uids = [each.uid for each in listed if each.uid]
        if len(uids) < len(listed):
            raise Unmodelled
        fails = either(it.fails, containers.fails, no(V.is_entity(it.value)))
        if it.party and not (self.hierarchy.passes_on and "requester" in self.call.site.gate.keys):
            return Truth(either(*(self.is_in(it.party, uid) for uid in uids)), fails)
        if it.uid and it.uid[0] == "Action":
            return Truth(it.uid in uids, fails)
        if self.hierarchy.passes_on or "requester" in self.call.site.gate.keys:
            raise Unmodelled
        ways = [it.value == entity(below) for uid in uids for below in self.hierarchy.within(uid)]
        for party in ("principal", "resource"):
            ways += [both(it.value == self.call.parties[party], self.is_in(party, uid)) for uid in uids]
        return Truth(either(*ways), fails)

    def operand(self, expr: pst.Expr) -> Operand:
        found: Operand = self._once(("operand", expr), lambda: self._operand(expr))
        return found

    def _operand(self, expr: pst.Expr) -> Operand:
        call = self.call
        match expr:
            case pst.Var("context"):
                return Operand(call.value(("context",)), path=("context",))
            case pst.Var("action"):
                return self._literal(("Action", call.site.gate.action))
            case pst.Var(name):
                return Operand(
                    call.parties[name], party=name, uid=call.site.uid if name == "resource" else None
                )
            case pst.LongLit(value) | pst.StringLit(value) | pst.BoolLit(value):
                return self._literal(value)
            case pst.EntityLit(uid):
                return self._literal(uid_of(uid))
            case pst.Set(elements):
                return self._set(list(map(self.operand, elements)))
            case pst.GetAttr(base, name):
                it = self._attribute(above := self.operand(base), name)
                return it._replace(fails=either(above.fails, V.is_absent(it.value)))
            case pst.IfThenElse(condition, then, otherwise):
                test, one, other = self.test(condition), self.operand(then), self.operand(otherwise)
                if one.items is not None or other.items is not None:
                    raise Unmodelled
                fails = either(test.fails, both(test.holds, one.fails), both(no(test.holds), other.fails))
                return Operand(z3.If(test.holds, one.value, other.value), fails)
            case pst.UnaryOp("datetime" | "duration" as name, pst.StringLit(written)):
                return _time(name, written)
            case pst.UnaryOp("neg", operand):
                return self.operand(pst.BinaryOp("sub", pst.LongLit(0), operand))
            case pst.UnaryOp(op, operand) if op in (*_UNITS, "to_date", "to_time"):
                return _function(op, self.operand(operand))
            case pst.BinaryOp(op, left, right) if op in (*_ARITHMETIC, "offset", "duration_since"):
                return _function(op, self.operand(left), self.operand(right))
        truth = self._test(expr)
        return Operand(V.boolean(truth.holds), truth.fails)

    def _set(self, items: list[Operand]) -> Operand:
        if any(item.items is not None for item in items):
            raise Unmodelled
        fails = either(*(item.fails for item in items))
        return Operand(V.set(z3.FreshInt()), fails, items=tuple(items))

    def _literal(self, value: Any) -> Operand:
        """A value of a policy or of `entities.json`."""
        match value:
            case None:
                return Operand(V.absent)
            case bool():
                return Operand(V.boolean(value))
            case int():
                return Operand(V.number(z3.RealVal(value)))
            case str():
                self.call.literals.add(value)
                return Operand(string(value))
            case list():
                return self._set(list(map(self._literal, value)))
            case (kind, name) | {"__entity": {"type": kind, "id": name}} if not is_record(value):
                return Operand(entity((kind, name)), uid=(kind, name))
        raise Unmodelled

    def _attribute(self, it: Operand, name: str) -> Operand:
        call = self.call
        if it.path == ("context",) and name == "requester" and name in call.site.gate.keys:
            # Cedar knows one entity for each user, and that is the principal's.
            return Operand(call.parties[name], party="principal" if call.site.gate is SELF_APPROVE else name)
        if it.path:
            return Operand(call.value((*it.path, name)), path=(*it.path, name))
        if it.party == "principal" and name in PRINCIPAL_ATTRIBUTES:
            return Operand(call.value((it.party, name)), path=(it.party, name))
        if it.party == "requester" and name in ("id", "tenant"):
            return Operand(V.string(getattr(V, name)(it.value)))
        if it.uid and not (it.uid[0] == "User" and name in PRINCIPAL_ATTRIBUTES):
            return self._literal(self._declared[it.uid].attrs.get(name) if it.uid in self._declared else None)
        if not it.party:
            raise Unmodelled
        value = V.absent
        for uid, declared in self._declared.items():
            if uid[0] == "User" and name in declared.attrs:
                if (written := self._literal(declared.attrs[name])).items is not None:
                    raise Unmodelled
                value = z3.If(it.value == entity(uid), written.value, value)
        return Operand(value)


def _reads_the_call(expr: pst.Expr) -> bool:
    return isinstance(expr, pst.Var | pst.GetAttr) or any(map(_reads_the_call, exact.operands_of(expr)))


def _time(kind: str, written: str) -> Operand:
    """Python reads more spellings than Cedar, so Cedar is asked whether this is one of its own."""
    if not _cedar_reads(kind, written):
        raise Unmodelled
    try:
        if kind == "duration":
            return Operand(V.duration(as_duration(written) // exact.MILLISECOND))
        since = as_datetime(written) - exact.EPOCH
    except (ValueError, OverflowError):
        raise Unmodelled from None
    return Operand(V.datetime(since // exact.MILLISECOND))


@functools.lru_cache(maxsize=1024)
def _cedar_reads(kind: str, written: str) -> bool:
    request = {
        "principal": 'User::""',
        "action": 'Action::""',
        "resource": 'Tool::""',
        "context": {"it": written},
    }
    policy = f"permit (principal, action, resource) when {{ {kind}(context.it) == {kind}(context.it) }};"
    return bool(cedarpy.is_authorized(request, policy, []).allowed)


def _amount(value: Formula) -> Formula:
    if z3.is_app_of(value, z3.Z3_OP_ITE):
        return z3.If(value.arg(0), _amount(value.arg(1)), _amount(value.arg(2)))
    return value.arg(0) if value.decl().eq(V.number) else V.amount(value)


def _product(one: Formula, other: Formula, depth: int = 8) -> Formula:
    """Multiplied out, since the solver is quick only where one factor is a constant."""
    for a, b in ((one, other), (other, one)) if depth else ():
        if z3.is_app_of(b, z3.Z3_OP_ITE):
            return z3.If(b.arg(0), _product(a, b.arg(1), depth - 1), _product(a, b.arg(2), depth - 1))
        if z3.is_add(b):
            return z3.Sum([_product(a, each, depth - 1) for each in b.children()])
    return one * other


def _function(op: str, *operands: Operand) -> Operand:
    one, other = operands[0].value, operands[-1].value
    if op in _ARITHMETIC:  # A fraction has been refused by now.
        fits, make = both(V.is_number(one), V.is_number(other)), V.number
        a, b = _amount(one), _amount(other)
        result = a + b if op == "add" else a - b if op == "sub" else _product(a, b)
    elif op in _UNITS:
        fits, make, length = V.is_duration(one), V.number, V.length(one)
        result = z3.ToReal(z3.If(length < 0, -(-length / _UNITS[op]), length / _UNITS[op]))
    elif op == "offset":
        fits, make = both(V.is_datetime(one), V.is_duration(other)), V.datetime
        result = V.since_1970(one) + V.length(other)
    else:
        fits, moment = both(V.is_datetime(one), V.is_datetime(other)), V.since_1970(one)
        make, result = {
            "duration_since": (V.duration, moment - V.since_1970(other)),
            "to_date": (V.datetime, moment - moment % _DAY),
            "to_time": (V.duration, moment % _DAY),
        }[op]
    overflows = either(result < -LONG, result > LONG - 1)
    return Operand(make(result), either(*(each.fails for each in operands), no(fits), overflows))
