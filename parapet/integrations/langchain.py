"""LangChain and LangGraph: `create_agent(model, tools, middleware=[..., GovernanceMiddleware()])`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated, Any, NotRequired

import wrapt

from parapet.decorators.injected import injected_parameters
from parapet.errors import GovernanceDenied
from parapet.integrations import CannotGovern, _gate
from parapet.integrations._gate import Form, Kind
from parapet.integrations._shapes import Shape, restore
from parapet.lazy import require_extra
from parapet.principal import names

try:
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
    )
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
    from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolMessage
    from langchain_core.runnables.config import var_child_runnable_config
    from langchain_core.tools import BaseTool, StructuredTool, Tool
    from langchain_core.tracers._streaming import _StreamingCallbackHandler
    from langchain_core.utils._merge import merge_lists
    from langgraph.channels import UntrackedValue
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command, interrupt
    from pydantic import TypeAdapter
except ImportError:
    require_extra("langchain", "langchain", "langgraph", needed_by=__name__)
    raise

__all__ = ["GovernanceMiddleware"]

_SHAPE = Shape("langchain_core.messages", "content tool_calls invalid_tool_calls additional_kwargs")
_MEDIA = ("image", "image_url", "audio", "video", "file")


class _State(AgentState[Any]):
    parapet_denial: NotRequired[Annotated[Any, PrivateStateAttr, UntrackedValue]]


class GovernanceMiddleware(AgentMiddleware[Any, Any]):
    """Gates an agent's prompts, tool calls and answers. List it last, so that it sees them as they are sent.

    `ungated` names the provider-side tools, such as `web_search`, that may run although no gate sees them.
    """

    state_schema = _State

    def __init__(self, *, ungated: str | Iterable[str] = ()) -> None:
        self._ungated = frozenset(names(ungated, "ungated"))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self.after_agent(request.state, None)  # Another middleware has sent a denied run back to the model.
        try:
            request = _with_prompt(request, _gate.prompt(*self._prompt(request)))
        except GovernanceDenied as denied:
            return _withdraw(request, denied)
        with _unstreamed() as arguments:
            reply = _Reply(arguments.flag_malformed(handler(request)))
        try:
            return reply.saying(_gate.answer(reply.parts, reply.form))
        except GovernanceDenied as denied:
            return _end(denied, [AIMessage(str(denied))])

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        self.after_agent(request.state, None)  # Another middleware has sent a denied run back to the model.
        try:
            request = _with_prompt(request, await _gate.prompt_async(*self._prompt(request)))
        except GovernanceDenied as denied:
            return _withdraw(request, denied)
        with _unstreamed() as arguments:
            reply = _Reply(arguments.flag_malformed(await handler(request)))
        try:
            return reply.saying(await _gate.answer_async(reply.parts, reply.form))
        except GovernanceDenied as denied:
            return _end(denied, [AIMessage(str(denied))])

    def after_agent(self, state: Any, runtime: Any) -> None:
        if denied := state.get("parapet_denial"):
            raise denied

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self.after_agent(state, runtime)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if reason := _fault(request):
            return _refusal(request, reason)
        tool, function = _governed(request.tool)
        try:
            return handler(request.override(tool=tool))
        except GovernanceDenied as denied:
            return _pause_or_refuse(request, denied, function)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if reason := _fault(request):
            return _refusal(request, reason)
        tool, function = _governed(request.tool)
        try:
            return await handler(request.override(tool=tool))
        except GovernanceDenied as denied:
            return _pause_or_refuse(request, denied, function)

    def _prompt(self, request: ModelRequest[Any]) -> tuple[Any, str | None]:
        hosted = (tool for tool in request.tools if isinstance(tool, dict))
        _gate.refuse_hosted(
            (str(tool.get("name") or tool.get("type") or next(iter(tool), "")) for tool in hosted),
            self._ungated,
        )
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        return _SHAPE.show([request.system_message, *request.messages]), model


# Prompts and answers.


def _with_prompt(request: ModelRequest[Any], allowed: Any) -> ModelRequest[Any]:
    system, *messages = restore(allowed)
    return request.override(system_message=system, messages=messages)


def _withdraw(request: ModelRequest[Any], denied: GovernanceDenied) -> Any:
    """The thread holds the prompt already, so it has to be taken out."""
    kept = list(request.state["messages"])
    removals: list[BaseMessage] = []
    while kept and not isinstance(kept[-1], AIMessage | ToolMessage):
        removals.append(RemoveMessage(id=str(kept.pop().id)))
    if kept and getattr(kept[-1], "tool_calls", True):  # The agent would go on with the turn before.
        removals.append(AIMessage(str(denied)))
    return _end(denied, removals)


def _end(denied: GovernanceDenied, messages: list[BaseMessage]) -> Any:
    """`after_agent` raises: from here, an error would write nothing, and a retry middleware would hide it."""
    update = {"parapet_denial": denied, "jump_to": "end"}
    return ExtendedModelResponse(ModelResponse(messages), Command(update=update))


class _Muted(wrapt.ObjectProxy[Any]):
    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        pass


class _Arguments(BaseCallbackHandler):
    """Tool arguments as a model streamed them. LangChain completes JSON that was cut short."""

    run_inline = True

    def __init__(self) -> None:
        self._chunks: list[Any] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._chunks += getattr(getattr(chunk, "message", None), "tool_call_chunks", ())

    def flag_malformed(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        whole = merge_lists([], self._chunks) or ()
        malformed = {call["id"] for call in whole if _gate.is_malformed(call["args"])}
        for call in getattr(response.result[0], "tool_calls", ()):
            if call["id"] in malformed:
                call["args"] = dict(_gate.MALFORMED)
        return response


@contextlib.contextmanager
def _unstreamed() -> Iterator[_Arguments]:
    """Keep the model's tokens from the run's streams and callbacks. The graph streams the allowed message."""
    config, arguments = var_child_runnable_config.get() or {}, _Arguments()
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        manager = manager.copy()
        others = (
            each for each in manager.inheritable_handlers if not isinstance(each, _StreamingCallbackHandler)
        )
        muted: list[Any] = [_Muted(each) for each in others]
        manager.set_handlers([*muted, arguments])
        config = {**config, "callbacks": manager}
    token = var_child_runnable_config.set(config)
    try:
        yield arguments
    finally:
        var_child_runnable_config.reset(token)


class _Reply:
    """A model's message as standard content blocks, with a structured answer told from other tool calls."""

    def __init__(self, response: ModelResponse[Any]) -> None:
        self._response = response
        message, *self._echoes = response.result
        if not isinstance(message, AIMessage):
            raise CannotGovern("a middleware answered in the model's place: list GovernanceMiddleware last")
        self._message = message
        self._answered = {getattr(echo, "tool_call_id", None) for echo in self._echoes}
        self.parts = [
            *(part for part in message.content_blocks if part["type"] != "tool_call"),
            *message.tool_calls,
        ]
        self.form = Form(
            self._read, lambda part, new: {**part, "args": new} if "args" in part else _text(new)
        )

    def _read(self, part: Any) -> tuple[Kind, Any]:
        kind = part.get("type", "tool_call")
        if kind == "tool_call":
            return (Kind.DATA, part["args"]) if part["id"] in self._answered else (Kind.CALL, None)
        if kind in ("text", "reasoning"):
            return Kind.TEXT if kind == "text" else Kind.THINKING, part.get(kind) or ""
        return Kind.MEDIA if kind in _MEDIA else Kind.OTHER, None

    def saying(self, parts: Sequence[Any]) -> ModelResponse[Any]:
        if parts is self.parts:
            return self._response
        calls = [part for part in parts if self._read(part)[0] in (Kind.CALL, Kind.DATA)]
        blocks = [part for part in parts if part not in calls]
        old, text = self._message, "".join(part["text"] for part in blocks if part["type"] == "text")
        # The provider's own fields may spell the old text out again.
        message = AIMessage(
            text if all(part["type"] == "text" for part in blocks) else blocks,
            id=old.id,
            name=old.name,
            tool_calls=calls,
            usage_metadata=old.usage_metadata,
            response_metadata={
                "output_version": "v1",
                "model_provider": old.response_metadata.get("model_provider"),
            },
        )
        structured = self._response.structured_response
        if structured is not None:
            data = next((json.dumps(call["args"]) for call in calls if call["id"] in self._answered), text)
            structured = TypeAdapter(type(structured)).validate_json(data)
        note = (
            "The structured response is not valid."
            if structured is None
            else "Returning structured response."
        )
        echoes = [echo.model_copy(update={"content": note}) for echo in self._echoes]
        return ModelResponse([message, *echoes], structured)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


