"""Find each term of a claim in the sources, and the passages that hold most of them."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.arithmetic import Arithmetic
from parapet.scorers.lexical.index import CANDIDATES, Index
from parapet.scorers.lexical.terms import Term, read_terms
from parapet.scorers.lexical.values import Kind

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
        self.index = index
        self.arithmetic = Arithmetic(index)

    def match(self, claim: str) -> list[Match]:
        terms = read_terms(claim)
        matches = [self._match(terms, at) for at in range(len(terms))]
        for at in range(len(terms) - 2):
            spelled_out = matches[at : at + 3]
            initials = "".join(match.term.word[0] for match in spelled_out)
            if initials in self.index.acronyms:
                matches[at : at + 3] = [
                    Match(match.term, Found.REWORDED, initials)
                    if match.found is Found.MISSING and match.term.is_word
                    else match
                    for match in spelled_out
                ]
        return matches

    def rank(self, matches: list[Match]) -> list[int]:
        """The passages that share a term with the claim, those with more and rarer ones first."""
        postings, passages = self.index.postings, self.index.passages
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
        term, stated = terms[at], self.index.postings
        # "Two" is not the 2 in a code such as QX2M.
        is_spelled = term.value.kind is Kind.NUMBER and term.word[0].isalpha()
        for key in (
            () if is_spelled and not self.arithmetic.is_stated(term) else (term.key, *term.value.readings)
        ):
            if key in stated:
                return Match(term, Found.EXACT, key)
        if term.value.kind is Kind.NUMBER and term.value.amount < _EXACT_FLOATS:
            if self.arithmetic.follows(terms, at):
                return Match(term, Found.COMPUTED)
            if restated := self.arithmetic.restated(terms, at):
                return Match(term, Found.REWORDED, restated)
        elif term.is_word:
            return self._match_word(term)
        elif term.value.kind is Kind.CODE and self._has_parts(term):
            return Match(term, Found.REWORDED, term.value.implies[-1])
        return Match(term, Found.MISSING)

    def _match_word(self, term: Term) -> Match:
        for key in known.OPPOSITES.get(term.key, ()):
            if key in self.index.denied and not term.negated:
                return Match(term, Found.OPPOSITE, key)
        for found, related in ((Found.REWORDED, known.SYNONYMS), (Found.OPPOSITE, known.OPPOSITES)):
            keys = [key for key in related.get(term.key, ()) if key in self.index.postings]
            if keys:
                return Match(term, found, keys[0])
        if term.value.implies and all(character in self.index.postings for character in term.value.implies):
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
        return len(parts) > 1 and all(pair in self.index.neighbours for pair in pairwise(parts))

    @cached_property
    def _by_root(self) -> dict[str, list[str]]:
        roots = defaultdict(list)
        for key in sorted(key for key in self.index.postings if len(key) >= _ROOT):
            roots[key[:_ROOT]].append(key)
        return roots
