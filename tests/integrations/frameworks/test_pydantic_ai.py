import asyncio
from dataclasses import replace

import pytest
from fastmcp import FastMCP
from pydantic_ai import Agent, FunctionToolset, ModelRetry, messages
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import (
    ImageUrl,
    ModelResponse,
    TextPart,
    ThinkingPart,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import ExternalToolset

from parapet import governed_tool
from parapet.integrations.pydantic_ai import Governance
from tests.integrations.frameworks.common import (
    DENIED,
    GROUNDED,
    MANAGER,
    NO_MONEY,
    REDACTED,
    REFUND_SCHEMA,
    RETRIED,
    REVIEW,
    Receipt,
    effects,
    no_cards,
    redact,
    run,
)
from tests.integrations.frameworks.pydantic_ai_driver import Driver, model
from tests.integrations.frameworks.script import Script, call
from tests.support import CARD, denial


def test_the_decorator_may_stand_above_agent_tool(govern):
    govern(NO_MONEY)
    agent = Agent(model(Script([call("refund", amount=5)])), capabilities=[Governance()])

    @governed_tool(labels="money")
    @agent.tool
    def refund(ctx, amount: float) -> str:
        raise AssertionError

    del refund
    assert agent.run_sync("Hi").output == f"Done: {DENIED}"


def test_a_context_without_an_annotation_is_hidden(govern, decisions):
    govern(no_cards("pre", "tool_call"))
    agent = Agent(model(Script([call("refund", amount=5)])), capabilities=[Governance()])

    @agent.tool
    @governed_tool
    async def refund(ctx, amount: float) -> str:
        return "refunded"

    assert (agent.run_sync("Hi").output, effects(decisions)) == ("Done: refunded", ["allow"])


def test_tools_are_reached_through_wrapping_toolsets(govern, decisions, refund):
    govern(NO_MONEY)
    toolset = (
        FunctionToolset([governed_tool(refund, labels="money")]).prefixed("shop").filtered(lambda *_: True)
    )
    driver = Driver(Script([call("shop_refund", order="A1")]), toolsets=[lambda _: toolset])
    assert (run(driver), effects(decisions)) == (f"Done: {DENIED}", ["deny"])


def test_a_toolset_without_functions_is_gated_with_its_defaults(govern):
    class Remote(ExternalToolset):
        async def get_tools(self, ctx):
            tools = await super().get_tools(ctx)
            return {
                name: replace(tool, tool_def=replace(tool.tool_def, kind="function"))
                for name, tool in tools.items()
            }

        async def call_tool(self, name, tool_args, ctx, tool):
            return f"refunded {tool_args}"

    governor = govern(REVIEW)
    remote = Remote([ToolDefinition(name="refund", parameters_json_schema=REFUND_SCHEMA)])
    driver = Driver(Script([call("refund"), call("refund", amount=250)]), toolsets=[remote])
    assert run(driver) is None
    governor.reviews.approve(driver.paused[0]["review_id"], by=MANAGER)
    assert asyncio.run(driver.resume()) == f"Done: {DENIED} | refunded {{'amount': 250}}"


def test_a_structured_answer_is_gated_and_altered(govern):
    driver = Driver(Script([call("final_result", card=CARD)]), output_type=Receipt)
    govern(no_cards("post"))
    denial(run, driver, stream=True)
    govern(redact("post"))
    assert run(driver, stream=True) == Receipt(card=REDACTED)
    assert CARD not in repr([driver.streamed, driver.threads])


def test_run_stream_and_another_model_are_gated(govern):
    async def stream(answer):
        async with agent.run_stream("Hi", model=model(Script(answer=answer))) as result:
            return [text async for text in result.stream_text()][-1]

    govern(no_cards("post"))
    agent = Agent(capabilities=[Governance()])
    assert asyncio.run(stream("Hello there.")) == "Hello there."
    denial(asyncio.run, stream(CARD))


def test_instructions_and_linked_media_are_part_of_the_prompt(govern):
    govern(redact("pre") + "forbid (principal, action, resource) when { context.media };")
    run(Driver(script := Script(), instructions=f"Use {CARD}"))
    assert script.requests[0][0] == ("system", f"Use {REDACTED}")
    denial(run, Driver(script), ["Look", ImageUrl("https://example.com/a.png")])


def thinking():
    return [ThinkingPart(f"It is {CARD}"), TextPart("Hi.")]


def citation():
    source = messages.DocumentCitationSource(title="Bill", excerpts=[CARD])
    return [TextPart("Hi.", citations=[messages.Citation(sources=[source])])]


@pytest.mark.parametrize(
    "parts",
    [thinking, pytest.param(citation, marks=pytest.mark.since("pydantic-ai-slim", "2.61", "citations"))],
)
def test_thinking_and_citations_are_scanned_and_dropped_if_they_would_change(govern, parts):
    response = ModelResponse(parts())
    agent = Agent(FunctionModel(lambda *_: replace(response)), capabilities=[Governance()])
    govern(no_cards("post"))
    denial(agent.run_sync, "Hi")
    govern(redact("post"))
    assert agent.run_sync("Hi").response.parts == [TextPart("Hi.")]


def test_the_error_of_a_tool_on_an_mcp_server_passes_the_result_gate(govern):
    server = FastMCP("shop")

    @server.tool
    def lookup() -> str:
        raise ValueError(f"Declined: {CARD}")

    govern(redact("result", "tool_call"))
    assert f"Declined: {REDACTED}" in run(Driver(Script([call("lookup")]), toolsets=[MCPToolset(server)]))


@pytest.mark.parametrize("stream", [False, True])
def test_a_structured_draft_is_corrected(govern, scorer, stream):
    govern(RETRIED, groundedness=scorer)
    steps = [[call("final_result", card=name)] for name in ("Zebra", "Visa")]
    driver = Driver(Script(steps=steps), output_type=Receipt)
    assert run(driver, stream=stream) == Receipt(card="Visa")
    assert "Zebra" not in repr([driver.streamed, driver.threads])


def test_a_validators_complaint_is_not_the_users_words(govern, scorer):
    govern(GROUNDED, groundedness=scorer)
    agent = Agent(
        model(Script(steps=["It costs 9.", "No."])), system_prompt="Be brief.", capabilities=[Governance()]
    )

    @agent.output_validator
    def short(text):
        if len(text) > 3:
            raise ModelRetry(f"Too long: {text}")
        return text

    assert agent.run_sync("Hi").output == "No."
    assert (scorer.said("user"), "Too long" in scorer.said("model")[-1]) == (["Hi"], True)
    assert scorer.said("instructions")[0] == "Be brief."
