"""How fast a real server process stores decisions, and opens the console's pages over a million of them.

    python -m tests.benchmarks.control_plane [--rows N] [--postgres] [--outage]

Signed batches go over HTTP, one at a time. Making them is left out of the time.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

from parapet import Governor
from parapet.control.client import AgentClient, PlaneClient
from parapet.control.protocol import MAX_BATCH_EVENTS, Receipt
from parapet.server.tables import review_owners
from parapet.store import schema
from tests.store.tools import connected
from tests.support import postgres
from tests.support.console import Visit, beat, hold
from tests.support.fleet import POLICY, Fleet, event

AGENTS, TENANTS, TOOLS, USERS, SPAN = 10, 10, 20, 10_000, timedelta(days=29)
RARE = {"agent": "agent-3", "resource": 'Tool::"tool_19"', "effect": "review", "tenant": "t0"}
WAITING = 50_000
SERVICE = 'User::"t0/service"'


def days_ago(days):
    return f"{datetime.now(UTC) - timedelta(days=days):%Y-%m-%dT%H:%M}"


def decisions(**filters):
    return f"decisions?{urlencode({'window': '30d', **filters})}"


PAGES = {
    "Decisions, the default 24 hours": ["decisions"],
    "Decisions, up to a year, under other filters": [
        *(decisions(window=window) for window in ("1h", "7d", "30d", "1y")),
        decisions(effect="deny"),
        decisions(policy="rule-2"),
        decisions(agent="agent-3", resource='Tool::"tool_0"'),
        decisions(**RARE),
        decisions(since=days_ago(20.3), until=days_ago(10.1)),
        decisions(since=days_ago(20.3), until=days_ago(19.4)),
        decisions(principal='User::"t7/user7"'),
    ],
    "Decisions of one principal who made a third of them": [
        decisions(principal=SERVICE, **more)
        for more in ({}, {"effect": "deny"}, {"resource": 'Tool::"tool_19"'}, {"tenant": "t1"}, RARE)
    ],
    "Rules, and one rule's chart": ["rules", "rules?window=30d", "rules/rule?policy=refund-cap&window=30d"],
    "Reviews, with 50,000 waiting": ["reviews"],
    "History, with 10,000 answered": ["history", "history?text=nothing"],
    "Reviews, searched for what none or one has": [
        "reviews?text=nothing",
        "reviews?tool=none",
        "reviews?agent=console-7",
    ],
    "Fleet, with 1,000 processes": ["fleet"],
}


def batches(rows):
    """A third of the rows are one service's; the tools' popularity falls off; a tenth are not allowed."""
    rng, start = random.Random(8), datetime.now(UTC) - SPAN
    weights = list(itertools.accumulate(1 / (rank + 1) for rank in range(TOOLS)))
    for first in range(0, rows, MAX_BATCH_EVENTS):
        events = []
        for n in range(first, min(first + MAX_BATCH_EVENTS, rows)):
            user, is_service = rng.randrange(USERS), rng.random() < 1 / 3
            tenant = "t0" if is_service else f"t{user % TENANTS}"
            (tool,) = rng.choices(range(TOOLS), cum_weights=weights)
            (effect,) = rng.choices(("allow", "deny", "review"), cum_weights=(90, 98, 100))
            events.append(
                event(
                    start + SPAN * n / rows,
                    principal=SERVICE if is_service else f'User::"{tenant}/user{user}"',
                    resource=f'Tool::"tool_{tool}"',
                    context={"stage": "pre", "tenant": tenant, "parameters": ["order_id", "amount"]},
                    decision=effect,
                    policy_ids=[] if effect == "allow" else [f"rule-{tool % 5}"],
                )
            )
        yield len(events), json.dumps({"events": events}).encode()


def timed(function, *args, **kwargs):
    started = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - started


def ingest(fleet, rows, store):
    http, sent = PlaneClient(fleet.url, timeout=60), []
    links = [AgentClient(http, fleet.enrol(f"agent-{number}")) for number in range(AGENTS)]
    for link, (count, body) in zip(itertools.cycle(links), batches(rows)):
        receipt, seconds = timed(link.ask, "POST", "/v1/decisions", body, Receipt)
        assert receipt.stored == count
        sent.append((count, seconds))

    def rate(part):
        counts, seconds = zip(*part, strict=True)
        return f"{sum(counts) / sum(seconds):,.0f}"

    print("\n| Store | Decisions stored a second | Over the last tenth |\n|---|--:|--:|")
    print(f"| {store} | {rate(sent)} | {rate(sent[-max(len(sent) // 10, 1) :])} |", flush=True)
    if size := sum(file.stat().st_size for file in fleet.folder.glob("control-plane.db*")):
        print(f"\n{rows:,} decisions take {size / 1e6:,.0f} MB in SQLite.")


def multiply_reviews(url, times):
    ids = defaultdict(lambda: os.urandom(16).hex())
    with connected(url) as connection:
        for table, key in ((schema.reviews, "id"), (schema.arguments, "review"), (review_owners, "review")):
            rows = connection.execute(table.select()).mappings().all()
            copies = [{**row, key: ids[row[key], n]} for n in range(1, times) for row in rows]
            for n, row in enumerate(copies if table is schema.reviews else ()):
                row |= {"created": row["created"] - 10**9 + n, "requester": f"{n // 50:064x}"}
            connection.execute(table.insert(), copies)
        if connection.dialect.name == "postgresql":  # As autovacuum would have, had they come over time.
            connection.exec_driver_sql("ANALYZE")


def console(fleet):
    """Each figure is the highest among a row's pages, for an approver who sees all tenants and for an intern."""
    bundle, visits = fleet.publish(), []
    for n in range(1000):
        fleet.enrol(name := f"console-{n % 50}", tenant="t0")
        beat(fleet, name, bundle)
        if n < 50:
            hold(fleet, {"order_id": "'A1'", "amount": "249.99"}, who=f"user{n}", tenant="t0", agent=name)
    maria = fleet.operator("maria", roles="manager", tenant="t0")
    for _ in range(10):
        fleet.plane.reviews.answer(maria, hold(fleet, tenant="t0", agent="console-0"), "approved", "Checked")
    multiply_reviews(fleet.store, WAITING // 50)
    for all_tenants, role in ((True, "manager"), (False, "intern")):
        visits.append(Visit(fleet.url))
        visits[-1].sign_in(fleet.token(roles=role, tenant="t0", all_tenants=all_tenants))

    def milliseconds(visit, page):
        reply, seconds = timed(visit.get, f"/console/{page}")
        assert reply.status == 200
        return seconds * 1000

    print("\n| Page | Median of 5 | Worst |\n|---|--:|--:|")
    for name, pages in PAGES.items():
        times = [[milliseconds(visit, page) for _ in range(5)] for visit in visits for page in pages]
        median, worst = max(map(statistics.median, times)), max(map(max, times))
        print(f"| {name} | {median:.0f} ms | {worst:.0f} ms |", flush=True)


def outage(fleet, process):
    """An allowed tool call, a thousand a second, with no control plane, with one, and after it is killed."""

    def measure(name, governor):
        times = []
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
            for _ in range(500):
                for _ in range(10):
                    _, seconds = timed(governor.authorize_tool, "refund", {"amount": 5}, principal="alice")
                    times.append(seconds * 1e6)
                time.sleep(0.01)
        cuts = statistics.quantiles(times, n=100)
        print(f"| {name} | {cuts[49]:.0f} µs | {cuts[98]:.0f} µs |", flush=True)

    fleet.publish()
    (fleet.folder / "main.cedar").write_text(POLICY)
    print("\n| Control plane | Median | 99th percentile |\n|---|--:|--:|")
    measure("None", Governor.from_policy_dir(fleet.folder))
    measure("Running", governor := fleet.govern(poll_interval=1))
    process.kill()
    measure("Killed", governor)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--postgres", action="store_true", help="use a temporary PostgreSQL server")
    parser.add_argument("--outage", action="store_true", help="time an agent's calls instead")
    args = parser.parse_args()
    print(f"Load average: {os.getloadavg()[0]:.1f}")
    with contextlib.ExitStack() as stack:
        folder, store = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if args.postgres:
            store = stack.enter_context(postgres.empty_schema(stack.enter_context(postgres.server())))
        fleet = stack.enter_context(Fleet(folder, store))
        process, fleet.url = fleet.process()
        if args.outage:
            outage(fleet, process)
        else:
            ingest(fleet, args.rows, "PostgreSQL" if args.postgres else "SQLite")
            console(fleet)


if __name__ == "__main__":
    main()
