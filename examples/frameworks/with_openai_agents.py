"""pip install ".[openai-agents]" && python examples/frameworks/with_openai_agents.py"""

import asyncio

import shop
from agents import Agent, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call

from parapet import governance
from parapet.integrations.openai_agents import GovernedRunner

replies = [
    [function_call("refund", shop.TOO_MUCH, call_id="1")],
    [function_call("refund", shop.LARGE, call_id="2")],
    [assistant_message(shop.ANSWER)],
]
agent = Agent("support", model=ScriptedModel(replies), tools=[function_tool(shop.refund)])


async def main():
    with governance(shop.ALICE) as session:
        paused = await GovernedRunner.run(agent, shop.QUESTION)
        shop.approve(session.held[0].review_id)
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        print((await GovernedRunner.run(agent, state)).final_output)


asyncio.run(main())
