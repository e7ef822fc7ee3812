"""The cost of a governed call, beside bare cedarpy and whichever peers are installed.

    python -m tests.benchmarks.calls [WORD]

WORD keeps the rows that contain it. Rows take turns in short rounds, so that they share the machine's
noise. Arguments never repeat. Audit lines go to the null device, with one write each.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

import cedarpy
import structlog

from parapet import (
    GovernanceDenied,
    Governor,
    Principal,
    governance,
    governed_answer,
    governed_model,
    governed_tool,
)
from tests.benchmarks.start_up import tables

ROUNDS, ROUND_SECONDS = 10, 0.05
NULL = open(os.devnull, "w", buffering=1)  # noqa: SIM115 - open for the whole run
SCRATCH = tempfile.TemporaryDirectory()
ALICE = Principal("alice", roles=["support"])
PERMIT = 'permit (principal in Role::"support", action, resource);\n'
CONDITIONS = ["{0}.amount > 1000000", "{0}.amount < 1", '{0}.currency == "XTS"', '{0}.order_id like "TEST-*"']
CONDITIONS += [f"{{0}}.amount > {limit}" for limit in range(2_000_000, 7_000_000, 1_000_000)]
MIXED = PERMIT + "".join(
    f'forbid (principal, action == Action::"tool_call", resource == Tool::"refund") when {{ {test} }};\n'
    for test in (
        "context.args.amount > 1000000",
        "context.args.amount < 1",
        'context.args.amount > 2000000 && !(principal in Role::"manager")',
        '!["EUR", "USD", "GBP"].contains(context.args.currency)',
        'context.args.currency == "GBP" && context.args.amount > 500',
        'context.args.order_id like "TEST-*"',
        'context.args.order_id like "*-void"',
        'principal in Role::"suspended"',
        'context.args has attachment && context.args.attachment == ""',
    )
)
MIXED_ROWS = ("`@governed_tool`, 15 calls in a mix", "Bare cedarpy, no audit, 15 calls in a mix")
"""Ten mixed rules, structlog's `TimeStamper` and `JSONRenderer`, and one call of the fifteen denied."""
TEXT_RULES = """
@stage("pre") forbid (principal, action, resource is Model)
when { context.injection || !context.secrets.isEmpty() || context.pii.contains("credit_card") };
@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };
"""
REDACT_RULE = """
@stage("pre") @action("alter") @alter_with("redact") permit (principal, action, resource is Model)
when { context.pii.contains("credit_card") };
"""
SENTENCE = (
    "I ordered two lamps on 3 March and only one has arrived, although the invoice says 84.50 for both. "
)
ORDER = {"order_id": "A1", "status": "shipped", "carrier": "DHL"}
ANSWER = "Order A1 has shipped with DHL."


def forbids(count):
    """Nine rules on `refund`, and the rest spread over other tools."""
    for number in range(count - 1):
        yield ("refund" if number < 9 else f"tool{number // 9}"), CONDITIONS[number % 9]


def cedar(count):
    rule = 'forbid (principal, action == Action::"tool_call", resource == Tool::"{}") when {{ {} }};\n'
    return PERMIT + "".join(rule.format(tool, test.format("context.args")) for tool, test in forbids(count))


def folder(text):
    path = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (path / "rules.cedar").write_text(text)
    return path


def arguments(n):
    return {"order_id": f"A{n}", "amount": 1 + n % 999_983, "currency": "EUR"}


def mix(n):
    """The arguments of fifteen calls, each with whether it is allowed."""
    return [(arguments(15 * n + k), True) for k in range(14)] + [
        (arguments(n) | {"amount": 10**9 + n}, False)
    ]


def mixed_calls(n):
    for given, is_allowed in mix(n):
        try:
            refund(**given)
            assert is_allowed
        except GovernanceDenied:
            assert not is_allowed


def row(n):
    """About 180 bytes as JSON."""
    note = f"Parcel {n * 7919 % 10**6} was left with the neighbour at number {n % 199}."
    stock = {"sku": f"SK-{n * 104_729 % 10**6:06}", "price": n * 31 % 10**5 / 100, "quantity": n % 50}
    return {
        "id": n,
        **stock,
        "active": n % 3 > 0,
        "created": f"2026-{1 + n % 12:02}-{1 + n % 28:02}",
        "note": note,
    }


