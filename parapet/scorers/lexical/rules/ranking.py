"""Rules on a claim that ranks rows, or compares an amount with its limit or its past."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.matching.mentions import Mention
from parapet.scorers.lexical.reading.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.reading.records import Record
from parapet.scorers.lexical.reading.values import Kind
from parapet.scorers.lexical.reading.vocabulary import CHANGES, DEGREES, stems, words

_NEEDS_MORE_OR_LESS = words("expensive affordable recent")
_NOT_FIRST = words("next second third")

_LIMITS = stems("limit quota budget threshold cap allowance max maximum")
_USAGE = stems("used usage spent consumed current value actual balance")
_AGAINST_LIMIT = re.compile(
    r"(?i)\b(?:(?P<over>over|above|exceed(?:s|ed|ing)?|past)|under|below|within) (?:(?:the|your|its|their) )?"
    r"(?:\S+ ){0,2}(?:limit|quota|budget|threshold|cap|allowance|maximum)\b"
)
_EARLIER = stems("previous prev prior last old yesterday")
_TREND = re.compile(
    r"(?i)\b(?:(?P<up>(?:is|are|'s|went|gone) up|rose|risen|grew|grown|gained|increased|climbed|improved)|"
    r"(?:is|are|'s|went|gone) down|fell|fallen|dropped|decreased|declined|shrank)\b"
)


def wrong_rank(claim: Comparison) -> bool:
    """A row is called cheaper than another, the highest and so on, and is not."""
    if not claim.mentions or any(match.term.word in _NOT_FIRST for match in claim.matches):
        return False
    for phrase in claim.phrases:
        degrees = [match for match in phrase if match.term.word in DEGREES]
        if degrees and not any(match.term.negated for match in phrase):
            named = [m for m in claim.mentions if m.match.term.phrase == phrase[0].term.phrase][:CANDIDATES]
            if named and _is_wrong_rank(claim, phrase, degrees, named):
                return True
    return False


def _is_wrong_rank(
    claim: Comparison, phrase: list[Match], degrees: list[Match], named: list[Mention]
) -> bool:
    first, last = degrees[0].term, degrees[-1].term
    is_graded = last.word in _NEEDS_MORE_OR_LESS
    if len(degrees) != 1 + is_graded:
        return False
    direction, keys = DEGREES[last.word]
    direction *= DEGREES[first.word][0] if is_graded else 1
    said = {match.key for match in phrase if match.found in (Found.EXACT, Found.REWORDED)}
    table, column = _column(claim.index, keys, said)
    # Turned so that the claim always says that its row has more.
    amounts = {row: direction * amount for row, amount in column.items()}
    held = [mention.rows.get(table, set()) for mention in named]
    if any(len(rows) != 1 or not rows <= amounts.keys() for rows in held):
        return False
    rows = [row for (row,) in held]
    if first.word.endswith("st"):
        # A claim that narrows the choice first ("in stock") may be right about another row.
        is_narrowed = any(field.is_flag for key in said for field in claim.index.named(key)[:1])
        return not is_narrowed and max(amounts[row] for row in rows) < max(amounts.values())
    ahead = sum(phrase.index(mention.match) < phrase.index(degrees[0]) for mention in named)
    earlier = [row for mention in claim.subject for row in mention.rows.get(table, ()) if row in amounts]
    left = [amounts[row] for row in rows[:ahead] or earlier]
    right = [amounts[row] for row in rows[ahead:] if row not in rows[:ahead] + earlier]
    if left and not right and len(amounts) == 2:  # "The Nimbus is cheaper", of two.
        return max(left) < max(amounts.values())
    return bool(left and right) and max(left) <= min(right)


def _column(index: Index, keys: frozenset[str], said: set[str]) -> tuple[Hashable, dict[Record, float]]:
    """The table and the one column of it that a ranking can be about. Those that the claim names go first."""
    for wanted in (said if "*" in keys else keys & said, keys):
        columns: dict[tuple[Hashable, str], dict[Record, float]] = defaultdict(dict)
        for key in wanted:
            fields = index.by_name.get(key, [])
            for field in fields if len(fields) <= CANDIDATES else ():
                is_meant = key in field.name_keys and not _only_sounds_alike(field, keys)
                if is_meant and field.rows and (amount := _size(field)) is not None:
                    table, row = next(reversed(field.rows.items()))
                    columns[table, field.name][row] = amount
        if len(columns) == 1:
            (table, _), column = columns.popitem()
            return table, column
    return None, {}


def _only_sounds_alike(field: Field, keys: frozenset[str]) -> bool:
    """`rating` and `nights` have the stems of "rate" and "nightly", and are no prices."""
    return field.name in ("rating", "nights") and "*" not in keys


def _size(field: Field) -> float | None:
    """A field's number, or its date and time in minutes."""
    minutes = {Kind.DATE: 24 * 60, Kind.TIME: 1}
    if field.terms and all(term.value.kind in minutes for term in field.terms):
        return sum(term.value.amount * minutes[term.value.kind] for term in field.terms)
    return field.amount


def wrong_side_of_limit(claim: Comparison) -> bool:
    """The claim says "over your quota" where less is used, or the reverse."""
    limits = _fields_named(claim.index, _LIMITS)
    if not (limits and (side := _AGAINST_LIMIT.search(claim.text)) and _is_affirmed(claim)):
        return False
    is_over = set()
    for limit in limits:
        used = [amount for field, amount in _amounts_beside(claim.index, limit) if field.name_keys & _USAGE]
        is_meant = all(
            row in mention.rows.get(table, {row})
            for mention in claim.mentions
            for table, row in limit.rows.items()
        )
        if limit.name_keys & _LIMITS and limit.amount is not None and len(used) == 1 and is_meant:
            is_over.add(used[0] > limit.amount)
    return is_over == {not side["over"]}


def wrong_trend(claim: Comparison) -> bool:
    """The claim says that something rose, where the sources show only falls, or the reverse."""
    fields = _fields_named(claim.index, CHANGES) + _fields_named(claim.index, _EARLIER)
    trends = {bool(trend["up"]) for trend in _TREND.finditer(claim.text)} if fields else set()
    if len(trends) != 1 or not _is_affirmed(claim):
        return False
    changes = [change for field in fields for change in _changes(claim.index, field) if change]
    return {change > 0 for change in changes} == {not trends.pop()}


def _changes(index: Index, field: Field) -> list[float]:
    """The change that a field states, or the changes since the earlier value that it holds."""
    if field.amount is None or field.name_keys & CHANGES:
        return [field.amount or 0]
    beside = _amounts_beside(index, field)
    same = [(other, now) for other, now in beside if other.name_keys & (field.name_keys - _EARLIER)]
    return [now - field.amount for _, now in same or beside[:1]]


def _fields_named(index: Index, keys: frozenset[str]) -> list[Field]:
    return [field for key in keys if key in index.by_name for field in index.named(key)]


def _amounts_beside(index: Index, field: Field) -> list[tuple[Field, float]]:
    return [(f, f.amount) for f in index.beside(field) if f is not field and f.amount is not None]


def _is_affirmed(claim: Comparison) -> bool:
    return all(match.term.is_affirmed for match in claim.matches)
