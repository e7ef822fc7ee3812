"""One call whose values are all unknown, as the solver's variables."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from urllib.parse import unquote

import z3

from parapet.policy import vocabulary as words
from parapet.policy.exact import EPOCH, MILLISECOND
from parapet.policy.request import LONG
from parapet.policy.vocabulary import EACH, ORIGINS, TYPES, WEEKDAYS, GateKind, Path, Resource
from parapet.principal import Principal, Uid

Formula = Any
"""A Z3 expression. One that is already settled is a Python `bool`."""

_LAST_CHARACTER = 0x2FFFF  # Z3's.
# What Python can hold, and so a test case.
_DATETIMES = [each.replace(tzinfo=UTC) - EPOCH for each in (datetime.min, datetime.max)]
_DURATIONS = [timedelta.min, timedelta.max]


def _sort() -> Any:
    sort = z3.Datatype("Value")
    sort.declare("absent")
    sort.declare("unfit")  # Such as bytes or NaN.
    sort.declare("boolean", ("truth", z3.BoolSort()))
    sort.declare("number", ("amount", z3.RealSort()))
    sort.declare("string", ("text", z3.IntSort()))  # See `text`.
    sort.declare("datetime", ("since_1970", z3.IntSort()))  # In milliseconds, as is a duration.
    sort.declare("duration", ("length", z3.IntSort()))
    sort.declare("entity", *((field, z3.IntSort()) for field in ("type", "tenant", "id")))
    for name in ("set", "record", "ip"):  # Equal ones have the same number.
        sort.declare(name, (f"which_{name}", z3.IntSort()))
    return sort.create()


V = _sort()
IS = {
    words.BOOL: V.is_boolean,
    words.NUMBER: V.is_number,
    words.STRING: V.is_string,
    words.DATETIME: V.is_datetime,
    words.DURATION: V.is_duration,
    words.ENTITY: V.is_entity,
    words.SET: V.is_set,
    words.RECORD: V.is_record,
    words.IP: V.is_ip,
    words.DECIMAL: lambda _: False,  # No Python value becomes one.
}


class Unmodelled(Exception):
    """The encoding has no exact form for this."""


def _joined(make: Any, decisive: bool, parts: Iterable[Formula]) -> Formula:
    kept = [part for part in parts if part is not (not decisive)]
    if any(part is decisive for part in kept):
        return decisive
    if len(kept) < 2:
        return kept[0] if kept else not decisive
    # `z3.And` spends ten times as long on checking its operands.
    operands = (z3.Ast * len(kept))(*(part.ast for part in kept))
    return z3.BoolRef(make(z3.main_ctx().ref(), len(kept), operands))


def both(*parts: Formula) -> Formula:
    return _joined(z3.Z3_mk_and, False, parts)


def either(*parts: Formula) -> Formula:
    return _joined(z3.Z3_mk_or, True, parts)


def no(part: Formula) -> Formula:
    return not part if isinstance(part, bool) else z3.BoolRef(z3.Z3_mk_not(part.ctx.ref(), part.ast))


def implies(premise: Formula, conclusion: Formula) -> Formula:
    return either(no(premise), conclusion)


def _within(milliseconds: Formula, least: timedelta, most: timedelta) -> Formula:
    return both(milliseconds >= least // MILLISECOND, milliseconds <= most // MILLISECOND)


_numbers: dict[str, int] = {}


def text(literal: str) -> Formula:
    """Equal texts have equal numbers. Only `like` needs their letters, which slow the solver down."""
    return z3.IntVal(_numbers.setdefault(literal, (len(_numbers) + 1) << 32))


def literal_of(number: int) -> str:
    return next((literal for literal, its in _numbers.items() if its == number), f"example {number}")


def letters(literal: str) -> Formula:
    if any(ord(character) > _LAST_CHARACTER for character in literal):
        raise Unmodelled("a character beyond U+2FFFF")
    return z3.StringVal(literal.replace("\\", r"\u{5c}"))


@functools.lru_cache(maxsize=4096)
def string(literal: str) -> Formula:
    return V.string(text(literal))


@functools.lru_cache(maxsize=4096)
def entity(uid: Uid) -> Formula:
    """A user is their tenant and id. A uid that no `Principal` spells is nobody."""
    kind, name = uid
    if kind == "User":
        tenant, slash, rest = name.partition("/")
        tenant, name = (unquote(tenant), rest) if slash else ("", unquote(name))
        if not name or Principal(name, tenant=tenant).entity != uid:
            return V.entity(text("nobody "), text(""), text(uid[1]))
        return V.entity(text(kind), text(tenant), text(name))
    return V.entity(text(kind), text(""), text(name))


def is_collection(value: Formula) -> Formula:
    return either(V.is_set(value), V.is_record(value))


def same_type(one: Formula, other: Formula) -> Formula:
    return either(*(both(test(one), test(other)) for test in IS.values()))


class Wish(enum.IntEnum):
    """What makes a good example. The later ones are given up first, and no proof rests on any."""

    WRITABLE = enum.auto()  # A test case can describe it.
    ORDINARY = enum.auto()
    SMALL = enum.auto()


class Site(NamedTuple):
    """One resource at one gate."""

    gate: GateKind
    resource: Resource
    free_labels: frozenset[Uid] = frozenset()
    """Those that its decorator may or may not give it."""
    is_other: bool = False
    """It stands for every name that no folder mentions."""

    @property
    def uid(self) -> Uid:
        return self.resource.type, self.resource.name


class UnknownCall:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.values: dict[Path, Formula] = {}
        self.given: dict[tuple[str, Uid], Formula] = {}
        """Whether the principal, requester or resource is given a role, a group or a label."""
        self.wishes: list[tuple[Wish, Formula]] = []
        self.elements: dict[int, Formula] = {}
        """Every value that some set is asked about. No other member could matter."""
        self.memo: dict[Hashable, Any] = {}
        self.literals = {"", "someone", "another", "example", "other"}
        """The texts that a value may be equated with."""
        self.spelt: dict[int, tuple[Formula, Formula]] = {}
        """The value and the letters of each text that meets a pattern."""
        self.samples: set[str] = set()
        """Texts that match some pattern."""
        self._spelling = z3.Function("spelling", z3.IntSort(), z3.StringSort())
        self._facts: list[Formula] = []
        self._claims: list[tuple[Formula, Callable[[Formula], Formula]]] = []
        self._names = (f"v{number}" for number in itertools.count())
        tenant = self.value(("principal", "tenant"))
        name = self.value(("principal", "id"))
        other = name if site.gate is words.SELF_APPROVE else self.value(("requester", "id"))
        # Approving across tenants is refused before any policy is asked.
        self.parties = {
            party: V.entity(text("User"), V.text(tenant), V.text(each))
            for party, each in (("principal", name), ("requester", other))
        } | {"resource": entity(site.uid)}
        self._facts += [name != string(""), other != string(""), other is name or other != name]
        self.wish(Wish.ORDINARY, tenant == string(""))
        self.wish(Wish.ORDINARY, name == string("someone"))
        self.wish(Wish.SMALL, other is name or other == string("another"))

    def wish(self, rank: Wish, formula: Formula) -> None:
        if not isinstance(formula, bool):
            self.wishes.append((rank, formula))

    def free(self, key: Hashable, unwanted: Wish | None = Wish.WRITABLE) -> Formula:
        """A truth about the call that is not worked out. Whoever has the same key gets the same one."""
        if (found := self.memo.get(("free", key))) is None:
            found = self.memo["free", key] = z3.Bool(next(self._names))
            if unwanted:
                self.wish(unwanted, no(found))
        return found

    def is_given(self, party: str, uid: Uid) -> Formula:
        if party == "resource" and uid not in self.site.free_labels:
            return uid[0] == "Label" and uid[1] in self.site.resource.labels
        if party != "resource" and uid[0] not in ("Role", "Group"):
            return False
        return self.given.setdefault((party, uid), self.free((party, uid), Wish.SMALL))

    def groups_unknown(self, party: str) -> Formula:
        return self.free(("groups unknown", party), Wish.ORDINARY)

    def value(self, path: Path) -> Formula:
        if (value := self.values.get(path)) is None:
            value = self.values[path] = z3.Const(next(self._names), V)
            self._facts += self._known_of(path, value)
            self._wish_for(path, value)
        return value

    def present(self, path: Path) -> Formula:
        return no(V.is_absent(self.value(path)))

    def spelling(self, value: Formula) -> Formula:
        return self.spelt.setdefault(value.get_id(), (value, self._spelling(V.text(value))))[1]

    def has_sample_texts(self) -> Formula:
        """Whether each text that meets a pattern is one of a few likely ones."""
        texts = [letters(each) for each in sorted(self.samples | {"someone", "example", ""})]
        return both(*(either(*(its == each for each in texts)) for _, its in self.spelt.values()))

    def excess(self, path: Path) -> Formula:
        """How far the time at `path` is from the millisecond that Cedar's functions see."""
        if (found := self.memo.get(("excess", path))) is None:
            found = self.memo["excess", path] = z3.Real(next(self._names))
            self._facts += [found > -1, found < 1, path[1] != "now" or found == 0]
            value = self.value(path)
            seen = z3.If(V.is_datetime(value), V.since_1970(value), V.length(value))
            self._facts.append(either(found == 0, seen % 2 == 1))  # As `exact.equal_form` rounds.
            self.wish(Wish.WRITABLE, found == 0)
        return found

    def holds(self, path: Path, element: Formula) -> Formula:
        """Whether the set at `path` has `element`."""
        if (members := self.memo.get(("members", path))) is None:
            members = self.memo["members", path] = z3.Function(next(self._names), V, z3.BoolSort())
            self.wish(Wish.ORDINARY, self.every(path, words.STRING, V.is_string))
        return members(element)

    def note(self, element: Formula) -> Formula:
        return self.elements.setdefault(element.get_id(), element)

    def always(self, key: Hashable, claim: Callable[[Formula], Formula]) -> Formula:
        """Whether `claim` is true of every value. If it is not, a new element is the exception."""
        if (found := self.memo.get(("always", key))) is None:
            found = self.memo["always", key] = z3.Bool(next(self._names))
            exception = self.note(z3.Const(next(self._names), V))
            self._facts.append(either(found, no(claim(exception))))
            self._claims.append((found, claim))
            self.wish(Wish.SMALL, either(found, exception == string("other")))
        return found

    def every(self, path: Path, key: Hashable, test: Callable[[Formula], Formula]) -> Formula:
        return self.always((path, key), lambda each: implies(self.holds(path, each), test(each)))

    def is_empty(self, path: Path) -> Formula:
        return self.every(path, "none", lambda _: False)

    def among(self, path: Path, names: Iterable[str]) -> Formula:
        known = [self.note(string(name)) for name in names]
        return self.every(path, tuple(names), lambda each: either(*(each == name for name in known)))

    def facts(self) -> Iterable[Formula]:
        """What is true of every call. Ask once all the formulas are built."""
        yield from self._facts
        spelt = [(V.text(value), spelling) for value, spelling in self.spelt.values()]
        for number, spelling in spelt:
            plain = (each for each in sorted(self.literals) if ord(max(each, default=" ")) <= _LAST_CHARACTER)
            for other, its in (*((text(each), letters(each)) for each in plain), *spelt):
                yield (number == other) == (spelling == its)
        for found, claim in self._claims:
            yield implies(found, both(*map(claim, self.elements.values())))

    def _known_of(self, path: Path, value: Formula) -> list[Formula]:
        if len(path) == 1:
            return [V.is_record(value)]
        if path[0] == "requester":
            return [V.is_string(value)]
        key, amount, gate = path[1], V.amount(value), self.site.gate
        if path[0] == "context" and len(path) == 2 and key not in (*gate.keys, *words.SUMMARIES):
            return [V.is_absent(value)]
        is_present, above = no(V.is_absent(value)), self.value(path[:-1])
        known = [implies(is_present, either(V.is_record(above), V.is_entity(above)))]
        known.append(implies(V.is_number(value), both(amount >= -LONG, amount <= LONG - 1)))
        source, is_summary = words.source_of(path), len(path) == 3 and words.summary_steps(path)
        known += [both(time > -(10**17), time < 10**17) for time in (V.since_1970(value), V.length(value))]
        if path == ("context", "model"):  # It is an argument, and so may be any object.
            known.append(is_present)
            self.wish(Wish.ORDINARY, both(V.is_string(value), value != string("")))
        if (kind := TYPES.get(path)) and path != ("context", "model"):
            known.append(implies(V.is_record(above), IS[kind](value)))
        elif source[1] != "facts":
            known.append(no(V.is_entity(value)))
        if kind == words.NUMBER or (is_summary and key == "count"):
            known.append(implies(V.is_number(value), both(z3.IsInt(amount), amount >= 0)))
        if (*path, EACH) in TYPES:
            known.append(self.every(path, words.STRING, V.is_string))
        if is_summary and (gives := words.SUMMARIES[str(key)]):
            known.append(either(IS[gives](value), V.is_absent(value), V.is_unfit(value)))
        if is_summary and key == "origins":
            known.append(self.among(path, ORIGINS))
        elif is_summary and len(source) > 2:
            known.append(implies(is_present, self.present(source[:3])))
        match path[1:]:
            case ("now", "hour"):
                known.append(implies(is_present, amount <= 23))
            case ("now", "weekday"):
                known.append(implies(is_present, either(*(value == string(day) for day in WEEKDAYS))))
            case ("usage", _):
                known.append(implies(is_present, both(V.is_number(value), amount >= 0)))
            case ("judge", "failed"):
                self.value(violations := (*path[:2], "violations"))
                known.append(V.truth(value) != self.is_empty(violations))
            case ("args", name) if not self.site.resource.open and name not in self.site.resource.parameters:
                known.append(V.is_absent(value))
        return known

    def _wish_for(self, path: Path, value: Formula) -> None:
        if len(path) < 2 or path[0] == "requester" or TYPES.get(path) == words.RECORD:
            return
        amount = V.amount(value)
        self.wish(Wish.WRITABLE, no(either(V.is_unfit(value), V.is_ip(value))))
        this_century = both(V.since_1970(value) > 10**12, V.since_1970(value) < 4 * 10**12)
        self.wish(Wish.ORDINARY, implies(V.is_datetime(value), this_century))
        self.wish(Wish.WRITABLE, implies(V.is_datetime(value), _within(V.since_1970(value), *_DATETIMES)))
        self.wish(Wish.WRITABLE, implies(V.is_duration(value), _within(V.length(value), *_DURATIONS)))
        self.wish(Wish.SMALL, implies(V.is_number(value), z3.IsInt(amount)))
        self.wish(Wish.SMALL, implies(V.is_number(value), both(amount >= 1, amount <= 100)))
        if len(source := words.source_of(path)) > 2 and len(path) == 3 and source != path:
            first, is_there = self.value(source[:3]), no(V.is_absent(value))
            if len(source) > 3:
                self.wish(Wish.WRITABLE, implies(is_there, V.is_record(first)))
                if path[1] in ("each", "origins"):
                    self.wish(Wish.ORDINARY, both(V.is_set(value), no(self.is_empty(path))))
            elif path[1] == "origins":
                has_text = either(V.is_number(first), both(V.is_string(first), first != string("")))
                self.wish(Wish.WRITABLE, is_there == self.present(source))
                self.wish(Wish.ORDINARY, implies(is_there, both(has_text, no(self.is_empty(path)))))
        elif path not in TYPES:
            self.wish(Wish.SMALL, either(V.is_string(value), V.is_record(value), V.is_absent(value)))
            self.wish(Wish.SMALL, no(V.is_record(value)))
            self.wish(Wish.SMALL, no(either(V.is_entity(value), V.is_datetime(value), V.is_duration(value))))
            self.wish(Wish.SMALL, implies(V.is_string(value), value == string("example")))
        elif TYPES[path] == words.BOOL:
            self.wish(Wish.SMALL, no(V.truth(value)))
        elif TYPES[path] == words.SET:
            self.wish(Wish.SMALL, self.is_empty(path))
