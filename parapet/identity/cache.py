"""Holding an issuer's keys: one fetch at a time, on its own thread, awaited only by those who need it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from parapet import audit
from parapet.identity.errors import IssuerUnavailable
from parapet.locks import ForkSafeLock

if TYPE_CHECKING:
    from parapet.identity.signatures import Header, Key

MISS_PAUSE = 10.0
"""Seconds between fetches for tokens that name an unknown key, which anybody can send."""
FIRST_RETRY, LAST_RETRY = 1.0, 30.0
"""Seconds after a failed fetch, doubling from the first to the last."""


class Fetch:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.done = threading.Event()

    def wait(self) -> None:
        self.done.wait(max(self.deadline - time.monotonic(), 0))


class KeyCache:
    def __init__(
        self,
        download: Callable[[float], Sequence[Key]],
        *,
        refresh_after: float,
        max_age: float,
        timeout: float,
    ) -> None:
        self._download, self._timeout = download, timeout
        self._refresh_after, self._max_age = refresh_after, max_age
        self._lock = ForkSafeLock()
        self._held: tuple[Sequence[Key], float] = ((), -math.inf)
        """The keys and the time of their fetch, swapped as one so that a reader needs no lock."""
        self._running: Fetch | None = None
        self._failure = ""
        self._retry_pause = FIRST_RETRY
        self._next_retry = self._next_miss = -math.inf

    def lookup(self, header: Header) -> tuple[list[Key], Fetch | None]:
        """The keys that fit, or else any fetch that is worth waiting for. Never waits itself."""
        keys, age = self._fitting(header)
        if keys and age < self._refresh_after:
            return keys, None
        fetch = self._start(header)
        return keys, None if keys else fetch

    def settle(self, header: Header) -> list[Key]:
        """The keys that fit after a miss. Empty only if the issuer's last word was that it has none."""
        with self._lock:
            self._abandon_late_fetch()
            keys, age = self._fitting(header)
            if not keys and (self._failure or age >= self._max_age):
                raise IssuerUnavailable(self._failure or "the issuer's keys have not arrived")
            return keys

    def _fitting(self, header: Header) -> tuple[list[Key], float]:
        keys, fetched = self._held
        age = time.monotonic() - fetched
        return [key for key in keys if key.fits(header)] if age < self._max_age else [], age

    def _start(self, header: Header) -> Fetch | None:
        with self._lock:
            self._abandon_late_fetch()
            now = time.monotonic()
            if self._running or now < self._next_retry:
                return self._running
            keys, age = self._fitting(header)
            if age < self._refresh_after:
                if keys or now < self._next_miss:
                    return None
                self._next_miss = now + MISS_PAUSE
            fetch = self._running = Fetch(self._timeout)
            threading.Thread(target=self._run, args=(fetch,), name="parapet-keys", daemon=True).start()
            return fetch

    def _abandon_late_fetch(self) -> None:
        """Its thread may hang in a name lookup, or have been left behind by a fork."""
        if self._running and time.monotonic() >= self._running.deadline:
            self._finish(self._running, (), f"the issuer took longer than {self._timeout:g} s")

    def _run(self, fetch: Fetch) -> None:
        try:
            self._finish(fetch, self._download(fetch.deadline), "")
        except Exception as error:  # noqa: BLE001 - whoever waits is told
            cause = str(error) if isinstance(error, IssuerUnavailable) else type(error).__name__
            self._finish(fetch, (), cause)

    def _finish(self, fetch: Fetch, keys: Sequence[Key], failure: str) -> None:
        with self._lock:
            if fetch is not self._running:
                return
            self._running, self._failure = None, failure
            if failure:
                self._next_retry = min(time.monotonic(), fetch.deadline) + self._retry_pause
                self._retry_pause = min(self._retry_pause * 2, LAST_RETRY)
                audit.log("error", "key_fetch_failed", {"error": failure})
            else:
                self._held, self._retry_pause = (keys, time.monotonic()), FIRST_RETRY
        fetch.done.set()
