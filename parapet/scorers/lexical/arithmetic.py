"""Amounts that no source states, but that follow from what they do: totals, differences and conversions.

Each way to work an amount out also lets wrong ones through by chance. So the operands come from the reply
itself or from the records that it is about, and a wider search counts only where few amounts pass it.
"""

from __future__ import annotations

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import closing
from itertools import accumulate, combinations, tee

from parapet.parts import Author
from parapet.scorers.lexical.conversation import Transcript
from parapet.scorers.lexical.reply import Draft, Line
from parapet.scorers.lexical.sources import CANDIDATES, COUNT, ID, MANY, MONEY, Fact, Fieldset, Name, Reading
from parapet.scorers.lexical.values import CENT, CURRENCIES, DURATIONS, NUMBER, PERCENT, SIZES, TEXT, Value
from parapet.scorers.lexical.words import once, stem, stems

_FEW = 12  # Among more numbers than this, some of them add up to nearly anything.
_LARGEST = 1e13
_BY_CHANCE = 4  # Of the 21 amounts around one, a wide search may find so many.
_TIMES = {"half": 0.5, "double": 2, "twice": 2, "both": 2, "year": 12, "annual": 12, "annually": 12}
_WORKING_OUT = stems("total sum altogether combined difference more less remaining left save come each per")
_TERMS = stems("within business take valid last before after notice")
_STOCK = stems("available left remaining stock")
_FRACTION, _RATE = "fraction", stem("rate")
_PARTS_OF_A_YEAR = (1, 1 / 2, 1 / 4, 1 / 12)

_NUMERAL = r"\d[\d,]{0,15}(?:\.\d{1,9})?"
_TERM = rf"[$€£]?{_NUMERAL}(?: ?/ ?[a-z]+|(?: (?!x )[a-z]+){{0,3}})(?: \([a-z ]+\))?"
_SUM, _RESULT = rf"(?P<sum>{_TERM}(?: [-+×x*] {_TERM}){{1,9}})", rf"[$€£](?P<result>{_NUMERAL})"
_EQUATIONS = [
    re.compile(rf"(?:^|(?<=[:,;] )){_SUM} = {_RESULT}(?![\d.,]*(?: ?/ ?[a-z]+|(?: [a-z]+){{0,2}}) [-+×x*] )"),
    re.compile(rf"{_RESULT}(?: [a-z]+){{0,2}} \({_SUM}\)"),
]
_OPERAND = re.compile(rf"(?: ([-+×x*]) )?[$€£]?({_NUMERAL})")


def wrong_equation(line: Line) -> str:
    """A sum that is written out, and does not come to its result."""
    for pattern in _EQUATIONS if len(line.values) > 2 and ("=" in line.plain or "(" in line.plain) else ():
        for match in pattern.finditer(line.plain):
            terms: list[float] = []
            for sign, digits in _OPERAND.findall(match["sum"]):
                amount = float(digits.replace(",", "")) * (-1 if sign == "-" else 1)
                terms.append(amount if sign in "+-" else terms.pop() * amount)
            if abs(abs(sum(terms)) - float(match["result"].replace(",", ""))) > 0.51:
                return f'"{match["sum"]}" does not come to {match["result"]}'
    return ""


def explains(value: Value, line: Line) -> bool:
    conversation, reply = line.conversation, line.reply
    if value.amount > _LARGEST:
        return False
    if reply.is_from_documents and conversation.is_one_answer and _WORKING_OUT.isdisjoint(line.stems):
        return _is_restated(value, line)
    if value.unit == PERCENT:
        shown = sorted({v.amount for v, _ in line.nearby if v.kind is NUMBER and v.unit != PERCENT} - {0})
        shares = [each for a, b in combinations(shown[:8], 2) for each in (a / b, 1 - a / b, b / a - 1)]
        if any(abs(100 * share - value.amount) <= value.step / 2 for share in shares):
            return True
    if not value.unit and any(value.amount in source.work_out(_counts) for source in conversation.sources):
        return True
    if value.unit in DURATIONS and _TERMS & line.stems and not _WORKING_OUT & line.stems:
        return _is_restated(value, line)  # A term is quoted, not worked out.
    kinds = [Prices] if value.unit in CURRENCIES else [Amounts] if value.unit else [Amounts, Prices]
    is_worked_out = any(_cents(value.amount) in reply.work_out(kind).grounded(line) for kind in kinds)
    return is_worked_out or _is_restated(value, line)


