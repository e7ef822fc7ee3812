"""Signals, time limits, greenlets, Trio and a locked store, each on the real thing."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa
import trio
from celery.exceptions import SoftTimeLimitExceeded

from parapet import (
    GovernanceDenied,
    GovernanceReviewRequired,
    governance,
    governed_answer,
    governed_model,
    governed_tool,
)
from tests.support import CARD, PERMIT, forbid_tool

ROOT = Path(__file__).parents[2]
REVIEW = (
    PERMIT
    + '@action("review") forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };'
)
BUDGET = {"checks.toml": '[budgets.n]\ntool = "tool"\nwindow = "1h"'}

# A program whose call waits inside a part of the gate, for the test to interrupt.
STUCK = """
import sys, time, parapet

def stuck(*_):
    print("stuck", flush=True)
    time.sleep(60)

parapet.configure(POLICIES, log_decisions=False, on_decision=stuck if WHERE == "callback" else None)

@parapet.governed_tool(facts=lambda: stuck() if WHERE == "facts" else {"bad": False})
def tool():
    print("ran", flush=True)

def call():
    with parapet.governance("alice"):
        tool()
"""


@pytest.fixture(params=["facts", "callback"])
def stuck(request, folder):
    return f"POLICIES, WHERE = {str(folder(forbid_tool('context.facts.bad')))!r}, {request.param!r}" + STUCK


@contextlib.contextmanager
def python(cwd, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "C_FORCE_ROOT": "1"}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=cwd,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_sigterm_handler_ends_the_process(stuck, tmp_path):
    program = stuck + "import signal; signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); call()"
    with python(tmp_path, "-c", program) as process:
        assert process.stdout.readline() == "stuck\n"
        process.terminate()
        assert (process.wait(30), process.stdout.read()) == (7, "")


def test_a_gevent_timeout_goes_on(stuck, tmp_path):
    """The process is patched late, and has worker greenlets, as under `gunicorn --preload`."""
    patch = """
import gevent.monkey; gevent.monkey.patch_all()
from parapet.gate import workers; workers.checks.submit(int).result()
"""
    program = stuck + patch + "try:\n with gevent.Timeout(0.5): call()\nexcept gevent.Timeout: sys.exit(7)"
    with python(tmp_path, "-c", program) as process:
        assert process.wait(30) == 7
        assert "ran" not in process.stdout.read()


def test_celerys_soft_time_limit_goes_on(stuck, tmp_path):
    (tmp_path / "jobs.py").write_text(
        stuck
        + """
import celery
app = celery.Celery("jobs", broker="memory://")

@app.task(soft_time_limit=1)
def job():
    try:
        call()
    except Exception as error:
        print(type(error).__name__, flush=True)

app.conf.worker_redirect_stdouts = False
celery.signals.worker_ready.connect(lambda **_: job.delay(), weak=False)
"""
    )
    with python(tmp_path, "-m", "celery", "-q", "-A", "jobs", "worker", "-c", "1") as process:
        said = (line.strip() for line in process.stdout)
        assert list(itertools.islice(filter(None, said), 2)) == ["stuck", "SoftTimeLimitExceeded"]


@pytest.mark.parametrize("kind", [SystemExit, SoftTimeLimitExceeded])
def test_an_interruption_goes_on_from_every_function_of_a_turn(govern, kind):
    files = {path.name: path.read_text() for path in (ROOT / "policies").glob("*.cedar")}
    shadow = '@mode("shadow") forbid (principal, action, resource is Tool) when { context.facts.bad };'
    governor = govern(forbid_tool("context.usage.n > 99999") + shadow, files | BUDGET)
    governor.add_sink(lambda event: None)
    ran = []

    @governed_tool(source=True, facts=lambda: {"bad": False})
    def tool(order):
        ran.append(True)
        return {"status": "shipped"}

    @governed_answer
    def turn():
        ask([{"role": "user", "content": f"Charge {CARD}."}])
        tool({"id": ["A1"]})
        return "Order B77 costs $912."

    def run(target):
        """Interrupts the first entry to `target`. Returns all that were entered."""
        entered, error = {}, kind()

        def trace(frame, *_):
            code = frame.f_code
            # A generator is also entered to be closed, where Python itself drops what is raised.
            if code.co_filename.startswith(str(ROOT / "parapet")) and not code.co_flags & 0x20:
                entered[code] = None
                if code is target:
                    error.ran = len(ran)
                    raise error

        with governance("alice"), pytest.raises((kind, GovernanceDenied)) as caught:
            sys.settrace(trace)
            try:
                turn()
            finally:
                sys.settrace(None)
        assert target not in entered or (caught.value is error and error.ran == len(ran)), target
        return entered

    ask = governed_model(lambda messages: None, name="model")
    run(None)
    functions = run(None)
    assert len(functions) > 100
    for function in functions:
        run(function)


def test_held_calls_under_gunicorn_with_gevent_and_preload(folder, tmp_path):
    budget = {"checks.toml": '[budgets.n]\ntool = "refund"\nwindow = "1h"'}
    policies = folder(REVIEW + forbid_tool("context.usage.n > 999", "refund"), budget)
    (tmp_path / "shop.py").write_text(f"""
import parapet
parapet.configure({str(policies)!r}, log_decisions=False).warm()
refund = parapet.governed_tool(lambda amount: None, name="refund")

def app(environ, start):
    try:
        with parapet.governance("alice"):
            refund(int(environ["QUERY_STRING"]))
    except parapet.GovernanceDenied as denied:
        start("200 OK", [])
        return [denied.decision.effect.encode()]
