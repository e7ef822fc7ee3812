"""Named sessions: their history, and keyed digests of what their tools have returned."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from parapet.store.clock import SECOND
from parapet.store.database import Transaction
from parapet.store.schema import sessions

_OWN = sessions.c.id == sa.bindparam("key")
_SELECT, _UPDATE, _INSERT = sessions.select().where(_OWN), sessions.update().where(_OWN), sessions.insert()

_SLACK = 0.01
"""The share of its time that a session is given on top, so that few reads have to write."""
MAX_DIGESTS = 2000
"""Of each kind, for one session. The oldest go first, and their results then count as never returned."""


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


class Digests(NamedTuple):
    """One more row of the sessions' table, under a key of its own, so they need no new format."""

    trusted: Mapping[str, None]
    """Of the results that can vouch for a value, oldest first."""
    latest: Mapping[str, str]
    """Of the latest result for each subject, such as one booking. Empty for one that could not be read."""
    version: int


def read_digests(tx: Transaction, key: str, ttl: float | None) -> Digests:
    row = SessionRow(tx, key)
    row.keep_alive(ttl)
    return _digests_in(row)


def add_digest(
    tx: Transaction, key: str, ttl: float | None, digest: str, subjects: Iterable[str], *, is_trusted: bool
) -> Digests:
    row = SessionRow(tx, key)
    trusted, latest, version = _digests_in(row)
    new = dict.fromkeys(subjects, digest)
    kept = [*(each for each in trusted if each != digest), digest] if is_trusted else [*trusted]
    pairs = [*(pair for pair in latest.items() if pair[0] not in new), *new.items()]
    row.fields = {
        "labels": kept[-MAX_DIGESTS:],
        "called": pairs[-MAX_DIGESTS:],
        "tool_calls": version + 1,
        "model_calls": 0,
    }
    row.write(row.fields, ttl)
    return _digests_in(row)


def _digests_in(row: SessionRow) -> Digests:
    fields = row.fields
    return Digests(
        dict.fromkeys(fields.get("labels", ())), dict(fields.get("called", ())), fields.get("tool_calls", 0)
    )
