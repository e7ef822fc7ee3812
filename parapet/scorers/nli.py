"""Groundedness by natural language inference, claim by claim, beside the lexical scorer's reading."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from parapet.scorers.claims import split_claims
from parapet.scorers.entailment import DEFAULT_MODEL, Entailment, load_entailment
from parapet.scorers.lexical import Evidence
from parapet.scorers.premises import premise_for
from parapet.scorers.pretrained import ModelBackend, sigmoid
from parapet.scorers.verdict import Grounding, weakest_of

# Characters of evidence for one claim. A model's time grows with them.
_FIRST_LOOK, _SECOND_LOOK = 340, 950
_CLAIM_TOKENS, _OVERLAP_TOKENS = 160, 32

# Support is a weighted mean of two log-odds. The model's run about three times as wide.
_MODEL_WEIGHT = 0.3
_BIAS = 0.55
_CONVINCED = 3.0  # The model's log-odds for a claim that it finds plainly stated.
_EVEN = 0.5


class NLI(ModelBackend):
    """Scores an answer by its least supported claim. A higher `threshold` blocks more.

    `model` is a sentence-transformers cross-encoder with the label "entailment".
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threshold: float = 0.5) -> None:
        super().__init__(model, threshold)

    def warm(self) -> None:
        """Load the model."""
        load_entailment(self.model)

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        texts = split_claims(answer)
        evidence = Evidence(sources if texts else [])
        lexical = evidence.supports(texts)
        supports = self._weigh(texts, lexical, evidence) if evidence.passages else lexical
        return weakest_of(texts, supports, self.threshold)

    def _weigh(self, claims: list[str], lexical: list[float], evidence: Evidence) -> list[float]:
        model = load_entailment(self.model)
        seen: dict[tuple[str, str], float] = {}

        def look(at: int, chars: int) -> float:
            claim = claims[at]
            if not model.tokens.can_read(claim):
                return lexical[at]
            pair = (premise_for(claim, evidence, chars), claim)
            if pair not in seen:
                seen[pair] = _entailment(model, *pair)
            return _blend(seen[pair], lexical[at])

        supports = [look(at, _FIRST_LOOK) for at in range(len(claims))]
        # A doubtful claim may rest on more passages. Once one stays doubtful, so does the answer.
        # This ignores the threshold, so that a score means the same at every threshold.
        for at in sorted(range(len(claims)), key=supports.__getitem__):
            if supports[at] < _EVEN <= _blend(_CONVINCED, lexical[at]):
                supports[at] = max(supports[at], look(at, _SECOND_LOOK))
            if supports[at] < _EVEN:
                break
        return supports


def _entailment(model: Entailment, premise: str, claim: str) -> float:
    """Log-odds for a pair of any length: each piece of the claim needs some window of the premise."""
    tokens = model.tokens

    def best_window(piece: str) -> float:
        # The margin is for control tokens, and for words that split differently at a window's edge.
        windows = tokens.split(premise, tokens.limit - tokens.count(piece) - 16, _OVERLAP_TOKENS)
        return max(model.log_odds(window, piece) for window in windows)

    return min(map(best_window, tokens.split(claim, _CLAIM_TOKENS, _OVERLAP_TOKENS)))


def _blend(entailment: float, lexical: float) -> float:
    lexical = min(max(lexical, 0.01), 0.99)
    return sigmoid(
        _MODEL_WEIGHT * entailment + (1 - _MODEL_WEIGHT) * math.log(lexical / (1 - lexical)) + _BIAS
    )
