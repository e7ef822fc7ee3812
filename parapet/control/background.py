"""A thread that repeats one step, outlives the step's failures, and starts again in a forked child."""

from __future__ import annotations

import multiprocessing.util
import os
import threading
import weakref

from parapet import audit

_RETRY_SECONDS = 1.0

_running: weakref.WeakSet[Background] = weakref.WeakSet()


class Background:
    name: str

    def step(self) -> float:
        """Do the work, and return the seconds until the next step."""
        raise NotImplementedError

    def finish(self) -> None:
        """The thread's last act."""

    def forked(self) -> None:
        """Forget what belongs to the parent process."""

    def start(self) -> None:
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        _running.add(self)
        self._thread.start()

    def stop(self, wait: float = 0) -> None:
        _running.discard(self)
        self._stopping.set()
        if wait and self._thread is not threading.current_thread():
            self._thread.join(wait)

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = self.step()
            except Exception as error:  # noqa: BLE001 - the thread must live on
                audit.log("error", "background_failed", {"thread": self.name, "error": type(error).__name__})
                pause = _RETRY_SECONDS
        self.finish()


class EndsAtExit(Background):
    """Its `at_exit` runs as the process ends. Higher priorities go first."""

    exit_priority: int

    def at_exit(self) -> None:
        raise NotImplementedError

    def start(self) -> None:
        super().start()
        self._register()
        multiprocessing.util.register_after_fork(self, EndsAtExit._register)

    def cancel_at_exit(self) -> None:
        if self._finalizer.still_active():
            self._finalizer.cancel()

    def _register(self) -> None:
        # Unlike atexit, this also runs in multiprocessing's workers, which leave through os._exit.
        self._finalizer = multiprocessing.util.Finalize(None, self.at_exit, exitpriority=self.exit_priority)


def _resume_after_fork() -> None:
    for background in list(_running):
        background.forked()
        background.start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_after_fork)
