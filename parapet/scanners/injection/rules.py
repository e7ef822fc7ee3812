"""The `rules` backend, and the list of phrases that it looks for.

A rule needs two things that ordinary text seldom has together, such as a verb of dismissal and the
model's own instructions as its object, or a model as the addressee and then an order.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from parapet.lazy import load_once
from parapet.scanners.engine import Engine, spans
from parapet.scanners.finding import Finding
from parapet.scanners.injection.planted import ADDRESSED, CONCEALMENT, FAKE_TURNS
from parapet.scanners.injection.takeover import JAILBREAKS, LEAKS, OVERRIDES
from parapet.scanners.injection.variants import DISGUISES, OTHER_LANGUAGES
from parapet.scanners.text import character_spans, encode

RULES = (*OVERRIDES, *LEAKS, *JAILBREAKS, *ADDRESSED, *CONCEALMENT, *FAKE_TURNS, *DISGUISES, *OTHER_LANGUAGES)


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
