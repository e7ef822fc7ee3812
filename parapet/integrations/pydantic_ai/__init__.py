"""Pydantic AI: `Agent(model, capabilities=[Governance()])`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from parapet.errors import GovernanceDenied
from parapet.gate.prompts import Prompt, result_part
from parapet.gate.release import Pace
from parapet.gate.spending import Meter
from parapet.integrations import CannotGovern, _answers, _offers, _prompts, _tools
from parapet.integrations._answers import Early, Form, Kind, Piece, Streamed
from parapet.integrations._versions import importing, is_before, needs
from parapet.parts import Author, Part, unread_file
from parapet.principal import names
from parapet.values.views import Shape, restore, without_stale_thinking

with importing("pydantic-ai", "pydantic_ai", needed_by=__name__):
    from pydantic_ai import ApprovalRequired, RunContext, ToolFailed, UserError
    from pydantic_ai import messages as parts
    from pydantic_ai._function_schema import FunctionSchema
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
    from pydantic_ai.models.wrapper import WrapperModel
    from pydantic_ai.toolsets import AbstractToolset, WrapperToolset
    from pydantic_ai.toolsets.combined import _CombinedToolsetTool
    from pydantic_ai.toolsets.function import FunctionToolsetTool

    from parapet.integrations.pydantic_ai import offers

    needs(AbstractCapability, "get_ordering", "get_wrapper_toolset", "before_tool_validate")
    needs(WrapperModel, "request", "request_stream", "count_tokens")
    needs(WrapperToolset, "call_tool", "get_tools")
    needs(CompletedStreamedResponse, "_get_event_iterator", "_parts_manager")
    needs(FunctionToolsetTool, "call_func")
    needs(FunctionSchema, "function", "takes_ctx", "call")
    needs(_CombinedToolsetTool, "source_tool")
    if _WRAPS_MODELS := not is_before("pydantic-ai-slim", "2.62"):
        needs(AbstractCapability, "get_wrapper_model")
        needs(Model, "batch_encode")
    else:
        needs(AbstractCapability, "before_model_request")
    if not is_before("pydantic-ai-slim", "2.80"):
        needs(AbstractCapability, "durable_unsupported_reason")
    if _LISTS_ATTEMPTS := not is_before("pydantic-ai-slim", "2.71"):
        from pydantic_ai._genai_prices import fill_response_cost

__all__ = ["Governance"]

_QUOTES_THE_MODEL = (
    "<pyai:validation_errors",
    "<pyai:retry_feedback",
    "<validation_errors",
    "<retry_feedback",
)
"""A validator's complaint reaches the model as a user prompt, within one of these tags."""
_SOURCES = {"operator": Author.INSTRUCTIONS, "model": Author.MODEL}


