"""`hide_denied_tools`, on every adapter and server."""

import pytest

from parapet import Principal, delegate, governance, governed_tool
from tests.integrations.frameworks import AGENTS, SERVERS
from tests.integrations.frameworks.common import DENIED, effects, run
from tests.integrations.frameworks.script import Script, call

RULES = """
permit (principal, action == Action::"model_call", resource);
permit (principal, action, resource == Tool::"lookup") when { context.usage.calls <= 1 };
permit (principal in Role::"support", action, resource == Tool::"refund");
@action("review") forbid (principal, action == Action::"tool_call", resource == Tool::"refund");
permit (principal, action, resource in Label::"admin") when { principal in Role::"admin" && context.args.all };
"""
BUDGET = {"checks.toml": '[budgets.calls]\ntool = "lookup"\nwindow = "1h"\n'}


@pytest.fixture
def offered(agent, refund, lookup):
    """offered(*calls) runs one agent once more. Returns its answer, and the tools that it was offered."""

    @governed_tool(name="erase", labels="admin")
    def wipe(all: bool) -> str:
        """Delete."""
        raise AssertionError

    driver, threads = agent(Script(), [refund, lookup, wipe], hide_denied_tools=True), iter("abcdef")

    def turn(*calls):
        driver.script.calls = calls
        answer = run(driver, thread=next(threads))
        return answer, [name for name in ("refund", "lookup", "wipe") if name in str(driver.script.schemas)]

    return turn


@pytest.mark.parametrize("framework", AGENTS + SERVERS)
def test_a_caller_is_offered_what_some_call_could_pass_and_calls_are_still_decided(
    offered, govern, decisions, tmp_path
):
    governor = govern(RULES, BUDGET)
    assert offered()[1] == ["refund", "lookup"]
    with governance(Principal("root", roles="admin")):
        assert offered()[1] == ["lookup", "wipe"]
    assert all(each[0].allowed and each[2].action == "model_call" for each in decisions)
    answer, _ = offered(call("wipe", all=True), call("lookup", order="B2"))
    assert DENIED in answer and "Order B2" in answer and effects(decisions, 'Tool::"erase"') == ["deny"]
    (tmp_path / "policies0" / "more.cedar").write_text("forbid (principal, action, resource is Tool);")
    governor.reload()
    assert offered()[1] == []


@pytest.mark.parametrize("framework", AGENTS)
def test_a_delegate_is_offered_what_everyone_above_it_may_call(offered, govern):
    govern(RULES, BUDGET)
    with delegate(Principal("helper", roles="admin")):
        assert offered()[1] == ["lookup"]
