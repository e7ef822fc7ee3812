"""What the backends on a pretrained model share."""

from __future__ import annotations

import abc
import os
from collections.abc import Iterable, Iterator

from parapet.errors import Refusal
from parapet.lazy import require_models
from parapet.scanners.finding import Finding
from parapet.scanners.injection.windows import WindowScorer
from parapet.scanners.rule import Span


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
