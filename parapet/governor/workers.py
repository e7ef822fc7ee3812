"""Threads for what is slow. They are daemons, so a check that hangs cannot keep the process alive."""

from __future__ import annotations

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from parapet.errors import Refusal

T = TypeVar("T")


def guarded(what: str, work: Callable[[], T]) -> T:
    """Other people's errors may quote content, so only their type goes on."""
    try:
        return work()
    except Refusal:
        raise
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise
        cause = f"{what} raised {type(error).__name__}"
    raise Refusal(cause)


def _anyio() -> Any:
    """None under asyncio. Starlette and the MCP servers reach Trio through anyio."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        import anyio

        return anyio
    return None


async def sleep(seconds: float) -> None:
    import asyncio

    await (_anyio() or asyncio).sleep(seconds)


class Workers:
    def __init__(self, name: str, most: int) -> None:
        self._name, self._most = name, most
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        context = contextvars.copy_context()
        with self._lock:
            if self._threads <= self._unfinished and self._threads < self._most:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
            self._unfinished += 1
        self._jobs.put((future, lambda: context.run(work)))
        return future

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
        import asyncio  # Whoever awaits has imported it; whoever does not is spared the time.

        if anyio := _anyio():
            result: T = await anyio.to_thread.run_sync(work)
            return result
        future = self.submit(work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if orphaned and not future.cancel():
                future.add_done_callback(lambda done: done.exception() or orphaned(done.result()))
            raise

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())

    def _run(self, future: Future[Any], work: Callable[[], Any]) -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again in whoever waits
            future.set_exception(error)
        finally:
            with self._lock:
                self._unfinished -= 1


# Two pools, since a gate waits for its checks: in one pool, gates could take every thread.
gates = Workers("parapet-gate", most=64)
checks = Workers("parapet-check", most=64)
