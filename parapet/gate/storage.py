"""Waiting for the store: on threads of its own, and within one time limit for each call."""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from parapet.errors import Refusal, StoreError
from parapet.gate import workers
from parapet.gate.workers import guarded
from parapet.lazy import load_once
from parapet.policy.load import Policies
from parapet.store import clock, location

if TYPE_CHECKING:
    from parapet.store.database import Database, Transaction


T = TypeVar("T")

STORE_TIMEOUT = 5.0
MAX_SECONDS = 100 * 365 * 86400
_GRACE_SECONDS = 0.5
"""Lets a commit that began in time finish, and the database name its own fault."""

_queued: ContextVar[float] = ContextVar("parapet_queued", default=0.0)
"""How long this thread's work has waited for a thread. That counts toward the time limit."""


@functools.cache
def _threads(store: str, job: str) -> workers.Workers:
    """Each store has its own, so one that hangs holds up no other work."""
    return workers.Workers(f"parapet-{job}", most=64)


def seconds(value: float, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= MAX_SECONDS:
        raise ValueError(f"{name} must be a positive number of seconds, up to 100 years")
    return value


class Storage:
    """A governor's way to its store: opened on first need, and never waited for beyond a time limit."""

    def __init__(self, url: str | None = location.DEFAULT, timeout: float = STORE_TIMEOUT) -> None:
        """With None, the environment may name the store."""
        self.url, self.timeout = location.resolve(url), seconds(timeout, "store_timeout")
        self._is_named = url is not None or location.VARIABLE in os.environ
        self.may_create = True
        self._opened: Database | None = None
        self._open_once = load_once(self._open)

    def database(self) -> Database:
        """Opened anew once gevent has patched the process, since the old one's locks know no greenlets."""
        return self._open_once(threading.local)

    def deadline(self) -> float:
        """When work that starts now must be done."""
        return time.monotonic() + self.timeout - _queued.get()

    async def run_async(
        self, work: Callable[[], T], *, orphaned: Callable[[T], object] | None = None, in_memory: bool = False
    ) -> T:
        """Await `work`, which waits for this store, or with `in_memory` only for a call of its own block."""
        since = time.monotonic()

        def dequeued() -> T:
            _queued.set(time.monotonic() - since)
            return work()

        return await _threads("" if in_memory else self.url, "ledger").run_async(dequeued, orphaned=orphaned)

    def transact(self, work: Callable[[Transaction], T], locks: Sequence[str], deadline: float) -> T:
        return self.within(lambda: self.database().run(work, locks=locks, deadline=deadline), deadline)

    def within(self, work: Callable[[], T], deadline: float = math.inf) -> T:
        """Wait for `work` on another thread: no setting of a driver bounds every way to hang."""
        deadline, callers = min(deadline, self.deadline()), [True]

        def in_time() -> T:
            clock.callers.set(callers)  # In a copy of the caller's context.
            token = clock.deadline.set(deadline)
            try:
                return guarded("the store", work)
            finally:
                clock.deadline.reset(token)

        if (left := deadline - time.monotonic()) > 0:
            future = _threads(self.url, "store").submit(in_time)
            try:
                return future.result(left + _GRACE_SECONDS)
            except TimeoutError:
                pass
            finally:
                callers.clear()
                future.cancel()
        raise self.timed_out()

    def timed_out(self) -> StoreError:
        return StoreError(f"the store timed out after {self.timeout:g} s", location.sqlite_file(self.url))

    def verify(self, policies: Policies, *, keeps_reviews: bool, keeps_mask_key: bool) -> None:
        """Raise `StoreError` if enforced policies need the store, and it cannot be written."""
        holds = keeps_reviews and any(rule.is_review and not rule.is_shadow for rule in policies.rules)
        # A history needs a store only in a named session, which the policies do not show.
        has_key = keeps_mask_key and policies.masks
        if holds or has_key or policies.enforced.budgets or (policies.enforced.session and self._is_named):
            self.within(self.database().verify)

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _open(self, _kind_of_thread: type) -> Database:
        from parapet.store.database import Database

        if not self.may_create:
            location.require_existing(self.url)
        try:
            self._opened = guarded("it", lambda: Database(self.url, timeout=self.timeout))
        except Refusal as refusal:
            raise StoreError(f"the store's URL cannot be used: {refusal}") from None
        return self._opened
