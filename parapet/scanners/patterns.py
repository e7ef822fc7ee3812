"""Users' own regular expressions, run in linear time.

`\\d`, `\\w` and `\\b` know ASCII alone, and `\\pL` is a letter of any script. A greedy match that could end
within 4 KB may be ended there.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from parapet.scanners.engine import PatternSet, options
from parapet.scanners.rule import Span
from parapet.scanners.unfinished import starts_of

_WINDOW = 8192
_START_ANCHOR = re.compile(r"(?<![\[\\])\^|\\A")
_SYNTAX = "patterns use RE2 syntax, which runs in linear time and has no lookaround or backreference"


class BadPattern(ValueError):
    """The pattern called `name` cannot be used."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(name, problem)
        self.name = name
        self.problem = problem

    def __str__(self) -> str:
        return f"pattern '{self.name}' {self.problem}"


class Patterns:
    def __init__(self, sources: Mapping[str, str]) -> None:
        import re2

        self._compiled = {name: _compile(name, source) for name, source in sources.items()}
        self._names = list(sources)
        self._anchored = [name for name, source in sources.items() if _START_ANCHOR.search(source)]
        try:
            self._gate = PatternSet(list(sources.values()))
        except re2.error:
            largest = max(sources, key=lambda name: self._compiled[name].programsize)
            raise BadPattern(largest, "is too large to run together with the others") from None

    def search(self, data: bytes) -> Iterator[tuple[str, Iterator[Span]]]:
        """Each pattern that may match, with its matches."""
        for index in self._gate.fired(data):
            name = self._names[index]
            yield name, _matches(self._compiled[name], data)
        # A mapping's value is scanned as `key: value`, and `^` should still find the value's start.
        if self._anchored and (colon := data.find(b": ")) >= 0:
            for name in self._anchored:
                yield name, _matches(self._compiled[name], data[colon + 2 :], shift=colon + 2)

    def may_go_on(self, data: bytes) -> bool:
        """Whether `data` ends within what more text could make a match."""
        return any(start.search(data).start() < len(data) for start in self._starts)

    @functools.cached_property
    def _starts(self) -> list[Any]:
        import re2

        sources = (pattern.pattern.decode() for pattern in self._compiled.values())
        return [re2.compile(starts_of(source).encode(), options(megabytes=32)) for source in sources]


def _compile(name: str, source: str) -> Any:
    import re2

    if not isinstance(source, str):
        raise BadPattern(name, "must be a string")
    try:
        pattern = re2.compile(source.encode(), options())
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise BadPattern(name, f"is not valid: {cause} ({_SYNTAX})") from None
    # Between them, these places meet every combination of anchors and word boundaries.
    places = [(b"", 0), (b"a", 0), (b"a", 1)]
    if any(pattern.fullmatch(text, offset, offset) for text, offset in places):
        raise BadPattern(name, "matches the empty string")
    return pattern


def _matches(pattern: Any, data: bytes, shift: int = 0) -> Iterator[Span]:
    """Like `finditer`, which is quadratic where a pattern such as `a.*b|a` reads far past each match."""
    position, width = 0, _WINDOW
    while position < len(data):
        match = pattern.search(data, position, position + width)
        if match and (match.end() <= position + width // 2 or position + width >= len(data)):
            yield match.start() + shift, match.end() + shift
            position, width = max(match.end(), position + 1), _WINDOW
        elif position + width < len(data):
            width *= 2
        else:
            return
