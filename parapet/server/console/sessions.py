"""Console sessions. They live in the store, so every replica honours a sign-in and a sign-out."""

from __future__ import annotations

import secrets
from datetime import timedelta

import sqlalchemy as sa

from parapet.server.operators import Operator, secret_hash
from parapet.server.plane import ControlPlane
from parapet.server.tables import console_sessions as sessions
from parapet.store import clock
from parapet.store.database import Transaction

LIFETIME = timedelta(hours=12)
MAX_PER_TOKEN = 20

_LOCK = "console sessions"


def new_secret() -> str:
    return secrets.token_hex(32)


def begin(plane: ControlPlane, operator: Operator) -> str:
    """The secret of a new session. Past the limit, the token's oldest session ends."""
    secret, is_own = new_secret(), sessions.c.token_id == operator.token_id
    newest = sa.select(sessions.c.secret_hash).where(is_own).order_by(sessions.c.expires.desc())

    def add(tx: Transaction) -> None:
        surplus = sessions.c.secret_hash.not_in(newest.limit(MAX_PER_TOKEN - 1))
        tx.connection.execute(sessions.delete().where(is_own, surplus))
        expires = clock.now() + clock.ticks(LIFETIME)
        row = {"secret_hash": secret_hash(secret), "token_id": operator.token_id, "expires": expires}
        tx.connection.execute(sessions.insert(), row)

    plane.stores.writes.run(add, locks=[_LOCK])
    return secret


def operator_of(plane: ControlPlane, secret: str) -> Operator | None:
    """None once the session has ended, or its token has expired or been revoked."""
    rows = plane.stores.rows(sessions.select().where(_has(secret), sessions.c.expires > clock.now()))
    return plane.operators.get(rows[0].token_id) if rows else None


def end(plane: ControlPlane, secret: str) -> None:
    plane.stores.change(sessions.delete().where(_has(secret)), _LOCK)


def _has(secret: str) -> sa.ColumnElement[bool]:
    return sessions.c.secret_hash == secret_hash(secret)
