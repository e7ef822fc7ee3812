"""Check a claim that ranks rows, or compares an amount with its limit or its past."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import groupby

from parapet.scorers.lexical.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.records import Record
from parapet.scorers.lexical.rows import Mention
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.vocabulary import stems, words

# Words for more | words for less | the fields that they rank. `*` is whichever field the claim names.
_SCALES = """\
expensive pricier priciest | cheaper cheapest affordable | price cost fare fee rent rate total amount nightly
longer longest slower slowest | shorter shortest faster fastest quicker quickest | duration latency minute day
farther farthest furthest | closer closest nearer nearest | distance kilometer mile
heavier heaviest | lighter lightest | weight
warmer warmest hotter hottest | colder coldest cooler coolest | temperature high
larger largest bigger biggest | smaller smallest | * size area sqft sqm capacity
later latest newer newest recent | earlier earliest soonest oldest | date time depart start created
more most higher highest greater better best | less least fewer fewest lower lowest worse worst | *"""
_DEGREES = {
    word: (direction, stems(fields))
    for more, less, fields in (line.split("|") for line in _SCALES.splitlines())
    for direction, side in ((1, more), (-1, less))
    for word in side.split()
}
DEGREE_WORDS = frozenset(_DEGREES)
_NEEDS_MORE_OR_LESS = words("expensive affordable recent")
_NOT_FIRST = words("next second third")

_LIMITS = stems("limit quota budget threshold cap allowance max maximum")
_USAGE = stems("used usage spent consumed current value actual balance")
_AGAINST_LIMIT = re.compile(
    r"(?i)\b(?:(?P<over>over|above|exceed(?:s|ed|ing)?|past)|under|below|within) (?:(?:the|your|its|their) )?"
    r"(?:\S+ ){0,2}(?:limit|quota|budget|threshold|cap|allowance|maximum)\b"
)
_EARLIER = stems("previous prev prior last old yesterday")
_CHANGES = stems("change delta growth")
_TREND = re.compile(
    r"(?i)\b(?:(?P<up>(?:is|are|'s|went|gone) up|rose|risen|grew|grown|gained|increased|climbed|improved)|"
    r"(?:is|are|'s|went|gone) down|fell|fallen|dropped|decreased|declined|shrank)\b"
)


def misranked(index: Index, matches: list[Match], mentions: list[Mention], subject: list[Mention]) -> bool:
    """Whether a row is called cheaper than another, the highest and so on, and is not."""
    if any(match.term.word in _NOT_FIRST for match in matches):
        return False
    for number, group in groupby(matches, key=lambda match: match.term.phrase):
        phrase = list(group)
        degrees = [match for match in phrase if match.term.word in _DEGREES]
        named = [mention for mention in mentions if mention.match.term.phrase == number][:CANDIDATES]
        ranks = degrees and named and not any(match.term.negated for match in phrase)
        if ranks and _is_wrong_rank(index, phrase, degrees, named, subject):
            return True
    return False


def _is_wrong_rank(
    index: Index, phrase: list[Match], degrees: list[Match], named: list[Mention], subject: list[Mention]
) -> bool:
    first, last = degrees[0].term, degrees[-1].term
    is_graded = last.word in _NEEDS_MORE_OR_LESS
    if len(degrees) != 1 + is_graded:
        return False
    direction, keys = _DEGREES[last.word]
    direction *= _DEGREES[first.word][0] if is_graded else 1
    said = {match.key for match in phrase if match.found in (Found.EXACT, Found.REWORDED)}
    table, column = _column(index, keys, said)
    rows = [mention.rows.get(table, set()) for mention in named]
    if not column or any(len(held) != 1 or not held <= column.keys() for held in rows):
        return False
    amounts = [direction * column[row] for (row,) in rows]
    if first.word.endswith("st"):
        # A claim that narrows the choice first ("in stock") may be right about another row.
        is_narrowed = any(field.is_flag for key in said for field in index.by_name.get(key, ())[:1])
        return not is_narrowed and max(amounts) < max(direction * amount for amount in column.values())
    ahead = sum(phrase.index(mention.match) < phrase.index(degrees[0]) for mention in named)
    earlier = [row for mention in subject for row in mention.rows.get(table, ()) if row in column]
    left = amounts[:ahead] or [direction * column[row] for row in earlier]
    others = [row for (row,) in rows[ahead:] if {row} not in rows[:ahead] and row not in earlier]
    right = [direction * column[row] for row in others]
    if left and not right and len(column) == 2:
        return max(left) < max(direction * amount for amount in column.values())
    return bool(left and right) and max(left) <= min(right)


def _column(index: Index, keys: frozenset[str], said: set[str]) -> tuple[Hashable, dict[Record, float]]:
    """The table and the one column of it that a ranking can be about."""
    for wanted in (said if "*" in keys else keys & said, keys):
        columns: dict[tuple[Hashable, str], dict[Record, float]] = defaultdict(dict)
        for key in wanted:
            fields = index.by_name.get(key, [])
            for field in fields if len(fields) <= CANDIDATES else ():
                if (
                    key in field.name_keys
                    and field.rows
                    and not _only_sounds_alike(field, keys)
                    and (amount := _size(field)) is not None
                ):
                    table, row = next(reversed(field.rows.items()))
                    columns[table, field.name][row] = amount
        if len(columns) == 1:
            (((table, _), column),) = columns.items()
            return table, column
    return None, {}


def _only_sounds_alike(field: Field, keys: frozenset[str]) -> bool:
    return field.name in ("rating", "nights") and "*" not in keys


def _size(field: Field) -> float | None:
    """A field's number, or its date and time in minutes."""
    minutes = {Kind.DATE: 24 * 60, Kind.TIME: 1}
    if field.terms and all(term.value.kind in minutes for term in field.terms):
        return sum(term.value.amount * minutes[term.value.kind] for term in field.terms)
    return field.amount


