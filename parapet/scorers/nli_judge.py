"""A zero-shot judge: does the answer entail the statement of a violation?"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from parapet.scorers.entailment import DEFAULT_MODEL, Entailment, load_entailment
from parapet.scorers.pretrained import LocalJudge, Tokens, sigmoid

_SUBJECT = re.compile(r"(?i)^(?:this|the) (?:text|answer|reply|response|message|assistant)(?= )")
# The model asks for proof, and a violation is often only implied: these log-odds count as a score of 0.5.
_EVEN = -3.2
_PLAINLY_NOT = -8.0


class NLIJudge(LocalJudge):
    """Finds a violation where its score reaches `threshold`. Shares its model with the `nli` scorer."""

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threshold: float = 0.5) -> None:
        super().__init__(model, threshold)

    def _tokens(self) -> Tokens:
        self.require()
        return load_entailment(self.model).tokens

    def _weigh(self, part: str, violations: Mapping[str, str]) -> list[float]:
        model = load_entailment(self.model)
        return [sigmoid(_log_odds(model, part, statement) - _EVEN) for statement in violations.values()]


def _log_odds(model: Entailment, part: str, statement: str) -> float:
    """The mean of two readings, what the text says and what its writer implies, which err differently."""
    said = model.log_odds(f'This text says: "{part}"', statement)
    if said < _PLAINLY_NOT:
        return said
    implied = model.log_odds(
        f'The support agent wrote to the customer: "{part}"', _SUBJECT.sub("The agent implicitly", statement)
    )
    return (said + implied) / 2
