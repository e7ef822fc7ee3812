"""Stages, reviews, the decision and its audit event."""

import asyncio
import contextlib
import dataclasses
import io
import itertools
import json
import pickle
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
import structlog

import parapet
from parapet import Decision, GovernanceReviewRequired, Governor, Principal, governance, governed_tool
from parapet.policy import decide
from tests.support import CARD, PERMIT, audit_events, denial, forbid_tool

RULES = """
@id("staff") @risk_score("1") permit (principal in Role::"support", action, resource);
@id("cap") @risk_score("9") forbid (principal, action, resource is Tool) when { context.args.amount > 1000 };
@id("large") @action("review") @review_reason("Above 100")
forbid (principal, action, resource is Tool) when { context.args.amount > 100 };
@id("round") @action("review") @review_reason("Round") @team("risk")
forbid (principal, action, resource is Tool) when { context.args.amount == 500 };
"""


def test_allow_review_and_deny(govern, alice):
    governor = govern(RULES)

    def ask(amount, **options):
        decision = governor.authorize_tool("refund", {"amount": amount}, raise_on_deny=False, **options)
        return dataclasses.replace(decision, evaluation_ms=0)

    assert ask(5) == Decision(
        True, "allow", "permitted", 1, 0, ("policy0",), (), {"id": "staff", "risk_score": "1"}
    )
    merged = {"id": "large", "action": "review", "review_reason": "Above 100", "team": "risk"}
    assert ask(500) == Decision(
        False, "review", "review required: large, round", 1, 0, ("policy2", "policy3"), (), merged
    )
    hard = "denied: no permit matched or forbid applied"
    assert ask(5000) == Decision(False, "deny", hard, 1, 0, ("policy1", "policy2"))
    assert ask(500, principal="stranger").effect == "deny"
    assert ask(5, principal="stranger") == Decision(False, "deny", hard, 1, 0)
    ask(5).annotations.clear()
    assert ask(5).annotations


def test_exceptions_name_the_policy_in_a_note_and_survive_pickling(govern, alice):
    held = denial(govern(RULES).authorize_tool, "refund", {"amount": 200})
    for error in (held, pickle.loads(pickle.dumps(held))):
        assert type(error) is GovernanceReviewRequired
        assert str(error) == "review required: large"
        assert error.review_id == held.review_id != ""
        assert error.decision.requires_review
        assert error.policies == (("policy2", "large", "main.cedar", 4),)
        assert error.__notes__ == ['held by @id("large") at main.cedar:4']


def test_the_note_of_a_denial_does_not_blame_a_review_that_also_matched(govern, alice):
    denied = denial(govern(RULES).authorize_tool, "refund", {"amount": 5000})
    assert denied.__notes__ == [f"forbidden by {denied.policies[0]}"]


@pytest.mark.parametrize(
    ("annotation", "denied_at"),
    [
        ("", "prompt argument result answer"),
        ('@stage("pre")', "prompt argument"),
        ('@stage("post")', "answer"),
        ('@stage("result")', "result"),
    ],
)
def test_stages(govern, alice, annotation, denied_at):
    governor = govern(
        PERMIT
        + annotation
        + 'forbid (principal, action, resource) when { context.pii.contains("credit_card") };'
    )
    calls = {
        "prompt": lambda: governor.check_input(CARD),
        "argument": lambda: governed_tool(lambda text: "")(CARD),
        "result": governed_tool(lambda: {"card": int(CARD.replace(" ", ""))}),
        "answer": lambda: governor.check_output(CARD),
    }
    for place, call in calls.items():
        if place in denied_at:
            assert str(denial(call)).endswith(" (the tool has run)") is (place == "result")
        else:
            call()


def test_the_result_gate_runs_only_where_a_hard_forbid_reads_text(govern, alice, decisions):
    govern(
        forbid_tool("context.injection", "other")
        + '@action("review") forbid (principal, action, resource) when { context.chars > 100 };'
    )
    assert governed_tool(lambda: "x" * 200)()
    assert [snapshot.stage for _, _, snapshot, *_ in decisions] == ["pre"]


def test_no_governor_and_no_principal_are_audited_denials(govern, capsys):
    tool = governed_tool(name="early")(lambda: "ran")
    with governance("alice"):
        assert "parapet.configure()" in str(denial(tool))
    govern(PERMIT)
    assert "session.bind()" in str(denial(tool))
    with governance("alice"):
        assert tool() == "ran"
    events = audit_events(capsys)
    assert [(event["decision"], "errors" in event) for event in events] == [
        ("deny", True),
        ("deny", True),
        ("allow", False),
    ]


