"""The `rules` backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from parapet.lazy import load_once
from parapet.scanners.engine import Engine, spans
from parapet.scanners.finding import Finding
from parapet.scanners.injection.rules import RULES
from parapet.scanners.text import character_spans, encode


@load_once
def _engine() -> Engine:
    return Engine(RULES)


class Rules:
    """Finds well-known phrasings. It needs no model."""

    kinds: ClassVar = {"injection": frozenset(rule.kind for rule in RULES)}
    slow = False

    def scan(self, text: str) -> Iterator[Finding]:
        data = encode(text)
        for rule in _engine().candidates(data):
            for span in character_spans(data, list(spans(rule, data))):
                yield Finding(rule.category, rule.kind, *span)
