import importlib

import pytest

import parapet
from parapet import governance, governed_answer, governed_tool
from parapet.starter import STARTER
from parapet.testing import ScriptedGroundedness, ScriptedJudge, assert_cases_pass, scratch
from tests.support import PERMIT, denial

FORBID = '@id("never") forbid (principal, action, resource);'
tool = governed_tool(lambda: "ran", name="tool")
reply = governed_answer(lambda: "text", name="reply")


def test_decisions_are_recorded_and_still_passed_on():
    seen = []
    with scratch(
        STARTER,
        cedar=FORBID.replace("principal", 'principal == User::"bob"'),
        on_decision=lambda *told: seen.append(told),
    ) as test:
        with governance(parapet.Principal("alice", roles="support")):
            assert tool() == "ran"
        with governance("bob"):
            denial(tool)
    assert [(each.effect, each.stage, each.by) for each in test.decisions] == [
        ("allow", "pre", ("support-staff",)),
        ("allow", "result", ()),
        ("deny", "pre", ("never",)),
    ]
    assert len(seen) == 3


def test_it_restores_the_governor_before_it(govern, alice):
    with scratch(cedar=PERMIT):
        assert tool() == "ran"
    assert "no policies are configured" in str(denial(tool))
    govern(FORBID)
    with pytest.raises(KeyError), scratch(cedar=PERMIT):
        with scratch(cedar=FORBID):
            denial(tool)
        assert tool() == "ran"
        govern(PERMIT)
        raise KeyError
    assert denial(tool).policies[0].name == "never"


def test_it_cannot_turn_enforcement_off():
    with pytest.raises(parapet.PolicyError, match="holds no policy"), scratch():
        pytest.fail("entered")
    with scratch(cedar=PERMIT) as test:
        assert "no principal" in str(denial(tool))
    assert test.effects == ["deny"]


def test_each_has_a_store_of_its_own(alice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cedar = PERMIT + 'forbid (principal, action, resource == Tool::"tool") when { context.usage.calls > 1 };'
    for _ in range(2):
        with scratch(cedar=cedar, files={"checks.toml": '[budgets.calls]\ntool = "tool"\nwindow = "1h"'}):
            assert tool() == "ran"
            denial(tool)
    assert list(tmp_path.iterdir()) == []


def test_scripted_scorers(alice):
    cedar = (
        PERMIT
        + '@stage("post") forbid (principal, action, resource) when { context.groundedness.failed || context.judge.failed };'
    )
    grounded, judge = ScriptedGroundedness(False, True), ScriptedJudge([], "rude", [], TimeoutError(), "typo")
    with scratch(
        cedar=cedar, files={"checks.toml": '[violations]\nrude = "Rude."'}, groundedness=grounded, judge=judge
    ) as test:
        reasons = [test.governor.check_output("text", raise_on_deny=False).reason for _ in range(5)]
    assert test.effects == ["deny", "deny", "allow", "deny", "deny"]
    assert ("TimeoutError" in reasons[3], "not declared" in reasons[4]) == (True, True)
    assert grounded.answers == ["text"] * 5
    with pytest.raises(TypeError):
        ScriptedGroundedness("failed")


def test_assert_cases_pass(folder):
    assert_cases_pass(STARTER)
    with pytest.raises(AssertionError, match="FAILED: wrong"):
        assert_cases_pass(
            folder(PERMIT, {"a.test.yaml": "cases: [{name: wrong, principal: a, tool: t, expect: deny}]"})
        )


def test_an_application_can_be_given_as_a_module(folder, app):
    app("@governed_tool\ndef refund(): ...")
    shop = importlib.import_module("shop")
    text = "cases: [{name: c, principal: a, tool: refund, expect: allow}]"
    assert_cases_pass(folder(PERMIT, {"a.test.yaml": text}), app=shop)
    with pytest.raises(AssertionError, match="unknown tool"):
        assert_cases_pass(folder(PERMIT, {"a.test.yaml": text.replace("refund", "other")}), app=shop)
    with pytest.raises(TypeError, match="an app is a module"):
        assert_cases_pass(folder(PERMIT), app=shop.refund)
