import asyncio
import json
import tracemalloc

import pytest

import parapet
from parapet import governance, governed_answer, governed_model, governed_tool
from parapet.authoring.events import parse
from parapet.testing import ScriptedGroundedness, ScriptedJudge, scratch
from tests.support import CARD, PERMIT, denial

ANY, REFUND = "(principal, action, resource)", '(principal, action, resource == Tool::"refund")'
SHADOW = '@id("trial") @mode("shadow") '
CHECKS = {
    "checks.toml": '[violations]\nrude = "Rude."\n[budgets.sum]\ntool = "refund"\nsum = "amount"\nwindow = "1h"'
}


@governed_tool
def refund(amount):
    return f"refunded to {CARD}"


@governed_tool(name="refund")
async def refund_async(amount):
    return f"refunded to {CARD}"


@governed_model
def ask(prompt):
    return list(prompt)


@governed_answer
def reply():
    yield from ["It ships ", "on March 9."]


def changes(test):
    return [each.context["shadow"]["trial"] for each in test.decisions if "shadow" in each.context]


@pytest.mark.parametrize(
    "call", [refund, lambda amount: asyncio.run(refund_async(amount))], ids=["sync", "async"]
)
@pytest.mark.parametrize(
    ("rule", "amount", "would"),
    [
        (f"forbid {REFUND} when {{ context.args.amount > 100 }};", 100, []),
        (f"forbid {REFUND} when {{ context.args.amount > 100 }};", 100.5, ["deny"]),
        (f"forbid {REFUND} when {{ context.args.amount > 100 }};", "text", ["deny"]),
        (f"forbid {REFUND} when {{ context.args.amount > 100 }};", object(), ["deny"]),
        (f"forbid {REFUND} when {{ context.args has typo }};", 1, ["deny"]),
        (f'@action("review") forbid {REFUND};', 1, ["review"]),
        (f"forbid {REFUND} when {{ !context.pii.isEmpty() }};", 1, ["deny"]),
        (f'@stage("result") @action("alter") @alter_with("redact") permit {ANY};', 1, ["alter"]),
        (f"forbid {REFUND} when {{ context.session.tool_calls > 5 }};", 1, ["deny"]),
        (f"forbid {REFUND} when {{ context.usage.sum > 5 }};", 5, []),
        (f"forbid {REFUND} when {{ context.usage.sum > 5 }};", 6, ["deny"]),
        (f"forbid {REFUND} when {{ context.usage.sum > 5 }};", -1, ["deny"]),
        (f"permit {ANY};", 1, []),
    ],
)
def test_a_shadow_changes_no_outcome_and_says_what_it_would(call, rule, amount, would):
    with scratch(cedar=PERMIT + SHADOW + rule, files=CHECKS) as test, governance("alice") as session:
        assert call(amount) == f"refunded to {CARD}"
    assert changes(test) == would
    assert session.held == []
    assert all(each.by in ((), ("policy0",)) and not each.decision.errors for each in test.decisions)


def test_a_shadow_reports_a_denial_that_it_causes_only_beside_an_enforced_policy():
    enforced = f'permit {REFUND} when {{ context.args.amount like "/srv/*" }};'
    tried = f'forbid {REFUND} when {{ context.args.amount like "*/keys/*.pem" }};'
    with scratch(cedar=enforced + tried), governance("alice"):
        denial(refund, "/srv/a/")
    with scratch(cedar=enforced + SHADOW + tried) as test, governance("alice"):
        refund("/srv/a/")
    assert changes(test) == ["deny"]


def test_a_shadow_permit_grants_nothing():
    with scratch(cedar=SHADOW + PERMIT) as test, governance("alice"):
        denial(refund, 1)
    assert changes(test) == ["allow"]


def test_a_shadow_forbid_leaves_a_review_a_review():
    with (
        scratch(cedar=f'{PERMIT}@action("review") forbid {ANY};{SHADOW}forbid {ANY};') as test,
        governance("alice"),
    ):
        assert denial(refund, 1).decision.requires_review
    assert changes(test) == ["deny"]


