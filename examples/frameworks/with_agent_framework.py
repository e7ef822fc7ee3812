"""pip install ".[agent-framework]" && python examples/frameworks/with_agent_framework.py"""

import asyncio

import shop
from agent_framework import (
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
)

from parapet import governance
from parapet.integrations.agent_framework import GovernedAgent

replies = [
    Content.from_function_call("1", "refund", arguments=shop.TOO_MUCH),
    Content.from_function_call("2", "refund", arguments=shop.LARGE),
    Content.from_text(shop.ANSWER),
]


class ScriptedClient(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    async def _inner_get_response(self, **request):
        return ChatResponse(messages=[Message("assistant", [replies.pop(0)])])


agent = GovernedAgent(ScriptedClient(), tools=[shop.refund])


async def main():
    conversation = agent.create_session()
    with governance(shop.ALICE):
        request = (await agent.run(shop.QUESTION, session=conversation)).user_input_requests[0]
        shop.approve(request.additional_properties["review_id"])
        print((await agent.run(request.to_function_approval_response(True), session=conversation)).text)


asyncio.run(main())