def test_audit_event(govern, decisions, capsys):
    governor = govern(RULES + 'forbid (principal, action, resource) when { context.pii.contains("iban") };')
    with governance(Principal("o'neil", tenant="acme", roles="support")):
        governed_tool(name="refund")(lambda amount, card, **more: None)(5, CARD, other=1)
    event, _ = audit_events(capsys)
    decision, principal, snapshot, resource, context = decisions[0]
    assert (snapshot.action, snapshot.stage, snapshot.name) == ("tool_call", "pre", "refund")
    record = decision.to_audit_record(
        principal=principal, action=snapshot.action, resource=resource, context=context
    )
    assert record == {
        "principal": 'User::"acme/o\'neil"',
        "action": "tool_call",
        "resource": 'Tool::"refund"',
        "context": {
            "stage": "pre",
            "tenant": "acme",
            "parameters": ["amount", "card"],
            "pii": ["credit_card"],
        },
        "decision": "allow",
        "reason": "permitted",
        "determining_policies": ["policy0"],
        "policy_generation": 1,
        "evaluation_ms": round(decision.evaluation_ms, 3),
        "annotations": {"id": "staff", "risk_score": "1"},
    }
    assert event.pop("event_id") and event.pop("timestamp").endswith("Z")
    assert event == record | {
        "event": "decision",
        "level": "info",
        "policy_digest": governor.status.digest,
        "policy_ids": ["staff"],
    }


def test_a_record_drops_what_is_not_on_the_allow_list():
    context = {"stage": "pre", "args": {"a": 1}, "prompt": "hi", "sources": ["text"]}
    record = Decision(True, "allow", "", 1, 0).to_audit_record(
        principal="", action="", resource="", context=context
    )
    assert record["context"] == {"stage": "pre"}


def test_the_applications_structlog_gets_the_event_and_may_break(govern, alice, capsys):
    governor, capture = govern(PERMIT), structlog.testing.LogCapture()
    try:
        structlog.configure(processors=[capture], cache_logger_on_first_use=True)
        governor.check_input("hi")
        assert [entry["event"] for entry in capture.entries] == ["decision"]
        assert audit_events(capsys) == []
        structlog.configure(processors=[lambda *_: 1 / 0])
        assert governor.check_input("hi").allowed
        assert audit_events(capsys)[0]["log_error"] == "ZeroDivisionError"
    finally:
        structlog.reset_defaults()


def test_the_log_follows_the_applications_output_wherever_it_moves(govern, alice):
    governor = govern(PERMIT)
    try:
        for factory in (structlog.WriteLoggerFactory(), lambda *_: structlog.WriteLogger(sys.stderr)):
            structlog.configure([structlog.processors.JSONRenderer()], logger_factory=factory)
            is_stock = isinstance(factory, structlog.WriteLoggerFactory)
            for output in (io.StringIO(), io.StringIO()):
                with (contextlib.redirect_stdout if is_stock else contextlib.redirect_stderr)(output):
                    governor.check_input("hi")
                assert json.loads(output.getvalue())["decision"] == "allow"
    finally:
        structlog.reset_defaults()


def test_the_event_is_the_decisions_own_record_whatever_a_sink_did_to_the_last(govern, alice):
    events, governor = [], govern('@id("all") @note("n")' + PERMIT)
    governor.add_sink(events.append)
    for _ in range(2):
        decision = governor.authorize_tool("t", {})
        event = events.pop()
        given = {key: event[key] for key in ("principal", "action", "resource", "context")}
        assert decision.to_audit_record(**given).items() <= event.items()
        assert (event["policy_ids"], event["context"]) == (["all"], {"stage": "pre"})
        for key in ("policy_ids", "determining_policies", "context", "annotations"):
            event[key].clear()


def test_the_applications_own_log_context_is_made_for_each_event(govern, alice):
    governor, capture, numbers = govern(PERMIT), structlog.testing.LogCapture(), itertools.count()

    class Numbered(dict):
        def __init__(self, *given, **more):
            super().__init__(*given, **more)
            self.setdefault("number", next(numbers))

    try:
        structlog.configure([capture], context_class=Numbered)
        governor.check_input("hi")
        governor.check_input("hi")
    finally:
        structlog.reset_defaults()
    assert len({entry["number"] for entry in capture.entries}) == 2


def test_the_callback_hears_the_same_whatever_a_sink_did_to_the_event(govern, alice, decisions):
    governor = govern(PERMIT)
    governor.add_sink(lambda event: (event["context"].clear(), event.clear()))
    governor.check_input("hi")
    assert [(who, context) for _, who, _, _, context in decisions] == [('User::"alice"', {"stage": "pre"})]


def test_many_policies_are_prepared_once_and_off_the_event_loop(govern, alice, monkeypatch):
    rule = "forbid (principal, action, resource is Tool) when {{ context.args.n == {} }};"
    rules = "".join(stage + rule.format(n) for n in range(100) for stage in ("", '@stage("result")'))
    govern(PERMIT + rules)
    steps = []

    def watch(module, name):
        step = getattr(module, name)

        def watched(*args):
            steps.append((name, threading.current_thread() is threading.main_thread()))
            time.sleep(0.02)  # The other callers arrive meanwhile.
            return step(*args)

        monkeypatch.setattr(module, name, watched)

    watch(decide, "Target")
    watch(decide, "RequestReader")
    watch(decide, "on_big_stack")

    @governed_tool
    async def tool(n):
        return n

    async def calls():
        return await asyncio.gather(*map(tool, range(95, 105)), return_exceptions=True)

    assert asyncio.run(calls())[5:] == [100, 101, 102, 103, 104]
    # Once for the call and once for its result.
    assert Counter(steps) == {(name, False): 2 for name in ("Target", "RequestReader", "on_big_stack")}