@dataclass
class Governance(AbstractCapability[Any]):
    """Gates an agent's prompts, tool calls and answers.

    A run that raises returns no history, so the model may later repeat a call that has run: keep the messages
    with `capture_run_messages()`. An output function's arguments are gated as the answer.

    `ungated` names the native tools, such as `web_search`, that may run although no gate sees them.
    With `hide_denied_tools`, the model is not offered a tool that no call by this caller could pass.
    """

    ungated: str | Iterable[str] = ()
    hide_denied_tools: bool = False

    def __post_init__(self) -> None:
        self.ungated = frozenset(names(self.ungated, "ungated"))
        if self.defer_loading:
            raise CannotGovern("Governance cannot wait for the model to load it: remove defer_loading")

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def durable_unsupported_reason(self, spec: Any) -> str:
        return "its activities run outside the governance() block"

    def get_wrapper_model(self, model: Model) -> Model:
        return _GatedModel(model, frozenset(self.ungated), self.hide_denied_tools)

    if not _WRAPS_MODELS:

        async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
            request_context.model = self.get_wrapper_model(request_context.model)
            return request_context

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Toolset(toolset, self.hide_denied_tools)

    async def before_tool_validate(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        if _tools.is_malformed(args):
            raise ToolFailed(_tools.deny_malformed(tool_def.name))
        return args


class _GatedModel(WrapperModel):
    def __init__(self, wrapped: Model, ungated: frozenset[str], hides: bool) -> None:
        super().__init__(wrapped)
        self._ungated, self._hides = ungated, hides

    async def request(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        times = []

        async def ask(feedback: str | None) -> parts.ModelResponse:
            times.append(datetime.now(UTC))
            sent, parameters = await self._prompt(
                _ending_with(messages, feedback), model_request_parameters, meter := Meter()
            )
            await meter.settle_async(response := await self.wrapped.request(sent, model_settings, parameters))
            return response

        form = _form(model_request_parameters)
        response, draft = await _answers.answered(ask, lambda response: _answer(response, form))
        return self._charged(response, draft, times) if draft else response

    @contextlib.asynccontextmanager
    async def request_stream(
        self, messages: Any, model_settings: Any, model_request_parameters: Any, run_context: Any = None
    ) -> AsyncGenerator[Any]:
        form, times = _form(model_request_parameters), []
        attempts: list[StreamedResponse] = []

        async def ask(feedback: str | None) -> AsyncGenerator[Piece, None]:
            times.append(datetime.now(UTC))
            sent, parameters = await self._prompt(
                _ending_with(messages, feedback), model_request_parameters, meter := Meter()
            )
            await source.aclose()  # A draft's.
            request = self.wrapped.request_stream(sent, model_settings, parameters, run_context)
            attempts.append(await source.enter_async_context(request))
            async for event in attempts[-1]:
                if isinstance(event, parts.PartStartEvent | parts.PartDeltaEvent):
                    yield event, *_read_event(event, form)
            await meter.settle_async(attempts[-1].get())

        async def gate(early: Early) -> parts.ModelResponse:
            response = await _answer(attempts[-1].get(), form, early.check)
            return self._charged(response, attempts[0].get(), times) if len(attempts) > 1 else response

        # Another task may read the events, so the model's stream is entered and left here.
        async with (
            contextlib.AsyncExitStack() as source,
            contextlib.aclosing(Streamed(ask, gate)) as streamed,
        ):
            if await streamed.begin():
                yield _Relayed(streamed, attempts[-1], form)
            else:
                await source.aclose()
                prepared = attempts[-1].model_request_parameters
                yield CompletedStreamedResponse(
                    streamed.allowed, model_request_parameters=prepared, replay_events=True
                )

    async def count_tokens(self, messages: Any, model_settings: Any, model_request_parameters: Any) -> Any:
        messages, parameters = await self._prompt(messages, model_request_parameters, meter := Meter())
        await meter.settle_async(is_free=True)
        return await self.wrapped.count_tokens(messages, model_settings, parameters)

    async def batch_encode(self, request: Any) -> Any:
        raise CannotGovern("batched model requests pass no gate")

    def _charged(
        self, response: parts.ModelResponse, draft: parts.ModelResponse, times: list[datetime]
    ) -> parts.ModelResponse:
        if not _LISTS_ATTEMPTS:
            return replace(response, usage=draft.usage + response.usage)
        started, ended = times
        fill_response_cost(draft)
        attempt = parts.ModelRequestAttempt(  # The run counts its tokens, and it holds none of the words.
            model_name=draft.model_name or self.model_name,
            provider_name=draft.provider_name,
            outcome="rejected",
            kind="retry",
            timestamp=started,
            duration=ended - started,
            usage=draft.usage,
        )
        attempts = [*(draft.failed_attempts or ()), attempt, *(response.failed_attempts or ())]
        return replace(response, failed_attempts=attempts)

    async def _prompt(
        self, messages: Any, parameters: ModelRequestParameters, meter: Meter
    ) -> tuple[Any, Any]:
        _prompts.refuse_hosted((tool.kind for tool in parameters.native_tools), self._ungated)
        parameters = await offers.offered(parameters, hides=self._hides, model=self.model_name)
        shown = _PydanticPrompt(_SHAPE.show([messages, parameters.instruction_parts]))
        if (allowed := await _prompts.check(shown, self.model_name, meter)) is shown:
            return messages, parameters
        messages, instructions = restore([*allowed])
        return messages, replace(parameters, instruction_parts=instructions)


class _Relayed(CompletedStreamedResponse):
    """A response that has begun to go out. Until its end, it shows only the parts that have passed."""

    def __init__(self, streamed: Streamed[parts.ModelResponse], source: StreamedResponse, form: Form) -> None:
        so_far = replace(source.get(), parts=[], provider_details=None, state="complete")
        super().__init__(so_far, model_request_parameters=source.model_request_parameters)
        self._streamed, self._source, self._form = streamed, source, form
        self._text_at: int | None = None

    async def _get_event_iterator(self) -> AsyncIterator[Any]:
        async for each in self._streamed:
            yield self._applied(each)
        early, allowed = self._streamed.early, self._streamed.allowed
        if early.rest:
            yield self._applied(early.rest)
        if early.pace is Pace.AT_ONCE:
            for event in early.waiting:
                yield self._applied(event)
        else:
            for part in early.later(allowed.parts, self._form):
                yield self._parts_manager.handle_part(vendor_part_id=None, part=part)
        self.response, self.state = allowed, allowed.state

    def _applied(self, event: Any) -> Any:
        if isinstance(event, str) and self._text_at is None:
            self._text_at = len(self._parts_manager.get_parts())
            event = parts.PartStartEvent(index=self._text_at, part=parts.TextPart(event))
        elif isinstance(event, str):
            event = parts.PartDeltaEvent(index=self._text_at or 0, delta=parts.TextPartDelta(event))
        self._parts_manager.apply_event(event)
        return event

    def get(self) -> parts.ModelResponse:
        if self.response is getattr(self._streamed, "allowed", None):
            return super().get()
        state = StreamedResponse.get(self).state
        return replace(super().get(), parts=self._parts_manager.get_parts(), usage=self.usage, state=state)

    @property
    def usage(self) -> Any:
        return self._source.usage

    async def close_stream(self) -> None:
        await self._source.close_stream()


def _read_event(event: Any, form: Form) -> tuple[Kind, str]:
    if isinstance(event, parts.PartStartEvent):
        kind, value = form.read(event.part)
        return kind, value if kind in (Kind.TEXT, Kind.THINKING) else ""
    if isinstance(event.delta, parts.TextPartDelta | parts.ThinkingPartDelta):
        kind = Kind.TEXT if isinstance(event.delta, parts.TextPartDelta) else Kind.THINKING
        return kind, event.delta.content_delta or ""
    return Kind.OTHER, ""  # More of a part whose start has told what it is.


def _ending_with(messages: Any, feedback: str | None) -> Any:
    if feedback is None:
        return messages
    *earlier, last = messages
    if not isinstance(last, parts.ModelRequest):
        earlier, last = messages, parts.ModelRequest([])
    return [*earlier, replace(last, parts=[*last.parts, parts.UserPromptPart(feedback)])]


class _PydanticPrompt(Prompt):
    def parts(self) -> Iterator[Part]:
        messages, instructions = restore([*self])
        arguments = {}
        for part in [*(instructions or ()), *(part for message in messages for part in message.parts)]:
            if isinstance(part, parts.BaseToolCallPart):
                arguments[part.tool_call_id] = part.args or {}
            elif isinstance(part, parts.BaseToolReturnPart):
                text, is_error = part.model_response_str(wrap_if_error=False), part.outcome != "success"
                if _has_file(part.content):
                    yield unread_file(part.tool_name)
                yield result_part(part.tool_name, arguments.get(part.tool_call_id), text, is_error=is_error)
            elif part.part_kind == "retry-prompt":  # How older releases tell the model of an error.
                if part.tool_name:
                    given = arguments.get(part.tool_call_id)
                    yield result_part(part.tool_name, given, part.model_response(), is_error=True)
                else:
                    yield Part(Author.MODEL, part.model_response())
            elif author := _author(part):
                if author is Author.USER and _has_file(getattr(part, "content", None)):
                    yield unread_file()
                for text in _texts(getattr(part, "content", None)):
                    text = offers.own_words(part, text) if author is Author.INSTRUCTIONS else text
                    yield Part(
                        Author.MODEL if any(tag in text for tag in _QUOTES_THE_MODEL) else author, text
                    )


def _said_in(messages: list[Any]) -> Prompt:
    given = [text for message in messages if (text := getattr(message, "instructions", None))]
    return _PydanticPrompt(_SHAPE.show([[*messages], [parts.InstructionPart(text) for text in given[-1:]]]))


@functools.cache
def _kinds(*names: str) -> tuple[Any, ...]:
    """Those of these kinds of part that the installed release has."""
    return tuple(getattr(parts, name) for name in names if hasattr(parts, name))


def _author(part: Any) -> Author | None:
    if isinstance(part, _kinds("SystemPromptPart", "InstructionPart", "InstructionDeltaPart")):
        return Author.INSTRUCTIONS
    if isinstance(part, _kinds("CapabilityPart")):
        return _SOURCES.get(part.source.source_kind, Author.USER)
    if isinstance(part, parts.UserPromptPart):
        return Author.USER
    return Author.MODEL if isinstance(part, parts.TextPart) else None


def _has_file(content: Any) -> bool:
    items = content if isinstance(content, list | tuple) else [content]
    return any(isinstance(item, parts.MULTI_MODAL_CONTENT_TYPES) for item in items)


def _texts(content: Any) -> list[str]:
    items = content if isinstance(content, list | tuple) else [content]
    texts = (item.content if isinstance(item, parts.TextContent) else item for item in items)
    return [text for text in texts if isinstance(text, str) and text]


def _mend(old: Any, new: Any) -> Any:
    if not isinstance(new, parts.ModelResponse):
        return new
    kept = without_stale_thinking(old.parts, new.parts, lambda part: isinstance(part, parts.ThinkingPart))
    if len(kept) < len(new.parts):  # OpenAI refuses an id that it has paired with the missing reasoning.
        kept = [
            replace(p, id=None) if isinstance(p, parts.TextPart | parts.ToolCallPart) else p for p in kept
        ]
    return replace(new, parts=kept) if kept else None


_SHAPE = Shape(
    "pydantic_ai", "parts instructions content args value description data transcript url audio", _mend
)


def _form(parameters: ModelRequestParameters) -> Form:
    outputs = {tool.name for tool in parameters.output_tools}

    def read(part: Any) -> tuple[Kind, Any]:
        if isinstance(part, parts.ToolCallPart):
            return _answers.as_data(part.args) if part.tool_name in outputs else (Kind.CALL, None)
        if isinstance(part, parts.TextPart | parts.ThinkingPart):
            return Kind.TEXT if isinstance(part, parts.TextPart) else Kind.THINKING, part.content
        return Kind.MEDIA if isinstance(part, _kinds("FilePart", "SpeechPart")) else Kind.OTHER, None

    def write(part: Any, new: Any) -> Any:
        return parts.TextPart(new) if isinstance(part, parts.TextPart) else replace(part, args=new)

    return Form(read, write, _quotes)


async def _answer(
    response: parts.ModelResponse, form: Form, check: Callable[..., Any] = _answers.check
) -> parts.ModelResponse:
    allowed = await check(response.parts, form)
    # The provider's details may hold log probabilities, which spell the old text out again.
    return response if allowed is response.parts else replace(response, parts=allowed, provider_details=None)


def _quotes(part: parts.TextPart) -> list[str]:
    sources = (source for citation in getattr(part, "citations", None) or () for source in citation.sources)
    return [excerpt for source in sources for excerpt in source.excerpts]


@dataclass
class _Toolset(WrapperToolset[Any]):
    hides: bool = False

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, Any]:
        tools = await self.wrapped.get_tools(ctx)
        self.apply(offers.note_instructions)
        function_of = _function_of if self.hides else None
        return {name: offers.noted(tool, function_of) for name, tool in tools.items()}

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: Any) -> Any:
        if reason := await _offers.refusal(offers.definition(tool.tool_def)):
            raise ToolFailed(reason)
        _tools.recall(lambda: _said_in(ctx.messages), tool_args, is_resumed=ctx.tool_call_approved)
        schema = tool.tool_def.parameters_json_schema
        governed, function = _governed(tool, name) or (None, _tools.opaque(name, schema))
        try:
            with _tools.sub_agent_pauses() as pauses:
                if governed:
                    return await self.wrapped.call_tool(name, tool_args, ctx, governed)
                return await _tools.call_opaque(
                    name, schema, tool_args, lambda allowed: self.wrapped.call_tool(name, allowed, ctx, tool)
                )
        except UserError:  # How a delegate without DeferredToolRequests ends when its call is held.
            if not pauses:
                raise
            raise ToolFailed(pauses[-1]) from None
        except GovernanceDenied as denied:
            hold = _tools.hold_of(denied, function)
            raise (ApprovalRequired(hold) if hold else ToolFailed(str(denied))) from None


def _function_of(tool: Any) -> Any:
    return found[1] if (found := _governed(tool, tool.tool_def.name)) else None


def _governed(tool: Any, name: str) -> tuple[Any, Any] | None:
    """A copy of `tool` whose function is gated, and that function. None if it has no function."""
    if source := getattr(tool, "source_tool", None):  # Toolsets were combined.
        found = _governed(source, name)
        return found and (replace(tool, source_tool=found[0]), found[1])
    schema = getattr(tool.call_func, "__self__", None) if isinstance(tool, FunctionToolsetTool) else None
    if not isinstance(schema, FunctionSchema):
        return None
    context = list(inspect.signature(schema.function).parameters)[:1] if schema.takes_ctx else []
    function = _tools.gated(schema.function, name, context)
    return replace(tool, call_func=replace(schema, function=function).call), function
