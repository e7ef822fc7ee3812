"""PostgreSQL: a pool of connections, with an advisory lock for each thing that is counted."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from parapet.store import schema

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


class Postgres:
    def __init__(self, url: str, seconds: float) -> None:
        self._milliseconds = math.ceil(seconds * 1000)
        self._pid = os.getpid()
        parsed = sa.make_url(url)
        # These free a thread from a server that has gone silent. The caller has stopped waiting by then.
        limits = {
            "connect_timeout": math.ceil(seconds),
            "tcp_user_timeout": self._milliseconds,
            "keepalives_idle": math.ceil(seconds),
        }
        self._engine = sa.create_engine(
            parsed,
            connect_args={name: value for name, value in limits.items() if name not in parsed.query},
            # Whatever the server's default: a read must see all that was committed before its lock.
            isolation_level="READ COMMITTED",
            pool_timeout=seconds,
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", self._set_up)

    def begin(self, writes: bool, deadline: float) -> sa.Connection:
        if self._pid != os.getpid():  # After a fork, the pooled connections are the parent's.
            self._engine.dispose(close=False)
            self._pid = os.getpid()
        return self._engine.connect()

    def lock(self, connection: sa.Connection, locks: Sequence[str]) -> None:
        _lock_and_select(connection, locks, "1")

    def enter(self, connection: sa.Connection, locks: Sequence[str]) -> tuple[int, object]:
        """Take `locks`, then read the clock and the format version."""
        try:
            *_, now, version = _lock_and_select(connection, locks, _CLOCK_AND_VERSION)
        except sa.exc.DBAPIError as error:
            if not error.connection_invalidated:
                raise
            connection.rollback()  # The server has restarted since this connection was pooled.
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

    def _set_up(self, connection: Any, _: object) -> None:
        # The second frees the locks of a client that has frozen.
        for setting in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"SET {setting} = {self._milliseconds}")
        # A plan that was cached while a table was small goes on reading all of it as it grows.
        connection.execute("SET plan_cache_mode = force_custom_plan")
        connection.commit()


def _lock_and_select(connection: sa.Connection, locks: Sequence[str], columns: str) -> Sequence[Any]:
    """The locks last until the transaction ends. They are taken in one order, so callers cannot deadlock."""
    numbers = sorted(
        int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in locks
    )
    calls = "pg_advisory_xact_lock(%s::bigint), " * len(numbers)
    return connection.exec_driver_sql(f"SELECT {calls}{columns}", tuple(numbers)).one()
