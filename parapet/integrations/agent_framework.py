"""Microsoft Agent Framework: `GovernedAgent(client, ...)` in place of `Agent`."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import uuid
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from typing import Any

from parapet.errors import GovernanceDenied
from parapet.gate.block import Reentry, current
from parapet.gate.definitions import Definition
from parapet.gate.prompts import Prompt, result_part
from parapet.gate.spending import Meter
from parapet.integrations import CannotGovern, _offers, _prompts, _tools
from parapet.integrations._answers import Early, Form, Kind, Piece, Streamed
from parapet.integrations._versions import importing, is_before, needs
from parapet.parts import Author, Part, unread_file
from parapet.policy.vocabulary import MCP_PROMPT
from parapet.principal import names
from parapet.values.streams import close_async
from parapet.values.views import Shape, restore, without_stale_thinking

with importing("agent-framework", "agent_framework", needed_by=__name__):
    from agent_framework import (
        Agent,
        ChatContext,
        ChatMiddleware,
        ChatMiddlewareLayer,
        ChatResponse,
        ChatResponseUpdate,
        Content,
        FunctionInvocationContext,
        FunctionInvocationLayer,
        FunctionMiddleware,
        FunctionTool,
        Message,
        MiddlewareTermination,
        ResponseStream,
        add_usage_details,
    )
    from agent_framework._mcp import _MCP_REMOTE_NAME_KEY as _REMOTE_NAME
    from agent_framework.exceptions import ToolExecutionException, UserInputRequiredException

    needs(Agent, "_prepare_run_context", "_run_after_providers")
    needs(ChatResponse, "_response_format")
    needs(FunctionTool, "_context_parameter_name", "func", "invocation_count", "invocation_exception_count")
    if _RENEWS_APPROVALS := not is_before("agent-framework-core", "1.19"):
        from agent_framework._tools import _replacement_approval_request

        _RENEWAL_TAKES_TOOL = "tool" in inspect.signature(_replacement_approval_request).parameters

__all__ = ["GovernedAgent"]

Next = Callable[[], Awaitable[None]]
_FILES = ("data", "uri", "hosted_file")
_AUTHORS = {"system": Author.INSTRUCTIONS, "developer": Author.INSTRUCTIONS, "user": Author.USER}


class GovernedAgent(Agent[Any]):
    """An `Agent` whose prompts, tool calls and answers are gated.

    `ungated` names the hosted tools, such as `web_search`, that may run although no gate sees them.
    With `hide_denied_tools`, the model is not offered a tool that no call by this caller could pass.
    """

    def __init__(
        self,
        client: Any,
        *args: Any,
        ungated: str | Iterable[str] = (),
        hide_denied_tools: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(client, *args, **options)
        self._ungated, self._hides = frozenset(names(ungated, "ungated")), hide_denied_tools

    def run(self, messages: Any = None, *, middleware: Any = None, **options: Any) -> Any:
        client = self.client
        if not (isinstance(client, ChatMiddlewareLayer) and isinstance(client, FunctionInvocationLayer)):
            raise CannotGovern(f"{type(client).__name__} runs no middleware: use a client that is not Raw")
        tools = _ToolMiddleware()
        gates: list[Any] = [tools, _Chat(tools, self._ungated, self._hides)]
        given = [] if middleware is None else middleware if isinstance(middleware, Sequence) else [middleware]
        return super().run(messages, middleware=[*given, *gates], **options)

    async def _prepare_run_context(self, **options: Any) -> Any:
        # History and context providers add middleware of their own. The gates must stay next to the model.
        context = await super()._prepare_run_context(**options)
        keywords: Any = context["client_kwargs"]
        keywords["middleware"] = sorted(
            keywords["middleware"], key=lambda each: isinstance(each, _Chat | _ToolMiddleware)
        )
        context["session_context"].parapet_gates = keywords["middleware"][-2:]  # type: ignore[attr-defined]  # Ours.
        instructions = context["chat_options"].get("instructions")
        for gate in keywords["middleware"][-2:]:
            if isinstance(gate, _ToolMiddleware):
                gate.history = [instructions, *context["session_messages"]]
        return context

    async def _run_after_providers(self, *, context: Any, **options: Any) -> None:
        await super()._run_after_providers(context=context, **options)
        for gate in getattr(context, "parapet_gates", ()):
            if isinstance(gate, _Chat) and gate.denied:
                raise gate.denied


class _Chat(ChatMiddleware):
    def __init__(self, tools: _ToolMiddleware, ungated: frozenset[str], hides: bool) -> None:
        self._tools, self._ungated, self._hides = tools, ungated, hides
        self._has_prompted = False
        self.denied: GovernanceDenied | None = None
        """To be raised once the turn is stored."""

    async def process(self, context: ChatContext, call_next: Next) -> None:
        messages, options = context.messages, context.options or {}
        attempts: list[ChatResponse[Any]] = []
        updates: list[ChatResponseUpdate] = []

        async def ask(feedback: str | None) -> AsyncGenerator[Piece, None]:
            sent = context.messages, context.options
            if feedback:
                # A service that went on under the same id has added the messages to its own history.
                stored_as = attempts[0].conversation_id
                is_stored = stored_as and stored_as == options.get("conversation_id")
                context.messages = [*([] if is_stored else messages), Message("user", [feedback])]
                context.options = options
            try:
                await self._prompt(context, meter := Meter())
                self._has_prompted = True
                await call_next()
            finally:
                if feedback:  # A history provider may store what it finds here.
                    context.messages, context.options = sent
            result: Any = context.result
            updates.clear()
            if context.stream:
                try:
                    async for update in result:
                        updates.append(update)
                        for piece in _pieces(update):
                            yield piece
                finally:
                    await close_async(result)
            attempts.append(await result.get_final_response() if context.stream else result)
            await meter.settle_async(attempts[-1])

        async def gate(early: Early) -> ChatResponse[Any]:
            with Reentry(self._tools.session):
                return await self._answer(attempts[-1], early)

        def end_with(denied: GovernanceDenied) -> None:
            if not (self._has_prompted and self._tools.has_run):
                raise denied
            # A run that raises stores nothing, and a model that never sees a result calls the tool again.
            self.denied, stored_as = denied, attempts[-1].conversation_id if attempts else None
            streamed.allowed = ChatResponse(messages=[], conversation_id=stored_as)

        def ending() -> list[ChatResponseUpdate]:
            allowed, early = streamed.allowed, streamed.early
            if self.denied:
                return [_as_update([], allowed, None)]
            if not early.has_begun:
                is_same = allowed is attempts[-1]
                last = (
                    [*updates] if is_same else [_as_update(_parts(allowed), allowed, allowed.usage_details)]
                )
            elif allowed is attempts[-1]:
                last = [*[saying(early.rest)] * bool(early.rest), *early.waiting]
            else:
                rest = [
                    *[Content.from_text(early.rest)] * bool(early.rest),
                    *early.later(_parts(allowed), _FORM),
                ]
                last = [_as_update(rest, allowed, allowed.usage_details)]
            if len(attempts) > 1 and (spent := attempts[0].usage_details):
                last.append(_as_update([], allowed, spent))
                allowed.usage_details = add_usage_details(allowed.usage_details, spent)
            return last

        def saying(text: str) -> ChatResponseUpdate:
            first = next(update for update in updates if update.text)
            return _with(first, Content.from_text(text))

        async def relay() -> AsyncIterator[ChatResponseUpdate]:
            try:
                async with contextlib.aclosing(streamed):
                    async for each in streamed:
                        yield saying(each) if isinstance(each, str) else each
            except GovernanceDenied as denied:
                end_with(denied)
            for update in ending():
                yield update

        streamed = Streamed(ask, gate)
        try:
            with Reentry(self._tools.session):
                await streamed.begin()
        except GovernanceDenied as denied:
            end_with(denied)
        if context.stream:
            context.result = ResponseStream(relay(), finalizer=lambda _: streamed.allowed)
        else:
            ending()
            context.result = streamed.allowed

    async def _prompt(self, context: ChatContext, meter: Meter) -> None:
        options = context.options or {}
        for tool in options.get("tools") or ():
            if not isinstance(tool, FunctionTool):
                kind = str(getattr(tool, "type", type(tool).__name__))
                _prompts.refuse_hosted([tool if isinstance(tool, Mapping) else kind], self._ungated)
            elif not tool.declaration_only:
                _function(tool)  # It may raise. Later, the framework would swallow the error.
        shown = _AgentPrompt(_SHAPE.show([options.get("instructions"), *context.messages]))
        model = options.get("model") or getattr(context.client, "model", None)
        if tools := options.get("tools"):
            tools = await _offers.in_prompt(tools, _definition, _rewritten, hides=self._hides, model=model)
            context.options = options = {**options, "tools": tools}
        if (allowed := await _prompts.check(shown, model, meter)) is not shown:
            instructions, *context.messages = restore([*allowed])
            context.options = options if instructions is None else {**options, "instructions": instructions}

    async def _answer(self, response: ChatResponse[Any], early: Early) -> ChatResponse[Any]:
        parts, self._tools.is_resumed = _parts(response), False
        self._tools.malformed = {
            part.call_id
            for part in parts
            if part.type == "function_call" and _tools.is_malformed(part.arguments)
        }
        allowed = await early.check(parts, _FORM)
        if allowed is parts:
            return response
        # Made anew, since the provider's raw response holds the old text.
        return ChatResponse(
            messages=[Message("assistant", allowed)],
            response_id=response.response_id,
            conversation_id=response.conversation_id,
            model=response.model,
            finish_reason=response.finish_reason,
            usage_details=response.usage_details,
            response_format=response._response_format,
        )


class _AgentPrompt(Prompt):
    def parts(self) -> Iterator[Part]:
        instructions, *messages = restore([*self])
        for text in instructions if isinstance(instructions, list | tuple) else [instructions]:
            if isinstance(text, str):
                yield Part(Author.INSTRUCTIONS, text)
        calls: dict[str, tuple[str, Any]] = {}
        for message in messages:
            for part in message.contents:
                if part.type == "function_call":
                    calls[part.call_id] = part.name, part.arguments or {}
                elif part.type == "function_result":
                    tool, arguments = calls.get(part.call_id, ("", None))
                    if any(item.type in _FILES for item in part.items or ()):
                        yield unread_file(tool)
                    yield result_part(tool, arguments, part.result, is_error=part.exception is not None)
                elif part.type in _FILES and message.role in _AUTHORS:
                    yield unread_file()
                elif part.type == "text" and part.text:
                    yield Part(_AUTHORS.get(message.role, Author.MODEL), part.text)


def _mend(old: Any, new: Any) -> Any:
    if not isinstance(new, Message):
        return new
    new.contents = without_stale_thinking(
        old.contents, new.contents, lambda part: part.type == "text_reasoning"
    )
    return new if new.contents else None


_SHAPE = Shape(
    "agent_framework._types",
    "contents text uri message error_details arguments exception result items inputs outputs output "
    "commands stdout stderr screenshot function_call",
    _mend,
)


def _read(part: Content) -> tuple[Kind, Any]:
    if part.type in ("text", "text_reasoning"):
        return Kind.TEXT if part.type == "text" else Kind.THINKING, part.text or ""
    if part.type == "function_call":
        return Kind.CALL, None
    return Kind.MEDIA if part.type in _FILES else Kind.OTHER, None


def _quotes(part: Content) -> list[str | None]:
    return [each.get("snippet") for each in part.annotations or ()]


_FORM = Form(_read, lambda _, text: Content.from_text(text), _quotes)


def _parts(response: ChatResponse[Any]) -> list[Content]:
    return [part for message in response.messages for part in message.contents]


def _pieces(update: ChatResponseUpdate) -> Iterator[Piece]:
    """One for each part. Citations wait for the end, since their quotes are checked with the whole."""
    if not update.contents:
        yield update, Kind.OTHER, ""
    for part in update.contents:
        kind, words = _read(part)
        if kind is Kind.TEXT and part.annotations:
            yield _with(update, Content.from_text(words)), kind, words
            yield _with(update, Content.from_text("", annotations=part.annotations)), Kind.MEDIA, ""
        else:
            yield update if len(update.contents) == 1 else _with(update, part), kind, words or ""


def _with(update: ChatResponseUpdate, part: Content) -> ChatResponseUpdate:
    """The provider's raw chunk holds the rest of the update too."""
    copied = copy.copy(update)
    copied.contents, copied.raw_representation = [part], None
    return copied


