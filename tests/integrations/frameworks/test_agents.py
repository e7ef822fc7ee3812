"""What the agent adapters promise beyond tool calls. An MCP server sees no prompts, answers or sub-agents."""

import asyncio
import json

import pytest

from parapet import GovernanceDenied, governed_tool
from parapet.integrations import CannotGovern
from tests.integrations.frameworks import AGENTS
from tests.integrations.frameworks.common import CAP, DENIED, MANAGER, REVIEW, effects, no_cards, redact, run
from tests.integrations.frameworks.script import Script, call
from tests.support import CARD, PERMIT, denial

pytestmark = pytest.mark.parametrize("framework", AGENTS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@streamed_or_not
def test_a_denied_prompt_reaches_neither_the_model_nor_the_history(agent, govern, decisions, stream):
    govern(no_cards("pre"))
    driver = agent(script := Script(answer="Hi."))

    async def talk():
        for prompt in (f"Charge {CARD}", "Before", f"Charge {CARD}", "After"):
            if CARD not in prompt:
                assert await driver.run(prompt, stream=stream) == "Hi."
                continue
            with pytest.raises(GovernanceDenied, match=DENIED):
                await driver.run(prompt, stream=stream)
        return repr(await driver.history())

    history = asyncio.run(talk())
    assert [[text for role, text in seen if role == "user"] for seen in script.requests] == [
        ["Before"],
        ["Before", "After"],
    ]
    assert (CARD in history, history.count("'Before'"), history.count("'After'")) == (False, 1, 1)
    assert effects(decisions, 'Model::"model"') == ["deny", "allow"] * 2


def test_a_tools_result_is_part_of_the_next_prompt(agent, govern, lookup):
    govern(no_cards("pre"))
    denial(run, agent(script := Script([call("lookup", order="A1")]), [lookup]))
    assert len(script.requests) == 1


@streamed_or_not
def test_no_token_of_a_denied_answer_gets_out(agent, govern, stream):
    govern(no_cards("post"))
    driver = agent(script := Script(answer=f"Zebra {CARD}"))
    assert denial(run, driver, stream=stream).decision.reason == DENIED
    assert "Zebra" not in repr([driver.streamed, asyncio.run(driver.history())])
    script.answer = "Zebra crossing"
    assert run(driver, stream=stream) == script.answer
    assert "Zebra" in repr(driver.streamed) or not stream


@streamed_or_not
def test_a_denied_answer_leaves_the_turns_results_in_the_history(agent, govern, refund, stream):
    govern(no_cards("post"))
    driver = agent(script := Script([call("refund", order="A1")], answer=f"Zebra {CARD}"), [refund])
    denial(run, driver, stream=stream)
    script.calls, script.answer = [], "Hi."
    assert run(driver, "Again") == "Hi."
    assert [text for role, text in script.requests[-1] if role == "tool"] == ["refunded 5 on A1"]
    assert "Zebra" not in repr([driver.streamed, script.requests])


@streamed_or_not
def test_denied_words_beside_a_tool_call_are_dropped(agent, govern, refund, stream):
    govern(no_cards("post"))
    driver = agent(Script([call("refund", order="A1")], preamble=f"Zebra {CARD}"), [refund])
    assert run(driver, stream=stream) == "Done: refunded 5 on A1"
    assert "Zebra" not in repr([driver.streamed, asyncio.run(driver.history())])


@streamed_or_not
def test_prompts_and_answers_are_altered(agent, govern, lookup, stream):
    govern(redact("pre") + redact("post"))
    script = Script([call("lookup", order="A1")], answer=f"Zebra {CARD}")
    driver = agent(script, [lookup])
    assert run(driver, f"Charge {CARD}", stream=stream) == "Zebra [REDACTED:credit_card]"
    assert [text for role, text in script.requests[-1] if role in ("user", "tool")] == [
        "Charge [REDACTED:credit_card]",
        "Order A1 was paid with [REDACTED:credit_card].",
    ]
    assert "Zebra 4" not in repr(driver.streamed)
    assert "Zebra [REDACTED" in repr(driver.streamed) or not stream


def test_escapes_in_a_json_answer_hide_nothing(agent, govern):
    govern(no_cards("post"))
    driver = agent(Script(answer=json.dumps({"card": CARD}).replace("1", "\\u0031")))
    denial(run, driver)
    govern(redact("post"))
    assert json.loads(run(driver)) == {"card": "[REDACTED:credit_card]"}


def test_answers_may_rely_on_a_source_tool(agent, govern):
    govern(
        PERMIT + '@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };'
    )

    @governed_tool(source=True)
    def status(order: str) -> str:
        """Look up an order."""
        return f"Order {order} shipped on 3 May."

    script = Script([call("status", order="A1")], answer="Order A1 shipped on 3 May.")
    assert run(agent(script, [status])) == script.answer
    script.answer = "Order A1 was cancelled on 9 June, and 400 dollars were refunded."
    denial(run, agent(script, [status]))


def test_an_image_is_media(agent, govern):
    govern(PERMIT + "forbid (principal, action, resource) when { context.media };")
    assert run(agent(Script())) == "Done: "
    assert not denial(run, agent(Script()), agent.driver.image).decision.errors


def test_a_tool_at_the_provider_is_refused_unless_named(agent, govern):
    govern(PERMIT)
    name, options = agent.driver.hosted_tool
    with pytest.raises(CannotGovern, match=rf'ungated=\["{name}"\]'):
        run(agent(script := Script(), **options))
    assert script.requests == []
    assert run(agent(script, **options, ungated=name)) == "Done: "


def delegating(agent, refund, amount):
    """An agent whose one tool is another agent, which refunds `amount`."""
    billing = agent(Script([call("refund", order="A1", amount=amount)]), [refund])
    tool, parameter = billing.as_tool()
    return agent(Script([call("shop", **{parameter: "Refund"})]), [tool])


def test_a_sub_agent_is_governed(agent, govern, decisions, refund, ran):
    govern(CAP)
    assert (run(delegating(agent, refund, 5000)), ran) == (f"Done: Done: {DENIED}", [])
    assert effects(decisions, 'Tool::"shop"') == ["allow"]
    assert effects(decisions, 'Model::"model"') == ["allow"] * 4


def test_a_call_held_in_a_sub_agent_runs_once_it_is_approved(framework, agent, govern, refund, ran):
    governor = govern(REVIEW)
    driver = delegating(agent, refund, 250)
    can_pause = framework.startswith(("langchain", "openai"))
    assert (run(driver), ran) == (None if can_pause else "Done: review required: large", [])
    governor.reviews.approve(governor.reviews.pending(by=MANAGER)[0].id, by=MANAGER)
    answer = asyncio.run(driver.resume()) if can_pause else run(driver)
    assert (answer, ran) == ("Done: Done: refunded 250 on A1", [250])
