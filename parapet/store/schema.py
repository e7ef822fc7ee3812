"""The tables, their format version, and the way from each older version to the next.

Times are microseconds since 1970, by the database's clock. A row is pruned once its `expires` has passed.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Callable, Sequence

import sqlalchemy as sa

from parapet.errors import StoreError

VERSION = 2

_metadata = sa.MetaData()
_HASH = sa.String(64)

about = sa.Table(
    "parapet_store",
    _metadata,
    sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("review_key", _HASH, nullable=False),
)
reviews = sa.Table(
    "parapet_reviews",
    _metadata,
    sa.Column("id", _HASH, primary_key=True),
    sa.Column("tenant", _HASH, nullable=False),
    sa.Column("requester", _HASH, nullable=False),
    sa.Column("exact", _HASH, nullable=False),
    sa.Column("loose", _HASH, nullable=False),
    sa.Column("status", sa.String(16), nullable=False),
    sa.Column("subject", sa.JSON, nullable=False),
    sa.Column("answered_by", sa.Text),
    sa.Column("created", sa.BigInteger, nullable=False),
    sa.Column("ends", sa.BigInteger, nullable=False),
    sa.Column("expires", sa.BigInteger, nullable=False, index=True),
    sa.Column("answers", sa.JSON),
    sa.Column("session", sa.JSON),
    sa.Index("ix_parapet_reviews_call", "loose", "status", "ends"),
    sa.Index("ix_parapet_reviews_requester", "requester", "status", "ends"),
    sa.Index("ix_parapet_reviews_tenant", "tenant", "status", "ends"),
    sa.Index("ix_parapet_reviews_order", "tenant", "status", "created", "id", "ends"),
    sa.Index("ix_parapet_reviews_ending", "status", "ends"),
)
arguments = sa.Table(
    "parapet_arguments",
    _metadata,
    sa.Column("review", _HASH, primary_key=True),
    sa.Column("shown", sa.JSON, nullable=False),
    sa.Column("expires", sa.BigInteger, nullable=False, index=True),
)
sessions = sa.Table(
    "parapet_sessions",
    _metadata,
    sa.Column("id", _HASH, primary_key=True),
    sa.Column("labels", sa.JSON, nullable=False),
    sa.Column("called", sa.JSON, nullable=False),
    sa.Column("tool_calls", sa.BigInteger, nullable=False),
    sa.Column("model_calls", sa.BigInteger, nullable=False),
    sa.Column("expires", sa.BigInteger, index=True),
)
usage = sa.Table(
    "parapet_usage",
    _metadata,
    sa.Column("account", _HASH, primary_key=True),
    sa.Column("at", sa.BigInteger, primary_key=True, autoincrement=False),
    # Running totals, as text: SQLite has no exact decimal type.
    sa.Column("total_before", sa.Text, nullable=False),
    sa.Column("total_after", sa.Text, nullable=False),
    sa.Column("expires", sa.BigInteger, nullable=False, index=True),
    sqlite_with_rowid=False,
)
TABLES = tuple(_metadata.sorted_tables)


def key_of(*parts: str | None) -> str:
    """A column value for any names, however long or odd. No two lists of names share one."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def prepare(connection: sa.Connection, more: Sequence[sa.Table]) -> None:
    """Create or migrate the store, and add any of `more` that it lacks. The caller holds a lock."""
    if not sa.inspect(connection).has_table(about.name):
        _metadata.create_all(connection, checkfirst=False)
        connection.execute(about.insert().values(version=VERSION, review_key=secrets.token_hex(32)))
    version = connection.scalar(sa.select(about.c.version))
    while version in MIGRATIONS:
        MIGRATIONS[version](connection)
        version += 1
        connection.execute(about.update().values(version=version))
    require_current(version)
    for table in more:
        table.create(connection, checkfirst=True)


def require_current(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise StoreError(f"the store has format {version}, and this release reads {VERSION}: upgrade Parapet")
    if version != VERSION:
        raise StoreError("the store is damaged: it has no known format version")


# Each step between versions spells its change out, since the tables above move on.

# By the table that they need: only a control plane's store has the server's.
_TO_VERSION_2 = {
    "parapet_reviews": (
        "ALTER TABLE parapet_reviews ADD COLUMN answers JSON",
        "ALTER TABLE parapet_reviews ADD COLUMN session JSON",
        "CREATE INDEX IF NOT EXISTS ix_parapet_reviews_order"
        " ON parapet_reviews (tenant, status, created, id, ends)",
        "CREATE INDEX ix_parapet_reviews_ending ON parapet_reviews (status, ends)",
    ),
    "parapet_review_owners": (
        "ALTER TABLE parapet_review_owners ADD COLUMN shape BIGINT",
        "ALTER TABLE parapet_review_owners ADD COLUMN answered_at BIGINT",
        "ALTER TABLE parapet_review_owners ADD COLUMN expiry_told BOOLEAN",
        "UPDATE parapet_review_owners SET answered_at ="
        " (SELECT created FROM parapet_reviews WHERE id = review AND answered_by IS NOT NULL)",
        "CREATE INDEX ix_parapet_review_owners_answered_at ON parapet_review_owners (answered_at)",
        "CREATE INDEX parapet_review_owners_by_review ON parapet_review_owners (review, shape, agent)",
    ),
    "parapet_instances": (
        "ALTER TABLE parapet_instances ADD COLUMN host TEXT",
        "ALTER TABLE parapet_instances ADD COLUMN pid BIGINT",
        "ALTER TABLE parapet_instances ADD COLUMN error TEXT",
        "ALTER TABLE parapet_instances ADD COLUMN ended VARCHAR(16)",
    ),
}


def _to_version_2(connection: sa.Connection) -> None:
    for table, statements in _TO_VERSION_2.items():
        if sa.inspect(connection).has_table(table):
            for statement in statements:
                connection.exec_driver_sql(statement)


MIGRATIONS: dict[int, Callable[[sa.Connection], None]] = {1: _to_version_2}
"""`MIGRATIONS[n]` turns version n into n + 1. All the steps run in one transaction.

A released version also adds its dumps to the tests' data, beside those of the older ones.
"""