class Amounts:
    """What follows among a reply's numbers other than money. All are in hundredths."""

    is_money = False

    def __init__(self, reply: Draft, *, looks_back: bool = True) -> None:
        self._reply, self._conversation, self._looks_back = reply, reply.conversation, looks_back
        self._solved: dict[int, set[int]] = {}

    def grounded(self, line: Line) -> set[int]:
        """The amounts near `line` that are stated, or follow step by step from those that are."""
        if line.page in self._solved:
            return self._solved[line.page]
        numbers = [(v, each) for v, each in line.nearby if v.kind is NUMBER and v.amount < _LARGEST]
        own = [(v, each) for v, each in numbers if self._has(v) or (not v.unit and v.amount > _FEW)]
        good = self._solved[line.page] = {_cents(v.amount) for v, each in own if each.is_stated(v)}
        good |= {_cents(v.amount) for v, each in own if not each.is_stated(v) and _is_restated(v, each)}
        order = [(_cents(v.amount), (*each.words[:1], each.values.index(v))) for v, each in own]
        factors = _factors([value for value, _ in numbers], self._reply)
        totals = self._totals(factors)
        while wanted := {amount for amount, _ in order} - good:
            shown = [amount for amount, _ in order if amount in good]
            by_label: dict[Hashable, int] = defaultdict(int)
            for amount, label in order:
                by_label[label] += amount * (amount in good)
            found = {x for x in wanted if _follows(x, shown, factors) or x in by_label.values()}
            if not found:
                totals, again = tee(totals)  # Each is worked out once, and only if those before it miss.
                found = next(filter(None, map(wanted.intersection, again)), set())
            for results in () if found else self._searches({*shown[-2 * _FEW :]}, factors):
                if found := {x for x in wanted if _stands_out(x, results)}:
                    break
            if not found:
                break
            good |= found
        return good

    def _totals(self, factors: set[float]) -> Iterator[set[int]]:
        """Of tables, and of what is named together, also for each of a number of things."""
        conversation = self._conversation
        yield from (source.work_out(_column_totals)[self.is_money] for source in conversation.sources)
        groups = [[*line.anchors] for line in self._reply.lines[:200]]
        groups.append([key for group in groups for key in group])
        groups += [[v.readings[0] for v in reading.values if v.is_id] for reading in conversation.recent_talk]
        sums = {total for group in {*map(frozenset, groups)} for total in self._totals_of(group)}
        # How far a record's own rows are from the same things elsewhere, as after a change of price.
        changes: set[int] = set()
        for rows in self._tables:
            before = sum(self._among(fact for row in rows for fact in row.facts[:_FEW]))
            sums |= (theirs := self._totals_of({row.identity for row in rows}))
            changes |= {abs(total - before) for total in theirs if before}
        yield (sums - self._own) | _times(changes, self._quantities | {1})
        yield _times(sums | self._own | self._told, (self._quantities | factors) - {1})

    def _searches(self, shown: set[int], factors: set[float]) -> Iterator[set[int]]:
        """The results of sums with operands that the reply does not show, the narrowest first."""
        yield (recent := self._recent)
        yield _times(_pairs(shown, shown) | shown | recent, self._quantities)
        yield _pairs(shown | recent, recent)
        tables = [[fact for row in rows for fact in row.facts[:_FEW]] for rows in self._tables]
        columns = [column for facts in tables for column in _columns(facts, self.is_money).values()]
        yield {total for column in columns for total in _choices({0, each} for each in column[:8])}
        named = [facts for source in self._conversation.sources[:-_FEW:-1] for facts in source.named.values()]
        latest = [fact for facts in named for fact in facts[:_FEW]]
        hidden = [*dict.fromkeys([*self._own, *recent, *self._told, *self._among(latest)])][: 3 * _FEW]
        yield _pairs(shown, hidden)
        rates = [v for each in self._conversation.everything for v in each.values[:200] if v.unit == PERCENT]
        rates += [v for v, name, _ in latest if name.last == _RATE or name.measure == PERCENT]
        shares = [v.amount / (100 if v.amount >= 1 or v.unit else 1) for v in rates[:_FEW]]
        counts = sorted(factors | self._quantities)[:_FEW]
        times = {*counts, *[a * b for a, b in combinations(counts, 2)]}
        yield _times({*shown, *hidden}, (times | {a * b for a in shares for b in _PARTS_OF_A_YEAR}) - {1})
        yield _pairs(shown, _times(hidden, {2, 3, *counts})) | _times(shown, [1 / n for n in counts])
        yield (pairs := _pairs(hidden, hidden) - {0, *[2 * each for each in hidden]})
        yield _pairs(shown or hidden, pairs).difference(hidden)

    def _has(self, value: Value) -> bool:
        return (value.unit in CURRENCIES) == self.is_money

    def _among(self, facts: Iterable[Fact]) -> list[int]:
        return [amount for column in _columns(facts, self.is_money).values() for amount in column]

    @once
    def _tables(self) -> list[list[Fieldset]]:
        """The short ones of the records that the reply is about."""
        return [rows for each in self._reply.records for rows in each.tables.values() if len(rows) <= _FEW]

    @once
    def _quantities(self) -> set[float]:
        """How many there are of the things in the records, or that the user speaks of."""
        said = [value for value in self._conversation.recently_said if value.unit not in CURRENCIES]
        found = {value.amount for value in said if value.kind is NUMBER}
        found.update(len(rows) for rows in self._tables if not _columns(rows[0].facts, True))
        facts = [fact for record in self._reply.records for fact in record.facts[:CANDIDATES]]
        for name, column in _columns(facts, False).items():
            found.update(each / 100 for each in column if name.stems.isdisjoint(_STOCK))
        return {each for each in found if 1 < each < 32}

    @once
    def _own(self) -> set[int]:
        records = self._reply.records + [row for rows in self._tables for row in rows]
        return {*self._among(fact for record in records for fact in self._meant(record))}

    @once
    def _told(self) -> set[int]:
        conversation = self._conversation
        readings = conversation.instructions + conversation.user[-4:] + conversation.sources[-4:]
        told = [v for each in readings for v in each.values[:200] if v.unit]
        told += [v for v in conversation.recently_said if v.kind is NUMBER and _FEW < v.amount < _LARGEST]
        return {_cents(v.amount) for v in told if self._has(v)}

    @once
    def _spoken_of(self) -> frozenset[str]:
        return self._reply.stems.union(*[reading.stems for reading in self._conversation.recent_talk[-2:]])

    def _meant(self, record: Fieldset) -> list[Fact]:
        """Of a price for each of several classes, only those of the classes that are spoken of."""
        facts = [fact for fact in record.facts[:CANDIDATES] if fact[0].kind is NUMBER]
        spoken_of = [f for f in facts if "\0" not in f[1].text or self._spoken_of.issuperset(f[1].own)]
        return facts if len(facts) < 3 else spoken_of

    def _totals_of(self, keys: Collection[Hashable]) -> set[int]:
        """For each field, the totals over these things. One that was looked up twice may have two values."""
        options: dict[Name, list[set[int]]] = defaultdict(list)
        for key in keys if len(keys) <= _FEW else ():
            facts = (fact for record in self._conversation.holders(key) for fact in self._meant(record))
            for name, column in _columns(facts, self.is_money).items():
                options[name].append(set(column[-3:]))
        return {total for column in options.values() for total in _choices(column)}

    @once
    def _recent(self) -> set[int]:
        """The model's earlier words support nothing, but they show what it could work out before."""
        parts = self._conversation.parts if self._looks_back and self.is_money else ()
        replies = [at for at, part in enumerate(parts) if part.author is Author.MODEL][-2 * _FEW :]
        replies = [at for at in replies if any(map(self._has, Transcript.read(parts[at]).values))][-4:]
        found: set[int] = set()
        for at in replies:
            with closing(Draft(parts[at].text, Transcript(parts[:at]))) as each:
                found.update(Prices(each, looks_back=False).grounded(each.lines[0]) if each.lines else ())
        return found


