"""Numbers that follow from the sources: roundings, counts, totals and conversions."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property
from itertools import combinations, pairwise

from parapet.scorers.lexical.reading.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.reading.terms import Term
from parapet.scorers.lexical.reading.values import Kind
from parapet.scorers.lexical.reading.vocabulary import (
    AUXILIARIES,
    CENT,
    CURRENCIES,
    PERCENT,
    UNITS,
    stem,
    stems,
    words,
)

_ABOUT = words("about around roughly approximately approx nearly almost some")
_ABOVE, _BELOW = words("over above more"), words("under below less fewer")
_TOTALLING = stems(
    "total altogether combined together sum overall come plus subtotal bring make cost pay worth"
)
_COMPARING = stems("""
    more less fewer cheap difference left remaining save extra longer shorter earlier later short another add
    need reach leave fall drop rise gain lose increase decrease exceed higher lower owe limit quota budget
""")
_QUANTITIES = stems("qty quantity count units nights hours")
_FEW = 12  # Among more numbers than this, some pair adds up to nearly anything.
_SIZES: list[dict[str, float]] = [
    {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800},
    {"month": 1, "year": 12},
    {"byte": 1, "kilobyte": 1e3, "megabyte": 1e6, "gigabyte": 1e9, "terabyte": 1e12},
    {"byte": 1, "kilobyte": 2**10, "megabyte": 2**20, "gigabyte": 2**30, "terabyte": 2**40},
    {"meter": 1, "kilometer": 1000, "mile": 1609.344},
    {"gram": 1, "kilogram": 1000},
    {"milliliter": 1, "liter": 1000},
]
_SCALES = [{stem(unit): size for unit, size in sizes.items()} for sizes in _SIZES]


class Arithmetic:
    def __init__(self, index: Index) -> None:
        self._index = index

    def restated(self, terms: list[Term], at: int) -> str | None:
        """The key of the source's number that `terms[at]` rounds, or gives in another unit."""
        term = terms[at]
        units = {other.key for other in terms[max(at - 1, 0) : at + 2]}
        low, high = _range_of(terms, at)
        # Each attempt is a unit that the source's number must stand beside, and a factor.
        attempts = [("", 1.0)]
        if PERCENT in units:
            attempts.append(("", 0.01))
        if units & CURRENCIES or term.value.step < 1:
            attempts.append((CENT, 100.0))
        if units & CURRENCIES and term.value.step == 0.01:
            attempts.append(("", 100.0))  # Payment services give cents without saying so.
        for scale in _SCALES:
            for unit in units & scale.keys():
                attempts += [(other, scale[unit] / size) for other, size in scale.items()]
        for unit, factor in attempts:
            if (found := _within(self._amounts.get(unit, []), low * factor, high * factor)) is not None:
                return self._keys[found]
        return None

    def is_stated(self, number: Term) -> bool:
        return number.value.amount in self._keys

    def is_count(self, terms: list[Term]) -> bool:
        """Whether the first term counts rows of a list, and the next ones name no stated count."""
        counted = {term.key for term in terms[1:3] if term.phrase == terms[0].phrase}
        # In "two lamps" or "two are late", the word is a value: the number is a quantity, or counts its rows.
        ahead = [
            term
            for last, term in pairwise(terms[:3])
            if term.key in counted and (term.before == last.word or term.before in AUXILIARIES)
        ]
        holders = next(filter(None, map(self._holders, ahead)), [])
        if any(f.name_keys & _QUANTITIES for one in holders for f in self._index.beside(one)[:_FEW]):
            return False
        number = terms[0]
        is_all_rows = number.before in ("the", "your", "all")
        if holders and not is_all_rows and all(len(field.terms) == 1 for field in holders):
            return number.value.amount == len(holders)
        fields = (field for key in counted for field in self._index.named(key)[:1] if field.name)
        is_stated = any(field.amount is not None and field.name_keys <= counted for field in fields)
        is_one_record = number.word == "one" and bool(self._index.fields)
        return not is_stated and (is_one_record or number.value.amount in self._counts)

    def _holders(self, term: Term) -> list[Field]:
        """The fields of a short table that have this word as a value."""
        fields = self._index.by_value.get(term.key, [])
        is_value = term.is_word and not term.negated and term.key not in self._index.by_name
        return fields if is_value and len(fields) <= CANDIDATES and all(f.rows for f in fields) else []

    def follows(self, terms: list[Term], at: int) -> bool:
        """Whether `terms[at]` is a count, a total, an average or a difference of the sources' numbers."""
        keys = {other.key for other in terms}
        low, high = _range_of(terms, at)
        unit = terms[at + 1].key if at + 1 < len(terms) else ""
        is_measure = unit in UNITS or (at > 0 and terms[at - 1].key in CURRENCIES)
        if self.is_count(terms[at : at + 3]) and not is_measure:
            return True
        if self._is_duration(terms[at : at + 4]) or self._is_duration(terms[max(at - 2, 0) : at + 2]):
            return True
        candidates = [self._totals, self._spans.get(unit, [])]
        if keys & _TOTALLING:
            candidates.append(self._sums)
        if keys & _COMPARING or terms[at].before in ("up", "down", "by"):
            candidates.append(self._differences)
        if stem("average") in keys:
            candidates.append(self._averages)
        return any(_within(amounts, low, high) is not None for amounts in candidates)

    def _is_duration(self, terms: list[Term]) -> bool:
        """Whether four terms, such as "1 hour 58 minutes", give a number of minutes that the sources do."""
        if [term.key for term in terms[1::2]] != [stem("hour"), stem("minute")]:
            return False
        minutes = terms[0].value.amount * 60 + terms[2].value.amount
        return minutes in self._keys or minutes * 60 in self._keys or minutes in self._spans[stem("minute")]

    @cached_property
    def _keys(self) -> dict[float, str]:
        terms = (term for passage in self._index.passages for term in passage.terms)
        return {term.value.amount: term.key for term in terms if term.is_number}

    @cached_property
    def _amounts(self) -> dict[str, list[float]]:
        """The sources' numbers in order, under each unit written beside them and under none."""
        amounts: dict[str, list[float]] = defaultdict(list, {"": list(self._keys)})
        for passage in self._index.passages:
            for at, term in enumerate(passage.terms):
                if term.is_number:
                    for beside in passage.terms[max(at - 1, 0) : at + 2]:
                        amounts[beside.key].append(term.value.amount)
        return {unit: sorted(found) for unit, found in amounts.items()}

    @cached_property
    def _numbers(self) -> dict[Field, float]:
        amounts = ((field, field.amount) for field in self._index.fields if not field.is_identifier)
        return {
            f: amount / (100 if CENT in f.name_keys else 1) for f, amount in amounts if amount is not None
        }

    @cached_property
    def _counts(self) -> set[float]:
        groups: Counter[Hashable] = Counter()
        for field in self._index.fields:
            groups[field.record, field.name] += 1
            for table in field.rows:
                groups[table, field.name, field.text] += 1
        sizes = {*groups.values(), *map(len, self._index.tables.values())}
        return {size for size in sizes if size > 1 or self._index.tables}

    @cached_property
    def _columns(self) -> list[list[float]]:
        """Each column of numbers: whole, times its quantities, and for the rows that share a value."""
        columns: dict[Hashable, list[float]] = defaultdict(list)
        for field, amount in self._numbers.items():
            columns[field.record, field.name].append(amount)
            if field.record.name and not field.rows:
                columns[field.record].append(amount)
            for table in field.rows:
                columns[table, field.name].append(amount)
                for other in self._index.by_record[field.record][:_FEW]:
                    if other not in self._numbers:
                        columns[table, field.name, other.name, other.text].append(amount)
                    elif other is not field and other.name_keys & _QUANTITIES:
                        columns[table, field.name, other.name].append(amount * self._numbers[other])
                        columns[field, other] = [amount * self._numbers[other], 0]
        return [column for column in columns.values() if len(column) > 1]

    @cached_property
    def _totals(self) -> list[float]:
        return sorted(abs(sum(column)) for column in self._columns)

    @cached_property
    def _averages(self) -> list[float]:
        return sorted(abs(sum(column)) / len(column) for column in self._columns)

    @cached_property
    def _pairs(self) -> list[tuple[float, float]]:
        """The numbers that a claim may add or subtract: from one short column, one row, or no table."""
        loose = [amount for field, amount in self._numbers.items() if not field.rows]
        rows = self._index.by_record.values() if len(self._index.by_record) <= _FEW else ()
        groups = [
            *self._columns,
            *([self._numbers[field] for field in row if field in self._numbers] for row in rows),
            loose,
            *([total, amount] for total in self._totals[-_FEW:] for amount in loose[:_FEW]),
        ]
        return [pair for group in groups if len(group) <= _FEW for pair in combinations(group, 2)]

    @cached_property
    def _sums(self) -> list[float]:
        return sorted(abs(one + other) for one, other in self._pairs)

    @cached_property
    def _differences(self) -> list[float]:
        return sorted(abs(one - other) for one, other in self._pairs)

    @cached_property
    def _spans(self) -> dict[str, list[float]]:
        """The days between two dates of a record, and the minutes and hours between two of its times."""
        gaps: dict[Kind, list[float]] = {Kind.DATE: [], Kind.TIME: []}
        for fields in self._index.by_record.values():
            for kind, found in gaps.items():
                moments = [
                    term.value.amount for field in fields for term in field.terms if term.value.kind is kind
                ]
                found += [abs(one - other) for one, other in combinations(moments[:4], 2)]
        days, minutes = sorted(gaps[Kind.DATE]), sorted(gaps[Kind.TIME])
        hours = [gap / 60 for gap in minutes]
        return {stem("day"): days, stem("night"): days, stem("minute"): minutes, stem("hour"): hours}


def _range_of(terms: list[Term], at: int) -> tuple[float, float]:
    """The amounts that a claim's number can stand for."""
    term = terms[at]
    hedges = {other.word for other in terms[max(at - 2, 0) : at]} if term.before == "than" else {term.before}
    amount, slack = term.value.amount, term.value.step / 2
    if hedges & _ABOUT:
        slack = max(slack, amount * 0.05)
    if hedges & _ABOVE:
        return amount, amount * 1.15
    if hedges & _BELOW:
        return amount * 0.85, amount
    return amount - slack, amount + slack


def _within(amounts: list[float], low: float, high: float) -> float | None:
    at = bisect.bisect_left(amounts, low)
    return amounts[at] if at < len(amounts) and amounts[at] <= high else None
