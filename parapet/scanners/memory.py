"""What was found in recent texts, since a conversation sends its history again with each turn.

Principals share it, so a call is slightly quicker if anyone has sent the same text before.
"""

from __future__ import annotations

import hashlib
import os
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from parapet.locks import ForkSafeLock

T = TypeVar("T")

_SALT = os.urandom(32)


def digest(data: bytes) -> bytes:
    """Stands for `data` in a memory, which must hold no text. Nobody can make two texts share one."""
    return hashlib.sha256(_SALT + data).digest()


class Memory(Generic[T]):
    """Keeps the `size` most recently used results. Safe to share between threads."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._results: OrderedDict[Hashable, T] = OrderedDict()
        self._lock = ForkSafeLock()

    def recall(self, key: Hashable) -> T | None:
        with self._lock:
            if key in self._results:
                self._results.move_to_end(key)
            return self._results.get(key)

    def keep(self, key: Hashable, result: T) -> None:
        with self._lock:
            self._results[key] = result
            if len(self._results) > self._size:
                self._results.popitem(last=False)