class Prices(Amounts):
    is_money = True


def _is_restated(value: Value, line: Line) -> bool:
    """Rounded, in another unit, in cents or as a fraction."""
    low, high = line.range_of(value)
    is_money = value.unit in CURRENCIES
    scales = {value.unit: 1.0, "": 1.0} if high - low > (1.01 if is_money else 0.011) else {}
    scales |= {_FRACTION: 100} if value.unit == PERCENT else {CENT: 0.01} if is_money else {}
    sizes = next((sizes for sizes in SIZES if value.unit in sizes), {})
    scales |= {unit: size / sizes[value.unit] for unit, size in sizes.items() if unit != value.unit}
    for unit, scale in scales.items():
        least, most = (low / 1.015, high * 1.015) if scale != 1 and unit in sizes else (low, high)
        if scale != 1 and unit in DURATIONS and high - low <= value.step:  # 20 days are not 3 weeks.
            least, most = value.amount * 0.98, value.amount * 1.02
        for reading in line.conversation.sources if unit == CENT else line.conversation.everything:
            ordered = reading.work_out(_by_unit).get(unit, [])
            near = ordered[(at := bisect.bisect_left(ordered, least / scale)) : at + 2]
            if any(each * scale <= most and (unit or each != value.amount) for each in near):
                return True
    return False


def _factors(numbers: list[Value], reply: Draft) -> set[float]:
    """What a reply may multiply by: its counts, its shares, and words such as "half"."""
    counts = [v.amount for v in numbers if v.unit not in (PERCENT, *CURRENCIES) and v.amount <= 1000]
    shares = [v.amount / 100 for v in numbers if v.unit == PERCENT]
    shares += [1 + sign * share for share in shares for sign in (1, -1)]
    return {1, *counts[-_FEW:], *shares[:_FEW], *[_TIMES[word] for word in _TIMES.keys() & reply.words]} - {0}


