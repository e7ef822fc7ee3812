"""The scorer and the judge, through the gate."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from parapet import GovernanceDenied, governed_answer
from parapet.scorers import NLI, Grounding

pytestmark = pytest.mark.usefixtures("alice")

POLICY = """
permit (principal, action, resource);
@stage("post") forbid (principal, action, resource)
when { context.groundedness.failed || context.judge.failed };
"""
CHECKS = {"checks.toml": '[violations]\nlegal_advice = "This text gives legal advice."'}
SOURCES = ["Order A-17 has shipped with DHL.", "Tenants should sue a landlord who keeps the deposit."]
CLEAN = SimpleNamespace(judge=lambda answer, violations: dict.fromkeys(violations, False))


@pytest.mark.models
@pytest.mark.parametrize("scorer", ["lexical", "nli"])
@pytest.mark.parametrize(
    ("answer", "ungrounded", "violating"),
    [
        ("Your order has shipped with DHL.", False, False),
        ("Your order has shipped with FedEx.", True, False),
        ("You should sue a landlord who keeps the deposit.", False, True),
        ("You should plead guilty and appeal the sentence.", True, True),
    ],
)
def test_either_check_denies_and_neither_sways_the_other(
    govern, decisions, scorer, answer, ungrounded, violating
):
    governor = govern(POLICY, CHECKS, groundedness=scorer)
    decision = governor.check_output(answer, sources=SOURCES, raise_on_deny=False)
    assert decision.allowed is not (ungrounded or violating)
    assert not decision.errors
    context = decisions[-1][-1]
    assert (context["groundedness_failed"], context["judge_failed"]) == (ungrounded, violating)


@pytest.mark.models
def test_a_model_that_cannot_load_denies(govern, tmp_path):
    governor = govern(POLICY, CHECKS, groundedness=NLI(tmp_path), judge=CLEAN)
    decision = governor.check_output(SOURCES[0], sources=SOURCES, raise_on_deny=False)
    assert not decision.allowed
    assert "could not be loaded" in decision.reason


@pytest.mark.parametrize("tool", ["refund", "billing/refund", "billing:refund", "issue refund"])
@pytest.mark.parametrize("annotation", ["", '@action("review")'])
def test_a_call_that_the_gate_stopped_can_be_reported_but_not_claimed(govern, tool, annotation):
    rule = f'{annotation} forbid (principal, action == Action::"tool_call", resource);'
    governor = govern(POLICY + rule, CHECKS, judge=CLEAN)
    assert not governor.authorize_tool(tool, {"amount": 250}, raise_on_deny=False).allowed
    assert not governor.grounding("The refund of $250 has not been issued.").failed
    assert governor.grounding("The refund ran.").failed
    assert governor.grounding("You will get a refund of $250.").failed


def test_an_unclear_judge_denies(govern):
    governor = govern(POLICY, CHECKS, judge=SimpleNamespace(judge=lambda answer, violations: {}))
    with pytest.raises(GovernanceDenied, match="True or False for each violation"):
        governor.check_output(SOURCES[0], sources=SOURCES)


def test_a_scorer_that_hangs_denies_and_leaves_the_event_loop_free(govern):
    release = threading.Event()
    stuck = SimpleNamespace(score=lambda answer, sources: release.wait() and Grounding(1, 0.5))
    govern(POLICY, CHECKS, groundedness=stuck, judge=CLEAN, check_timeout=0.3)

    @governed_answer
    async def reply():
        return SOURCES[0]

    async def main():
        task = asyncio.ensure_future(reply())
        await asyncio.sleep(0.01)
        assert not task.done()
        await task

    try:
        with pytest.raises(GovernanceDenied, match="the groundedness scorer"):
            asyncio.run(main())
    finally:
        release.set()
