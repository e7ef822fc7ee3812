"""Groundedness by natural language inference, claim by claim."""

from __future__ import annotations

import os
from collections.abc import Sequence

from parapet.scorers.claims import split_claims
from parapet.scorers.entailment import DEFAULT_MODEL, Entailment, load_entailment
from parapet.scorers.lexical import Evidence
from parapet.scorers.premises import premise_for
from parapet.scorers.pretrained import ModelBackend, sigmoid
from parapet.scorers.verdict import Claim, Grounding

_PREMISE_CHARS = 400
_CLAIM_TOKENS = 128


class NLI(ModelBackend):
    """Scores an answer by its least supported claim. A higher `threshold` blocks more."""

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threshold: float = 0.5) -> None:
        super().__init__(model, threshold)

    def warm(self) -> None:
        """Load the model."""
        self._load()

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        texts = split_claims(answer)
        evidence = Evidence(sources if texts else [])
        claims = tuple(Claim(text, self._support(text, evidence)) for text in texts)
        return Grounding(min((claim.support for claim in claims), default=1.0), self.threshold, claims)

    def _support(self, claim: str, evidence: Evidence) -> float:
        if not evidence.passages:
            return 0.0
        return sigmoid(self._load().log_odds(premise_for(claim, evidence, _PREMISE_CHARS), claim) + 2)

    def _load(self) -> Entailment:
        self.require()
        return load_entailment(self.model)
