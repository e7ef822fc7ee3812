"""A request's values for Cedar: only those that some policy reads, and exactly or not at all."""

from __future__ import annotations

import contextlib
import enum
import functools
import ipaddress
import math
import numbers
import operator
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any

from parapet.errors import Refusal
from parapet.policy import exact, lists
from parapet.policy.analysis import How, PathUse, Pattern, Uses, is_path_prefix
from parapet.policy.entities import Entities, is_record
from parapet.policy.lists import EntityRef, Unordered
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import (
    BOOL,
    DATETIME,
    DURATION,
    EACH,
    ENTITY,
    IP,
    MAX_VALUE_DEPTH,
    NUMBER,
    RECORD,
    SET,
    STRING,
    SUMMARIES,
    TYPES,
    Entity,
    Path,
    show_path,
    source_of,
    summary_steps,
)
from parapet.principal import Principal, Uid
from parapet.values import paths
from parapet.values.paths import Unfit

MAX_VALUES = 100_000
"""Elements and fields converted for one decision."""
LONG = 2**63
"""Cedar's integers run from minus this to just below it."""

_MAX_PLACES = 400  # Beyond any float, and short of what makes exact arithmetic slow.
_ENTITY_HINT = ': give a parapet.Entity, or to test and explain {"__entity": {"type": …, "id": …}}'
_PLAIN_TYPES = {NUMBER: int, STRING: str, BOOL: bool, RECORD: dict, SET: list}
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:///?([^?#]*)")
_SEPARATOR = re.compile(r"[/\\]")
_ENCODED = {"%2e": ".", "%2f": "/", "%5c": "/", "\t": "", "\r": "", "\n": ""}
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?(?:Z|[+-]\d\d:?\d\d)?)?")
_DURATION = re.compile(
    r"-?(?=\d)(?:(?P<days>\d+)d)?(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?(?:(?P<seconds>\d+)s)?"
    r"(?:(?P<milliseconds>\d+)ms)?"
)


@dataclass(frozen=True, slots=True)
class Address:
    """An IP address or range, as Cedar spells it."""

    text: str


class UnfitValue(Refusal):
    """A value that `rule` reads cannot be judged exactly."""

    def __init__(self, message: str, rule: PolicyRule) -> None:
        super().__init__(message)
        self.rule = rule


Values = tuple[dict[str, Any], dict[str, Any], tuple[str, ...]]
"""The converted `context` and `principal`, and the flags of lists in another order. It shares nothing that
the application can change."""
Finder = Callable[[Values], list[Any]]


