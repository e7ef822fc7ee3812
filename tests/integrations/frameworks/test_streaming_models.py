"""Streams from the frameworks' own models, read in each framework's own ways."""

import asyncio

import agents
import openai
import pydantic_ai
import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from parapet import GovernanceDenied
from parapet.integrations.openai_agents import GovernedRunner
from parapet.integrations.pydantic_ai import Governance
from tests.integrations.frameworks import driver_class
from tests.integrations.frameworks.common import Receipt, no_cards, run
from tests.integrations.frameworks.script import Script, call
from tests.integrations.frameworks.test_streaming import ANSWER, SENTENCE, answers
from tests.support import CARD, PERMIT
from tests.support.llm import Reply

paces = pytest.mark.parametrize("files", [None, SENTENCE], ids=["unread", "sentence"])


def client(llm):
    return openai.AsyncOpenAI(base_url=f"{llm.url}/v1", api_key="-")


def pydantic_agent(llm, **options):
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client(llm)))
    return pydantic_ai.Agent(model, capabilities=[Governance()], **options)


@paces
def test_pydantic_ai_streams_text(govern, llm, decisions, files):
    govern(no_cards("post") if files else PERMIT, files)
    llm.replies = [Reply(ANSWER)]

    async def main():
        async with pydantic_agent(llm).run_stream("Hi") as result:
            pieces = [piece async for piece in result.stream_text(delta=True, debounce_by=None)]
            return pieces, await result.get_output()

    pieces, output = asyncio.run(main())
    assert ("".join(pieces), output, len(answers(decisions))) == (ANSWER, ANSWER, 1)
    assert pieces[0] == ("Hello there. " if files else "Hello")


def test_pydantic_ai_shows_only_what_has_passed_in_a_partial_response(govern, llm):
    govern(no_cards("post"), SENTENCE)
    llm.replies, seen = [Reply(f"Hello there. Zebra {CARD}. Bye.")], []

    async def main():
        async with pydantic_agent(llm).run_stream("Hi") as result:
            async for text in result.stream_output():
                seen.append(text)

    with pydantic_ai.capture_run_messages() as messages, pytest.raises(GovernanceDenied):
        asyncio.run(main())
    assert "Zebra" not in repr([seen, messages])


def test_pydantic_ai_audits_a_stream_that_its_reader_leaves(govern, llm, decisions):
    govern(no_cards("post"), SENTENCE)
    llm.replies = [Reply(ANSWER)]

    async def main():
        async with pydantic_agent(llm).run_stream("Hi") as result:
            await result.cancel()

    asyncio.run(main())
    assert [(context["released"], context["interrupted"]) for _, context in answers(decisions)] == [
        (13, True)
    ]


@paces
def test_pydantic_ai_streams_a_structured_answer(govern, llm, decisions, files):
    govern(no_cards("post") if files else PERMIT, files)
    llm.replies = [Reply(tool="final_result", arguments={"card": "none on file"})]

    async def main():
        async with pydantic_agent(llm, output_type=Receipt).run_stream("Hi") as result:
            return await result.get_output()

    assert (asyncio.run(main()), len(answers(decisions))) == (Receipt(card="none on file"), 1)


@paces
def test_openai_agents_keeps_the_order_of_the_responses_events(govern, llm, files):
    govern(no_cards("post") if files else PERMIT, files)
    llm.replies = [Reply(ANSWER)]

    async def events(runner):
        agent = agents.Agent("shop", model=agents.OpenAIResponsesModel("scripted", client(llm)))
        raw = [e.data async for e in runner.run_streamed(agent, "Hi").stream_events() if hasattr(e, "data")]
        return [*dict.fromkeys(e.type for e in raw)], [e.delta for e in raw if hasattr(e, "delta")]

    (kinds, deltas), (bare, _) = asyncio.run(events(GovernedRunner)), asyncio.run(events(agents.Runner))
    assert (kinds, "".join(deltas), deltas[0]) == (bare, ANSWER, "Hello there. " if files else "Hello")


@paces
def test_langchain_chunks_add_up_to_the_message(govern, refund, files):
    govern(no_cards("post") if files else PERMIT, files)
    driver = driver_class("langchain_sync")(Script([call("refund", order="A1")], preamble=ANSWER), [refund])
    run(driver, stream=True)
    message = driver.state["messages"][1]
    first, *rest = [
        data[0] for mode, data in driver.streamed if mode == "messages" and data[0].id == message.id
    ]
    whole = first + rest
    assert (whole.text, whole.tool_calls) == (ANSWER, message.tool_calls)
    assert whole.usage_metadata == message.usage_metadata


@pytest.mark.filterwarnings("ignore:.*v3")
@pytest.mark.since("langchain", "1.3", "version 3 of astream_events")
def test_langchain_protocol_streams_get_the_whole_message(govern):
    govern(no_cards("post"), SENTENCE)
    agent = driver_class("langchain")(Script(answer=ANSWER)).agent

    async def main():
        stream = await agent.astream_events(
            {"messages": ["Hi"]}, {"configurable": {"thread_id": "t"}}, version="v3"
        )
        return [await message.text async for message in stream.messages]

    assert asyncio.run(main()) == [ANSWER]