def test_a_callback_that_raises_changes_nothing(govern, alice, capsys):
    governor = govern(forbid_tool("true"), on_decision=lambda *_: 1 / 0)
    assert governor.check_input("hi").allowed
    denial(governor.authorize_tool, "tool", {})
    assert [event["event"] for event in audit_events(capsys)] == ["decision", "on_decision_failed"] * 2


def test_async_twins_decide_alike(govern, alice):
    governor = govern(PERMIT + "forbid (principal, action, resource) when { context.chars > 3 };")
    for check, small, large in (
        (governor.check_input_async, ["abc"], ["abcd" * 20_000]),
        (governor.authorize_tool_async, ["t", {"a": "abc"}], ["t", {"a": "abcd"}]),
        (governor.check_output_async, ["abc"], ["abcd"]),
    ):
        assert asyncio.run(check(*small)).allowed
        assert denial(asyncio.run, check(*large)).decision.determining_policies == ("policy1",)


@pytest.mark.parametrize("args", ['{"amount": 5', [1], 5])
def test_arguments_that_are_no_mapping_deny(govern, alice, args):
    assert denial(govern(PERMIT).authorize_tool, "tool", args).decision.errors


@pytest.mark.parametrize(
    "name", ["o'neil", "CORP\\tom", 'a"b', "line\nbreak", "żółć", "auth0|1", "a@b.c", "50%"]
)
def test_any_user_id_works(govern, decisions, name):
    literal = json.dumps(name, ensure_ascii=False)
    governor = govern(
        f"permit (principal == User::{literal}, action, resource) when {{ principal.id == {literal} }};"
    )
    assert governor.check_input("hi", principal=name).allowed
    denial(governor.check_input, "hi", principal=name + "x")
    assert (
        govern(f"permit (principal == {decisions[0][1]}, action, resource);")
        .check_input("hi", principal=name)
        .allowed
    )


def test_no_two_principals_share_a_uid():
    parts = ["a", "b", "a/b", "a%2Fb", "a%252Fb", "a/", "/b", "%"]
    principals = [Principal(id, tenant=tenant) for id in parts for tenant in ["", *parts]]
    assert len({principal.uid for principal in principals}) == len(principals)


def test_principal_is_a_frozen_value():
    claims = {"teams": ["a"]}
    principal = Principal("a", roles="admin", groups=["g"], scopes="read", claims=claims)
    claims["teams"].append("b")
    assert (principal.roles, principal.claims) == (("admin",), {"teams": ["a"]})
    assert {pickle.loads(pickle.dumps(principal))} == {principal}
    assert dataclasses.replace(principal, tenant="t").uid == 'User::"t/a"'
    with pytest.raises(dataclasses.FrozenInstanceError):
        principal.roles = ()
    for bad in ("", None, 5, "\ud800"):
        with pytest.raises((TypeError, ValueError)):
            Principal(bad)


def test_a_block_can_bring_its_own_governor(govern, folder):
    govern(PERMIT)
    strict = Governor.from_policy_dir(folder("forbid (principal, action, resource);"))
    tool = governed_tool(lambda: "ran")
    with governance("a", governor=strict), governance("b"):
        denial(tool)
    with governance("a"):
        assert tool() == "ran"
        assert parapet.configure(strict) is strict
        denial(tool)


def test_shadow_policies_change_no_outcome(govern, alice, decisions):
    tools = "(principal, action, resource is Tool)"
    governor = govern(
        f"permit {tools} when {{ context.args.n < 10 }};"
        f'@id("tighter") @mode("shadow") forbid {tools} when {{ context.args.n > 5 }};'
        f'@id("wider") @mode("shadow") permit {tools};'
        f'@id("text") @mode("shadow") forbid {tools} when {{ context.injection }};'
    )
    calls = [{"n": 1}, {"n": 7}, {"n": 20}, {"n": 1, "unreadable": object()}]
    assert [governor.authorize_tool("t", args, raise_on_deny=False).allowed for args in calls] == [
        True,
        True,
        False,
        True,
    ]
    assert [context.get("shadow") for *_, context in decisions] == [
        None,
        {"tighter": "deny"},
        {"wider": "allow"},
        {"text": "deny"},
    ]
    assert not any(decision.errors for decision, *_ in decisions)


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "pydantic", "structlog", "phonenumbers", "re2", "sqlalchemy", "jwt", "cryptography"}
    code = f"from parapet import *; import sys; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
