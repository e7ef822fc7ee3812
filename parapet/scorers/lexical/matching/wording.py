"""Compare a claim, word by word, with the passages that it most resembles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import pairwise

from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import Index, Passage
from parapet.scorers.lexical.reading.terms import Negation, Term

_COMPARED = 5  # Passages.
_MOST_PLACES = 8
_RANGE = known.words("to and or")
_DENYING = known.stems("""
    refuse fail deny little few hardly rarely avoid prevent stop ban decline reject impossible free less
    exclude prohibit forbid ineligible disable
""")


class Wording:
    def __init__(self, matches: list[Match], ranked: list[Passage], index: Index) -> None:
        self._matches, self._index = matches, index
        self._passages = [passage for passage in ranked[:_COMPARED] if passage.is_prose]
        self._keys = [match.key if match.found is Found.REWORDED else match.term.key for match in matches]
        self._said = {*self._keys, *(match.key for match in matches if match.found is Found.EXACT)}

    def flips_negation(self, context: int) -> bool:
        """Whether a word is denied on one side only, where `context` of the words around it are the same."""
        is_negative = any(
            match.negated or match.term.negation or match.term.key in _DENYING for match in self._matches
        )
        for at, match in enumerate(self._matches):
            adds = match.term.negation is Negation.DIRECT and match.found is not Found.OPPOSITE
            if not adds and (is_negative or match.key not in self._index.denied):
                continue
            # "Sale items aren't eligible for return" denies `return`, though `eligible` comes first.
            if match.found is Found.MISSING and at + 1 < len(self._keys):
                at += 1
            places = list(self._places(at, 3))
            most = max((shared for shared, _, _ in places), default=-1)
            closest = [(term, passage) for shared, term, passage in places if shared == most]
            if most >= min(context, len(self._keys) - 1) and all(
                _is_affirmative(passage, term) if adds else term.negation is Negation.DIRECT
                for term, passage in closest
            ):
                return True
        return False

    def swaps(self, related: Mapping[str, tuple[str, ...]]) -> bool:
        """Whether a word stands where the sources have a `related` one."""
        return any(
            other not in self._said and self._fit(at, other) > self._fit(at, self._keys[at])
            for at, match in enumerate(self._matches)
            if not match.term.negated and not self._follows_conversion(at)
            for other in related.get(match.term.key, ())
            if other in self._index.postings and other not in self._index.denied
        )

    def displaces(self, *, names: bool) -> bool:
        """Whether a name, or else a number or date, stands where the sources have another one."""
        for at, match in enumerate(self._matches):
            is_wanted = match.term.is_name if names else not match.term.is_word
            if not is_wanted or match.found in (Found.COMPUTED, Found.REWORDED):
                continue
            if self._fit(at, self._keys[at]) == min(2, len(self._keys) - 1):
                continue  # The sources have it between the same words.
            if (not names and self._takes_unit_of_another(at)) or self._has_better_fit(at, names=names):
                return True
        return False

    def _has_better_fit(self, at: int, *, names: bool) -> bool:
        """Whether another value of this kind has more of the claim's words around it in the sources."""
        match, around = self._matches[at], self._around(at, 2)
        own = max((shared for shared, _, _ in self._places(at, 2)), default=0)
        for passage in self._passages:
            needed = own + 2 if names or match.key in passage.keys else max(own + 1, 2)
            for n, rival in enumerate(passage.terms) if len(around & passage.keys) >= needed else ():
                is_alike = rival.value.kind is match.term.value.kind and rival.capital == names
                if is_alike and rival.key not in self._said and _shared(around, passage, n, 2) >= needed:
                    return True
        return False

    def _takes_unit_of_another(self, at: int) -> bool:
        """Whether the closest passage gives this number's unit to a different number only."""
        unit = "".join(self._keys[at + 1 : at + 2])
        if unit not in known.UNITS - known.CURRENCIES or (self._keys[at], unit) in self._index.neighbours:
            return False
        pairs = (pair for passage in self._passages[:1] for pair in pairwise(passage.terms))
        return any(
            after.key == unit
            and not number.is_word
            and number.key not in self._said
            and number.before not in _RANGE
            and not number.before[:1].isdecimal()
            for number, after in pairs
        )

    def _follows_conversion(self, at: int) -> bool:
        before = self._matches[max(at - 1, 0) : at]
        return any(
            not match.term.is_word and match.found in (Found.REWORDED, Found.COMPUTED) for match in before
        )

    def _fit(self, at: int, key: str) -> int:
        """How many of the claim's neighbours at this place stand beside `key` in the sources."""
        pairs = [(before, key) for before in self._keys[max(at - 1, 0) : at]]
        pairs += [(key, after) for after in self._keys[at + 1 : at + 2]]
        return sum(pair in self._index.neighbours for pair in pairs)

    def _around(self, at: int, reach: int) -> set[str]:
        return set(self._keys[max(at - reach, 0) : at + reach + 1]) - {self._keys[at]}

    def _places(self, at: int, reach: int) -> Iterator[tuple[int, Term, Passage]]:
        """Where the passages have this word, and how many of the words around it they share."""
        key, around = self._matches[at].key, self._around(at, reach)
        for passage in self._passages:
            if key in passage.keys:
                found = [
                    n for n, term in enumerate(passage.terms) if key == term.key or key in term.value.implies
                ]
                for n in found[:_MOST_PLACES]:
                    yield _shared(around, passage, n, reach), passage.terms[n], passage


def _shared(keys: set[str], passage: Passage, at: int, reach: int) -> int:
    """How many of `keys` stand within `reach` of a place in the passage."""
    return len(keys.intersection(term.key for term in passage.terms[max(at - reach, 0) : at + reach + 1]))


def _is_affirmative(passage: Passage, about: Term) -> bool:
    return not any(
        term.negation or term.key in _DENYING for term in passage.terms if term.clause == about.clause
    )
