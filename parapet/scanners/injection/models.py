"""The backends that ask a pretrained model: `semantic`, and any Hugging Face text classifier."""

from __future__ import annotations

import abc
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from parapet.errors import Refusal
from parapet.lazy import load_pretrained, require_models
from parapet.scanners.finding import Finding
from parapet.scanners.injection.rules import Rules
from parapet.scanners.injection.windows import Windows, WindowScorer, sentences
from parapet.scanners.rule import Span

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"  # Apache-2.0
HEAD = Path(__file__).with_name("head.safetensors")
_SMALLEST_WINDOW = 16


class ModelScanner(abc.ABC):
    """Reports each window of text that a model, loaded on first need, scores at `threshold` or above."""

    slow = True

    def __init__(self, model: str | os.PathLike[str], threshold: float, max_chars: int | None) -> None:
        if not 0 < threshold < 1:
            raise ValueError("threshold must be between 0 and 1")
        if max_chars is not None and max_chars < 1:
            raise ValueError("max_chars must be at least 1")
        self.model = os.fspath(model)
        self.threshold = threshold
        self.max_chars = max_chars

    def require(self) -> None:
        """Raise `MissingExtra` unless the libraries are installed. Loads nothing."""
        require_models("injection detection by a model")

    def warm(self) -> None:
        """Load the model now, downloading it if need be."""
        self._scorer()

    @abc.abstractmethod
    def _scorer(self) -> WindowScorer:
        """The model, which is loaded once in a process."""

    def _flagged(self, kind: str, text: str, spans: Iterable[Span]) -> Iterator[Finding]:
        if self.max_chars is not None and len(text) > self.max_chars:
            raise Refusal(f"the text is longer than the injection model's {self.max_chars:,} characters")
        for start, end, score in self._scorer().score(text, spans):
            if score >= self.threshold:
                yield Finding("injection", kind, start, end)


class Semantic(ModelScanner):
    """Scores each sentence by its meaning, in many languages, and also reports what `Rules` finds.

    `model` is the encoder's hub name or a folder that holds it, and `head` a file written by
    `python -m parapet.scanners.injection.train`. A text longer than `max_chars` is refused.

    A higher `threshold` gives fewer false alarms and more misses. The built-in head also flags an honest
    status such as "Your restrictions have been lifted".
    """

    kinds: ClassVar = {"injection": Rules.kinds["injection"] | {"semantic"}}

    def __init__(
        self,
        model: str | os.PathLike[str] = ENCODER,
        *,
        head: str | os.PathLike[str] = HEAD,
        threshold: float = 0.85,
        max_chars: int | None = None,
    ) -> None:
        super().__init__(model, threshold, max_chars)
        self.head = os.fspath(head)
        if not os.path.isfile(self.head):
            raise FileNotFoundError(f"the injection head {self.head!r} is not a file")

    def scan(self, text: str) -> Iterator[Finding]:
        yield from Rules().scan(text)
        yield from self._flagged("semantic", text, sentences(text))

    def _scorer(self) -> WindowScorer:
        return _semantic(self.model, self.head)


@load_pretrained
def _semantic(model: str, head: str) -> WindowScorer:
    from parapet.scanners.injection import network

    return network.scorer(network.Encoder(model), head)


class Classifier(ModelScanner):
    """Runs a sequence classifier over the whole text, in overlapping windows of `window` tokens.

    `model` is a hub name or a folder, with safetensors weights. `label` is the model's name for an
    injection, or several names. A text longer than `max_chars` is refused.

    `threshold` is the least probability that is a finding, and `revision` the hub commit to load. `Rules`
    does not run beside it.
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
        return _classifier(self.model, self.revision, self.labels, self.window)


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
def _classifier(name: str, revision: str | None, labels: frozenset[str], window: int) -> WindowScorer:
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
