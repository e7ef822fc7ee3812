"""Tell which rows of the sources' tables a claim names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading.index import CANDIDATES, Index
from parapet.scorers.lexical.reading.records import Record
from parapet.scorers.lexical.reading.vocabulary import COMMON, UNITS

_Rows = dict[Hashable, set[Record]]


@dataclass(slots=True, eq=False)
class Mention:
    """A value of the sources that a claim names, and the rows of each table that hold it."""

    match: Match
    columns: frozenset[Hashable]
    rows: _Rows
    part: int  # Mentions in one part of a claim speak of the same rows.

    def agrees(self, other: Mention) -> bool:
        """Whether one row can hold both. Values that many rows hold are not compared."""
        shared = [(rows, other.rows[table]) for table, rows in self.rows.items() if table in other.rows]
        return not shared or any(min(len(a), len(b)) > CANDIDATES or not a.isdisjoint(b) for a, b in shared)


class Tables:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._places: dict[str, tuple[frozenset[Hashable], _Rows]] = {}

    def mentions(self, matches: list[Match]) -> list[Mention]:
        """The values in tables that a claim names. Neighbours from one column are a name or a list."""
        if not self._index.tables:
            return []
        said = {match.key for match in matches}
        mentions: list[Mention] = []
        last_at = -1
        for at, match in enumerate(matches):
            if not self._names_a_value(match, said):
                continue
            mention = Mention(match, *self._place(match.key), part=match.term.phrase)
            if mention.rows:
                if mentions:
                    _join(mentions, mention, distance=at - last_at)
                mentions.append(mention)
                last_at = at
        return mentions

    def _names_a_value(self, match: Match, said: set[str]) -> bool:
        """Whether a term names a value, as opposed to a key or a word in passing."""
        index = self._index
        term, fields = match.term, index.holding(match.key)
        if not fields or match.found is Found.OPPOSITE:
            return False
        if term.is_number:
            return match.key not in index.in_prose
        is_telling = match.found is Found.EXACT and term.key not in COMMON
        if not term.is_word or (term.capital and is_telling):
            return True
        if match.key in index.by_name or match.key in index.in_prose or match.key in UNITS:
            return False
        needed = 0.5 if is_telling else 1  # The share of the value's words that the claim must have.
        return any(sum(t.key in said for t in field.terms) >= needed * len(field.terms) for field in fields)

    def _place(self, key: str) -> tuple[frozenset[Hashable], _Rows]:
        """The columns and rows that hold a value. One that also stands outside any table has no rows."""
        if key not in self._places:
            fields = self._index.by_value[key]
            rows: _Rows = defaultdict(set)
            # "Lentil soup" above a table of ingredients leaves "lentils" to its row.
            shortest = min(len(field.terms) for field in fields)
            is_outside = any(not field.rows and len(field.terms) == shortest for field in fields)
            fields = [] if is_outside else [field for field in fields if field.rows]
            for field in fields:
                for table, row in field.rows.items():
                    if table in rows or len(rows) < CANDIDATES:
                        rows[table].add(row)
            self._places[key] = frozenset(field.column for field in fields[:CANDIDATES]), dict(rows)
        return self._places[key]


def _join(earlier: list[Mention], mention: Mention, distance: int) -> None:
    """Put `mention` in the part of the last one, `distance` terms back, if they speak of the same rows."""
    last = earlier[-1]
    one_phrase = last.match.term.phrase == mention.match.term.phrase
    one_column = last.columns & mention.columns and last.match.term.clause == mention.match.term.clause
    if distance <= 2 if one_column else one_phrase:
        mention.part = last.part
    if one_column and one_phrase and distance == 1 and last.agrees(mention):
        # "Anna Berg" is one name, held by the rows that have both words.
        mention.rows = _narrowed(last.rows, mention.rows)
        mention.match = earlier.pop().match


def _narrowed(one: _Rows, other: _Rows) -> _Rows:
    narrowed = one | other
    for table in one.keys() & other.keys():
        few, many = sorted((one[table], other[table]), key=len)
        narrowed[table] = (few & many or few) if len(few) <= CANDIDATES else few
    return narrowed
