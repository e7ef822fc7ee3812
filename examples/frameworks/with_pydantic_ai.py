"""pip install ".[pydantic-ai]" && python examples/frameworks/with_pydantic_ai.py"""

import asyncio

import shop
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from parapet import governance
from parapet.integrations.pydantic_ai import Governance

replies = [ToolCallPart("refund", shop.TOO_MUCH), ToolCallPart("refund", shop.LARGE), TextPart(shop.ANSWER)]
model = FunctionModel(lambda messages, info: ModelResponse([replies.pop(0)]))
agent = Agent(
    model, tools=[shop.refund], output_type=[str, DeferredToolRequests], capabilities=[Governance()]
)


async def main():
    with governance(shop.ALICE):
        paused = await agent.run(shop.QUESTION)
        call_id = paused.output.approvals[0].tool_call_id
        shop.approve(paused.output.metadata[call_id]["review_id"])
        resumed = DeferredToolResults(approvals={call_id: True})
        print((await agent.run(message_history=paused.all_messages(), deferred_tool_results=resumed)).output)


asyncio.run(main())
