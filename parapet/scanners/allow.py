"""Text that is never a finding."""

from __future__ import annotations

from collections.abc import Iterable

from parapet.scanners.engine import BARRIER
from parapet.scanners.text import encode, normalise


class AllowList:
    """A finding is allowed if it lies wholly inside an entry, as that stands in the text. A-Z match a-z."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._entries = {encode(form).lower() for entry in entries for form in (entry, normalise(entry))}
        self._joined = BARRIER.join(self._entries)
        self.longest = max(map(len, self._entries), default=0)

    def covers(self, data: bytes, start: int, end: int) -> bool:
        if end - start > self.longest:
            return False
        found = data[start:end].lower()
        if found in self._entries:
            return True
        return found in self._joined and any(
            entry in data[max(0, end - len(entry)) : start + len(entry)].lower()
            for entry in self._entries
            if found in entry
        )

    def covers_text(self, text: str, start: int, end: int) -> bool:
        if end - start > self.longest:
            return False
        before, found = encode(text[max(0, start - self.longest) : start]), encode(text[start:end])
        after = encode(text[end : end + self.longest])
        return self.covers(before + found + after, len(before), len(before) + len(found))