class RequestReader:
    """Takes from a request the values that some policies read, checked against how they use them."""

    def __init__(
        self, rules: Mapping[PolicyRule, Uses], action: str, resource: Uid, entities: Entities
    ) -> None:
        self._variables = {"action": EntityRef(("Action", action)), "resource": EntityRef(resource)}
        self._entities = entities
        self._ordered: set[Path] = set()
        pairs: dict[tuple[Path, Path], _PathReader] = {}
        ordered_pairs: set[tuple[Path, Path]] = set()
        self._lists = [(rule, each) for rule in rules for each in rule.list_comparisons]
        roots: dict[str | None, _PathReader] = {}
        for rule, uses in rules.items():
            for use in uses.values:
                reader = roots.get(use.path[0]) or roots.setdefault(
                    use.path[0], _PathReader(use.path[:1], rule, entities)
                )
                for step in use.path[1:]:
                    reader = reader.part(step, rule)
                reader.note(use, rule)
                if use.how is How.ORDERED:
                    self._ordered.add(use.path)
                if use.how is How.PAIRED:
                    pair = (use.path, use.detail)
                    if pair[::-1] not in pairs:
                        pairs[pair] = reader
                    if all(PathUse(path, How.ORDERED) in uses.values for path in pair):
                        ordered_pairs |= {pair, pair[::-1]}
        for reader in roots.values():
            reader.finish()
        self._pairs = [
            (reader, other, (one, other) in ordered_pairs, finder(one), finder(other))
            for (one, other), reader in pairs.items()
        ]
        self._context, self._principal = roots.get("context"), roots.get("principal")
        keys = self._context.parts if self._context else {}
        self._summaries = [each for key in SUMMARIES if key in keys for each in keys[key].parts.values()]
        self._seen = {name for uses in rules.values() for name in uses.fields("seen")}
        self._derives = bool(self._summaries or self._seen)
        self._is_plain = not (self._principal or self._pairs or self._lists)

    def take(self, context: Mapping[str, Any], principal: Principal) -> Values:
        """Raises `UnfitValue`."""
        count = [0]  # Elements and unnamed fields so far.
        if self._derives:
            context = self._derived(context)
        of_context = self._context.fields(context, count) if self._context else {}
        if self._is_plain:
            return of_context, {}, ()
        of_principal: dict[Any, Any] = {}
        if self._principal:
            for name in self._principal.parts:
                of_principal[name] = getattr(principal, name or "")
            of_principal = self._principal.record(of_principal, count)
        values: Values = (of_context, of_principal, ())
        for reader, other, ordered, find_one, find_other in self._pairs:
            ones, others = find_one(values), find_other(values)
            # Two strings, outside any set, need no closer look.
            if ones and others and (ordered or count[0] or not type(ones[0]) is type(others[0]) is str):
                _check_pair(reader, other, ordered, ones, others)
        if self._lists and count[0]:
            return of_context, of_principal, self._reordered(values, principal.entity)
        return values

    @staticmethod
    def worked_out(
        rules: Mapping[PolicyRule, Uses], entities: Entities, context: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Each result that `rules` read, and each summary that has a value, for explaining a decision."""
        found: dict[str, Any] = {}
        for rule, uses in rules.items():
            reader = RequestReader({rule: uses}, "", ("", ""), entities)
            with contextlib.suppress(UnfitValue, KeyError):  # The policy's own line tells what is wrong.
                derived = reader._derived(context)
                found |= {f"seen.{name}": derived["seen"][name] for name in sorted(reader._seen)}
                for each in reader._summaries:
                    if (
                        not each.only_present
                        and (value := derived[str(each.path[1])][each.path[2]]) is not None
                    ):
                        is_fraction = isinstance(value, Fraction)
                        shown = Decimal(value.numerator) / value.denominator if is_fraction else value
                        found[show_path(each.path[1:2] + summary_steps(each.path))] = (
                            sorted(shown) if isinstance(shown, Set) else shown
                        )
        return found

    def _derived(self, context: Mapping[str, Any]) -> dict[str, Any]:
        """`context` with the results and summaries that are read, for the arguments as they are now.

        The gate gives two functions. `seen` takes a name and the call's arguments, and gives None for no
        result. `origins` takes a path in the arguments, and the strings and numbers there.
        """
        found = {**context}
        if self._seen:
            found["seen"] = {name: context["seen"](name, context["args"]) for name in self._seen}
        summaries: dict[Any, dict[Any, Any]] = {}
        for reader in self._summaries:
            summaries.setdefault(reader.path[1], {})[reader.path[2]] = reader.summary(found)
        return found | summaries

    def _reordered(self, values: Values, user: Uid) -> tuple[str, ...]:
        def attribute(uid: Uid, name: Any, is_tag: bool) -> Any:
            if uid == user and not is_tag and name in values[1]:
                return values[1][name]
            entity = self._entities.declared.get(uid)
            return lists.as_written((entity.tags if is_tag else entity.attrs).get(name)) if entity else None

        scope = lists.Scope(
            {**self._variables, "context": values[0], "principal": EntityRef(user)}, attribute
        )
        flags = []
        for rule, (flag, test) in self._lists:
            if lists.is_reordered(test, scope):
                if flag is None:
                    raise UnfitValue("a list is equal to another only if their order is ignored", rule)
                flags.append(flag)
        return tuple(flags)

    def context_json(self, values: Values) -> dict[str, Any]:
        context: dict[str, Any] = as_json(values[0]) | dict.fromkeys(values[2], True)
        if self._ordered:
            context[exact.ORDERED] = {
                exact.ordered_key(path): exact.ordered_form(value)
                for path in self._ordered
                for value in finder(path)(values)
                if _is_ordered(value)
            }
        return context


@functools.lru_cache(maxsize=4096)
def finder(path: Path) -> Finder:
    """What gives the converted values at `path`: none if it is absent, and several within a set."""
    root, steps = int(path[0] == "principal"), path[1:]
    if EACH in steps:
        return lambda values: _within(values[root], steps)

    def find(values: Values) -> list[Any]:
        value: Any = values[root]
        for step in steps:
            if type(value) is EntityRef:
                value = value.attributes
            if type(value) is not dict or step not in value:
                return []
            value = value[step]
        return [value]

    return find


def _within(value: Any, steps: Path) -> list[Any]:
    for step in steps:
        if step is EACH:
            rest = steps[steps.index(EACH) + 1 :]
            return [found for element in value for found in _within(element, rest)] if rest else value
        if (value := (value.attributes if type(value) is EntityRef else value).get(step)) is None:
            return []
    return [value]


def entities_in(value: Any) -> Iterator[Uid]:
    if type(value) is EntityRef:
        yield value.uid
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from entities_in(part)


def absent_paths(uses: Uses, values: Values) -> list[str]:
    """What a policy reads that is not among the converted `values`, for an error message."""
    read = dict.fromkeys(use.path for use in uses.values if len(use.path) > 1 and EACH not in use.path)
    return [show_path(path) for path in read if finder(path[:-1])(values) and not finder(path)(values)]


class _PathReader:
    """Converts the value at one path, and refuses it unless it suits every use that is made of it."""

    def __init__(self, path: Path, rule: PolicyRule, entities: Entities, *, whole: bool = False) -> None:
        self.path, self.rule, self.whole, self._entities = path, rule, whole, entities
        self.parts: dict[str | None, _PathReader] = {}
        self.types: dict[str, PolicyRule] = {}  # Each type that is asked for, with a policy that asks.
        self.path_prefixes: dict[Pattern, PolicyRule] = {}
        self.equated = self.ordered = self.is_record = False
        self.integer_for: PolicyRule | None = None

    def part(self, step: str | None, rule: PolicyRule) -> _PathReader:
        if step not in self.parts:
            self.parts[step] = _PathReader((*self.path, step), rule, self._entities)
        return self.parts[step]

    def note(self, use: PathUse, rule: PolicyRule) -> None:
        self.equated |= use.how is How.EQUALS
        self.ordered |= use.how is How.ORDERED
        self.whole |= use.how is How.WHOLE
        self.is_record |= use.how is How.WHOLE and use.detail is RECORD
        if use.how is How.TYPED:
            self.types.setdefault(use.detail, rule)
        elif use.how is How.INTEGER:
            self.integer_for = rule
        elif use.how is How.LIKE and is_path_prefix(use.detail):
            self.path_prefixes[use.detail] = rule

    def finish(self) -> None:
        self.only_present = not (self.types or self.whole or self.ordered)
        self.is_built_in_set = TYPES.get(self.path) == SET or (
            len(self.path) == 3 and bool(summary_steps(self.path))
        )
        for part in self.parts.values():
            part.whole |= self.whole
            part.finish()
        self._fields: list[tuple[str, _PathReader, Any]] = [
            (name, part, part.plain_type()) for name, part in self.parts.items() if name is not EACH
        ]

    def plain_type(self) -> type | None:
        """The built-in type that suits every use as it is."""
        if self.only_present or self.path_prefixes or len(self.types) > 1:
            return None
        return _PLAIN_TYPES.get(next(iter(self.types), STRING))

    def convert(self, raw: Any, count: list[int]) -> Any:
        if self.only_present:
            return True
        kind, value = self.typed(raw)
        for expected in self.types:
            if kind is not expected and (kind, expected, self.is_record) != (ENTITY, RECORD, False):
                is_fact = source_of(self.path)[:2] == ("context", "facts")
                hint = _ENTITY_HINT if is_fact and expected is ENTITY else ""
                raise self.unfit(f"is {kind} where the policy expects {expected}{hint}", self.types[expected])
        if kind is NUMBER and not self.integer_for:
            return value
        if kind is RECORD:
            return self.record(value, count)
        if kind is SET:
            return self.elements(value, count)
        if kind is ENTITY:
            return self.entity(value, count)
        if kind is NUMBER and value != math.floor(value):
            raise self.unfit("is a fraction, and Cedar computes only with whole numbers", self.integer_for)
        if kind is STRING and self.path_prefixes and not _is_normal_path(value, self.path_prefixes):
            blamed = next(iter(self.path_prefixes.values()))
            raise self.unfit('is a path with a "..", "." or empty segment', blamed)
        finer = value.microsecond if kind is DATETIME else value.microseconds if kind is DURATION else 0
        if finer % 1000 and (self.equated or self.whole):
            raise self.unfit("is finer than the milliseconds that Cedar can equate")
        return value

    def typed(self, raw: Any) -> tuple[str, Any]:
        try:
            if DATETIME in self.types and type(raw) is str and source_of(self.path)[1] == "seen":
                raw = _as_time(raw, self.rule.zone)
            return typed(raw, self.types)
        except Unfit as unfit:
            raise self.unfit(str(unfit)) from None

    def entity(self, entity: Entity, count: list[int]) -> EntityRef:
        """Cedar reads its attributes itself. They are converted too, to be checked and ordered."""
        if source_of(self.path)[:2] != ("context", "facts"):
            raise self.unfit("is an entity, which only a fact can be")
        if entity.type not in self._entities.types:
            raise self.unfit("is an entity of a type that entities.json does not declare")
        uid = (entity.type, self.typed(entity.id)[1])
        written = declared.attrs if (declared := self._entities.declared.get(uid)) else {}
        return EntityRef(
            uid, self.fields({name: _declared(written.get(name)) for name, *_ in self._fields}, count)
        )

    @functools.cached_property
    def _source(self) -> tuple[str, str, tuple[str, ...]]:
        _, root, *steps = map(str, source_of(self.path))
        return str(self.path[1]), root, tuple(steps)

    def summary(self, context: Mapping[str, Any]) -> Any:
        """The value of a path such as `context.count.args.items`, or None if it is absent."""
        key, root, steps = self._source
        try:
            reached = paths.reach(context[root], steps, MAX_VALUES, key == "origins")
            if reached is None or (key in ("min", "max") and not reached.values):
                return None
            if self.only_present:
                return True
            if key == "origins":
                return context["origins"](steps, _scalars(reached.values))
            if key == "count" and not reached.is_listed:
                raise Unfit("counts what is not a list")
        except Unfit as unfit:
            raise self.unfit(str(unfit)) from None
        if key in ("count", "each"):
            return len(reached.values) if key == "count" else reached.values
        pairs = list(map(self.typed, reached.values))
        kinds, values = {kind for kind, _ in pairs}, [value for _, value in pairs]
        if wrong := kinds - ({NUMBER} if key == "sum" else {NUMBER, DATETIME, DURATION}):
            raise self.unfit(f"meets {min(wrong)} where the policy expects {next(iter(self.types), NUMBER)}")
        if len(kinds) > 1:
            raise self.unfit("meets values that differ in type")
        if key != "sum":
            return min(values) if key == "min" else max(values)
        return sum(values) if all(type(each) is int for each in values) else sum(map(Fraction, values))

    def record(self, raw: Any, count: list[int]) -> dict[str, Any]:
        record = self.fields(raw, count)
        return self._with_the_rest(raw, record, count) if self.whole else record

    def fields(self, raw: Any, count: list[int]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        is_dict = type(raw) is dict
        for name, part, plain in self._fields:
            value = raw.get(name) if is_dict else part.read(raw, name)
            if value is None:
                continue
            if plain is not type(value):
                record[name] = part.convert(value, count)
            elif plain is dict:
                record[name] = part.record(value, count) if part.whole else part.fields(value, count)
            elif plain is list:
                record[name] = part.elements(value, count)
            elif value.isascii() if plain is str else value.bit_length() < 64:
                record[name] = value
            else:
                record[name] = part.convert(value, count)
        return record

    def read(self, record: Any, name: Any) -> Any:
        try:
            return paths.read(record, name)
        except Unfit as unfit:
            raise self.unfit(str(unfit)) from None

    def _with_the_rest(self, raw: Any, record: dict[str, Any], count: list[int]) -> dict[str, Any]:
        if (names := paths.all_names(raw)) is None:
            raise self.unfit(f"is compared whole, but a {type(raw).__name__} does not declare its fields")
        if not record.keys() <= set(names):  # What it is compared with would lack that entry.
            raise self.unfit("is compared whole, and also read by a name that is not one of its fields")
        other = self._unnamed(len(names), count)
        for name in names:
            if name not in self.parts and (value := other.read(raw, name)) is not None:
                try:
                    record[_field_name(name)] = other.convert(value, count)
                except Unfit as unfit:
                    raise self.unfit(str(unfit)) from None
        return record

    def elements(self, raw: Any, count: list[int]) -> list[Any]:
        each = self._unnamed(len(raw), count)
        converted = Unordered() if self.is_built_in_set or isinstance(raw, Set | Unordered) else []
        for element in raw:
            if element is None:
                raise self.unfit("contains None")
            converted.append(each.convert(element, count))
        return converted

    def _unnamed(self, more: int, count: list[int]) -> _PathReader:
        """The reader for so many `more` elements or unnamed fields, which count towards the limits."""
        count[0] += more
        if count[0] > MAX_VALUES:
            raise self.unfit(f"takes the request past {MAX_VALUES:,} values")
        if reader := self.parts.get(EACH):
            return reader
        if len(self.path) > MAX_VALUE_DEPTH:
            raise self.unfit(f"is nested more than {MAX_VALUE_DEPTH} levels deep")
        reader = _PathReader((*self.path, EACH), self.rule, self._entities, whole=True)
        reader.finish()
        return reader

    def unfit(self, why: str, rule: PolicyRule | None = None) -> UnfitValue:
        return UnfitValue(f"{show_path(self.path)} {why}", rule or self.rule)


def _check_pair(reader: _PathReader, other: Path, ordered: bool, ones: list[Any], others: list[Any]) -> None:
    """Cedar finds values of two types unequal, without an error."""
    a, b, both = ones[0], others[0], ones + others
    if not (type(a) in (str, int) and len({*map(type, both)}) == 1) and _mixes_types(both):
        raise reader.unfit(f"and {show_path(other)} are compared, but differ in type")
    if not ordered or isinstance(a, list | dict):
        return
    if not _is_ordered(a):
        raise reader.unfit(f"and {show_path(other)} are ordered, but are not numbers, datetimes or durations")
    is_close = a != b and type(a) in exact.NUMBER_TYPES and math.isclose(a, b, abs_tol=1e-9)
    if is_close and exact.ordered_form(a) == exact.ordered_form(b):
        raise reader.unfit(f"and {show_path(other)} differ only past 18 decimal places")


def _is_ordered(value: Any) -> bool:
    return type(value) in exact.NUMBER_TYPES or type(value) in (datetime, timedelta)


def _mixes_types(values: list[Any]) -> bool:
    by_step: dict[str | None, list[Any]] = {}
    kinds = set()
    for value in values:
        kinds.add(
            int if type(value) in exact.NUMBER_TYPES else list if isinstance(value, list) else type(value)
        )
        if isinstance(value, list):
            by_step.setdefault(EACH, []).extend(value)
        elif isinstance(value, dict):
            for name, field in value.items():
                by_step.setdefault(name, []).append(field)
    return len(kinds) > 1 or any(map(_mixes_types, by_step.values()))


def _is_normal_path(text: str, prefixes: Collection[Pattern]) -> bool:
    """Whether a path or URL has no `..`, `.` or empty segment, and so leads where it seems to."""
    if url := _URL.match(text):
        text = url[1].lower()
        for encoded, plain in _ENCODED.items():
            text = text.replace(encoded, plain)
    segments = _SEPARATOR.split(text)
    if not any(prefix[0] for prefix in prefixes):  # The folder may stand anywhere, in any text.
        return ".." not in segments
    # A last slash only names a folder, unless a pattern cares how the path ends.
    inner = segments[1:] if any(prefix[-1] for prefix in prefixes) else segments[1:-1]
    return ".." not in segments and "." not in segments and "" not in inner


def typed(raw: Any, wanted: Collection[str] = ()) -> tuple[str, Any]:
    """The Cedar type of `raw`, and its value: plain if a scalar, else the collection or record itself.

    `wanted` are the types that policies use it as. Any object may be read by name, and a date or an IP
    address may be a string.
    """
    kind = type(raw)
    if kind is str:
        return STRING, raw if raw.isascii() else _unicode(raw)
    if kind is int:
        return NUMBER, _in_range(raw)
    if kind is bool:
        return BOOL, raw
    if kind is float and -1e18 < raw < 1e18:
        return NUMBER, Decimal(repr(raw))
    if kind is dict:
        return RECORD, raw
    if kind is list or kind is tuple or kind is set or kind is frozenset:
        return SET, raw
    if (root := paths.root_of(raw)) is not raw:
        found, value = typed(root, wanted)
        return found, raw if found is RECORD else value
    if isinstance(raw, enum.Enum):
        return typed(raw.value, wanted)
    if isinstance(raw, str):
        return typed(str.__str__(raw))
    if isinstance(raw, float):
        return NUMBER, _finite(Decimal(float.__repr__(raw)))
    if isinstance(raw, Decimal):
        number = _finite(Decimal(raw))
        if abs(int(raw.as_tuple().exponent)) > _MAX_PLACES:
            raise Unfit(f"has more than {_MAX_PLACES} decimal places")
        return NUMBER, number
    if isinstance(raw, numbers.Integral):
        return NUMBER, _in_range(int(operator.index(raw)))
    if isinstance(raw, Fraction):
        return NUMBER, _in_range(Fraction(raw))
    if isinstance(raw, numbers.Real) and (math.isnan(raw) or float(raw) == raw):  # Such as NumPy's float32.
        return typed(float(raw))
    if isinstance(raw, Entity | Address):
        return ENTITY if isinstance(raw, Entity) else IP, raw
    if isinstance(raw, Unfit):
        raise raw
    if RECORD in wanted and paths.has_names(raw):
        return RECORD, raw
    if isinstance(raw, list | tuple | Set):
        return SET, raw
    if isinstance(raw, datetime):
        return DATETIME, _in_utc(raw)
    if isinstance(raw, date):
        return (
            (STRING, date.isoformat(raw))
            if STRING in wanted
            else (DATETIME, datetime.combine(raw, time(), UTC))
        )
    if isinstance(raw, timedelta):
        if (plain := timedelta(raw.days, raw.seconds, raw.microseconds)) != raw:
            raise Unfit("is finer than a microsecond")
        return DURATION, plain
    if IP in wanted and kind.__module__ == "ipaddress":
        return IP, _address(raw)
    if isinstance(raw, os.PathLike):
        return typed(os.fsdecode(raw))
    uuid = sys.modules.get("uuid")
    if (uuid and isinstance(raw, uuid.UUID)) or kind.__module__.startswith(
        ("pydantic.networks", "ipaddress")
    ):
        return STRING, str(raw)
    if paths.has_names(raw) and paths.all_names(raw) is not None:
        return RECORD, raw
    raise Unfit(f"is of type {kind.__name__}, which Cedar cannot represent: convert it in a fact")


def _address(raw: Any) -> Address:
    if "%" in (text := str(raw)):
        raise Unfit("is an IP address with a zone")
    found = ipaddress.ip_interface(text)
    address, bits = found.ip, found.network.prefixlen
    if (mapped := getattr(address, "ipv4_mapped", None)) and bits >= 96:  # It reaches the same host.
        address, bits = mapped, bits - 96
    groups = address.packed.hex(":", 2) if address.version == 6 else address
    return Address(f"{groups}/{bits}")


def _as_time(text: str, zone: tzinfo | None) -> date | str:
    """JSON has no times, so a result's text in ISO 8601 stands for one."""
    if not _ISO_TIME.fullmatch(text):
        return text
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return text
    if len(text) == len("2000-01-01"):
        return moment.date()
    if moment.tzinfo is None and zone is None:
        raise Unfit("is a time without a zone: set timezone in checks.toml")
    return moment if moment.tzinfo else moment.replace(tzinfo=zone).astimezone(UTC)


def as_datetime(text: str) -> datetime:
    """Reads Cedar's spellings, in which a day starts in UTC, and others that Cedar refuses."""
    return moment if (moment := datetime.fromisoformat(text)).tzinfo else moment.replace(tzinfo=UTC)


def as_duration(text: str) -> timedelta:
    """Reads Cedar's spelling, such as `1h30m`."""
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError("not a duration")
    length = timedelta(**{unit: int(number) for unit, number in found.groupdict("0").items()})
    return -length if text.startswith("-") else length


def _declared(value: Any) -> Any:
    """A value of `entities.json`, as an application would give it. An `Unfit` is raised once it is read."""
    match value:
        case dict() if is_record(value):
            return {name: _declared(field) for name, field in value.items()}
        case {"__entity": {"type": kind, "id": name}}:
            return Entity(kind, name)
        case {"__extn": {"fn": "ip", "arg": text}}:
            return Address(text)
        case {"__extn": {"fn": "datetime", "arg": text}}:
            return as_datetime(text)
        case {"__extn": {"fn": "duration", "arg": text}}:
            return as_duration(text)
        case {"__extn": _}:
            return Unfit("is a decimal of entities.json, which cannot be read through a fact")
        case list():
            return Unordered(map(_declared, value))
    return value


def _scalars(level: list[Any]) -> list[Any]:
    """The strings and numbers within some values. A key counts too, unless it is a plain name."""
    if len(level) == 1 and type(level[0]) is str:
        return level
    found: list[Any] = []
    for _ in range(MAX_VALUE_DEPTH):
        inner: list[Any] = []
        for raw in level:
            if raw is None:
                continue
            kind, value = (STRING, raw.isoformat()) if isinstance(raw, date) else typed(raw)
            if kind is SET:
                inner += value
            elif kind is RECORD:
                names = paths.all_names(value) or []
                inner += [name for name in names if not (isinstance(name, str) and name.isidentifier())]
                inner += [paths.read(value, name) if isinstance(name, str) else value[name] for name in names]
            elif kind is not BOOL:
                found.append(value if kind in (STRING, NUMBER) else str(value))
            if len(found) + len(inner) > MAX_VALUES:
                raise Unfit(f"takes the request past {MAX_VALUES:,} values")
        if not (level := inner):
            return found
    raise Unfit(f"is nested more than {MAX_VALUE_DEPTH} levels deep")


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise Unfit("is a datetime without a time zone")
    try:
        utc = moment.astimezone(UTC)
    except OverflowError:
        raise Unfit("is outside the years 1 to 9999 in UTC") from None
    # A subclass, such as pandas', may compare by more than Cedar is given.
    if (plain := datetime.combine(utc.date(), utc.time(), UTC)) != utc:
        raise Unfit("is finer than a microsecond")
    return plain


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise Unfit("is not valid Unicode") from None
    return text


def _finite(number: Decimal) -> exact.Number:
    if not number.is_finite():
        raise Unfit("is not a finite number")
    return _in_range(number)


def _in_range(number: exact.Number) -> exact.Number:
    if -LONG <= number <= LONG - 1:
        return number
    raise Unfit("is beyond Cedar's 64-bit range")


def _field_name(name: Any) -> str:
    if not isinstance(name, str):
        raise Unfit("has a key that is not a string")
    if name in _ESCAPES:
        raise Unfit("has a key that Cedar reserves")
    return _unicode(str.__str__(name))


def as_json(value: Any) -> Any:
    """A converted value in Cedar's JSON form."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {_field_name(name): as_json(field) for name, field in value.items()}
    if isinstance(value, list):
        return [as_json(element) for element in value]
    if isinstance(value, EntityRef):
        return {"__entity": {"type": value.uid[0], "id": value.uid[1]}}
    if isinstance(value, Address):
        return {"__extn": {"fn": "ip", "arg": value.text}}
    return exact.equal_form(value)
