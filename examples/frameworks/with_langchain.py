"""pip install ".[langchain]" && python examples/frameworks/with_langchain.py"""

import shop
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from parapet import governance
from parapet.integrations.langchain import GovernanceMiddleware


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


replies = [
    AIMessage("", tool_calls=[{"id": "1", "name": "refund", "args": shop.TOO_MUCH}]),
    AIMessage("", tool_calls=[{"id": "2", "name": "refund", "args": shop.LARGE}]),
    AIMessage(shop.ANSWER),
]
agent = create_agent(
    ScriptedModel(messages=iter(replies)),
    [shop.refund],
    middleware=[GovernanceMiddleware()],
    checkpointer=InMemorySaver(),
)

thread = {"configurable": {"thread_id": "1"}}
with governance(shop.ALICE):
    paused = agent.invoke({"messages": [shop.QUESTION]}, thread)
    shop.approve(paused["__interrupt__"][0].value["review_id"])
    print(agent.invoke(Command(resume=True), thread)["messages"][-1].text)
