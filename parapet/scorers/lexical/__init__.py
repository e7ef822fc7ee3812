"""The groundedness scorer that needs no model.

`records` and `terms` read the sources into an `index`, and `matching` finds a claim's terms there.
`comparison`, `rows`, `fields`, `flags`, `hours` and `actions` look for a contradiction. Without one, the
claim's `features` are weighed. `evidence` runs these steps.
"""

from __future__ import annotations

from collections.abc import Sequence

from parapet.scorers.claims import split_claims
from parapet.scorers.lexical.evidence import Evidence
from parapet.scorers.verdict import Claim, Grounding

__all__ = ["Evidence", "Lexical"]


class Lexical:
    """Scores an answer by its least supported claim. A higher `threshold` blocks more."""

    slow = False

    def __init__(self, threshold: float = 0.5) -> None:
        if not 0 < threshold <= 1:
            raise ValueError(f"threshold must be above 0 and at most 1, not {threshold!r}")
        self.threshold = threshold

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        texts = split_claims(answer)
        assessments = Evidence(sources).assess(texts) if texts else iter(())
        claims = tuple(Claim(text, found.support) for text, found in zip(texts, assessments, strict=True))
        return Grounding(min((claim.support for claim in claims), default=1.0), self.threshold, claims)
