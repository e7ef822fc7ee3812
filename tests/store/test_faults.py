"""A store that is unreachable, hung, locked, read-only or damaged denies, and only the calls that need it."""

import asyncio
import contextlib
import os
import secrets
import socket
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from parapet import GovernanceDenied, StoreError, governance, governed_tool
from parapet.store import location, schema
from parapet.store.database import Database
from tests.store.review_suite import MARIA, POLICY, hold, plain_denial, refund
from tests.store.test_history import AFTER_READ, TAINT, read, send
from tests.store.tools import budget, connected, create, rows
from tests.support import PERMIT, denial, forbid_tool, free_port
from tests.support.postgres import empty_schema

pytestmark = pytest.mark.usefixtures("alice")

LIMIT = forbid_tool("context.usage.spent > 100", "refund")
CHECKS = {"checks.toml": budget()}


@pytest.fixture
def down():
    return f"postgresql://someone:canary@127.0.0.1:{free_port()}/none"


def cause(function, *args):
    decision = plain_denial(function, *args)
    assert decision.errors
    return decision.reason


@contextlib.contextmanager
def locked(url):
    with connected(url) as connection:
        is_sqlite = url.startswith("sqlite")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else "LOCK TABLE parapet_usage")
        yield


def test_an_unreachable_store_denies_and_quotes_nothing(govern, down):
    reviews = govern(POLICY + TAINT, store=down).reviews
    assert cause(refund, "A1", 250) == "denied: the store is unreachable, or refused the login"
    with governance("alice", session="one"):
        assert "unreachable" in cause(send)
        assert "unreachable" in cause(read)  # Its label could not be recorded.
    with pytest.raises(StoreError, match="unreachable") as caught:
        reviews.pending(by=MARIA)
    assert "canary" not in "".join(traceback.format_exception(caught.value))


def test_calls_that_need_no_store_go_on_without_it(govern, down):
    govern(POLICY + TAINT + LIMIT.replace('"refund"', '"payout"'), {"checks.toml": budget(tool="payout")}, store=down)  # fmt: skip
    with governance("alice", session="one"):
        assert governed_tool(lambda: "ran", name="plain")() == "ran"
    with governance("alice", session=True):
        assert (send(), read(), refund("A1", 5)) == ("sent", "mail", "refunded")


def test_shadow_policies_change_no_outcome_with_the_store_down(govern, down, decisions):
    govern((TAINT + LIMIT + AFTER_READ).replace("forbid", '@mode("shadow") forbid'), CHECKS, store=down)
    for session in ("one", None):
        with governance("alice", session=session):
            assert (read(), send(), refund("A1", 500)) == ("mail", "sent", "refunded")
    assert decisions[-1][-1]["shadow"]


