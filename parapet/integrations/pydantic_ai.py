"""Pydantic AI: `Agent(model, capabilities=[Governance()])`."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from parapet.errors import GovernanceDenied
from parapet.integrations import CannotGovern, _answers, _denials, _prompts, _tools
from parapet.integrations._answers import Form, Kind
from parapet.integrations._shapes import Shape, restore
from parapet.lazy import require_extra
from parapet.principal import names

try:
    from pydantic_ai import ApprovalRequired, RunContext, ToolFailed, UserError
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.toolsets import AbstractToolset, WrapperToolset
    from pydantic_ai.toolsets.function import FunctionToolsetTool
except ImportError:
    require_extra("pydantic-ai", "pydantic_ai", needed_by=__name__)
    raise

__all__ = ["Governance"]

_SHAPE = Shape("pydantic_ai", "parts instructions content args value description data transcript url audio")


@dataclass
class Governance(AbstractCapability[Any]):
    """Gates an agent's prompts, tool calls and answers.

    `ungated` names the native tools, such as `web_search`, that may run although no gate sees them.
    """

    ungated: str | Iterable[str] = ()

    def __post_init__(self) -> None:
        self.ungated = frozenset(names(self.ungated, "ungated"))
        if self.defer_loading:
            raise CannotGovern("Governance cannot wait for the model to load it: remove defer_loading")

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def durable_unsupported_reason(self, spec: Any) -> str:
        return "its activities run outside the governance() block"

    def get_wrapper_model(self, model: Model) -> Model:
        return _Model(model, frozenset(self.ungated))

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset)

    async def before_tool_validate(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        if _tools.is_malformed(args):
            raise ToolFailed(_tools.deny_malformed(tool_def.name))
        return args


class _Model(WrapperModel):
    def __init__(self, wrapped: Model, ungated: frozenset[str]) -> None:
        super().__init__(wrapped)
        self._ungated = ungated

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        messages, parameters = await self._prompt(messages, model_request_parameters)
        return await _answer(await self.wrapped.request(messages, model_settings, parameters), parameters)

    @contextlib.asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncGenerator[Any]:
        messages, parameters = await self._prompt(messages, model_request_parameters)
        async with self.wrapped.request_stream(messages, model_settings, parameters, run_context) as stream:
            async for _ in stream:
                pass
        response = await _answer(stream.get(), parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=stream.model_request_parameters, replay_events=True
        )

    async def count_tokens(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        messages, parameters = await self._prompt(messages, model_request_parameters)
        return await self.wrapped.count_tokens(messages, model_settings, parameters)

    async def batch_encode(self, request: Any) -> Any:
        raise CannotGovern("batched model requests pass no gate")

    async def _prompt(self, messages: Any, parameters: ModelRequestParameters) -> tuple[Any, Any]:
        _prompts.refuse_hosted((tool.kind for tool in parameters.native_tools), self._ungated)
        shown = _SHAPE.show([messages, parameters.instruction_parts])
        if (allowed := await _prompts.check_async(shown, self.model_name)) is shown:
            return messages, parameters
        messages, instructions = restore(allowed)
        return messages, replace(parameters, instruction_parts=instructions)


async def _answer(response: parts.ModelResponse, parameters: ModelRequestParameters) -> parts.ModelResponse:
    outputs = {tool.name for tool in parameters.output_tools}

    def read(part: Any) -> tuple[Kind, Any]:
        if isinstance(part, parts.ToolCallPart):
            return _answers.as_data(part.args) if part.tool_name in outputs else (Kind.CALL, None)
        if isinstance(part, parts.TextPart | parts.ThinkingPart):
            return Kind.TEXT if isinstance(part, parts.TextPart) else Kind.THINKING, part.content
        return Kind.MEDIA if isinstance(part, parts.FilePart | parts.SpeechPart) else Kind.OTHER, None

    def write(part: Any, new: Any) -> Any:
        return parts.TextPart(new) if isinstance(part, parts.TextPart) else replace(part, args=new)

    allowed = await _answers.check_async(response.parts, Form(read, write, _quotes))
    # The provider's details may hold log probabilities, which spell the old text out again.
    return response if allowed is response.parts else replace(response, parts=allowed, provider_details=None)


def _quotes(part: parts.TextPart) -> list[str]:
    sources = (source for citation in part.citations or () for source in citation.sources)
    return [excerpt for source in sources for excerpt in source.excerpts]


class _Toolset(WrapperToolset[Any]):
    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        schema = tool.tool_def.parameters_json_schema
        governed, function = _governed(tool, name) or (None, _tools.opaque(name, schema))
        try:
            with _denials.sub_agent_pauses() as pauses:
                if governed:
                    return await self.wrapped.call_tool(name, tool_args, ctx, governed)
                return await _tools.call_opaque(
                    name, schema, tool_args, lambda: self.wrapped.call_tool(name, tool_args, ctx, tool)
                )
        except UserError:  # How a delegate without DeferredToolRequests ends when its call is held.
            if not pauses:
                raise
            raise ToolFailed(pauses[-1]) from None
        except GovernanceDenied as denied:
            hold = _denials.hold_of(denied, function)
            raise (ApprovalRequired(hold) if hold else ToolFailed(str(denied))) from None


def _governed(tool: Any, name: str) -> tuple[Any, Any] | None:
    """A copy of `tool` whose function is gated, and that function. None if it has no function."""
    if source := getattr(tool, "source_tool", None):  # Toolsets were combined.
        found = _governed(source, name)
        return found and (replace(tool, source_tool=found[0]), found[1])
    schema: Any = getattr(tool.call_func, "__self__", None) if isinstance(tool, FunctionToolsetTool) else None
    if not hasattr(schema, "takes_ctx"):
        return None
    context = list(inspect.signature(schema.function).parameters)[:1] if schema.takes_ctx else []
    function = _tools.gated(schema.function, name, context)
    return replace(tool, call_func=replace(schema, function=function).call), function
