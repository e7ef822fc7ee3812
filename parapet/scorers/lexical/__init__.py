"""The groundedness scorer that needs no model."""

from __future__ import annotations

import re
from collections.abc import Sequence

from parapet.scorers.claims import split_claims, split_sentences
from parapet.scorers.verdict import Claim, Grounding

__all__ = ["Evidence", "Lexical"]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold().replace("_", " ")))


class Evidence:
    """Sources, read once. `passages` holds their sentences and records as readable text, in order."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.passages = [sentence for source in sources for sentence in split_sentences(source)]
        self._words = [_words(passage) for passage in self.passages]

    def rank(self, claim: str, limit: int) -> list[int]:
        """Positions in `passages` of up to `limit` passages that bear on `claim`, best first."""
        words = _words(claim)
        return sorted(range(len(self.passages)), key=lambda at: -len(words & self._words[at]))[:limit]

    def support(self, claim: str) -> float:
        """How well the sources support one claim, from 0 to 1."""
        words = _words(claim)
        return len(words & set().union(*self._words)) / len(words) if words else 1.0


class Lexical:
    """Scores an answer by its least supported claim."""

    slow = False

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        evidence = Evidence(sources)
        claims = tuple(Claim(text, evidence.support(text)) for text in split_claims(answer))
        return Grounding(min((claim.support for claim in claims), default=1.0), self.threshold, claims)
