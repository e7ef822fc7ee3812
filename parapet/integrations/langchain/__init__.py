"""LangChain and LangGraph: `create_agent(model, tools, middleware=[..., GovernanceMiddleware()])`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, NotRequired

from parapet.errors import GovernanceDenied
from parapet.gate.spending import Meter
from parapet.integrations import _answers, _prompts
from parapet.integrations._versions import importing, needs
from parapet.principal import names
from parapet.values.views import restore

with importing("langchain", "langchain", "langgraph", needed_by=__name__):
    from langchain.agents.middleware import (
        AgentMiddleware,
        AgentState,
        ExtendedModelResponse,
        ModelRequest,
        ModelResponse,
    )
    from langchain.agents.middleware.types import PrivateStateAttr
    from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage, ToolMessage
    from langgraph.channels import UntrackedValue
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command

    from parapet.integrations.langchain.messages import ChatReply, charge, shown, unstreamed
    from parapet.integrations.langchain.stream import TokenRelay, at_once
    from parapet.integrations.langchain.tools import governed, offered, pause_or_refuse, recall, refusal_of

    needs(AgentMiddleware, "wrap_model_call", "awrap_model_call", "wrap_tool_call", "awrap_tool_call")
    needs(AgentMiddleware, "after_agent", "aafter_agent", "state_schema")

__all__ = ["GovernanceMiddleware"]


class _State(AgentState[Any]):
    parapet_denial: NotRequired[Annotated[Any, PrivateStateAttr, UntrackedValue]]


class GovernanceMiddleware(AgentMiddleware[Any, Any]):
    """Gates an agent's prompts, tool calls and answers. List it last, so that it sees them as they are sent.

    A denied answer is stored as an `AIMessage` with the reason before the run raises. In a `ToolNode` of your
    own, the siblings of a held call run again on resuming, and with `handle_tool_errors=True` none pauses.

    `ungated` names the provider-side tools, such as `web_search`, that may run although no gate sees them.
    With `hide_denied_tools`, the model is not offered a tool that no call by this caller could pass.
    """

    state_schema = _State

    def __init__(self, *, ungated: str | Iterable[str] = (), hide_denied_tools: bool = False) -> None:
        self._ungated, self._hides = frozenset(names(ungated, "ungated")), hide_denied_tools

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        async def call(request: ModelRequest[Any]) -> Any:
            return handler(request)

        return at_once(self._model_call(request, call, blocking=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return await self._model_call(request, handler, blocking=False)

    def after_agent(self, state: Any, runtime: Any) -> None:
        if denied := state.get("parapet_denial"):
            raise denied

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self.after_agent(state, runtime)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if refusal := at_once(refusal_of(request, blocking=True)):
            return refusal
        recall(request)
        tool, function = governed(request.tool)
        try:
            return handler(request.override(tool=tool))
        except GovernanceDenied as denied:
            return pause_or_refuse(request, denied, function)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        if refusal := await refusal_of(request, blocking=False):
            return refusal
        recall(request)
        tool, function = governed(request.tool)
        try:
            return await handler(request.override(tool=tool))
        except GovernanceDenied as denied:
            return pause_or_refuse(request, denied, function)

    async def _model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]], *, blocking: bool
    ) -> Any:
        self.after_agent(request.state, None)  # Another middleware has sent a denied run back to the model.
        _prompts.refuse_hosted((tool for tool in request.tools if isinstance(tool, dict)), self._ungated)
        model = getattr(request.model, "model_name", None) or getattr(request.model, "model", None)
        tools = await offered(request.tools, hides=self._hides, model=model, blocking=blocking)
        has_prompted = False
        relays: list[TokenRelay] = []

        async def ask(feedback: str | None) -> ChatReply:
            nonlocal has_prompted
            added = [HumanMessage(feedback)] if feedback else []
            prompt = shown([request.system_message, *request.messages, *added])
            meter = Meter()
            system, *messages = restore([*await _prompts.check(prompt, model, meter, blocking=blocking)])
            has_prompted = True
            relays.append(relay := TokenRelay(blocking=blocking))
            with unstreamed(relay.handlers) as arguments:
                response = await handler(
                    request.override(system_message=system, messages=messages, tools=tools)
                )
            for message in getattr(response, "result", [response]):
                meter.see(message)
            meter.settle() if blocking else await meter.settle_async()
            return ChatReply(arguments.flag_malformed(response))

        async def gate(reply: ChatReply) -> ModelResponse[Any]:
            return reply.saying(await relays[-1].early.check(reply.parts, reply.form))

        try:
            response, draft = await _answers.answered(ask, gate, lambda: not relays[-1].early.has_begun)
            return await relays[-1].end(charge(response, draft) if draft else response)
        except GovernanceDenied as denied:
            return _end(denied, [AIMessage(str(denied))]) if has_prompted else _withdraw(request, denied)
        finally:
            for relay in relays:
                await relay.close()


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
