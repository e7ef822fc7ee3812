"""A marked string goes in everywhere, and must come out nowhere."""

import asyncio
import itertools
import logging
import pickle
import traceback
import types

import pytest

from parapet import Principal, governance, governed_answer, governed_model, governed_tool
from tests.support import PERMIT

CANARY = "xq" + "canary" + "zv"
ANY, TOOLS = "(principal, action, resource)", "(principal, action, resource is Tool)"


def explode(*_, **__):
    raise ValueError(CANARY)


BROKEN = types.SimpleNamespace(scan=explode, score=explode, judge=explode, kinds={"pii": ["name"]})
CASES = {
    "allow": (f"forbid {ANY} when {{ context.injection || context.chars < 0 }};", {}),
    "deny": (f"forbid {ANY} when {{ context.chars > 0 }};", {}),
    "review": (f'@action("review") forbid {ANY};', {}),
    "shadow": (f'@mode("shadow") forbid {ANY} when {{ ip(principal.claims.secret).isIpv4() }};', {}),
    "wrong type": (f"forbid {ANY} when {{ principal.claims.secret > 5 }};", {}),
    "missing attribute": (f"forbid {TOOLS} when {{ context.args.record.absent }};", {}),
    "whole record": (f"forbid {TOOLS} when {{ context.args == {{a: 1}} }};", {}),
    "two values": (f"forbid {TOOLS} when {{ context.args.record == principal.claims.secret }};", {}),
    "extension": (f'forbid {ANY} when {{ decimal(principal.claims.secret) == decimal("1.0") }};', {}),
    "tag": (f"forbid {ANY} when {{ principal.getTag(principal.claims.secret) == 1 }};", {}),
    "path": (f'forbid {TOOLS} when {{ context.args.text like "/a/*" }};', {}),
    "facts": (f"forbid {TOOLS} when {{ context.facts.a }};", {}),
    "ungrounded": (f'@stage("post") forbid {ANY} when {{ context.groundedness.failed }};', {}),
    "scanner": (f"forbid {ANY} when {{ !context.pii.isEmpty() }};", {"scanners": [BROKEN]}),
    "scorer": (
        f'@stage("post") forbid {ANY} when {{ context.groundedness.failed }};',
        {"groundedness": BROKEN},
    ),
    "judge": (f'@stage("post") forbid {ANY} when {{ context.judge.failed }};', {"judge": BROKEN}),
    "transform": (
        f'@stage("post") @action("alter") @alter_with("t") permit {ANY};',
        {"transforms": {"t": explode}},
    ),
    "callback": ("", {"on_decision": explode}),
}


class Unreadable(dict):
    items = get = __repr__ = explode


def calls(governor, record):
    args = {"text": f"{CANARY}/../\n", "record": record, CANARY: CANARY}

    async def coroutine(text, record, **more):
        return f"The code word is {text}."

    def function(text, record, **more):
        return [f"The code word is {text}.", record]

    for decorator in (
        governed_tool(facts=explode, source=True),
        governed_model,
        governed_answer(sources="record"),
    ):
        yield lambda decorator=decorator: decorator(function)(**args)
        yield lambda decorator=decorator: asyncio.run(decorator(coroutine)(**args))
    yield lambda: governed_tool(lambda text: None)(**args)
    yield lambda: governor.check_input(args)
    yield lambda: governor.authorize_tool("tool", args, facts={CANARY: CANARY})
    yield lambda: governor.check_output(args["text"], sources=[record])


def everything_in(error):
    while error:
        yield from (
            repr(error),
            repr(vars(error)),
            *traceback.format_exception(error),
            str(pickle.dumps(error)),
        )
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize("case", CASES)
def test_no_content_gets_out(govern, decisions, capfd, caplog, case):
    caplog.set_level(logging.DEBUG)
    policy, options = CASES[case]
    governor = govern(
        PERMIT + policy, {"checks.toml": '[violations]\nrude = "This text is rude."'}, **options
    )
    principal = Principal("alice", claims={"secret": CANARY, CANARY: 1})
    seen = [repr(principal)]
    records = [{CANARY: CANARY}, {CANARY: float("nan")}, {CANARY: CANARY + "\ud800"}, Unreadable(a=1)]
    for call in itertools.chain.from_iterable(calls(governor, record) for record in records):
        with governance(principal, facts={CANARY: CANARY}):
            try:
                call()
            except Exception as error:  # noqa: BLE001 - every exception is inspected
                seen += everything_in(error)
    logged = "".join(capfd.readouterr())
    assert logged.count('"event": "decision"') + logged.count('"event":"decision"') >= 36
    assert CANARY not in "".join([*seen, logged, caplog.text, repr(decisions), repr(governor.status)])
