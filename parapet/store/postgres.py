"""PostgreSQL: a pool of connections, with an advisory lock for each thing that is counted.

No setting, lock or prepared statement outlives its transaction, so a pooler may share the connections.

The tables go in the first schema of the `search_path`. PgBouncer 1.18 does not pass that on from the URL, so
set it on the role. It is tested on PostgreSQL 15.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from parapet.errors import StoreError
from parapet.store import schema

_KEPT_CONNECTIONS, _MOST_CONNECTIONS = 5, 15
_FAULTS = {
    "25006": "is read-only",
    "42501": "does not grant this user the access it needs",
    "53100": "is full",
    "57014": "is locked by another process, or too slow",
}
# A failure to connect has no SQLSTATE. Its text is matched but never shown, since it can quote the URL.
_CONNECTION_FAULTS = {
    r"invalid connection option": "has an unknown option in its URL",
    r"invalid \S+ value|bad value for": "has an option with a wrong value in its URL",
    r'database ".*" does not exist': "names a database that does not exist: create it first",
}
_CLOCK_AND_VERSION = (
    f"(extract(epoch FROM clock_timestamp()) * 1000000)::bigint, (SELECT version FROM {schema.about.name})"
)
# The second frees the locks of a client that has frozen.
_SET_LIMITS = (
    "SELECT set_config('statement_timeout', %s, true), "
    "set_config('idle_in_transaction_session_timeout', %s, true)"
)


class Postgres:
    def __init__(self, url: str, seconds: float) -> None:
        self._milliseconds = math.ceil(seconds * 1000)
        self._pid, self._turns = os.getpid(), threading.Semaphore(_MOST_CONNECTIONS)
        parsed = sa.make_url(url)
        # These free a thread from a server that has gone silent. The caller has stopped waiting by then.
        limits = {
            "connect_timeout": math.ceil(seconds),
            "tcp_user_timeout": self._milliseconds,
            "keepalives_idle": math.ceil(seconds),
        }
        self._engine = sa.create_engine(
            parsed,
            connect_args={"prepare_threshold": None}
            | {name: value for name, value in limits.items() if name not in parsed.query},
            # Whatever the server's default: a read must see all that was committed before its lock.
            isolation_level="READ COMMITTED",
            pool_size=_KEPT_CONNECTIONS,
            max_overflow=-1,  # The pool's own wait could not end at each caller's deadline.
            hide_parameters=True,
        )

    @contextlib.contextmanager
    def begin(self, writes: bool, deadline: float) -> Iterator[sa.Connection]:
        if self._pid != os.getpid():  # After a fork, the pooled connections are the parent's.
            self._engine.dispose(close=False)
            self._pid, self._turns = os.getpid(), threading.Semaphore(_MOST_CONNECTIONS)
        turns = self._turns
        if not turns.acquire(timeout=max(0, deadline - time.monotonic())):
            raise StoreError("the store is busy")
        try:
            with self._engine.connect() as connection:
                try:
                    self._limit(connection, deadline)
                except sa.exc.DBAPIError as error:
                    if not error.connection_invalidated:
                        raise
                    connection.rollback()  # The server has restarted since this connection was pooled.
                    self._limit(connection, deadline)
                yield connection
        finally:
            turns.release()

    def lock(self, connection: sa.Connection, locks: Sequence[str]) -> None:
        _lock_and_select(connection, locks, "1")

    def enter(self, connection: sa.Connection, locks: Sequence[str]) -> tuple[int, object]:
        """Take `locks`, then read the clock and the format version."""
        *_, now, version = _lock_and_select(connection, locks, _CLOCK_AND_VERSION)
        return now, version

    def scrub(self, connection: sa.Connection) -> None:
        """Deleted rows leave the disk when the server vacuums."""

    def fault(self, error: BaseException | None) -> str | None:
        state = getattr(error, "sqlstate", None) or "08"
        if state.startswith(("08", "28", "57P")):
            known = (fault for text, fault in _CONNECTION_FAULTS.items() if re.search(text, str(error)))
            return next(known, "is unreachable, or refused the login")
        return _FAULTS.get(state, f"failed with SQLSTATE {state}")

    def close(self) -> None:
        self._engine.dispose(close=self._pid == os.getpid())

    def _limit(self, connection: sa.Connection, deadline: float) -> None:
        if (left := math.ceil((deadline - time.monotonic()) * 1000)) <= 0:
            raise StoreError(f"the store timed out after {self._milliseconds / 1000:g} s")
        connection.exec_driver_sql(_SET_LIMITS, (str(left), str(self._milliseconds)))


def _lock_and_select(connection: sa.Connection, locks: Sequence[str], columns: str) -> Sequence[Any]:
    """The locks last until the transaction ends. They are taken in one order, so callers cannot deadlock."""
    numbers = sorted(
        int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in locks
    )
    calls = "pg_advisory_xact_lock(%s::bigint), " * len(numbers)
    return connection.exec_driver_sql(f"SELECT {calls}{columns}", tuple(numbers)).one()
