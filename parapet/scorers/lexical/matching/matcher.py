"""Find each term of a claim in the sources, and the passages that hold most of them."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise

from parapet.scorers.lexical.matching.arithmetic import Arithmetic
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import CANDIDATES, Index
from parapet.scorers.lexical.reading.outcomes import call_outcomes
from parapet.scorers.lexical.reading.terms import Term, read_terms
from parapet.scorers.lexical.reading.values import Kind

_EXACT_FLOATS = 2**53
_ROOT = 5  # Words that share this many first letters may be forms of one, in any language.


class Found(Enum):
    EXACT = "exact"
    REWORDED = "reworded"
    COMPUTED = "computed"
    OPPOSITE = "opposite"
    MISSING = "missing"


@dataclass(slots=True, eq=False)
class Match:
    """A claim's term, how it was found, and the sources' key for it."""

    term: Term
    found: Found
    key: str = ""

    @property
    def negated(self) -> bool:
        """Whether the claim denies the sources' key."""
        return self.term.negated != (self.found is Found.OPPOSITE)


class Matcher:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._arithmetic = Arithmetic(index)

    def match(self, claim: str) -> list[Match]:
        terms = read_terms(claim)
        return [self._match(terms, at) for at in range(len(terms))]

    def credit_outcomes(self, matches: list[Match]) -> list[Match]:
        """Take "failed" or "successful" as found, if that is how the call went."""
        return [Match(match.term, Found.COMPUTED) if self._is_outcome(match) else match for match in matches]

    def _is_outcome(self, match: Match) -> bool:
        status = known.STATUSES.get(match.term.word)
        if not status or match.found is Found.EXACT or match.term.negated:
            return False
        return status in self._index.derived(call_outcomes)

    def rank(self, matches: list[Match]) -> list[int]:
        """The passages that share a term with the claim, those with more and rarer ones first."""
        postings, passages = self._index.postings, self._index.passages
        keys = sorted(
            {match.key for match in matches if postings.get(match.key)}, key=lambda k: (len(postings[k]), k)
        )
        scores: dict[int, float] = defaultdict(float)
        for key in keys:
            weight = math.log(1 + len(passages) / len(postings[key]))
            holders = postings[key]
            if len(holders) > CANDIDATES:
                holders = [at for at in scores if key in passages[at].keys] or holders[:CANDIDATES]
            for at in holders:
                if at in scores or len(scores) < 4 * CANDIDATES:
                    scores[at] += weight
        return sorted(scores, key=lambda at: (-scores[at], at))

    def _match(self, terms: list[Term], at: int) -> Match:
        term, stated = terms[at], self._index.postings
        # "Two" is not the 2 in a code such as QX2M.
        is_spelled = term.is_number and term.word[0].isalpha()
        if not is_spelled or self._arithmetic.is_stated(term):
            for key in (term.key, *term.value.readings):
                if key in stated:
                    return Match(term, Found.EXACT, key)
        if term.is_number and term.value.amount < _EXACT_FLOATS:
            if self._arithmetic.follows(terms, at):
                return Match(term, Found.COMPUTED)
            if restated := self._arithmetic.restated(terms, at):
                return Match(term, Found.REWORDED, restated)
        elif term.is_word:
            return self._match_word(term)
        elif term.value.kind is Kind.CODE and self._has_parts(term):
            return Match(term, Found.REWORDED, term.value.implies[-1])
        return Match(term, Found.MISSING)

    def _match_word(self, term: Term) -> Match:
        for found, related in ((Found.REWORDED, known.SYNONYMS), (Found.OPPOSITE, known.OPPOSITES)):
            keys = [key for key in related.get(term.key, ()) if key in self._index.postings]
            if keys:
                return Match(term, found, keys[0])
        if term.value.implies and all(character in self._index.postings for character in term.value.implies):
            return Match(term, Found.REWORDED, term.value.implies[0])
        if len(term.key) >= _ROOT:
            for key in self._by_root.get(term.key[:_ROOT], ())[:CANDIDATES]:
                shared = max(min(len(key), len(term.key)) - 1, max(len(key), len(term.key)) - 4, _ROOT)
                if key[:shared] == term.key[:shared]:
                    return Match(term, Found.REWORDED, key)
        return Match(term, Found.MISSING)

    def _has_parts(self, code: Term) -> bool:
        """Whether a code is written apart in the sources: `LH438` as `LH 438`."""
        parts = code.value.implies
        return len(parts) > 1 and all(pair in self._index.neighbours for pair in pairwise(parts))

    @cached_property
    def _by_root(self) -> dict[str, list[str]]:
        roots = defaultdict(list)
        for key in sorted(key for key in self._index.postings if len(key) >= _ROOT):
            roots[key[:_ROOT]].append(key)
        return roots
