"""The `semantic` backend."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from parapet.lazy import load_pretrained
from parapet.scanners.finding import Finding
from parapet.scanners.injection.phrases import Rules
from parapet.scanners.injection.pretrained import ModelScanner
from parapet.scanners.injection.sentences import sentences
from parapet.scanners.injection.windows import WindowScorer

ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HEAD = Path(__file__).with_name("head.safetensors")


class Semantic(ModelScanner):
    """Scores each sentence by its meaning, in many languages, and also reports what `Rules` finds.

    `model` is the encoder's hub name or a folder that holds it, and `head` a file written by
    `python -m parapet.scanners.injection.train`. A text longer than `max_chars` is refused.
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
        return _load(self.model, self.head)


@load_pretrained
def _load(model: str, head: str) -> WindowScorer:
    from parapet.scanners.injection import network

    return network.scorer(network.Encoder(model), head)