@pytest.mark.parametrize("key", ["groundedness", "judge"])
def test_a_check_that_only_a_shadow_reads_may_fail(key):
    cedar = f'{PERMIT}{SHADOW}@stage("post") forbid {ANY} when {{ context.{key}.failed }};'
    broken = {"groundedness": ScriptedGroundedness(OSError()), "judge": ScriptedJudge(OSError())}
    with scratch(cedar=cedar, files=CHECKS, **broken) as test, governance("alice"):
        assert list(reply()) == ["It ships ", "on March 9."]
    assert changes(test) == ["deny"]


def test_facts_that_only_a_shadow_reads_may_fail():
    tool = governed_tool(lambda: "ran", name="t", facts=lambda: 1 / 0)
    with (
        scratch(cedar=f"{PERMIT}{SHADOW}forbid {ANY} when {{ context.facts.x }};") as test,
        governance("alice"),
    ):
        assert tool() == "ran"
    assert changes(test) == ["deny"]


def test_a_store_that_only_a_shadow_needs_may_fail(tmp_path):
    cedar = (
        f"{PERMIT}{SHADOW}forbid {REFUND} when {{ context.usage.sum > 5 || context.session.tool_calls > 5 }};"
    )
    with (
        scratch(cedar=cedar, files=CHECKS, store=f"sqlite:///{tmp_path}") as test,
        governance("alice", session="s"),
    ):
        assert refund(1)
    assert changes(test) == ["deny"]


def test_a_shadow_scan_does_not_use_up_an_iterator():
    with (
        scratch(cedar=f"{PERMIT}{SHADOW}forbid {ANY} when {{ !context.pii.isEmpty() }};") as test,
        governance("alice"),
    ):
        assert ask(iter(["a", CARD])) == ["a", CARD]
    assert changes(test) == ["deny"]


def test_a_shadow_that_cannot_read_the_payload_leaves_it_as_it_was():
    with (
        scratch(cedar=f"{PERMIT}{SHADOW}forbid {ANY} when {{ !context.pii.isEmpty() }};"),
        governance("alice"),
    ):
        items = [object(), b"\xff"]
        assert ask(iter(items)) == items
        assert list(governed_tool(lambda: iter(items), name="t")()) == items


@pytest.fixture
def log(capsys):
    """The audit lines of some real decisions."""
    cedar = (
        '@id("staff") permit (principal in Role::"staff", action, resource);'
        f'@id("cap") forbid {REFUND} when {{ context.args.amount > 100 }};'
        f"forbid {REFUND} when {{ context.args.amount > 1000 }};"
        f"{SHADOW}forbid {REFUND} when {{ context.args.amount > 10 }};"
    )
    alice = parapet.Principal("alice", roles="staff")
    with scratch(cedar=cedar) as test:
        for who, amount in [
            (alice, 1),
            (alice, 50),
            (alice, 60),
            (alice, 500),
            (alice, 5000),
            (alice, "x"),
            ("bob", 1),
        ]:
            test.governor.authorize_tool("refund", {"amount": amount}, principal=who, raise_on_deny=False)
    return capsys.readouterr().err.splitlines()


def row(allow=0, deny=0, errors=0):
    return {"allow": allow, "review": 0, "deny": deny, "errors": errors}


def test_report_counts_by_policy_tool_and_caller(cli, log, tmp_path):
    (tmp_path / "a.log").write_text("\n".join(log))
    found = cli("report", "a.log", "--json").json
    assert found["policies"] == {
        "cap": row(0, 3, 1),
        "(no @id)": row(0, 1),
        "(no permit)": row(0, 1),
        "staff": row(3),
    }
    assert found["resources"] == {'Tool::"refund"': row(3, 4, 1)}
    assert found["principals"] == {'User::"alice"': row(3, 3, 1), 'User::"bob"': row(0, 1)}
    assert found["shadow"] == {
        "trial": {
            "changes": {"allow -> deny": 2},
            "resources": {'Tool::"refund"': 2},
            "principals": {'User::"alice"': 2},
        }
    }
    shown = cli("report", "a.log", "--top", 1).out
    assert "Shadow policy trial would have changed 2 decisions: allow -> deny (2)" in shown
    assert "and 3 more" in shown