""")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["-k", "gevent", "--preload", "-b", f"fd://{listener.fileno()}", "shop:app"]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/?"

        def get(amount):
            with urllib.request.urlopen(f"{url}{amount}", timeout=30) as response:
                return response.read()

        with (
            python(tmp_path, "-m", "gunicorn", *options, pass_fds=[listener.fileno()]),
            ThreadPoolExecutor(8) as pool,
        ):
            assert set(pool.map(get, range(501, 517))) == {b"review"}


def test_greenlets_share_no_transaction_of_a_store_that_was_opened_before_the_fork(folder, tmp_path):
    program = f"""
import os, parapet
governor = parapet.configure({str(folder(forbid_tool("context.usage.n > 5"), BUDGET))!r}, log_decisions=False)
governor.warm()
if os.fork() == 0:
    import gevent.monkey; gevent.monkey.patch_all()
    calls = [gevent.spawn(governor.authorize_tool, "tool", principal="a", raise_on_deny=False) for _ in range(8)]
    print(sum(call.get().allowed for call in calls), [error for call in calls for error in call.get().errors], flush=True)
    os._exit(0)
os.wait()
"""
    with python(tmp_path, "-c", program) as process:
        assert process.stdout.readline() == "5 []\n"


def test_the_async_gates_and_facts_under_trio(govern):
    grounded = '@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };'
    governor = govern(REVIEW + forbid_tool("context.facts.bad") + grounded)

    async def facts(seconds):
        await trio.sleep(seconds)
        return {"bad": False}

    @governed_tool(facts=[facts, lambda: {"plain": True}])
    async def tool(seconds):
        return "ran"

    @governed_tool
    async def refund(amount):
        return "ran"

    @governed_answer
    async def answer():
        yield "Hello."

    async def main():
        async with governance("alice"):
            assert await tool(0) == "ran"
            with (
                mock.patch.object(governor.keeper.gatherer, "seconds", 0.02),
                pytest.raises(GovernanceDenied, match="a facts function timed out"),
            ):
                await tool(60)
            with trio.move_on_after(0.01) as scope:
                await tool(60)
            assert scope.cancelled_caught
            assert [item async for item in answer()] == ["Hello."]
            with pytest.raises(GovernanceReviewRequired) as held:
                await refund(500)
            assert await governor.reviews.wait_async(held.value.review_id, 0.03) == "pending"

    trio.run(main)


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def test_a_locked_store_holds_up_nothing_else(govern, alice, tmp_path):
    grounded = '@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };'
    counted = "forbid (principal, action, resource is Model) when { context.session.model_calls > 9 || context.injection };"
    governor = govern(forbid_tool("context.usage.n > 999") + grounded + counted, BUDGET, store_timeout=60)
    governor.warm()

    async def main():
        with locked(tmp_path / "store.db"):
            calls = [asyncio.create_task(governor.authorize_tool_async("tool")) for _ in range(100)]
            await asyncio.sleep(0)
            with governance("bob", session=True):
                await governor.check_input_async("word " * 10_000)
                await governor.check_output_async("Hello.")
            assert not any(call.done() for call in calls)
        assert all(decision.allowed for decision in await asyncio.gather(*calls))

    asyncio.run(main())


@pytest.mark.parametrize("session", [None, True], ids=["for a thread", "for the block's history"])
def test_time_in_a_queue_counts_toward_the_store_timeout(govern, tmp_path, session):
    """The store is freed once the first calls have given up. Those queued behind them must have given up too."""
    rule = "context.usage.n > 999" + (" || context.session.tool_calls > 999" if session else "")
    governor = govern(forbid_tool(rule), BUDGET, store_timeout=1)
    governor.warm()

    async def main():
        with governance("alice", session=session), locked(tmp_path / "store.db"):
            calls = [
                asyncio.create_task(governor.authorize_tool_async("tool", raise_on_deny=False))
                for _ in range(300)
            ]
            await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.sleep(1)
        return await asyncio.gather(*calls)

    assert all("store" in decision.reason for decision in asyncio.run(main()))


def test_a_locked_store_holds_up_no_other_greenlet(folder, tmp_path):
    program = f"""
import gevent.monkey; gevent.monkey.patch_all()
import sqlite3, parapet
policies = {str(folder(forbid_tool("context.usage.n > 5"), BUDGET))!r}
governor = parapet.configure(policies, store="sqlite:///own.db", store_timeout=30, log_decisions=False)
governor.warm()
other = sqlite3.connect("own.db", isolation_level=None)
other.execute("BEGIN IMMEDIATE")
gevent.spawn_later(0.3, other.close)
print(governor.authorize_tool("tool", principal="a", raise_on_deny=False).effect, flush=True)
"""
    with python(tmp_path, "-c", program) as process:
        assert process.stdout.readline() == "allow\n"


def test_a_call_that_is_cut_off_at_a_locked_store_is_audited_and_spends_nothing(govern, alice, tmp_path):
    governor = govern(forbid_tool("context.usage.n > 2"), BUDGET, store_timeout=30)
    governor.warm()
    governor.authorize_tool("tool")
    governor.add_sink((events := []).append)
    before = signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
    caller, engine = threading.get_ident(), governor.keeper.ledger.storage.database()._backend._engine
    # The call is interrupted once it has found the store locked.
    sa.event.listen(engine, "handle_error", lambda _: signal.pthread_kill(caller, signal.SIGUSR1), once=True)
    try:
        with locked(tmp_path / "store.db"), pytest.raises(SystemExit):
            governor.authorize_tool("tool")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert [(each["decision"], "interrupted" in each["reason"]) for each in events] == [("deny", True)]
    assert [governor.authorize_tool("tool", raise_on_deny=False).allowed for _ in "12"] == [True, False]
