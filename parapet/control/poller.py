"""Asking the control plane for a newer bundle, and telling it which one is in force."""

from __future__ import annotations

import contextlib
import os
import random
import socket
import sys
import time
import weakref
from collections.abc import Callable

from parapet.control.background import EndsAtExit
from parapet.control.client import AgentClient, Unavailable
from parapet.control.protocol import Done, Heartbeat, summary_of


class Poller(EndsAtExit):
    """`reload` and `describe` are methods of the governor, which the poller does not keep alive."""

    name = "parapet-poller"
    exit_priority = -1  # After the shipper, so that the last heartbeat counts all that was dropped.

    def __init__(
        self,
        client: AgentClient,
        interval: float,
        reload: Callable[[], object],
        describe: Callable[[str], Heartbeat],
    ) -> None:
        self._client, self._interval = client, interval
        self._reload, self._describe = weakref.WeakMethod(reload), weakref.WeakMethod(describe)
        self._instance = os.urandom(16).hex()
        self._due = self._next_due()
        self._greets, self._is_listed = True, False

    def forked(self) -> None:
        # A child that lives for less than an interval is not worth a line in the fleet.
        self._instance, self._greets = os.urandom(16).hex(), False
        self._is_listed = False

    def close(self) -> None:
        """Say that this process has stopped on purpose, and what it could not deliver."""
        self.stop()
        self.cancel_at_exit()
        if (describe := self._describe()) and (self._is_listed or self._greets):
            self._is_listed = self._greets = False
            _send(self._client, describe(self._instance).model_copy(update={"ended": "exited"}))

    def at_exit(self) -> None:
        if not hasattr(sys, "last_value"):  # An exception that nothing caught is no clean exit.
            self.close()

    def step(self) -> float:
        reload, describe = self._reload(), self._describe()
        if reload is None or describe is None:
            return self._interval
        is_due = time.monotonic() >= self._due
        if is_due:
            self._due = self._next_due()
            with contextlib.suppress(Exception):  # A failed reload is logged, and shows in the status.
                reload()
        if is_due or self._greets:
            self._is_listed, self._greets = True, False
            _send(self._client, describe(self._instance))
        return max(self._due - time.monotonic(), 0)

    def _next_due(self) -> float:
        return time.monotonic() + self._interval * random.SystemRandom().uniform(0.8, 1)


def report_failed_start(client: AgentClient, interval: float, error: Exception) -> None:
    nothing = Heartbeat(
        instance=os.urandom(16).hex(), digest="", serial=0, failing=True, dropped=0, interval=interval
    )
    _send(client, nothing.model_copy(update={"error": summary_of(str(error)), "ended": "failed"}))


def _send(client: AgentClient, beat: Heartbeat) -> None:
    beat = beat.model_copy(update={"host": socket.gethostname()[:255], "pid": os.getpid()})
    with contextlib.suppress(Unavailable):  # The reload has reported the outage.
        client.ask("POST", "/v1/heartbeat", beat, Done)