def _as_update(parts: list[Content], response: ChatResponse[Any], usage: Any) -> ChatResponseUpdate:
    return ChatResponseUpdate(
        contents=[*parts, Content.from_usage(usage)] if usage else parts,
        role="assistant",
        response_id=response.response_id,
        conversation_id=response.conversation_id,
        finish_reason=response.finish_reason,
    )


class _ToolMiddleware(FunctionMiddleware):
    """Made for one run, in the block that the run belongs to, however late its stream is read."""

    def __init__(self) -> None:
        self.session = current.get()
        self.malformed: set[str | None] = set()
        self.has_run = False
        self.history: list[Any] = []
        self.is_resumed = True
        """Until the model has answered in this run, a call can only come from its history."""

    async def process(self, context: FunctionInvocationContext, call_next: Next) -> None:
        tool, call_id = context.function, context.metadata["call_id"]
        with Reentry(self.session):
            if call_id in self.malformed:
                context.result = _tools.deny_malformed(tool.name)
                return
            if reason := await _offers.refusal(_definition(tool)):
                context.result = reason
                return
            _tools.recall(
                lambda: _AgentPrompt(_SHAPE.show(self.history)), context.arguments, is_resumed=self.is_resumed
            )
            function, self.has_run = _function(tool), True
            try:
                with _tools.sub_agent_pauses() as pauses:
                    context.result = await _invoke(tool, function, context, call_id)
                return
            except (ToolExecutionException, UserInputRequiredException):  # How as_tool() ends on a pause.
                if not pauses:
                    raise
                context.result, hold = pauses[-1], None
            except GovernanceDenied as denied:
                # Not an error: after three of those, the framework takes the agent's tools away.
                context.result, hold = str(denied), _tools.hold_of(denied, function)
        if hold:
            context.result = _approval_request(context, hold)
            raise MiddlewareTermination(hold["reason"])


