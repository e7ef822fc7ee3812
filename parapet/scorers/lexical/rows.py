"""Check that values which a claim puts together come from one record."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations

from parapet.scorers.lexical.index import CANDIDATES
from parapet.scorers.lexical.matching import Found, Match, Matcher
from parapet.scorers.lexical.records import Record
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.vocabulary import AUXILIARIES, COMMON, UNITS, stems

_CHANGES_SUBJECT = stems("other another next rest remaining second third last respectively then compared")
_MOST_MENTIONS = 40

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


class Rows:
    def __init__(self, matcher: Matcher) -> None:
        self._index, self._arithmetic = matcher.index, matcher.arithmetic
        self._places: dict[str, tuple[frozenset[Hashable], _Rows]] = {}

    def mentions(self, matches: list[Match]) -> list[Mention]:
        """The values in tables that a claim names. Neighbours from one column are a name or a list."""
        said = {match.key for match in matches}
        mentions: list[Mention] = []
        last_at = -1
        for at, match in enumerate(matches):
            if not self._names_a_value(matches[at : at + 3], said):
                continue
            mention = Mention(match, *self._place(match.key), part=match.term.phrase)
            if not mention.rows:
                continue
            last = mentions[-1] if mentions else None
            if last and last.columns & mention.columns and last.match.term.clause == match.term.clause:
                if last_at == at - 1 and last.match.term.phrase == match.term.phrase and last.agrees(mention):
                    mention.rows = _narrowed(last.rows, mention.rows)
                    mention.match = mentions.pop().match
                mention.part = last.part if at - last_at <= 2 else mention.part
            elif last and last.match.term.phrase == match.term.phrase:
                mention.part = last.part
            mentions.append(mention)
            last_at = at
        return mentions

    def mixed_up(self, matches: list[Match], mentions: list[Mention], subject: list[Mention]) -> bool:
        """Whether the claim gives one row's value to another. `subject` is what its pronoun stands for."""
        parts: dict[int, list[Mention]] = defaultdict(list)
        for mention in mentions:
            if not mention.match.negated and mention.match.term.before != "than":
                parts[mention.part].append(mention)
        if len(mentions) == 1 and self._overgeneralises(matches, mentions[0]):
            return True
        keeps_subject = all(match.term.key not in _CHANGES_SUBJECT for match in matches)
        earlier = [replace(mention, part=-1) for mention in subject]
        for part in parts.values():
            if _disagree(part[:_MOST_MENTIONS]):
                return True
            if keeps_subject and len(part) == 1 and _strays(part[0], earlier[-_MOST_MENTIONS:], mentions):
                return True
            earlier += part
        return False

    def _overgeneralises(self, matches: list[Match], mention: Mention) -> bool:
        """Whether a claim such as "All three are delivered" names a value that some rows lack."""
        term = mention.match.term
        if not term.of_all or mention.match.negated or term.capital:
            return False
        is_predicate = term.before in AUXILIARIES or (
            mention.match is matches[-1] and term.word.endswith("ed")
        )
        return is_predicate and all(
            len(rows) < len(self._index.tables[table]) for table, rows in mention.rows.items()
        )

    def _names_a_value(self, ahead: list[Match], said: set[str]) -> bool:
        match = ahead[0]
        term, fields = match.term, self._index.by_value.get(match.key)
        if not fields or match.found is Found.OPPOSITE:
            return False
        if term.value.kind is Kind.NUMBER:
            is_spelled_count = term.word[0].isalpha() and self._arithmetic.is_count([m.term for m in ahead])
            return not is_spelled_count and match.key not in self._index.in_prose
        if (term.capital and match.found is Found.EXACT and term.key not in COMMON) or not term.is_word:
            return True
        if match.key in self._index.by_name or match.key in self._index.in_prose or match.key in UNITS:
            return False
        needed = 0.5 if match.found is Found.EXACT and term.key not in COMMON else 1
        return any(
            sum(other.key in said for other in field.terms) >= needed * len(field.terms)
            for field in fields[:CANDIDATES]
        )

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


def _narrowed(one: _Rows, other: _Rows) -> _Rows:
    narrowed = one | other
    for table in one.keys() & other.keys():
        few, many = sorted((one[table], other[table]), key=len)
        narrowed[table] = (few & many or few) if len(few) <= CANDIDATES else few
    return narrowed


def _disagree(part: list[Mention]) -> bool:
    """Whether two columns are named and no row holds a named value of both."""
    for one, other in combinations(part, 2):
        if not one.columns & other.columns and not one.agrees(other):
            these = [mention for mention in part if mention.columns & one.columns]
            those = [mention for mention in part if mention.columns & other.columns]
            if not any(this.agrees(that) for this in these for that in those if this is not that):
                return True
    return False


def _strays(mention: Mention, earlier: list[Mention], everyone: list[Mention]) -> bool:
    """Whether a value with no subject beside it fits nothing else that the claim names."""
    if mention.match.term.capital or mention.match.term.value.kind is Kind.CODE:
        return False
    others = [other for other in earlier + everyone[:_MOST_MENTIONS] if not other.columns & mention.columns]
    return any(other in earlier for other in others) and not any(map(mention.agrees, others))
