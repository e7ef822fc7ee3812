"""The groundedness scorer that needs no model. `evidence` takes each claim through four steps:

1. `reading` turns the sources, once, and the claim into terms: stemmed words, numbers, dates and codes.
2. `matching` looks for each of the claim's terms in the sources, and gives a `Comparison`.
3. `rules` look in that for a contradiction, which fails the claim.
4. Otherwise `features` measures how far the claim strays, and `weights` turn that into its support.
"""

from __future__ import annotations

from collections.abc import Sequence

from parapet.scorers.claims import split_claims
from parapet.scorers.lexical.evidence import Evidence
from parapet.scorers.verdict import Grounding, checked_threshold, weakest_of

__all__ = ["Evidence", "Lexical"]


class Lexical:
    """Scores an answer by its least supported claim. A higher `threshold` blocks more."""

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = checked_threshold(threshold)

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        claims = split_claims(answer)
        if not claims or _is_copied(answer, sources):
            return weakest_of(claims, [1.0] * len(claims), self.threshold)
        return weakest_of(claims, Evidence(sources).supports(claims), self.threshold)


def _is_copied(answer: str, sources: Sequence[str]) -> bool:
    """Whether the answer is a run of a source's whole lines. Part of a line may have lost its "not"."""
    wanted = _lines(answer)
    return any(wanted in _lines(source) for source in ([sources] if isinstance(sources, str) else sources))


def _lines(text: str) -> str:
    return "\n".join(["", *filter(None, map(str.strip, text.removeprefix("\ufeff").splitlines())), ""])
