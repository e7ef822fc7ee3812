"""Showing other people's text without letting it drive the terminal."""

from __future__ import annotations

import re

# Control characters but tab and newline, line separators, bidirectional overrides and surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """`text` with each character that a terminal would act on written as an escape."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
