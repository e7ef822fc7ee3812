"""How fast a real server process stores decisions, and answers searches over a million of them.

    python -m tests.benchmarks.control_plane [--rows N] [--store URL | --postgres] [--burst] [--outage]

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
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from parapet import Governor, Principal
from parapet.control.bundle import sign
from parapet.control.http import Http
from parapet.control.keys import load_private, load_public, write_pair
from parapet.control.link import Link
from parapet.control.protocol import MAX_BATCH_EVENTS, Receipt
from parapet.server.plane import ControlPlane
from tests.support import postgres
from tests.support.console import Visit, beat, hold
from tests.support.fleet import POLICY, Fleet, event, new_key, server_process

AGENTS, TENANTS, TOOLS, USERS = 10, 10, 20, 10_000
SERVICE = 'User::"t0/service"'
FILTERS = {
    "none": {},
    "one hour": {"window": "1h"},
    "one day": {"window": "24h"},
    "one week": {"window": "7d"},
    "denials": {"effect": "deny"},
    "a policy": {"policy": "rule-2"},
    "an agent and a tool": {"agent": "agent-3", "resource": 'Tool::"tool_0"'},
    "a rare mix": {"agent": "agent-3", "resource": 'Tool::"tool_19"', "effect": "review", "tenant": "t9"},
    "a user": {"principal": 'User::"t7/user7"'},
    "the busiest principal": {"principal": SERVICE},
    "that principal, denials": {"principal": SERVICE, "effect": "deny"},
    "that principal, a tool": {"principal": SERVICE, "resource": 'Tool::"tool_19"'},
    "that principal, no match": {"principal": SERVICE, "tenant": "t1"},
}
PAGES = [("/v1/operator/decisions", "/v1/operator/chart")]
"""The requests that make up one page. Each is given every filter."""


def batches(rows, span):
    """A third of the rows are one service's; the tools' popularity falls off; a tenth are not allowed."""
    rng, start = random.Random(8), datetime.now(UTC) - span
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
                    start + span * n / rows,
                    principal=SERVICE if is_service else f'User::"{tenant}/user{user}"',
                    resource=f'Tool::"tool_{tool}"',
                    context={"stage": "pre", "tenant": tenant, "parameters": ["order_id", "amount"]},
                    decision=effect,
                    policy_ids=[] if effect == "allow" else [f"rule-{tool % 5}"],
                )
            )
        yield len(events), json.dumps({"events": events}).encode()


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def fill(links, process, rows, span):
    seconds, cpu = [], cpu_seconds(process)
    for link, (count, body) in zip(itertools.cycle(links), batches(rows, span)):
        started = time.perf_counter()
        assert link.ask("POST", "/v1/decisions", body, Receipt).stored == count
        seconds.append(time.perf_counter() - started)
    last = seconds[-max(len(seconds) // 10, 1) :]
    print(f"stored {rows / sum(seconds):,.0f} decisions a second", end="; ")
    print(f"{len(last) * MAX_BATCH_EVENTS / sum(last):,.0f} over the last tenth", end="; ")
    print(f"{rows / (cpu_seconds(process) - cpu):,.0f} for each second of the server's CPU", flush=True)


def browse(http, tokens):
    for paths, (who, token) in itertools.product(PAGES, tokens.items()):
        print(f"{' + '.join(paths)}, seeing {who}: median and worst of 5, in ms")
        for name, wanted in FILTERS.items():
            times, query = [], urlencode({"window": "30d", **wanted})
            for _ in range(5):
                started = time.perf_counter()
                for path in paths:
                    reply = http.request("GET", f"{path}?{query}", {"Authorization": f"Bearer {token}"})
                    assert reply.status == 200, reply
                times.append((time.perf_counter() - started) * 1000)
            print(f"  {name:26}{statistics.median(times):6.0f}{max(times):6.0f}")


def console(folder, store, tokens):
    """Whole pages, with 200 reviews waiting and 1,000 processes running."""
    with Fleet(Path(folder), store) as fleet:
        bundle, public = fleet.publish(), Path(folder, "console.pub")
        public.write_bytes(
            fleet.signer.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )
        names = [f"console-{os.urandom(4).hex()}" for _ in range(50)]
        for n, name in enumerate(names * 20):
            fleet.enrol(name, tenant="t0")
            beat(fleet, name, bundle)
            if n < 200:
                hold(fleet, {"order_id": "'A1'", "amount": "249.99"}, who=f"user{n}", tenant="t0", agent=name)
    rare = {**FILTERS["a rare mix"], "tenant": "t0", "principal": SERVICE}
    filters = {**FILTERS, "that principal, a rare mix": rare}
    pages = {name: f"decisions?{urlencode({'window': '30d', **each})}" for name, each in filters.items()}
    pages |= {"one year": "decisions?window=1y", "the inbox": "reviews", "the fleet": "fleet"}
    with server_process(folder, "--store", store, "--public-key", public) as (process, url):
        for who, token in tokens.items():
            print(f"the console, seeing {who}: median and worst of 5, and the server's mean CPU, in ms")
            visit = Visit(url)
            visit.sign_in(token)
            for name, page in pages.items():
                times, cpu = [], cpu_seconds(process)
                for _ in range(5):
                    started = time.perf_counter()
                    assert visit.get(f"/console/{page}").status == 200
                    times.append((time.perf_counter() - started) * 1000)
                cpu = (cpu_seconds(process) - cpu) * 1000 / len(times)
                print(f"  {name:26}{statistics.median(times):6.0f}{max(times):6.0f}{cpu:6.0f}", flush=True)


def outage(folder):
    """An allowed tool call, a thousand a second, with no control plane, with one, and after it is killed."""

    def measure(name, governor):
        times = []
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
            for _ in range(500):
                for _ in range(10):
                    started = time.perf_counter()
                    governor.authorize_tool("refund", {"amount": 5}, principal="alice")
                    times.append((time.perf_counter() - started) * 1e6)
                time.sleep(0.01)
        print(f"  {name:26}{statistics.median(times):6.0f}{statistics.quantiles(times, n=100)[98]:6.0f}")

    private, public = write_pair(f"{folder}/policy")
    store, key = f"sqlite:///{folder}/outage.db", new_key()
    bundle = sign({"main.cedar": POLICY}, [load_private(private)])
    with (
        contextlib.closing(ControlPlane(store, public_keys=[load_public(public)])) as plane,
        server_process(folder, "--store", store, "--public-key", public) as (process, url),
    ):
        plane.agents.enrol("agent", key.public_key())
        token = plane.operators.issue(Principal("ci"), publishes=True)
        plane.bundles.publish(bundle.envelope, plane.operators.authenticate(token))
        print("an allowed tool call: median and 99th percentile, in microseconds")
        measure("no control plane", Governor(lambda: bundle.files, "memory"))
        governor = Governor.from_control_plane(
            url, key=key, public_keys=public, cache=folder, poll_interval=1
        )
        measure("server up", governor)
        process.kill()
        measure("server killed", governor)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="0 searches a store that is filled")
    parser.add_argument("--store", help="default: a temporary SQLite file")
    parser.add_argument("--postgres", action="store_true", help="use a temporary PostgreSQL server")
    parser.add_argument("--burst", action="store_true", help="date the rows over 5 minutes, not 29 days")
    parser.add_argument("--outage", action="store_true", help="time an agent's calls instead")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        if args.outage:
            outage(folder)
            return
        store = args.store or f"sqlite:///{folder}/control-plane.db"
        if args.postgres:
            store = stack.enter_context(postgres.empty_schema(stack.enter_context(postgres.server())))
        plane = stack.enter_context(contextlib.closing(ControlPlane(store)))
        process, url = stack.enter_context(server_process(folder, "--store", store))
        http, keys = Http(url, timeout=60), [new_key() for _ in range(AGENTS)]
        if args.rows:
            for number, key in enumerate(keys):
                plane.agents.enrol(f"agent-{number}", key.public_key())
            span = timedelta(minutes=5) if args.burst else timedelta(days=29)
            fill([Link(http, key) for key in keys], process, args.rows, span)
        tokens = {
            "every tenant": plane.operators.issue(
                Principal("bob", tenant="t0", roles="manager"), all_tenants=True
            ),
            "the largest tenant": plane.operators.issue(Principal("bob", tenant="t0", roles="manager")),
        }
        browse(http, tokens)
        console(folder, store, tokens)


if __name__ == "__main__":
    main()
