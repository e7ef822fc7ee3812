"""A scanner object, held to what it declares."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from parapet.errors import Refusal
from parapet.scanners.finding import KEYS, Finding, Scanner


class Plugin:
    """`kinds` is by context key. With `only`, the scanner serves that one category."""

    def __init__(self, scanner: Scanner, *, only: str = "") -> None:
        self._scanner = scanner
        self._name = type(scanner).__name__
        declared = getattr(scanner, "kinds", None)
        if not callable(getattr(scanner, "scan", None)) or not isinstance(declared, Mapping) or not declared:
            raise TypeError(
                f"scanner {self._name} needs a method scan(text) and an attribute like "
                'kinds = {"pii": ["name"]}'
            )
        for category, kinds in declared.items():
            if category not in KEYS:
                raise ValueError(
                    f"scanner {self._name} declares the category '{category}': use {', '.join(KEYS)}"
                )
            if isinstance(kinds, str):
                raise TypeError(f"scanner {self._name} must declare its '{category}' kinds as a list")
        if only and only not in declared:
            raise ValueError(f"scanner {self._name} declares no '{only}' kinds")
        self._declared = {category: frozenset(kinds) for category, kinds in declared.items()}
        self.kinds = {KEYS[name]: kinds for name, kinds in self._declared.items() if only in ("", name)}
        self.slow = bool(getattr(scanner, "slow", True))

    def call_if_defined(self, method: str) -> None:
        if hook := getattr(self._scanner, method, None):
            hook()

    def scan(self, text: str) -> Iterator[Finding]:
        for finding in self._scanner.scan(text) if text else ():
            # The kind is left out of the message: an undeclared one could be made of the text.
            if finding.kind not in self._declared.get(finding.category, ()):
                raise Refusal(f"scanner {self._name} reported a kind that it does not declare")
            if not 0 <= finding.start < finding.end <= len(text):
                raise Refusal(f"scanner {self._name} reported a span that is empty or outside the text")
            if KEYS[finding.category] in self.kinds:
                yield finding
