"""What Parapet must know of a `like` pattern, given as the texts between its wildcards."""

from __future__ import annotations

import re
from collections.abc import Collection

Pattern = tuple[str, ...]

_PATH_PREFIX = re.compile(r"[^\s/\\]*[/\\]")
_FOLDER_END = re.compile(r"(?:^|[^\s/\\<])[/\\]\Z")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:///?([^?#]*)")
_SEPARATOR = re.compile(r"[/\\]")
_ENCODED = {"%2e": ".", "%2f": "/", "%5c": "/", "\t": "", "\r": "", "\n": ""}


def matches(pattern: Pattern, text: str) -> bool:
    """Sorts strings into classes that Cedar cannot tell apart. It never decides a call."""
    if not text.startswith(pattern[0]):
        return False
    if len(pattern) == 1:
        return text == pattern[0]
    start, end = len(pattern[0]), len(text) - len(pattern[-1])
    if start > end or not text.endswith(pattern[-1]):
        return False
    for middle in pattern[1:-1]:
        if (found := text.find(middle, start, end)) < 0:
            return False
        start = found + len(middle)
    return True


def is_path_prefix(pattern: Pattern) -> bool:
    is_rooted = len(pattern) > 1 and _PATH_PREFIX.match(pattern[0]) is not None
    return is_rooted or any(map(_FOLDER_END.search, pattern[:-1]))


def is_normal_path(text: str, prefixes: Collection[Pattern]) -> bool:
    """Whether a path or URL has no `..`, `.` or empty segment, and so leads where it seems to."""
    if url := _URL.match(text):
        text = url[1].lower()
        for encoded, plain in _ENCODED.items():
            text = text.replace(encoded, plain)
    segments = _SEPARATOR.split(text)
    if not any(prefix[0] for prefix in prefixes):  # The folder may stand anywhere, in any text.
        return ".." not in segments
    # A last slash only names a folder, unless a pattern cares how the path ends.
    inner = segments[1:] if any(prefix[-1] for prefix in prefixes) else segments[1:-1]
    return ".." not in segments and "." not in segments and "" not in inner