def tool_turn(n):
    function = {"name": "lookup", "arguments": json.dumps({"order_id": f"A{n}"})}
    call = {"id": f"call_{n}", "type": "function", "function": function}
    return [
        {"role": "user", "content": [{"type": "text", "text": f"{n} {SENTENCE * 2}"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(ORDER | {"order_id": f"A{n}"})},
        {"role": "assistant", "content": f"{SENTENCE * 2}{n}"},
    ]


@governed_tool
def refund(order_id, amount, currency="EUR", attachment=None):
    return None


@governed_tool(name="refund")
async def refund_async(order_id, amount, currency="EUR"):
    return None


@governed_tool(source=True)
def lookup(order_id):
    return ORDER


@governed_model
def ask(messages):
    return ANSWER


@governed_answer
def turn(n):
    answer = ask([{"role": "user", "content": f"{n} {SENTENCE * 41}"}])
    lookup("A1")
    refund(**arguments(n))
    return answer


def awaited(coroutine):
    """Drive a coroutine that never suspends, without timing an event loop."""
    with contextlib.suppress(StopIteration):
        coroutine.send(None)
        raise RuntimeError("the call left the event loop")


def denied(n):
    with contextlib.suppress(GovernanceDenied):
        refund(f"A{n}", 10**9 + n)
        raise RuntimeError("the call was allowed")


@contextlib.contextmanager
def json_structlog(block, first=structlog.processors.add_log_level):
    processors = [first, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors, logger_factory=structlog.WriteLoggerFactory(NULL), cache_logger_on_first_use=True
    )
    with block:
        yield
    structlog.reset_defaults()


def own_rows():
    governors = {count: Governor.from_policy_dir(folder(cedar(count))) for count in (10, 1000, 10_000)}
    ten, texts = governors[10], Governor.from_policy_dir(folder(cedar(10) + TEXT_RULES))
    grant = 'permit (principal == User::"u{}", action, resource == Tool::"refund");\n'
    grants = Governor.from_policy_dir(folder(cedar(10) + "".join(map(grant.format, range(1000)))))
    forbid = "forbid (principal, action, resource is Tool) when {{ {} }};\n".format
    arithmetic, owned, tainted = (
        Governor.from_policy_dir(folder(cedar(9) + forbid(test)))
        for test in (
            "context.args.amount * 2 < 0",
            "context.facts.owner != principal.id",
            'context.session.labels.contains("untrusted")',
        )
    )
    shadow = "".join(f'@mode("shadow") {forbid(f"context.args.amount == {-n}")}' for n in range(1, 101))
    shadowed = Governor.from_policy_dir(folder(cedar(10) + shadow))
    with_facts = governed_tool(refund.__wrapped__, facts=lambda order_id: {"owner": "alice"})
    megabyte, history = "x" * 2**20, [{"role": "user", "content": f"{n} {SENTENCE * 2}"} for n in range(400)]

    def within(governor, **options):
        return lambda: governance(ALICE, governor=governor, **options)

    def call(n):
        refund(**arguments(n))

    def request(n, governor=ten):
        with governance(Principal(f"u{n}", roles=["support"]), governor=governor):
            refund(**arguments(n))

    for count, governor in governors.items():
        yield f"`@governed_tool`, {count:,} policies", within(governor), call
    for count in (10, 10_000):
        yield (
            f"`@governed_tool`, through structlog, {count:,} policies",
            lambda count=count: json_structlog(within(governors[count])()),
            call,
        )
    mixed, stamper = Governor.from_policy_dir(folder(MIXED)), structlog.processors.TimeStamper(fmt="iso")
    yield MIXED_ROWS[0], lambda: json_structlog(within(mixed)(), stamper), mixed_calls
    yield "`@governed_tool`, a fractional amount", within(ten), lambda n: refund(f"A{n}", 1.01 + n / 100)
    yield "`@governed_tool`, async", within(ten), lambda n: awaited(refund_async(**arguments(n)))
    yield (
        "`@governed_tool`, async, through structlog",
        lambda: json_structlog(within(ten)()),
        lambda n: awaited(refund_async(**arguments(n))),
    )
    yield "`@governed_tool`, denied", within(ten), denied
    yield (
        "`@governed_tool`, 1 MB that nothing reads",
        within(ten),
        lambda n: refund(f"A{n}", 5, "EUR", megabyte),
    )
    yield "`@governed_tool`, a rule with arithmetic", within(arithmetic), call
    yield "`@governed_tool`, a rule on a fact", within(owned), lambda n: with_facts(**arguments(n))
    yield "`@governed_tool`, a rule on the session's labels", within(tainted, session=True), call
    yield "`@governed_tool`, 100 shadow policies", within(shadowed), call
    yield "`authorize_tool`", within(ten), lambda n: ten.authorize_tool("refund", arguments(n))
    yield "New principal, block and call", contextlib.nullcontext, request
    for user in range(1000):
        request(user, grants)
    yield "The same, 1,000 per-user grants", contextlib.nullcontext, lambda n: request(n % 1000, grants)

    def whole_turn(n):
        with governance(ALICE, governor=texts):
            turn(n)

    yield "Whole turn", contextlib.nullcontext, whole_turn
    card = {"role": "user", "content": "Charge 4111 1111 1111 1111, please."}
    redacting = Governor.from_policy_dir(folder(cedar(10) + REDACT_RULE))
    for name, governor, earlier in (
        ("200 turns of history (80 KB)", texts, history),
        ("the same history, with a card to redact", redacting, [card, *history]),
        ("a history of 200 turns with tool calls", texts, [m for n in range(200) for m in tool_turn(n)]),
    ):
        yield (
            f"`@governed_model`, {name}",
            within(governor),
            lambda n, earlier=earlier: ask([*earlier, {"role": "user", "content": str(n)}]),
        )
    starter = Governor.from_policy_dir(Path(__file__).parents[2] / "policies")
    yield "`@governed_tool`, the starter policies", within(starter), lambda n: refund(f"A{n}", 1 + n % 100)
    table = [row(n) for n in range(55_000)]
    export = governed_tool(lambda n: table[n % 1000 :], name="export")  # Shifted: no scan is remembered.
    yield "`@governed_tool`, the starter policies, a result of 10 MB of rows", within(starter), export


def cedarpy_rows():
    def entities(user):
        uid, role = {"type": "User", "id": user}, {"type": "Role", "id": "support"}
        return json.dumps([{"uid": uid, "attrs": {}, "parents": [role]}])

    def decide(args, policies, user, known, is_allowed=True):
        uids = {
            "principal": ("User", user),
            "action": ("Action", "tool_call"),
            "resource": ("Tool", "refund"),
        }
        request = {part: {"type": kind, "id": name} for part, (kind, name) in uids.items()}
        assert (
            cedarpy.is_authorized(request | {"context": {"args": args}}, policies, known).allowed
            is is_allowed
        )

    alice = cedarpy.Entities.from_json_str(entities("alice"))
    sets = {count: cedarpy.PolicySet.from_str(cedar(count)) for count in (10, 1000)}
    for count, policies in sets.items():
        yield (
            f"Bare cedarpy, no audit, {count:,} policies",
            contextlib.nullcontext,
            lambda n, p=policies: decide(arguments(n), p, "alice", alice),
        )
    mixed = cedarpy.PolicySet.from_str(MIXED)
    yield (
        MIXED_ROWS[1],
        contextlib.nullcontext,
        lambda n: [decide(given, mixed, "alice", alice, is_allowed) for given, is_allowed in mix(n)],
    )
    yield (
        "Bare cedarpy, new principal",
        contextlib.nullcontext,
        lambda n: decide(arguments(n), sets[10], f"u{n}", entities(f"u{n}")),
    )


def parapetai_rows():
    import parapetai_agent
    from parapetai_agent.content_checks import SCANNERS
    from parapetai_agent.groundedness import score_groundedness

    def load(count):
        guard = 'context has tool_name && context.tool_name == "{}" && context has tool_args && context.tool_args has amount'
        rules = (
            f"forbid (principal, action, resource) when {{ {guard.format(tool)} && {test.format('context.tool_args')} }};"
            for tool, test in forbids(count)
        )
        return parapetai_agent.Governor.from_policy_dir(
            folder("permit (principal, action, resource);" + "\n".join(rules))
        )

    def logged():
        return json_structlog(contextlib.nullcontext())

    with logged():
        peers = {count: load(count) for count in (10, 1000)}
    for count, peer in peers.items():
        yield (
            f"parapetai-agent `authorize_tool`, {count:,} policies",
            logged,
            lambda n, p=peer: p.authorize_tool("refund", arguments(n), roles=["support"]),
        )

    def whole_turn(n):
        prompt, peer = f"{n} {SENTENCE * 41}", peers[10]
        SCANNERS["regex_entities"](prompt, ["US_SSN", "CREDIT_CARD", "AWS_ACCESS_KEY", "EMAIL_ADDRESS"])
        peer.check_input(prompt)
        peer.authorize_tool("lookup", {"order_id": "A1"})
        peer.authorize_tool("refund", arguments(n))
        score_groundedness(ANSWER, json.dumps(ORDER))
        peer.check_output(ANSWER)

    yield "parapetai-agent, whole turn", logged, whole_turn


def toolkit_rows():
    from agentmesh.governance import govern

    rules = [
        {"name": f"r{n}", "condition": f"amount.value > {n}000000", "action": "deny"} for n in range(1, 11)
    ]
    policy = {
        "apiVersion": "governance.toolkit/v1",
        "name": "p",
        "agents": ["*"],
        "default_action": "allow",
        "rules": rules,
    }
    tool = govern(lambda **_: None, policy=json.dumps(policy, indent=1))
    yield (
        "agent-governance-toolkit `govern()`, 10 rules",
        contextlib.nullcontext,
        lambda n: tool(**arguments(n)),
    )


def measure(rows):
    times, numbers = {name: [] for name, *_ in rows}, itertools.count()
    for round in range(ROUNDS + 1):
        for name, block, call in rows:
            with block():
                end = time.perf_counter() + ROUND_SECONDS
                while (start := time.perf_counter()) < end:
                    call(next(numbers))
                    if round:  # The first round warms up.
                        times[name].append((time.perf_counter() - start) * 1e6)
    return times


def start_up():
    lines = cedar(10_000).splitlines(keepends=True)
    unlike = (line.replace(" };", f" && context.args.amount != -{n} }};") for n, line in enumerate(lines))
    folders = {"Nine conditions, repeated": "".join(lines), "No two conditions alike": "".join(unlike)}

    def call(governor, n):
        governor.authorize_tool("refund", arguments(n), principal=ALICE)

    with contextlib.redirect_stderr(NULL):
        return "\n".join(tables({name: folder(text) for name, text in folders.items()}, call))


def main():
    warnings.simplefilter("ignore")
    word = sys.argv[1] if len(sys.argv) > 1 else ""
    footer = "" if word else start_up()
    peers = {"parapetai_agent": parapetai_rows, "agentmesh": toolkit_rows}
    groups = [
        own_rows,
        cedarpy_rows,
        *(rows for module, rows in peers.items() if importlib.util.find_spec(module)),
    ]
    with contextlib.redirect_stderr(NULL):
        times = measure([row for rows in groups for row in rows() if word in row[0]])
    print("| µs per call | p50 | p99 |\n|---|--:|--:|")
    for name, samples in times.items():
        percentiles = statistics.quantiles(samples, n=100, method="inclusive")
        print(f"| {name} | {percentiles[49]:,.0f} | {percentiles[98]:,.0f} |")
    if times.keys() >= set(MIXED_ROWS):
        ours, bare = (statistics.median(times[name]) for name in MIXED_ROWS)
        print(f"\nIn the mix, a whole call is {bare / ours:.2f} times as fast as bare cedarpy.")
    print(f"\n{footer}")


if __name__ == "__main__":
    main()
