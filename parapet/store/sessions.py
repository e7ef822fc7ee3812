"""The history of named sessions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from parapet.store.clock import SECOND
from parapet.store.database import Transaction
from parapet.store.schema import sessions

_OWN = sessions.c.id == sa.bindparam("key")
_SELECT, _UPDATE, _INSERT = sessions.select().where(_OWN), sessions.update().where(_OWN), sessions.insert()

_SLACK = 0.01
"""The share of its time that a session is given on top, so that few reads have to write."""


class SessionRow:
    """One session, within a transaction that has locked `key`."""

    def __init__(self, tx: Transaction, key: str) -> None:
        self._tx, self._key = tx, key
        row = tx.connection.execute(_SELECT, {"key": key}).mappings().first()
        self.fields: dict[str, Any] = {}
        """Empty for a session that is new, or has expired."""
        self._expires: int | None = row["expires"] if row else None
        if row and (row["expires"] is None or row["expires"] > tx.now):
            self.fields = {name: row[name] for name in ("labels", "called", "tool_calls", "model_calls")}

    def keep_alive(self, ttl: float | None) -> None:
        """Let it last for `ttl` more seconds at least. This never shortens its life."""
        if not self.fields or self._expires is None:
            return
        if ttl is None or self._expires < self._tx.now + ttl * SECOND:
            self.write(self.fields, ttl)

    def write(self, fields: Mapping[str, Any], ttl: float | None) -> None:
        expires = None if ttl is None else self._tx.now + round(ttl * (1 + _SLACK) * SECOND)
        row = {**fields, "expires": expires}
        if not self._tx.connection.execute(_UPDATE, {"key": self._key, **row}).rowcount:
            self._tx.connection.execute(_INSERT, {"id": self._key, **row})
