"""Room for Cedar's recursion. Its parser overflows a small stack, which kills the process."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from parapet.locks import ForkSafeLock

T = TypeVar("T")

_STACK_BYTES = 64 << 20  # Address space: only what is used becomes memory.
_starting = ForkSafeLock()


def on_big_stack(work: Callable[[], T]) -> T:
    """Run `work` on a thread whose stack fits every policy within the limits, and wait for it."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again in the caller
            outcome.set_exception(error)

    with _starting:  # The size is a setting of the whole process.
        previous = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="parapet-cedar", daemon=True).start()
        finally:
            threading.stack_size(previous)
    return outcome.result()
