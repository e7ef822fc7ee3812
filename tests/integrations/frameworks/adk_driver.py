import json
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import AgentTool, ToolContext
from google.genai import types

from parapet.integrations.adk import GovernedRunner
from tests.integrations.frameworks.script import SIGNATURE, TOKENS, BaseDriver
from tests.support.llm import pieces


class Model(BaseLlm):
    model: str = "scripted"
    script: Any

    async def generate_content_async(self, llm_request, stream=False):
        seen = [
            ("tool", " ".join(map(str, result.response.values())))
            if (result := part.function_response)
            else ("thinking", (part.text, part.thought_signature.decode()))
            if part.thought
            else (content.role, part.text)
            for content in llm_request.contents
            for part in content.parts
            if part.text or part.function_response
        ]
        config = llm_request.config
        tools = [each.model_dump(exclude_none=True) for each in config.tools or ()]
        text, calls = self.script.reply([("system", config.system_instruction), *seen], tools)
        for piece in pieces(text) if stream else ():
            yield LlmResponse(content=types.ModelContent(piece), partial=True)
        try:
            parts = [
                types.Part.from_function_call(name=name, args=dict(json.loads(args)))
                for _, name, args in calls
            ]
        except (ValueError, TypeError):  # This is how Gemini reports arguments that do not parse.
            yield LlmResponse(error_code=types.FinishReason.MALFORMED_FUNCTION_CALL)
            return
        thought = types.Part(text=self.script.thinking, thought=True, thought_signature=SIGNATURE.encode())
        words = [part for part in (thought, types.Part(text=text)) if part.text]
        yield LlmResponse(
            content=types.Content(role="model", parts=words + parts),
            usage_metadata=types.GenerateContentResponseUsageMetadata(candidates_token_count=TOKENS),
        )


def add_search(callback_context, llm_request):
    llm_request.config.tools = [types.Tool(google_search=types.GoogleSearch())]


class Driver(BaseDriver):
    image = types.Part.from_bytes(data=b"abc", mime_type="image/png")
    instructions = "instruction"
    hosted_tool = "google_search", {"before_model_callback": add_search}

    @staticmethod
    def injected_tool():
        def lookup(order: str, ctx: "ToolContext") -> str:
            """Look up an order."""
            return f"found {order} {bool(ctx.function_call_id)}"

        return lookup

    def build(self, tools, governed, ungated=(), sessions=None, hide_denied_tools=False, **options):
        self.agent = LlmAgent(name="shop", model=Model(script=self.script), tools=tools, **options)
        self.sessions = sessions or InMemorySessionService()
        self.runner = (GovernedRunner if governed else Runner)(
            app_name="shop",
            agent=self.agent,
            session_service=self.sessions,
            auto_create_session=True,
            **({"ungated": ungated, "hide_denied_tools": hide_denied_tools} if governed else {}),
        )

    def tokens(self):
        return sum(
            each.usage_metadata.candidates_token_count for each in self.streamed if each.usage_metadata
        )

    def show_errors(self):
        self.agent.on_tool_error_callback = lambda tool, args, tool_context, error: {"error": str(error)}

    def as_tool(self):
        return AgentTool(self.agent), "request"

    async def run(self, prompt, *, stream=False, thread="t"):
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        message, waiting, text = types.UserContent(prompt), [], ""
        async for event in self.runner.run_async(
            user_id="u", session_id=thread, new_message=message, run_config=config
        ):
            self.streamed.append(event)
            waiting += [
                each for each in event.get_function_calls() if each.name == "adk_request_confirmation"
            ]
            text = (
                "".join(part.text or "" for part in event.content.parts if not part.thought)
                if event.content
                else text
            )
        self.waiting, self.paused = waiting, [each.args["toolConfirmation"]["payload"] for each in waiting]
        return None if waiting else text

    async def resume(self):
        answers = [
            types.FunctionResponse(id=each.id, name=each.name, response={"confirmed": True})
            for each in self.waiting
        ]
        return await self.run([types.Part(function_response=answer) for answer in answers])

    async def history(self):
        return (await self.sessions.get_session(app_name="shop", user_id="u", session_id="t")).events