def _function(tool: FunctionTool) -> Callable[..., Any]:
    kind = type(tool)
    if tool.func is None or (kind.invoke, kind.__call__) != (FunctionTool.invoke, FunctionTool.__call__):
        raise CannotGovern(f'the tool "{tool.name}" overrides how it is called: put its work in `func`')
    return _readable(tool.func, _prompt_name(tool) or tool.name, tool._context_parameter_name)


def _prompt_name(tool: FunctionTool) -> str | None:
    """The framework offers an MCP server's prompts as tools. Only its own function's name tells which."""
    if _REMOTE_NAME not in (tool.additional_properties or {}):
        return None
    function = tool.func.func if isinstance(tool.func, functools.partial) else tool.func
    return MCP_PROMPT + tool.name if "prompt" in getattr(function, "__qualname__", "") else None


def _definition(tool: Any) -> Definition:
    if not isinstance(tool, FunctionTool):
        return _offers.declared(tool if isinstance(tool, Mapping) else {})
    function = None if tool.declaration_only else functools.partial(_function, tool)
    remote_name = (tool.additional_properties or {}).get(_REMOTE_NAME)
    definition = _offers.tool(
        tool.name, tool.description, tool.parameters(), function, remote_name=remote_name
    )
    return definition._replace(name=name, remote=None) if (name := _prompt_name(tool)) else definition


