"""Split an answer into the statements that need support."""

from __future__ import annotations

import re

_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[。！？\n])")
_MARKUP = re.compile(r"^\s*(?:[-*•#>]+|\d{1,3}[.)])\s|\[\d{1,3}\]|\*\*")
_NO_CLAIM = re.compile(r"(?i)(?:hello|hi|thanks|thank you|sure|let me know|i can(?:not|'t)|i don't know)\b")


def split_sentences(text: str) -> list[str]:
    """The sentences of `text`, in order."""
    return [part.strip() for part in _BOUNDARY.split(text) if part.strip()]


def split_claims(answer: str) -> list[str]:
    """The statements of `answer` that need support, in order."""
    lines = (_MARKUP.sub("", line) for line in answer.splitlines())
    return [
        s for line in lines for s in split_sentences(line) if s[-1] not in "?？:" and not _NO_CLAIM.match(s)
    ]
