"""Sending decisions to the control plane, in batches, off the decision path."""

from __future__ import annotations

import json
import random
from collections import deque
from typing import Any

from parapet import audit
from parapet.control.background import EndsAtExit
from parapet.control.client import AgentClient, Refused, Unavailable
from parapet.control.protocol import MAX_BATCH_BYTES, MAX_BATCH_EVENTS, MAX_EVENT_BYTES, Receipt
from parapet.locks import ForkSafeLock

INTERVAL = 0.5
MAX_BACKOFF = 10.0

_as_json = json.JSONEncoder(separators=(",", ":")).encode


class Shipper(EndsAtExit):
    """A batch is sent until the server answers for it. The server knows a repeat by its event id."""

    name = "parapet-shipper"
    exit_priority = 0

    def __init__(self, client: AgentClient, capacity: int) -> None:
        self._client, self._capacity = client, capacity
        self._counting = ForkSafeLock()
        self.forked()

    def forked(self) -> None:
        self._queue: deque[dict[str, Any]] = deque()
        self._batch: list[bytes] = []
        self._backoff = INTERVAL
        self.dropped = self._logged_drops = 0

    @property
    def queued(self) -> int:
        return len(self._queue) + len(self._batch)

    def add(self, event: dict[str, Any]) -> None:
        """On the decision path: never blocks. A full queue drops the new event."""
        if len(self._queue) < self._capacity:
            self._queue.append(event)
        else:
            self._drop(1)

    def close(self) -> None:
        """Deliver what is queued, waiting no longer than one request may take."""
        self.stop(wait=self._client.http.timeout)
        self._capacity = 0
        self.cancel_at_exit()
        if self.queued:
            audit.log("error", "decisions_undelivered", {"count": self.queued})

    def step(self) -> float:
        try:
            self._drain()
        except Unavailable as why:
            if self._backoff == INTERVAL:
                audit.log("warning", "decisions_delayed", {"error": str(why)})
            self._backoff = min(self._backoff * 2, MAX_BACKOFF)
        else:
            self._backoff = INTERVAL
        if (dropped := self.dropped) > self._logged_drops:
            audit.log("error", "decisions_dropped", {"count": dropped - self._logged_drops})
            self._logged_drops = dropped
        return self._backoff * random.uniform(0.5, 1)

    def finish(self) -> None:
        self.step()

    def at_exit(self) -> None:
        self.close()

    def _drain(self) -> None:
        left = self.queued  # Later arrivals wait for the next step, and so fill larger batches.
        while left > 0 and (self._batch or self._fill()):
            self._drop(self._send())
            left -= len(self._batch)
            self._batch = []

    def _send(self) -> int:
        """Returns how many of the batch were refused for good."""
        body = b'{"events":[' + b",".join(self._batch) + b"]}"
        try:
            return min(self._client.ask("POST", "/v1/decisions", body, Receipt).refused, len(self._batch))
        except Refused as refused:
            if refused.status == 413:  # It would never fit, and would block every later batch.
                return len(self._batch)
            raise

    def _fill(self) -> bool:
        room = MAX_BATCH_BYTES - 64
        while self._queue and len(self._batch) < MAX_BATCH_EVENTS and room > MAX_EVENT_BYTES:
            line = _as_json(self._queue[0]).encode()
            if len(line) > MAX_EVENT_BYTES:
                self._drop(1)
            else:
                self._batch.append(line)
                room -= len(line) + 1
            self._queue.popleft()
        return bool(self._batch)

    def _drop(self, count: int) -> None:
        with self._counting:
            self.dropped += count
