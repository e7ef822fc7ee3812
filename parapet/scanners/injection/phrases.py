"""The `rules` backend."""

from __future__ import annotations

from collections.abc import Iterator

import re2

from parapet.scanners.finding import Finding
from parapet.scanners.injection.rules import RULES


class Rules:
    """Finds well-known phrasings. It needs no model."""

    slow = False

    def __init__(self) -> None:
        self.kinds = {"injection": frozenset(rule.kind for rule in RULES)}

    def scan(self, text: str) -> Iterator[Finding]:
        data = text.encode(errors="surrogatepass")
        for rule in RULES:
            for match in re2.finditer(rule.pattern.encode(), data):
                if rule.check is None or rule.check(data, *match.span()):
                    start, end = (len(data[:at].decode(errors="surrogatepass")) for at in match.span())
                    yield Finding(rule.category, rule.kind, start, end)