def test_report_copes_with_other_lines(cli, log, tmp_path):
    dressed = [
        "\ufeff" + log[0],
        "web-1 {pid} | " + log[1],
        json.dumps({"log": log[2] + "\n"}),
        '{"a": 1} ' + log[3] + " ok",
        *log[4:],
    ]
    others = [b"Traceback:", b"\xff\x00", b'{"event": "decision", "by": "another library"}', b"[1]"]
    event = json.loads(log[0])
    damaged = [log[0][:-30], "x" * (3 << 20), '{"determining_policies":' + "[" * 100_000]
    damaged += [
        json.dumps(event | {key: value})
        for key, value in [
            ("decision", []),
            ("policy_ids", [{}]),
            ("context", 1),
            ("context", {"shadow": {"a": 1}}),
        ]
    ]
    (tmp_path / "clean.log").write_text("\n".join(log))
    (tmp_path / "a.log").write_bytes(b"\r\n\r\n".join([*map(str.encode, dressed + damaged), *others]))
    assert cli("report", "a.log", "--json").json == cli("report", "clean.log", "--json").json | {
        "other_lines": 4,
        "damaged_lines": 7,
    }


def test_report_counts_what_came_of_a_rejection(cli, log, tmp_path):
    rejection = json.loads(log[0]) | {"action": "approve", "context": {"review_step": "reject"}}
    denied = json.loads(log[3]) | {"context": {"shadow": {"trial": "deny", "masks": "alter"}}}
    damaged = denied | {"parapet_outcome": {"effect": "deny", "policies": [1], "shadow": {}}}
    (tmp_path / "a.log").write_text("\n".join(map(json.dumps, (rejection, denied, damaged))))
    found = cli("report", "a.log", "--json").json
    assert found["policies"] == {"(a reviewer)": row(0, 1), "cap": row(0, 1)}
    assert (found["shadow"], found["damaged_lines"]) == ({}, 1)


@pytest.mark.parametrize(("label", "name"), [('@id("large")', "large"), ("", "policy2")])
def test_report_counts_no_review_rule_as_the_cause_of_a_hard_denial(cli, govern, tmp_path, label, name):
    governor = govern(
        'permit (principal == User::"alice", action, resource);'
        f'@id("cap") forbid {REFUND} when {{ context.args.amount > 1000 }};'
        f'{label} @action("review") forbid {REFUND} when {{ context.args.amount > 100 }};'
        'permit (principal == User::"maria", action == Action::"approve", resource);'
    )
    governor.add_sink((events := []).append)

    def call(who, amount):
        return denial(governor.authorize_tool, "refund", {"amount": amount}, principal=who)

    call("alice", 5000), call("bob", 500)  # Before any line shows which rule is a review.
    governor.reviews.reject(call("alice", 500).review_id, by="maria")
    call("alice", 500)
    elsewhere = events[0] | {
        "policy_digest": "other",
        "policy_ids": [name],
        "determining_policies": ["policy2"],
    }
    (tmp_path / "a.log").write_text("\n".join(map(json.dumps, events)))
    (tmp_path / "b.log").write_text(json.dumps(elsewhere))
    assert cli("report", "a.log", "--json").json["policies"] == {
        "cap": row(0, 1),
        "(no permit)": row(0, 1),
        "(a reviewer)": row(0, 1),
        name: row(0, 1) | {"review": 1},
    }
    assert cli("report", "a.log", "b.log", "--json").json["policies"][name]["deny"] == 2


def test_report_without_an_event_fails(cli, tmp_path):
    (tmp_path / "a.log").write_text("hello\n")
    ran = cli("report", "a.log")
    assert (ran.code, "no decision event in 1 line" in ran.err) == (1, True)


def test_names_in_a_log_cannot_drive_the_terminal(cli, log, tmp_path):
    (tmp_path / "a.log").write_text(json.dumps(json.loads(log[1]) | {"principal": "a\x1b[2J\nb\ud800"}))
    assert "a\\x1b[2J\\nb\\ud800" in cli("report", "a.log").out


def test_report_streams(cli, log, tmp_path):
    (tmp_path / "a.log").write_text("\n".join(log * 1000))
    cli("report", "--help")
    tracemalloc.start()
    try:
        assert cli("report", "a.log", "--json").json["decisions"] == 7000
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "a.log").stat().st_size / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("stamp", "read"), [(86400.5, "1970-01-02T00:00:00.500000Z"), (1e30, "1e+30")])
def test_a_time_in_seconds_reads_as_a_date(stamp, read):
    event = dict.fromkeys(("reason", "principal", "action", "resource"), "") | {"determining_policies": []}
    assert parse(json.dumps(event | {"decision": "deny", "timestamp": stamp})).timestamp == read
