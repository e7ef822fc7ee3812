"""Polling a review until someone answers it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator

from parapet.errors import StoreError
from parapet.store.review import Status

OUTAGE_SECONDS = 60
"""How long a store that has answered before may fail, as it does while it restarts."""

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5


class Wait:
    """The caller sleeps for each of `pauses`, and then calls `look`."""

    def __init__(self, timeout: float | None, ask: Callable[[], Status]) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float | None):
            raise TypeError(f"timeout must be a number of seconds or None, not {type(timeout).__name__}")
        if timeout is not None and not timeout >= 0:
            raise ValueError("timeout must be a number of seconds that is not negative, or None")
        self._ask, self._deadline = ask, time.monotonic() + (math.inf if timeout is None else timeout)
        self._patient_until = -math.inf
        self._failure: StoreError | None = None
        self.status: Status = "pending"

    def pauses(self) -> Iterator[float]:
        yield 0
        pause = _FIRST_PAUSE
        while self.status == "pending" and (left := self._deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 2, _LONGEST_PAUSE)
        if self._failure:
            raise self._failure

    def look(self) -> None:
        try:
            self.status, self._failure = self._ask(), None
            self._patient_until = time.monotonic() + OUTAGE_SECONDS
        except StoreError as error:
            if time.monotonic() >= self._patient_until:
                raise
            self._failure = error
