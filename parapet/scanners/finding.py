"""What a scanner is, and what it reports."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

#: The context key that reports each category.
KEYS = {"pii": "pii", "secret": "secrets", "pattern": "patterns", "injection": "injection"}


@dataclass(frozen=True, slots=True)
class Finding:
    """`text[start:end]` is a `kind` of `category`: `pii`, `secret`, `injection` or `pattern`."""

    category: str
    kind: str
    start: int
    end: int


class Scanner(Protocol):
    """Anything that finds things in text. It is called from several threads.

    It may also have `warm()`, which loads what it needs, and `slow = False`, which says that it is
    quick enough to run on an event loop.

    It gets one normalised string at a time. Reporting a kind that `kinds` lacks denies the call.
    """

    @property
    def kinds(self) -> Mapping[str, Collection[str]]:
        """The kinds that it can report, by category."""

    def scan(self, text: str) -> Iterable[Finding]:
        """The findings in `text`, with offsets into it."""
