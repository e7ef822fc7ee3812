"""Server-sent events and JSON lines, in which a web handler wraps each piece of an answer."""

from __future__ import annotations

import json
import re
from typing import Any

_EVENT = re.compile(r"((?:(?:event|id|retry|):.*\r?\n)*(?:data: ?)?)(.*?)(\r?\n\r?\n?)")


def unframe(items: list[Any]) -> list[Any] | None:
    """What each item carries, if every one is a whole frame."""
    carried = []
    for item in items:
        if not (frame := _frame(item)):
            return None
        data = parsed(frame[2])
        if data is None and not frame[1]:
            return None
        carried.append(None if frame[2] == "[DONE]" else frame[2] if data is None else data)
    return carried


def reframe(item: str | bytes, data: Any) -> str | bytes:
    """`item`, carrying `data` instead."""
    frame = _frame(item)
    assert frame
    text = frame[1] + (data if isinstance(data, str) else json.dumps(data)) + frame[3]
    return text if isinstance(item, str) else text.encode("utf-8", "surrogateescape")


def parsed(text: str) -> Any:
    """The object or array that `text` spells, else None."""
    try:
        return json.loads(text) if text.lstrip()[:1] in ("{", "[") else None
    except (ValueError, RecursionError):
        return None


def _frame(item: Any) -> re.Match[str] | None:
    text = str(item, "utf-8", "surrogateescape") if isinstance(item, bytes) else item
    return _EVENT.fullmatch(text) if isinstance(text, str) and text.endswith("\n") else None