# Tools.


def _fault(request: ToolCallRequest) -> str | None:
    if request.tool is None:  # A later middleware could supply one, out of the gate's sight.
        return "Error: there is no such tool."
    return _gate.deny_malformed(request.tool.name) if _gate.is_malformed(request.tool_call["args"]) else None


def _governed(tool: Any) -> tuple[BaseTool, Callable[..., Any]]:
    """A copy of `tool` whose functions are gated, and one of them."""
    kind = type(tool)
    for entry in ("invoke", "ainvoke", "run", "arun"):
        if not getattr(kind, entry).__module__.startswith("langchain_core."):
            raise CannotGovern(
                f'the tool "{tool.name}" overrides {entry}(): put its work in _run() or _arun()'
            )
    if (kind._run, kind._arun) in ((StructuredTool._run, StructuredTool._arun), (Tool._run, Tool._arun)):
        entries, by_name = ["func", "coroutine"], "callbacks"
    else:  # BaseTool's own _arun() calls _run().
        entries, by_name = ["_run", *["_arun"] * (kind._arun is not BaseTool._arun)], "run_manager"
    schema = tool.args_schema if isinstance(tool.args_schema, type) else None
    functions = {
        entry: _gate.gated(function, tool.name, _injected(function, schema, by_name))
        for entry in entries
        if (function := getattr(tool, entry))
    }
    governed = tool.model_copy()
    vars(governed).update(functions)
    return governed, next(iter(functions.values()))


@functools.lru_cache(_gate.REMEMBERED_TOOLS)
def _injected(function: Callable[..., Any], schema: type | None, by_name: str) -> frozenset[str]:
    parameters = inspect.signature(function).parameters
    found = {by_name} & parameters.keys()
    if "runtime" in parameters and parameters["runtime"].annotation is not inspect.Parameter.empty:
        found.add("runtime")
    return frozenset(found | (injected_parameters(schema, inspect.signature(schema)) if schema else set()))


def _pause_or_refuse(request: ToolCallRequest, denied: GovernanceDenied, function: Any) -> ToolMessage:
    hold = _gate.hold_of(denied, function)
    while hold:
        interrupt(hold)  # Returns once for each earlier resume, none of which approves anything.
    return _refusal(request, str(denied))


def _refusal(request: ToolCallRequest, reason: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(reason, tool_call_id=call["id"], name=call["name"], status="error")
