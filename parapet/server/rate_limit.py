"""How fast each agent may send."""

from __future__ import annotations

import threading
import time

from parapet.server.errors import TooFast

DEFAULT_RATE = 20_000
REQUEST_COST = 10
_BURST_SECONDS = 5


class RateLimit:
    """A token bucket for each agent, on this replica. A decision costs 1, and a request `REQUEST_COST`."""

    def __init__(self, per_second: float) -> None:
        self._rate = per_second
        self._paid_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def admit(self, agent: str) -> None:
        """Raise `TooFast` while the agent is in debt, so that even the largest batch passes in the end."""
        with self._lock:
            if self._paid_until.get(agent, 0) - time.monotonic() > _BURST_SECONDS:
                raise TooFast("this agent is over its rate limit")

    def charge(self, agent: str, cost: int) -> None:
        with self._lock:
            start = max(self._paid_until.get(agent, 0), time.monotonic())
            self._paid_until[agent] = start + cost / self._rate