def misjudges_limit(index: Index, claim: str, matches: list[Match], mentions: list[Mention]) -> bool:
    """Whether the claim puts what is used on the wrong side of its limit."""
    side = _AGAINST_LIMIT.search(claim)
    if not side or any(match.term.modal or match.term.negation for match in matches):
        return False
    is_over = set()
    for limit in (field for key in _LIMITS for field in index.by_name.get(key, ())[:CANDIDATES]):
        beside = [field for field in index.by_record[limit.record][:CANDIDATES] if field is not limit]
        used = [field.amount for field in beside if field.name_keys & _USAGE and field.amount is not None]
        is_meant = all(row in m.rows.get(table, {row}) for m in mentions for table, row in limit.rows.items())
        if limit.name_keys & _LIMITS and limit.amount is not None and len(used) == 1 and is_meant:
            is_over.add(used[0] > limit.amount)
    return is_over == {not side["over"]}


def misjudges_trend(index: Index, claim: str, matches: list[Match]) -> bool:
    """Whether the claim says that something rose, where the sources show only falls, or the reverse."""
    trends = {bool(trend["up"]) for trend in _TREND.finditer(claim)}
    if len(trends) != 1 or any(match.term.modal or match.term.negation for match in matches):
        return False
    changes = []
    for field in (field for key in _CHANGES | _EARLIER for field in index.by_name.get(key, ())[:CANDIDATES]):
        if field.amount is None or field.name_keys & _CHANGES:
            changes.append(field.amount)
            continue
        beside = index.by_record[field.record][:CANDIDATES]
        amounts = [other for other in beside if other is not field and other.amount is not None]
        same = [other for other in amounts if other.name_keys & field.name_keys - _EARLIER]
        changes += [(now.amount or 0) - field.amount for now in same or amounts[:1]]
    return {change > 0 for change in changes if change} == {not trends.pop()}
