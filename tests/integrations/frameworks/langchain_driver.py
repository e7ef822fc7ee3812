import asyncio
import json
from typing import Annotated, Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.output_parsers.openai_tools import make_invalid_tool_call
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import InjectedState
from langgraph.types import Command

from parapet.integrations.langchain import GovernanceMiddleware
from tests.integrations.frameworks.script import SIGNATURE, TOKENS, BaseDriver
from tests.support.llm import pieces


class Model(BaseChatModel):
    script: Any
    model_name: str = "scripted"
    streaming: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(
            tools=[each if isinstance(each, dict) else convert_to_openai_tool(each) for each in tools]
        )

    def _reply(self, messages, tools):
        seen = []
        for message in messages:
            thoughts = (block for block in message.content_blocks if block["type"] == "reasoning")
            seen += [("thinking", (each["reasoning"], each["extras"]["signature"])) for each in thoughts]
            seen.append(({"human": "user"}.get(message.type, message.type), message.text))
        return self.script.reply(seen, tools)

    def _message(self, kind, text):
        usage = {"input_tokens": 0, "output_tokens": TOKENS, "total_tokens": TOKENS}
        if not self.script.thinking:
            return kind(text, usage_metadata=usage)
        blocks = [{"type": "thinking", "thinking": self.script.thinking, "signature": SIGNATURE}]
        blocks += [{"type": "text", "text": text}] * bool(text)
        return kind(blocks, usage_metadata=usage, response_metadata={"model_provider": "anthropic"})

    def _generate(self, messages, stop=None, run_manager=None, tools=None):
        text, calls = self._reply(messages, tools)
        message = self._message(AIMessage, text)
        for call_id, name, arguments in calls:
            try:
                message.tool_calls.append(
                    {"id": call_id, "name": name, "args": dict(json.loads(arguments)), "type": "tool_call"}
                )
            except (ValueError, TypeError):
                raw = {"id": call_id, "function": {"name": name, "arguments": arguments}}
                message.invalid_tool_calls.append(make_invalid_tool_call(raw, None))
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None, tools=None):
        text, calls = self._reply(messages, tools)
        chunks = [
            {"id": i, "name": name, "args": args, "index": n} for n, (i, name, args) in enumerate(calls)
        ]
        whole = text if self.script.thinking else ""
        yield ChatGenerationChunk(message=self._message(AIMessageChunk, whole))
        for piece in pieces(text.removeprefix(whole)):
            yield ChatGenerationChunk(message=AIMessageChunk(piece))
        for chunk in chunks:
            start, rest = (
                chunk | {"args": chunk["args"][:3]},
                {"args": chunk["args"][3:], "index": chunk["index"]},
            )
            for part in (start, rest):
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[part]))


class Driver(BaseDriver):
    image = HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    instructions = "system_prompt"
    hosted_tool = "web_search", {"tools": [{"type": "web_search"}]}

    @staticmethod
    def injected_tool():
        def lookup(
            order: str,
            config: RunnableConfig,
            runtime: "ToolRuntime",
            state: Annotated[dict, InjectedState],
            call_id: "Annotated[str, InjectedToolCallId]",
        ) -> str:
            """Look up an order."""
            return f"found {order} {bool(config and runtime and state and call_id)}"

        return lookup

    def build(
        self, tools, governed, middleware=(), ungated=(), streams=False, hide_denied_tools=False, **options
    ):
        self.agent = create_agent(
            Model(script=self.script, **({"streaming": True} if streams else {})),
            [tool(each) if hasattr(each, "__name__") else each for each in tools],
            middleware=[
                *middleware,
                *[GovernanceMiddleware(ungated=ungated, hide_denied_tools=hide_denied_tools)] * governed,
            ],
            checkpointer=InMemorySaver(),
            **options,
        )

    def tokens(self):
        return sum(
            each.usage_metadata["output_tokens"] for each in self.state["messages"] if each.type == "ai"
        )

    def show_errors(self):
        self.build(self.tools, True, [ToolRetryMiddleware(max_retries=0)])

    def as_tool(self):
        def shop(task: str) -> str:
            """Hand a task over."""
            return self.agent.invoke({"messages": [task]})["messages"][-1].text

        return shop, "task"

    async def run(self, prompt, *, stream=False, thread="t"):
        return await self._run({"messages": [prompt]}, {"configurable": {"thread_id": thread}}, stream)

    async def resume(self):
        return await self._run(Command(resume=True), {"configurable": {"thread_id": "t"}}, False)

    async def _run(self, given, config, stream):
        if stream:
            async for event in self.agent.astream_events(given, config, stream_mode=["messages", "updates"]):
                self.streamed.append(event["data"].get("chunk") or event["data"].get("output"))
            return self._outcome((await self.agent.aget_state(config)).values)
        return self._outcome(await self.agent.ainvoke(given, config))

    def _outcome(self, state):
        self.state = state
        self.paused = [each.value for each in state.get("__interrupt__", ())]
        return None if self.paused else state["messages"][-1].text

    async def history(self):
        return (await self.agent.aget_state({"configurable": {"thread_id": "t"}})).values


class SyncDriver(Driver):
    async def _run(self, given, config, stream):
        def run():
            if not stream:
                return self.agent.invoke(given, config)
            for event in self.agent.stream(given, config, stream_mode=["messages", "updates"]):
                self.streamed.append(event)
            return self.agent.get_state(config).values

        return self._outcome(await asyncio.to_thread(run))