def test_sqlalchemy_is_not_imported_unless_a_policy_needs_the_store(folder, tmp_path):
    script = """
import sys, parapet
parapet.configure(sys.argv[1])
with parapet.governance("alice", session="one"):
    parapet.governed_tool(lambda amount: 1, name="refund", labels="money")(5)
assert "sqlalchemy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, folder(POLICY, CHECKS)], cwd=tmp_path, check=True)
    assert not (tmp_path / ".parapet").exists()


def test_a_server_that_never_answers_denies_at_the_time_limit(govern):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        govern(
            LIMIT, CHECKS, store=f"postgresql://127.0.0.1:{silent.getsockname()[1]}/none", store_timeout=0.1
        )
        assert cause(refund, "A1", 5) == "denied: the store timed out after 0.1 s"


def test_a_locked_store_denies_counts_nothing_and_recovers(govern, store_url):
    create(store_url)
    governor = govern(LIMIT, CHECKS, store=store_url, store_timeout=1)
    with locked(store_url):
        assert "the store" in cause(refund, "A1", 100)
    governor.keeper.ledger.storage.timeout = 30  # A busy machine may need more than a second.
    assert refund("A1", 100) == "refunded"


def test_the_event_loop_runs_while_a_call_waits_for_the_store(govern, store_url):
    create(store_url)
    govern(LIMIT, CHECKS, store=store_url, store_timeout=30)

    @governed_tool(name="refund")
    async def pay(amount):
        return "refunded"

    async def run():
        with locked(store_url):
            call = asyncio.create_task(pay(5))
            await asyncio.sleep(0.1)
            assert not call.done()
        return await call

    assert asyncio.run(run()) == "refunded"


def test_no_statement_runs_on_the_event_loops_thread(govern):
    reviews, threads = govern(POLICY + AFTER_READ).reviews, set()

    async def work(amount=0):
        return "ran"

    def note(*_):
        threads.add(threading.current_thread())

    async def run():
        with pytest.raises(GovernanceDenied):
            await governed_tool(work, name="refund")(250)
        async with governance("alice", session="one"):
            await governed_tool(work, name="read")()
            await governed_tool(work, name="send")()
        return await reviews.pending_async(by=MARIA)

    # Waiting for a worker would block the loop as surely as the statement itself.
    storage = reviews._keeper.ledger.storage
    within = storage.within
    storage.within = lambda *args: note() or within(*args)
    assert len(asyncio.run(run())) == 1
    assert threads and threading.current_thread() not in threads


def test_work_that_ends_after_its_deadline_is_undone(store_url):
    create(store_url)
    insert = schema.arguments.insert().values(review="r", shown={}, expires=2**62)
    with pytest.raises(StoreError, match="timed out"):
        Database(store_url).run(lambda tx: tx.connection.execute(insert), locks=["x"], deadline=1e-9)
    assert rows(store_url, schema.arguments) == 0


def test_a_read_only_store_denies_and_spends_no_approval(govern, store_url):
    governor = govern(POLICY, store=store_url)
    governor.reviews.approve(hold(refund, "A1", 250), by=MARIA)
    governor.close()
    if file := location.sqlite_file(store_url):
        with file.open("r+b") as opened:  # File modes would not stop root. This header byte stops anyone.
            opened.seek(18)
            opened.write(b"\3")
    else:
        store_url += "%20-cdefault_transaction_read_only%3Don"
    governor = govern(POLICY + LIMIT.replace("100", "1000"), CHECKS, store=store_url)
    for check in (governor.verify, governor.warm):
        with pytest.raises(StoreError, match="read-only") as raised:
            check()
        assert str(raised.value).endswith(str(file or "read-only"))
    assert cause(refund, "A1", 250) == cause(refund, "A1", 5) == "denied: the store is read-only"


def test_a_result_is_withheld_if_its_return_cannot_be_recorded(govern, store_url):
    create(store_url)
    govern(AFTER_READ, store=store_url)

    @governed_tool(name="read")
    def breaks_the_store():
        with connected(store_url) as connection:
            schema.sessions.drop(connection)

    with governance("alice", session="one"):
        assert cause(breaks_the_store).endswith("(the tool has run)")


def test_a_connection_that_the_server_dropped_is_replaced(govern, postgres):
    with empty_schema(postgres) as url:
        govern(LIMIT, CHECKS, store=url)
        refund("A1", 50)
        with connected(url) as connection:
            others = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()"
            end = f"SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE {others}"
            assert connection.scalar(sa.text(end))
        assert refund("A1", 50) == "refunded"
        assert not plain_denial(refund, "A1", 1).errors


def test_a_file_that_is_no_database_or_cannot_be_made(govern, tmp_path):
    (tmp_path / "text").write_text("not a database " * 100)
    for path, why in (
        ("text", "is not a database"),
        ("text/store.db", "cannot be used"),
        (".", "cannot be opened"),
    ):
        govern(POLICY, store=f"sqlite:///{tmp_path}/{path}")
        assert why in cause(refund, "A1", 250)


@pytest.mark.parametrize("url", ["", "store.db", "sqlite://", "sqlite:///:memory:", "sqlite:///a?mode=ro", "mysql://u:canary@h/d"])  # fmt: skip
def test_a_bad_url_is_refused_at_once(govern, url):
    with pytest.raises(ValueError, match="a store is") as caught:
        govern(PERMIT, store=url)
    assert "canary" not in str(caught.value)


def test_a_malformed_server_url_denies(govern):
    govern(POLICY, store="postgresql://u:canary@127.0.0.1:port/d")
    assert str(denial(refund, "A1", 250)) == "denied: the store's URL cannot be used: it raised ValueError"


def test_the_default_store_is_private_ignored_by_git_and_stays_put(govern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    govern(POLICY, store=None)
    monkeypatch.chdir(tmp_path / "policies0")
    hold(refund, "A1", 250)
    home = tmp_path / ".parapet"
    assert (home / ".gitignore").read_text() == "*\n"
    assert {os.stat(path).st_mode & 0o077 for path in (home, *home.glob("store.db*"))} == {0}


@pytest.mark.parametrize(
    ("cedar", "is_needed"),
    [
        (POLICY, True),
        (LIMIT, True),
        (TAINT, True),
        (PERMIT, False),
        (LIMIT.replace("forbid", '@mode("shadow") forbid'), False),
    ],
    ids=["review", "budget", "history", "nothing", "shadow"],
)
def test_warming_tries_the_store_if_the_policies_need_it(govern, down, cedar, is_needed):
    governor = govern(cedar, CHECKS, store=down)
    with pytest.raises(StoreError, match="unreachable") if is_needed else contextlib.nullcontext():
        governor.warm()


def test_verifying_leaves_nothing_behind(govern, store_url, tmp_path):
    govern(POLICY, store=store_url).verify()
    assert [rows(store_url, table) for table in schema.TABLES if table is not schema.about] == [0] * 4
    govern(TAINT, store=None).warm()  # These sessions may all be in memory.
    assert not (tmp_path / ".parapet").exists()


def test_a_user_who_owns_no_table_works_and_verifying_notices_a_missing_right(govern, postgres):
    role = f"parapet_{secrets.token_hex(8)}"
    with empty_schema(postgres) as url:
        create(url)
        with connected(url) as connection:
            name = connection.scalar(sa.text("SELECT current_schema()"))
            connection.exec_driver_sql(
                f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA {name} TO {role};"
                f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {role}"
            )
        governor = govern(POLICY, store=f"{url}%20-crole%3D{role}")
        governor.verify()
        assert [hold(refund, "A1", 250)] == [review.id for review in governor.reviews.pending(by=MARIA)]
        with connected(url) as connection:
            connection.exec_driver_sql(f"REVOKE UPDATE ON parapet_reviews FROM {role}")
        with pytest.raises(StoreError, match="does not grant"):
            governor.verify()
    with connected(postgres) as connection:
        connection.exec_driver_sql(f"DROP ROLE {role}")


def test_work_that_its_caller_has_given_up_on_is_not_done_late(govern, store_url):
    create(store_url)
    storage = govern(POLICY, store=store_url, store_timeout=30).reviews._keeper.ledger.storage
    database, insert = (
        storage.database(),
        schema.arguments.insert().values(review="r", shown={}, expires=2**62),
    )
    given_up, ended = threading.Event(), threading.Event()

    def late():
        try:
            given_up.wait(30)
            database.run(lambda tx: tx.connection.execute(insert), locks=["x"])
        finally:
            ended.set()

    with pytest.raises(StoreError, match="timed out"):
        storage.within(late, time.monotonic() + 0.2)
    given_up.set()
    assert ended.wait(30)
    assert rows(store_url, schema.arguments) == 0


def test_a_wait_for_a_connection_ends_at_the_callers_deadline(store_url):
    database, holders = Database(store_url, timeout=600), 1 if store_url.startswith("sqlite") else 15
    database.review_key()
    holding, done = threading.Barrier(holders + 1), threading.Event()
    with ThreadPoolExecutor(holders) as pool:
        for _ in range(holders):
            pool.submit(database.run, lambda _: (holding.wait(30), done.wait(30)))
        holding.wait(30)
        try:
            with pytest.raises(StoreError, match="busy"):
                database.run(lambda _: None, deadline=time.monotonic() + 0.05)
        finally:
            done.set()
