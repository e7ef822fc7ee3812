"""Threads for what is slow, and waiting for them under asyncio or Trio.

They are daemons, so a check that hangs cannot keep the process alive. Whatever a thread blocks on is made
when it is needed: gevent may patch a process after this is imported, and an older queue would freeze it.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from parapet.errors import Refusal, pass_on

T = TypeVar("T")


_IDLE_SECONDS = 30
_TURN_SECONDS = 0.25
"""How long one computation may keep the next from starting."""

_turns: dict[int, threading.Event | None] = {}
"""Each worker's id, with its turn if it takes one. A `threading.local` would not tell greenlets apart."""
_pools: weakref.WeakSet[Workers] = weakref.WeakSet()


def guarded(what: str, work: Callable[[], T]) -> T:
    """Other people's errors may quote content, so only their type goes on."""
    try:
        return work()
    except Refusal:
        raise
    except BaseException as error:  # noqa: BLE001 - raised below, without its text
        if threading.get_ident() not in _turns:  # Nothing interrupts a worker, so there it is a fault.
            pass_on(error)
        cause = f"{what} raised {type(error).__name__}"
    raise Refusal(cause)


def step_aside() -> None:
    """This thread is about to wait, so the next computation may start."""
    if turn := _turns.get(threading.get_ident()):
        turn.set()


class Workers:
    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self.reset()
        _pools.add(self)

    def reset(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._idle: list[threading.Event] = []
        self._lock = threading.Lock()  # Nothing waits while it is held.
        self._threads = 0

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self.start(functools.partial(contextvars.copy_context().run, _fulfil, future, work))
        return future

    def start(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs.append(job)
            if self._idle:
                self._idle[-1].set()
                del self._idle[-1]
                return
            if self._threads >= self._most:
                return
        # A thread counts itself, so a caller that is interrupted here leaves the count right.
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def within(self, seconds: float, what: str, work: Callable[[], T], *, grace: float = 0) -> T:
        """Wait for `work`, and for `grace` seconds more if it has at least begun.

        Python cannot stop it when the time is up, but nobody uses its result.
        """
        future = self.submit(work)
        try:
            if not wait([future], seconds).done and (future.cancel() or not wait([future], grace).done):
                raise Refusal(f"{what} timed out after {seconds:g} s")
        finally:
            future.cancel()
        return future.result()

    async def run_async(self, work: Callable[[], T], *, orphaned: Callable[[T], object] | None = None) -> T:
        """If the caller is cancelled once `work` has begun, its result goes to `orphaned`."""
        future = self.submit(work)
        try:
            await _done(future)
        except BaseException:
            if not future.cancel() and orphaned:
                future.add_done_callback(lambda done: done.exception() or orphaned(done.result()))
            raise
        return future.result()

    def _serve(self) -> None:
        me, wake = threading.get_ident(), threading.Event()
        with self._lock:
            if self._threads >= self._most:
                return
            self._threads += 1
        _turns[me] = None
        while job := self._next(wake):
            job()
            del job  # It holds content.
        _turns.pop(me, None)

    def _next(self, wake: threading.Event) -> Callable[[], object] | None:
        is_wanted = True
        while True:
            with self._lock:
                if wake in self._idle:
                    self._idle.remove(wake)
                if self._jobs:
                    return self._jobs.popleft()
                if not is_wanted:
                    self._threads -= 1
                    return None
                wake.clear()
                self._idle.append(wake)
            is_wanted = wake.wait(_IDLE_SECONDS)


class _InTurn(Workers):
    """Starts a job once the one before it has ended, stepped aside, or had its turn.

    Python computes on one thread at a time. More would be no quicker, and would starve the event loop.
    """

    def __init__(self, name: str, most: int) -> None:
        super().__init__(name, most)
        self._line = Workers(f"{name}-line", most=1)

    def reset(self) -> None:
        super().reset()
        self._last: threading.Event | None = None
        self._turn_ends = 0.0

    def start(self, job: Callable[[], object]) -> None:
        turn, start = threading.Event(), super().start
        with self._lock:
            before, self._last = self._last, turn

        def take_turn() -> None:
            _turns[threading.get_ident()] = turn
            job()
            turn.set()

        def admit() -> None:
            if before:
                before.wait(self._turn_ends - time.monotonic())
            self._turn_ends = time.monotonic() + _TURN_SECONDS
            start(take_turn)

        if before and not before.is_set():
            self._line.start(admit)
        else:
            admit()  # Going through the line would wake one more thread.


def _fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again in whoever waits
            future.set_exception(error)


def _reset_after_fork() -> None:
    _turns.clear()
    for pool in _pools:
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)

# A pool never waits for itself, and each store has pools of its own.
gates = _InTurn("parapet-gate", most=64)
"""Reading and judging what is too much for the event loop."""
checks = Workers("parapet-check", most=64)
"""Scanners, scorers, transforms and facts functions, under their time limit."""
readers = Workers("parapet-reader", most=64)
"""Streams and files, which take as long as their source does."""


def _trio() -> Any:
    """None under asyncio."""
    import asyncio  # Whoever awaits has mostly imported it; whoever does not is spared the time.

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return sys.modules["trio"]
    return None


async def _done(future: Future[Any]) -> None:
    import asyncio

    if trio := _trio():
        event, call_soon = trio.Event(), trio.lowlevel.current_trio_token().run_sync_soon
    else:
        event, call_soon = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            call_soon(event.set)

    future.add_done_callback(wake)
    await event.wait()


async def sleep(seconds: float) -> None:
    import asyncio

    await (_trio() or asyncio).sleep(seconds)


async def in_time(seconds: float, what: str, work: Awaitable[T]) -> T:
    import asyncio

    trio = _trio()
    too_slow: type[Exception] = trio.TooSlowError if trio else TimeoutError
    try:
        if trio:
            with trio.fail_after(seconds):
                return await work
        async with asyncio.timeout(seconds):
            return await work
    except too_slow:
        raise Refusal(f"{what} timed out after {seconds:g} s") from None
