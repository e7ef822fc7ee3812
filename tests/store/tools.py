"""Looking into a store, and moving it through time."""

import contextlib
import secrets

import sqlalchemy as sa

from parapet.store import clock, schema
from parapet.store.database import Database


def budget(name="spent", **settings):
    settings = {"tool": "refund", "sum": "amount", "window": "1h", **settings}
    return f"[budgets.{name}]\n" + "".join(f'{key} = "{value}"\n' for key, value in settings.items() if value)


@contextlib.contextmanager
def connected(url):
    """A transaction that is not Parapet's: it checks and prunes nothing."""
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()


def age(url, seconds):
    """Make everything in the store `seconds` older."""
    with connected(url) as connection:
        for table in schema.TABLES:
            if times := [column for column in table.c if column.name in ("at", "created", "ends", "expires")]:
                shift = sa.literal(int(seconds * clock.SECOND), sa.BigInteger)
                connection.execute(table.update().values({column: column - shift for column in times}))


def rows(url, table):
    with connected(url) as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(table))


def create(url):
    with contextlib.closing(Database(url)) as database:
        database.review_key()


def copy_review(url, copies):
    """Adds copies of the store's one review, all made at the same moment. Returns every id, in order."""
    with connected(url) as connection:
        row = connection.execute(schema.reviews.select()).one()._asdict()
        ids = [secrets.token_hex(16) for _ in range(copies)]
        connection.execute(
            schema.reviews.insert(), [row | {"id": id, "requester": id, "loose": id} for id in ids]
        )
    return sorted([row["id"], *ids])
