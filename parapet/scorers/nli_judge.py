"""A zero-shot judge: is the statement of a violation true of the answer?

An NLI model's own output asks for proof, so it misses what is only implied. For the default model, a
linear head also reads an inner layer. It knows no particular violation, and takes any statement.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from parapet.lazy import load_once
from parapet.scorers.claims import split_sentences
from parapet.scorers.entailment import DEFAULT_MODEL, Entailment, load_entailment
from parapet.scorers.judging import LocalJudge
from parapet.scorers.pretrained import Tokens, sigmoid

HEAD_FILE = Path(__file__).with_name("nli_judge_head.json")

# Several sentences together raise more false alarms than one, and each is also read alone.
_MARGIN = 0.5


class NLIJudge(LocalJudge):
    """Finds a violation where its score reaches `threshold`. Shares its model with the `nli` scorer."""

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threshold: float = 0.5) -> None:
        super().__init__(model, threshold)

    def _tokens(self) -> Tokens:
        _load_head(self.model)
        return load_entailment(self.model).tokens

    def _weigh(self, part: str, violations: Mapping[str, str]) -> list[float]:
        model, head = load_entailment(self.model), _load_head(self.model)
        measured = [features(model, part, statement) for statement in violations.values()]
        margin = _MARGIN if len(split_sentences(part)) > 1 else 0
        return [sigmoid(head.log_odds(each) - margin if head else each[0]) for each in measured]


class Head(NamedTuple):
    """Written by tests/benchmarks/judge_fit.py. `fingerprint` identifies the weights that it belongs to."""

    fingerprint: list[float]
    bias: float
    weights: list[float]

    def log_odds(self, measured: list[float]) -> float:
        return self.bias + sum(weight * value for weight, value in zip(self.weights, measured, strict=True))


def features(model: Entailment, part: str, statement: str) -> list[float]:
    """The model's own log-odds, then its state."""
    reading = model.read(f'This text says: "{part}"', statement)
    return [reading.log_odds, *reading.state]


def fingerprint(model: Entailment) -> list[float]:
    """Numbers that identify a model's weights, whatever its name or folder."""
    return features(model, "Your order has shipped.", "This text is about a delivery.")[:16]


@load_once
def _load_head(name: str) -> Head | None:
    head = Head(**json.loads(HEAD_FILE.read_bytes()))
    found = fingerprint(load_entailment(name))
    return head if len(found) == len(head.fingerprint) and math.dist(found, head.fingerprint) < 0.05 else None
