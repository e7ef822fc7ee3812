from collections import defaultdict

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    capture_run_messages,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.messages import BinaryContent, ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.usage import RequestUsage

from parapet import GovernanceDenied
from parapet.integrations.pydantic_ai import Governance
from tests.integrations.frameworks.script import SIGNATURE, TOKENS, BaseDriver
from tests.support.llm import pieces

ROLES = {"user-prompt": "user", "tool-return": "tool", "retry-prompt": "tool"}


def model(script):
    def reply(messages, info):
        parts = [part for message in messages for part in message.parts]
        seen = [
            ("thinking", (part.content, part.signature))
            if part.part_kind == "thinking"
            else (ROLES.get(part.part_kind, "other"), str(getattr(part, "content", "")))
            for part in parts
        ]
        tools = [(each.name, each.description, each.parameters_json_schema) for each in info.function_tools]
        return script.reply([("system", info.instructions or ""), *seen], tools)

    async def whole(messages, info):
        text, calls = reply(messages, info)
        return ModelResponse(
            [ThinkingPart(script.thinking, signature=SIGNATURE)] * bool(script.thinking)
            + [TextPart(text)] * bool(text)
            + [ToolCallPart(name, args, i) for i, name, args in calls],
            usage=RequestUsage(output_tokens=TOKENS),
        )

    async def streamed(messages, info):
        text, calls = reply(messages, info)
        if script.thinking:
            yield {-1: DeltaThinkingPart(content=script.thinking, signature=SIGNATURE)}
        for piece in pieces(text):
            yield piece
        for index, (call_id, name, arguments) in enumerate(calls):
            yield {index: DeltaToolCall(name, arguments, tool_call_id=call_id)}

    return FunctionModel(whole, stream_function=streamed, model_name="scripted")


class Driver(BaseDriver):
    image = "Look", BinaryContent(b"abc", media_type="image/png")
    hosted_tool = "web_search", {"capabilities": [NativeTool(WebSearchTool())]}
    shown_error = ModelRetry

    @staticmethod
    def injected_tool():
        def lookup(ctx: "RunContext[None]", order: str) -> str:
            """Look up an order."""
            return f"found {order} {bool(ctx.tool_call_id)}"

        return lookup

    def build(
        self,
        tools,
        governed,
        ungated=(),
        capabilities=(),
        output_type=str,
        hide_denied_tools=False,
        **options,
    ):
        self.threads = defaultdict(list)
        self.agent = Agent(
            model(self.script),
            tools=tools,
            output_type=[output_type, DeferredToolRequests],
            capabilities=[*[Governance(ungated, hide_denied_tools)] * governed, *capabilities],
            **options,
        )

    def tokens(self):
        return self.usage.output_tokens

    def as_tool(self):
        async def shop(task: str) -> str:
            return (await self.agent.run(task, output_type=str)).output

        return shop, "task"

    async def run(self, prompt, *, stream=False, thread="t", **options):
        async def watch(_, events):
            async for event in events:
                self.streamed.append(event)

        with capture_run_messages() as messages:
            try:
                result = await self.agent.run(
                    prompt,
                    message_history=self.threads[thread],
                    event_stream_handler=watch if stream else None,
                    **options,
                )
            except GovernanceDenied:  # The history is the application's to keep.
                kept = [message for message in messages if message.parts]
                asked = [message for message in kept if message.kind == "request"][-1]
                if any(part.part_kind == "tool-return" for part in asked.parts):
                    self.threads[thread] = kept
                raise
        self.threads[thread], self.usage = result.all_messages(), result.usage
        if isinstance(result.output, DeferredToolRequests):
            self.waiting, self.paused = result.output.approvals, list(result.output.metadata.values())
            return None
        return result.output

    async def resume(self):
        approvals = {each.tool_call_id: True for each in self.waiting}
        return await self.run(None, deferred_tool_results=DeferredToolResults(approvals=approvals))

    async def history(self):
        return self.threads["t"]
