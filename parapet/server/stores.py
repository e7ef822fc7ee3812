"""The server's ways into the store."""

from __future__ import annotations

import json
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from parapet import audit
from parapet.server.tables import TABLES
from parapet.store import location
from parapet.store.database import Database, Transaction

DEFAULT_URL = f"{location.SQLITE}{location.FOLDER}/control-plane.db"
TIMEOUT = 10.0


class Stores:
    """One database, opened three times: on SQLite, no look-up then waits for a write or a long search.

    On PostgreSQL, a replica therefore opens up to 45 connections.
    """

    def __init__(self, url: str) -> None:
        self._url = location.resolve(url)
        self.writes, self.lookups, self.searches = (
            Database(url, timeout=TIMEOUT, tables=TABLES) for _ in range(3)
        )

    def rows(self, query: sa.Select[*tuple[Any, ...]]) -> list[sa.Row[*tuple[Any, ...]]]:
        return self.lookups.run(lambda tx: list(tx.connection.execute(query)))

    def change(self, statement: sa.Insert | sa.Update | sa.Delete, lock: str) -> int:
        """Returns the number of rows updated or deleted."""
        return self.writes.run(lambda tx: tx.connection.execute(statement).rowcount, locks=[lock])

    def open(self, *, may_create: bool = True) -> None:
        """Create or migrate the store now, or raise `StoreError`."""
        if not may_create:
            location.require_existing(self._url)
        new = location.missing_file(self._url)
        for database in (self.writes, self.lookups, self.searches):
            database.run(lambda _: None)
        if new:
            audit.log("info", "store_created", {"file": str(new)})

    def close(self) -> None:
        for database in (self.writes, self.lookups, self.searches):
            database.close()


def insert(tx: Transaction, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An insert that can be told what to do on a conflict."""
    return postgresql.insert(table) if tx.connection.dialect.name == "postgresql" else sqlite.insert(table)


def insert_many(
    tx: Transaction, table: sa.Table, rows: list[dict[str, Any]]
) -> tuple[postgresql.Insert | sqlite.Insert, Any]:
    """An insert and its parameters. PostgreSQL is several times as fast given the rows as one document."""
    statement = insert(tx, table)
    if isinstance(statement, sqlite.Insert):
        return statement, rows
    document = json.dumps(rows, default=lambda binary: "\\x" + binary.hex())
    records = sa.func.json_populate_recordset(
        sa.literal_column(f"NULL::{table.name}"), sa.cast(sa.literal(document, sa.Text), sa.JSON)
    ).table_valued(*table.c.keys())
    return statement.from_select(table.c.keys(), sa.select(records)), None


def put(tx: Transaction, table: sa.Table, row: dict[str, Any]) -> None:
    """Insert `row`, or replace the one with its primary key."""
    statement = insert(tx, table).values(row)
    others = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    tx.connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key, set_=others))
