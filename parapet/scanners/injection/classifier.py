"""Any Hugging Face text classifier as an injection scanner."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from parapet.errors import Refusal
from parapet.lazy import load_pretrained
from parapet.scanners.finding import Finding
from parapet.scanners.injection.pretrained import ModelScanner
from parapet.scanners.injection.windows import Windows, WindowScorer

_SMALLEST_WINDOW = 16


class Classifier(ModelScanner):
    """Runs a sequence classifier over the whole text, in overlapping windows of `window` tokens.

    `model` is a hub name or a folder, with safetensors weights. `label` is the model's name for an
    injection, or several names. A text longer than `max_chars` is refused.
    """

    kinds: ClassVar = {"injection": frozenset({"classifier"})}

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        label: str | Sequence[str],
        threshold: float = 0.5,
        window: int = 128,
        revision: str | None = None,
        max_chars: int | None = None,
    ) -> None:
        super().__init__(model, threshold, max_chars)
        self.labels = frozenset([label] if isinstance(label, str) else label)
        if not self.labels:
            raise ValueError("label must name at least one of the model's labels")
        if window < _SMALLEST_WINDOW:
            raise ValueError(f"window must be at least {_SMALLEST_WINDOW} tokens")
        self.window = window
        self.revision = revision

    def scan(self, text: str) -> Iterator[Finding]:
        return self._flagged("classifier", text, [(0, len(text))])

    def _scorer(self) -> WindowScorer:
        return _load(self.model, self.revision, self.labels, self.window)


@load_pretrained
def _pretrained(name: str, revision: str | None) -> tuple[Any, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, report = AutoModelForSequenceClassification.from_pretrained(
        name, revision=revision, trust_remote_code=False, use_safetensors=True, output_loading_info=True
    )
    # transformers fills a missing head with random weights, which still give scores.
    if report["missing_keys"]:
        raise Refusal(f"the model {name!r} is not a trained text classifier: some weights are missing")
    return model.eval(), AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)


@load_pretrained
def _load(name: str, revision: str | None, labels: frozenset[str], window: int) -> WindowScorer:
    model, tokenizer = _pretrained(name, revision)
    names = model.config.id2label
    if unknown := labels - set(names.values()):
        raise Refusal(f"the model {name!r} has no label {min(unknown)!r}: it has {', '.join(names.values())}")
    columns = [column for column, label in names.items() if label in labels]
    independent = len(names) == 1 or model.config.problem_type == "multi_label_classification"

    def predict(ids: Any, mask: Any) -> Any:
        logits = model(input_ids=ids, attention_mask=mask).logits.float()
        return logits.sigmoid()[:, columns].amax(1) if independent else logits.softmax(1)[:, columns].sum(1)

    # RoBERTa and its kin keep two positions for themselves.
    positions = getattr(model.config, "max_position_embeddings", window + 2) - 2
    return WindowScorer(Windows(tokenizer, min(window, tokenizer.model_max_length, positions)), predict)
