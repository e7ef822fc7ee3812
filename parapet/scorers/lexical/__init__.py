"""The groundedness scorer that needs no model.

`records` and `terms` read the sources into an `index`, and `matching` finds a claim's terms there.
`comparison`, `rows`, `fields`, `flags`, `statuses`, `ranking`, `hours` and `actions` look for a
contradiction. Without one, the claim's `features` are weighed. `evidence` runs these steps.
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
        if not texts or _is_copied(answer, sources):
            supports = [1.0] * len(texts)
        else:
            supports = [found.support for found in Evidence(sources).assess(texts)]
        claims = tuple(map(Claim, texts, supports))
        return Grounding(min(supports, default=1.0), self.threshold, claims)


def _is_copied(answer: str, sources: Sequence[str]) -> bool:
    """Whether the answer is a run of a source's whole lines. Part of a line may have lost its "not"."""
    wanted = _lines(answer)
    return any(wanted in _lines(source) for source in ([sources] if isinstance(sources, str) else sources))


def _lines(text: str) -> str:
    return "\n".join(["", *filter(None, map(str.strip, text.removeprefix("\ufeff").splitlines())), ""])
