"""Calls from threads and tasks, by many principals, while policies reload. Exits with 1 on any fault.

python -m tests.benchmarks.load [--calls 1000000] [--principals 10000]

Each generation has its own limit, suspended role and @ids, so a decision shows which policies made it.
Memory is read from /proc, so this runs on Linux.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from pathlib import Path

from parapet import GovernanceDenied, Governor, PolicyError, Principal, governance, governed_tool

THREADS, LOOPS, TASKS_PER_LOOP = 4, 2, 16
TEAMS, SAMPLES, MAX_GROWTH_MB = 5, 10, 5
BAD = (
    "forbid (",
    "",
    "forbid (principal, action, resource) when { context.no_such_key };",
    '@id("twice") permit (principal, action, resource);' * 2,
)

trace = ContextVar("trace")
"""What one call left behind: its audit lines, its decisions and its runs."""


def limit(generation):
    return 20 + generation * 13 % 60


def forbids(generation):
    rule = "@id({}) forbid (principal, action, resource is Tool) when {{ {} }};\n"
    conditions = {
        "cap": f"context.args.amount > {limit(generation)}",
        "team": f'principal in Role::"team{generation % TEAMS}"',
        "owner": "context.facts.owner != principal.id || context.args.tenant != principal.tenant",
    }
    return "".join(rule.format(f'"{name}-{generation}"', when) for name, when in conditions.items())


def expected_forbids(generation, principal, amount, owner):
    applies = {
        "cap": amount > limit(generation),
        "team": f"team{generation % TEAMS}" in principal.roles,
        "owner": owner is not principal,
    }
    return [f"{name}-{generation}" for name, holds in applies.items() if holds]


def owner_of(user):
    return {"owner": user}


async def owner_of_async(user):
    await asyncio.sleep(0)
    return {"owner": user}


@governed_tool(facts=owner_of)
def pay(amount, user, tenant):
    trace.get()["runs"].append(amount)


async def _pay_async(amount, user, tenant):
    await asyncio.sleep(0)
    trace.get()["runs"].append(amount)


pay_async = governed_tool(_pay_async, name="pay", facts=owner_of_async)
pay_by_worker = governed_tool(_pay_async, name="pay", facts=owner_of)  # Its facts leave the event loop.


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


class Load:
    def __init__(self, folder, calls, principals):
        self.folder, self.calls, self.numbers = folder, calls, itertools.count()
        self.principals = [  # Each id stands in four tenants.
            Principal(f"user{n // 4}", tenant=f"tenant{n % 4}", roles=[f"team{n % TEAMS}"])
            for n in range(principals)
        ]
        self.faults, self.memory, self.reloads = set(), {}, Counter()
        self.reloaded = threading.Semaphore(0)
        (folder / "a.cedar").write_text("permit (principal, action, resource);")
        (folder / "b.cedar").write_text(forbids(1))
        self.governor = Governor.from_policy_dir(
            folder, on_decision=lambda decision, *_: trace.get()["decisions"].append(decision)
        )

    def require(self, condition, fault):
        if not condition:
            self.faults.add(fault)

    def write(self, text):
        """Stands in for stderr, where the audit lines go."""
        for event in map(json.loads, text.splitlines()):
            if event["event"] == "decision" and trace.get(None):
                trace.get()["lines"].append(event)
            else:
                self.require(event["event"] == "policy_reload_failed", f"a stray {event['event']} event")

    def turns(self):
        while (number := next(self.numbers)) < self.calls:
            if (number + 1) % (self.calls // SAMPLES) == 0:
                self.memory[number + 1] = resident_mb()
                self.reloaded.acquire(timeout=60)  # So that even the shortest run meets reloads.
            yield self.principals[number * 7919 % len(self.principals)]

    @contextlib.contextmanager
    def checked(self, principal, rng, seen):
        """Yields the arguments of one call, and checks all that the call left behind."""
        owner = principal if rng.random() < 0.9 else rng.choice(self.principals)
        amount, oldest = rng.randrange(10_000) / 100, self.governor.status.generation
        trace.set(left := {"lines": [], "decisions": [], "runs": []})
        with governance(principal, governor=self.governor), contextlib.suppress(GovernanceDenied):
            yield amount, owner.id, owner.tenant
        if len(left["lines"]) != 1 or len(left["decisions"]) != 1:
            self.faults.add("a call without exactly one audit record")
            return
        [line], [decision] = left["lines"], left["decisions"]
        generation = decision.policy_generation
        names = expected_forbids(generation, principal, amount, owner)
        effect = "deny" if names else "allow"
        self.require((decision.effect, decision.errors) == (effect, ()), "a wrong decision")
        self.require(left["runs"] == ([] if names else [amount]), "a tool ran, or did not, wrongly")
        self.require(generation >= oldest, "a decision by a generation that had been replaced")
        self.require(line["principal"] == f'User::"{principal.tenant}/{principal.id}"', "a mixed principal")
        logged = (line["decision"], line["policy_generation"], line["policy_ids"])
        self.require(logged == (effect, generation, names), "a wrong audit record")
        seen[effect] += 1

    def in_thread(self, seed):
        rng, seen = random.Random(seed), Counter()
        for principal in self.turns():
            with self.checked(principal, rng, seen) as arguments:
                pay(*arguments)
        return seen

    async def in_task(self, seed):
        rng, seen = random.Random(seed), Counter()
        for principal in self.turns():
            with self.checked(principal, rng, seen) as arguments:
                await asyncio.sleep(0)
                await (pay_async if rng.random() < 0.95 else pay_by_worker)(*arguments)
        return Counter(seen, tasks=seen.total())

    async def in_loop(self, seed):
        tasks = [self.in_task(f"{seed}/{number}") for number in range(TASKS_PER_LOOP)]
        return sum(await asyncio.gather(*tasks), Counter())

    def reload(self, is_good):
        """A bad folder still holds the permit, so loading a part of it would allow everything."""
        generation = self.governor.status.generation + is_good
        bad = BAD[self.reloads["bad"] % len(BAD)]
        (self.folder / "b.cedar").write_text(forbids(generation) if is_good else bad)
        with contextlib.suppress(PolicyError):
            self.governor.reload()
        self.require(self.governor.status.generation == generation, "a reload with the wrong outcome")
        self.reloads["good" if is_good else "bad"] += 1
        self.reloaded.release()

    def run(self):
        with contextlib.redirect_stderr(self), ThreadPoolExecutor(THREADS + LOOPS) as pool:
            callers = [pool.submit(asyncio.run, self.in_loop(seed)) for seed in range(LOOPS)]
            callers += [pool.submit(self.in_thread, seed) for seed in range(THREADS)]
            while wait(callers, timeout=0.01).not_done:
                self.reload(is_good=self.reloads.total() % 2 == 0)
        seen = sum((caller.result() for caller in callers), Counter())
        self.require(seen["allow"] + seen["deny"] == self.calls, "calls went unchecked")
        return seen


def growth(memory):
    """How far the second half's peak stands above the first half's, in which the caches fill."""
    samples = [memory[calls] for calls in sorted(memory)]
    return max(samples[SAMPLES // 2 :]) - max(samples[: SAMPLES // 2])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--principals", type=int, default=10_000)
    options = parser.parse_args(arguments)
    if options.calls < SAMPLES or options.principals < 1:
        parser.error(f"give at least {SAMPLES} calls and one principal")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        load = Load(Path(folder), options.calls, options.principals)
        seen = load.run()
    load.require(growth(load.memory) <= MAX_GROWTH_MB, f"memory grew by more than {MAX_GROWTH_MB} MB")
    print(f"{seen['allow']:,} allowed and {seen['deny']:,} denied, {seen['tasks']:,} of them from tasks")
    print(
        f"{load.reloads['good']:,} good and {load.reloads['bad']:,} bad reloads in {time.monotonic() - started:.0f} s"
    )
    for calls, megabytes in sorted(load.memory.items()):
        print(f"{calls:>12,} calls {megabytes:7.1f} MB")
    print("\n".join(f"FAULT: {fault}" for fault in sorted(load.faults)) or "No fault")
    return 1 if load.faults else 0


if __name__ == "__main__":
    sys.exit(main())
