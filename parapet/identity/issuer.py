"""An issuer's keys: finding and fetching them, and holding them between fetches."""

from __future__ import annotations

import contextlib
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from parapet import audit
from parapet.http import HttpClient, HttpFailure, check_url, is_loopback
from parapet.identity.errors import IssuerUnavailable
from parapet.identity.signatures import Header, Key, from_jwks
from parapet.locks import ForkSafeLock

MISS_PAUSE = 10.0
"""Seconds between fetches for tokens that name an unknown key, which anybody can send."""
FIRST_RETRY, LAST_RETRY = 1.0, 30.0
"""Seconds after a failed fetch, doubling from the first to the last."""


class Issuer:
    """An OpenID Connect provider, as its discovery document and key set show it."""

    def __init__(self, issuer: str, jwks_url: str | None, algorithms: Sequence[str], timeout: float) -> None:
        check_url(issuer, "issuer")
        if jwks_url is not None:
            check_url(jwks_url, "jwks_url")
        self._issuer, self._given_url, self._algorithms = issuer, jwks_url, algorithms
        self._timeout = timeout
        self._found_url: str | None = None

    def fetch_keys(self, deadline: float) -> list[Key]:
        url = self._given_url or self._found_url or self.discover("jwks_uri", deadline)
        self._found_url = None  # After a failure, ask again where the keys are.
        keys = from_jwks(self._get(url, "key set", deadline), self._algorithms)
        if not keys:
            raise IssuerUnavailable(f"the issuer publishes no usable key for {', '.join(self._algorithms)}")
        self._found_url = url
        return keys

    def discover(self, name: str, deadline: float) -> str:
        """The address that the discovery document has under `name`."""
        address = self._issuer.rstrip("/") + "/.well-known/openid-configuration"
        document = self._get(address, "discovery document", deadline)
        if document.get("issuer") != self._issuer:
            raise IssuerUnavailable("the discovery document names another issuer (a final slash counts)")
        url: str = document.get(name, "")
        with contextlib.suppress(ValueError):
            check_url(url, name)
            if _is_local(self._issuer) or not _is_local(url):
                return url
        raise IssuerUnavailable(f"the discovery document has no {name} that is safe to fetch")

    def _get(self, url: str, what: str, deadline: float) -> dict[str, Any]:
        with contextlib.closing(HttpClient(url, timeout=self._timeout, use_proxy=True)) as client:
            try:
                reply = client.request("GET", "", {"Accept": "application/json"}, deadline=deadline)
            except HttpFailure as failure:
                raise IssuerUnavailable(f"the server of the issuer's {what} {failure}") from None
        if reply.status != 200:
            raise IssuerUnavailable(f"the issuer's {what} came with status {reply.status}")
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(reply.body), dict):
                return document
        raise IssuerUnavailable(f"the issuer's {what} is not a JSON object")


def _is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


class Fetch:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.done = threading.Event()

    def wait(self) -> None:
        self.done.wait(max(self.deadline - time.monotonic(), 0))


class KeyCache:
    """One fetch at a time, on its own thread, awaited only by those who need it."""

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
