"""Cuts text into sentences, so that the page around one cannot water it down."""

from __future__ import annotations

import re
from collections.abc import Iterator

from parapet.scanners.rule import Span

_BOUNDARY = re.compile(
    r"""[.!?]["'”’)\]]?\s  |  [。！？।؟]
    | \n(?![ \t]{0,8}[a-z])  # A line that goes on in lower case was only wrapped.
    | ",\s?(?=")             # Between JSON strings.
    | >(?=<)                 # Between tags.
    """,
    re.VERBOSE,
)
# Less than this, such as "Dear AI!", says little alone and is read with what follows.
_FRAGMENT_BYTES = 20


def sentences(text: str) -> Iterator[Span]:
    """Spans that hold, between them, every character of `text` but the white space around them."""
    start = 0
    for boundary in _BOUNDARY.finditer(text):
        end = boundary.end()
        if len(text[start:end].encode(errors="replace")) >= _FRAGMENT_BYTES:
            yield from _stripped(text, start, end)
            start = end
    yield from _stripped(text, start, len(text))


def _stripped(text: str, start: int, end: int) -> Iterator[Span]:
    piece = text[start:end]
    if length := len(piece.strip()):
        start += len(piece) - len(piece.lstrip())
        yield start, start + length