def _times(amounts: Iterable[int], factors: Collection[float]) -> set[int]:
    return {round(amount * factor) for amount in amounts for factor in factors}


def _cents(amount: float) -> int:
    return round(abs(amount) * 100)


def _kinds(value: Value, name: Name) -> tuple[bool, ...]:
    """Whether a field may hold money, may hold another amount, both or neither."""
    measure = value.unit or name.measure
    if value.kind is not NUMBER or abs(value.amount) > _LARGEST or measure == ID:
        return ()
    is_either = not measure or (measure == MANY and value.step < 1)
    return (True, False) if is_either else (measure in (MONEY, CENT) or measure in CURRENCIES,)


def _worth(value: Value, name: Name) -> int:
    return round(value.amount * (1 if name.measure == CENT else 100))


def _columns(facts: Iterable[Fact], is_money: bool) -> dict[Name, list[int]]:
    found: dict[Name, list[int]] = {}
    for value, name, _ in facts:
        if value.kind is NUMBER and is_money in _kinds(value, name):
            found.setdefault(name, []).append(abs(_worth(value, name)))
    return found


def _pairs(these: Iterable[int], those: Collection[int]) -> set[int]:
    return {each for a in these for b in those for each in (a + b, abs(a - b))}


def _choices(options: Iterable[set[int]]) -> set[int]:
    """The totals that take one of each."""
    sums = {0}
    for each in options:
        sums = {total + one for total in sums for one in (each if len(sums) < 256 else [max(each)])}
    return sums


def _follows(amount: int, shown: list[int], factors: set[float]) -> bool:
    """Whether `amount` is a run's total, or a multiple of a sum or difference, of those that are shown."""
    distinct = set(shown)
    for factor in factors:
        each = round(amount / factor)
        if factor > 1 and round(amount * factor) in distinct:
            return True
        for a in (0, *distinct) if abs(each * factor - amount) <= 0.5 else ():
            if each + a in distinct or (each - a in distinct and (each != 2 * a or shown.count(a) > 1)):
                return True
    runs = (set(accumulate(run, initial=0)) for run in (shown, dict.fromkeys(shown)))
    return any(each + amount in sums for sums in runs for each in sums)


def _stands_out(amount: int, results: set[int]) -> bool:
    """Whether `amount` is among the results, and its neighbours are not so often that this says nothing."""
    step = 500 if amount % 500 == 0 and amount > 5000 else 100
    return amount in results and sum(amount + n * step in results for n in range(-10, 11)) <= _BY_CHANCE


def _column_totals(reading: Reading) -> dict[bool, set[int]]:
    """Of money and of the rest: whole, by quantity, by sign, for rows that share a word, and on average."""
    sums: dict[tuple[bool, Hashable], float] = defaultdict(float)
    for record in reading.root.below():
        for name, column in _columns((f for f in record.facts if "\0" in f[1].text), False).items():
            sums[False, (record, name.text.rpartition("\0")[0])] += sum(column)  # {"done": 18, "blocked": 2}
        for table, rows in record.tables.items():
            wholes: list[tuple[Hashable, float]] = [(None, 1), ("average", 1 / len(rows))]
            wholes += [(other.text, len(each)) for other, each in record.tables.items() if other is not table]
            for facts in (row.facts[: 2 * _FEW] for row in rows):
                groups = [*wholes[:_FEW], (all(value.amount >= 0 for value, _, _ in facts), 1)]
                groups += [(n, v.amount) for v, n, _ in facts if v.kind is NUMBER and n.measure == COUNT]
                groups += [(v.keys, 1) for v, _, _ in facts if v.kind is TEXT and len(rows) <= CANDIDATES]
                for value, name, _ in facts:
                    for is_money in _kinds(value, name):
                        for group, times in groups:
                            sums[is_money, (record, table, name, group)] += _worth(value, name) * times
    return {m: {round(abs(total)) for (kind, _), total in sums.items() if kind is m} for m in (True, False)}


def _counts(reading: Reading) -> set[int]:
    """Of each table's rows, each field's values, and the equal ones among those."""
    found = {len(rows) for record in reading.root.below() for rows in record.tables.values()}
    for facts in reading.named.values():
        found.update([len(facts), *Counter(value.keys or value.amount for value, _, _ in facts).values()])
    return found


def _by_unit(reading: Reading) -> dict[str, list[float]]:
    """The numbers in order, under their unit and under none."""
    found: dict[str, set[float]] = defaultdict(set)
    for value, name, _ in (fact for facts in reading.facts.values() for fact in facts[:4]):
        if value.kind is NUMBER and (amount := abs(value.amount)) < _LARGEST:
            measure = value.unit or name.measure
            for unit in ("", measure, _FRACTION if amount < 2 and measure != PERCENT else ""):
                found[unit].add(amount)
    return {unit: sorted(amounts) for unit, amounts in found.items()}
