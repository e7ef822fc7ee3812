from collections import defaultdict

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunContextWrapper,
    Runner,
    RunState,
    SQLiteSession,
    Usage,
    WebSearchTool,
    function_tool,
)
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponseReasoningItem,
    ResponseTextDeltaEvent,
    ResponseUsage,
)

from parapet.gate.block import current
from parapet.integrations.openai_agents import GovernedRunner
from tests.integrations.frameworks.script import SIGNATURE, TOKENS, BaseDriver
from tests.support.llm import pieces

IMAGE = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]}]


class ScriptedModel(Model):
    model = "scripted"

    def __init__(self, script):
        self.script = script

    def _reply(self, instructions, items, tools):
        seen = [
            ("tool", str(item["output"]))
            if "output" in item
            else ("thinking", (item["summary"][0]["text"], item["encrypted_content"]))
            if item.get("type") == "reasoning"
            else (item.get("role"), str(item.get("content")))
            for item in items
        ]
        schemas = [
            (tool.name, getattr(tool, "description", ""), getattr(tool, "params_json_schema", {}))
            for tool in tools
        ]
        text, calls = self.script.reply([("system", instructions or ""), *seen], schemas)
        content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
        message = ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=content
        )
        summary = [{"type": "summary_text", "text": self.script.thinking}]
        thought = ResponseReasoningItem(
            id=f"rs{len(items)}", type="reasoning", summary=summary, encrypted_content=SIGNATURE
        )
        return text, [thought] * bool(self.script.thinking) + [message] * bool(text) + [
            ResponseFunctionToolCall(type="function_call", call_id=i, name=name, arguments=args)
            for i, name, args in calls
        ]

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        return ModelResponse(
            self._reply(system_instructions, input, tools)[1], Usage(requests=1, output_tokens=TOKENS), None
        )

    async def stream_response(self, system_instructions, input, model_settings, tools, *_, **__):
        text, output = self._reply(system_instructions, input, tools)
        place = {"item_id": "m", "output_index": 0, "content_index": 0, "sequence_number": 0, "logprobs": []}
        for piece in pieces(text):
            yield ResponseTextDeltaEvent(type="response.output_text.delta", delta=piece, **place)
        usage = ResponseUsage.model_construct(input_tokens=0, output_tokens=TOKENS, total_tokens=TOKENS)
        response = Response.model_construct(id="r", output=output, usage=usage, status="completed")
        yield ResponseCompletedEvent.model_construct(
            type="response.completed", response=response, sequence_number=1
        )


class Driver(BaseDriver):
    image = IMAGE
    hosted_tool = "web_search", {"tools": [WebSearchTool()]}

    @staticmethod
    def injected_tool():
        def lookup(ctx: "RunContextWrapper[None]", order: str) -> str:
            """Look up an order."""
            return f"found {order} {bool(ctx.usage)}"

        return lookup

    def build(self, tools, governed, ungated=(), hide_denied_tools=False, **options):
        gates = {"ungated": ungated, "hide_denied_tools": hide_denied_tools}
        self.runner, self.options = (GovernedRunner, gates) if governed else (Runner, {})
        self.threads = defaultdict(lambda: SQLiteSession("s"))
        tools = [function_tool(each) if hasattr(each, "__name__") else each for each in tools]
        self.make = lambda: Agent("shop", model=ScriptedModel(self.script), tools=tools, **options)
        self.agent = self.make()

    def tokens(self):
        return self.usage.output_tokens

    def show_errors(self):
        self.build(
            [function_tool(each, failure_error_function=lambda _, e: str(e)) for each in self.tools], True
        )

    def as_tool(self):
        self.agent.name = "billing"  # Older releases cannot restore a run in which two agents share a name.
        return self.agent.as_tool("shop", "Hand a task over."), "input"

    async def run(self, prompt, *, stream=False, thread="t"):
        options = self.options | {"session": self.threads[thread] if thread else None}
        if stream:
            result = self.runner.run_streamed(self.agent, prompt, **options)
            async for event in result.stream_events():
                self.streamed.append(
                    getattr(event, "data", None) or getattr(getattr(event, "item", None), "raw_item", None)
                )
        else:
            result = await self.runner.run(self.agent, prompt, **options)
        self.usage = result.context_wrapper.usage
        if result.interruptions:
            self.saved = result.to_state().to_string()
            self.paused = [{"review_id": held.review_id} for held in [*current.get().held.values()][-1:]]
        return result.final_output

    async def resume(self):
        self.agent = self.make()  # As another process would.
        state = await RunState.from_string(self.agent, self.saved)
        for waiting in state.get_interruptions():
            state.approve(waiting)
        return await self.run(state, thread=None)

    async def history(self):
        return await self.threads["t"].get_items()

    def close(self):
        for session in self.threads.values():
            session.close()