def _rewritten(tool: Any, body: Any) -> Any:
    """Only the model is shown it. A call finds the tool itself."""
    if not isinstance(tool, FunctionTool):
        return body
    return FunctionTool(name=tool.name, description=body["description"], input_model=body["inputSchema"])


@functools.lru_cache(_tools.REMEMBERED_TOOLS)
def _readable(function: Callable[..., Any], name: str, context: str | None) -> Callable[..., Any]:
    """`function`, gated so that the result gate can read any `Content` that it returns."""
    shown = _tools.wrapped(function, then=_SHAPE.show)
    return _tools.wrapped(_tools.gated(shown, name, filter(None, [context])), then=restore)


async def _invoke(tool: FunctionTool, function: Any, context: FunctionInvocationContext, call_id: str) -> Any:
    """The rest of the chain would call the tool's own function. A copy runs, and counts on its behalf."""
    governed = copy.copy(tool)
    governed.func = function
    tool.invocation_count += 1
    try:
        return await governed.invoke(arguments=context.arguments, context=context, tool_call_id=call_id)
    except GovernanceDenied:
        tool.invocation_count -= 1
        raise
    except Exception:
        tool.invocation_exception_count += 1
        raise
    finally:
        context.function = tool


def _approval_request(context: FunctionInvocationContext, hold: dict[str, str]) -> Content:
    tool, call_id, arguments = context.function, context.metadata["call_id"], dict(context.arguments)
    if not _RENEWS_APPROVALS:
        call = Content.from_function_call(call_id, tool.name, arguments=arguments)
        return Content.from_function_approval_request(call_id, call, additional_properties=dict(hold))
    call = Content.from_function_call(
        call_id, tool.name, id=context.metadata.get("function_call_occurrence_id") or uuid.uuid4().hex
    )
    # A request of this kind can follow one that was answered, as when a run resumes without an approval.
    request = _replacement_approval_request(call, arguments, *[tool] * _RENEWAL_TAKES_TOOL)
    request.additional_properties.update(hold)
    return request
