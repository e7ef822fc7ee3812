"""Google ADK: `GovernedRunner(agent=..., session_service=...)` in place of `Runner`."""

from __future__ import annotations

import contextlib
import copy
import logging
from collections.abc import AsyncGenerator, Iterable
from typing import Any

from parapet.errors import GovernanceDenied
from parapet.gate.block import Reentry, carried, current
from parapet.integrations import CannotGovern, _offers, _prompts, _tools
from parapet.integrations._versions import importing, needs
from parapet.principal import names

with importing("adk", "google", "google.adk", needed_by=__name__):
    from google.adk.agents import LlmAgent
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools.agent_tool import AgentTool
    from google.adk.tools.function_tool import FunctionTool
    from google.adk.tools.set_model_response_tool import SetModelResponseTool
    from google.genai import types

    from parapet.integrations.adk import offers
    from parapet.integrations.adk.history import DeferredHistory
    from parapet.integrations.adk.model import ModelCall, said_in

    needs(BasePlugin, "before_model_callback", "after_model_callback", "before_tool_callback")
    needs(BasePlugin, "before_agent_callback")
    needs(ReadonlyContext, "_invocation_context")
    needs(FunctionTool, "_ignore_params", "_get_declaration", "func", "run_async")
    needs(AgentTool, "include_plugins")
    needs(Runner, "run", "run_async", "run_live")

__all__ = ["GovernedRunner"]

_PLUGIN = "parapet"
_ERROR_LOGGERS = ("plugins.plugin_manager", "runners", "workflow._node_runner")


class GovernedRunner(Runner):
    """A `Runner` that gates the prompts, tool calls and answers of its agent and of every sub-agent.

    `ungated` names what may run although no gate sees it: a built-in tool such as `google_search`,
    `code_executor`, or an `AgentTool` that leaves plugins out.
    With `hide_denied_tools`, the model is not offered a tool that no call by this caller could pass.
    """

    def __init__(
        self, *, ungated: str | Iterable[str] = (), hide_denied_tools: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        # First, since a plugin that returns a value keeps the later ones from being called.
        self.plugin_manager.plugins.insert(
            0, _Plugin(frozenset(names(ungated, "ungated")), hide_denied_tools)
        )
        for module in _ERROR_LOGGERS:
            logging.getLogger(f"google_adk.google.adk.{module}").addFilter(_is_no_denial)

    def run_async(self, **options: Any) -> AsyncGenerator[Any, None]:
        events: AsyncGenerator[Any, None] = carried(self._events(options), Reentry(current.get()))
        return events

    def run(self, **options: Any) -> Any:
        def run_async(**given: Any) -> Any:  # Older releases call it on a thread that has no block.
            with Reentry(block):
                return self.run_async(**given)

        block, runner = current.get(), copy.copy(self)
        vars(runner)["run_async"] = run_async
        return carried(super(GovernedRunner, runner).run(**options), Reentry(block))

    def run_live(self, **options: Any) -> Any:
        raise CannotGovern("a live session streams to the model and back, past the gates: use run_async()")

    async def _events(self, options: dict[str, Any]) -> AsyncGenerator[Any, None]:
        if getattr(options.get("run_config"), "support_cfc", False):
            raise CannotGovern("support_cfc uses a live session, which no gate sees")
        runner, message = copy.copy(self), options.get("new_message")
        history = runner.session_service = DeferredHistory(self.session_service)  # type: ignore[assignment]  # A proxy.
        if not message or any(part.function_response for part in message.parts or ()):
            await history.release()  # A resumed run calls tools before it calls the model.
        try:
            async with contextlib.aclosing(Runner.run_async(runner, **options)) as events:
                async for event in events:
                    yield event
            for event in await history.requests_again():
                yield event
        except RuntimeError as error:  # What a plugin raises is wrapped.
            if not (denied := _tools.denial_in(error)):
                raise
        else:
            return
        finally:
            history.at_the_end.close()
            await history.release()
        raise denied


def _is_no_denial(record: logging.LogRecord) -> bool:
    """A denial is audited and raised. The ADK would also log it as a crash, three times."""
    return not (record.exc_info and _tools.denial_in(record.exc_info[1]))


class _Plugin(BasePlugin):
    """An agent's own callbacks come after a plugin's, and may change the request or the arguments.

    So this puts the gates after those, on the agent and the tool. They do nothing under another runner.
    """

    def __init__(self, ungated: frozenset[str], hides: bool) -> None:
        super().__init__(_PLUGIN)
        self.ungated, self.hides = ungated, hides

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        offers.gate_resources(agent, lambda context: _plugin_of(context) is not None)

    async def before_model_callback(self, *, callback_context: Any, llm_request: LlmRequest) -> None:
        agent: LlmAgent = callback_context._invocation_context.agent
        callback_context._invocation_context._parapet_call = call = ModelCall()
        if history := _history_of(callback_context):
            history.at_the_end.callback(call.close)
        if (callbacks := agent.canonical_before_model_callbacks)[-1:] != [_prompt]:
            agent.before_model_callback = [*(each for each in callbacks if each is not _prompt), _prompt]

    async def after_model_callback(self, *, callback_context: Any, llm_response: LlmResponse) -> Any:
        call = callback_context._invocation_context._parapet_call
        return await (
            call.partial(llm_response) if llm_response.partial else call.gate(callback_context, llm_response)
        )

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if not isinstance(run := tool.run_async, _ToolRun) or run.tool is not tool:
            tool.run_async = _ToolRun(tool)


def _plugin_of(context: Any) -> _Plugin | None:
    plugins = context._invocation_context.plugin_manager.plugins
    return next((plugin for plugin in plugins if isinstance(plugin, _Plugin)), None)


def _history_of(context: Any) -> DeferredHistory | None:
    service = context._invocation_context.session_service  # An AgentTool's run has one of its own.
    return service if isinstance(service, DeferredHistory) else None


# Prompts.


async def _prompt(callback_context: Any, llm_request: LlmRequest) -> None:
    if not (plugin := _plugin_of(callback_context)):
        return
    invocation, history = callback_context._invocation_context, _history_of(callback_context)
    _prompts.refuse_hosted(_out_of_reach(invocation.agent, llm_request), plugin.ungated)
    await offers.offer(llm_request, _gated_function, hides=plugin.hides)
    try:
        await invocation._parapet_call.open(llm_request)
    except GovernanceDenied:
        if history:
            history.withdraw()
        raise
    if history:
        await history.release()


def _out_of_reach(agent: LlmAgent, request: LlmRequest) -> Iterable[str]:
    if agent.code_executor:
        yield "code_executor"
    for tool in request.config.tools or ():
        if isinstance(tool, types.Tool):
            yield from (kind for kind, value in tool if value is not None and kind != "function_declarations")
        else:
            yield "tool"
    yield from (
        name for name, tool in request.tools_dict.items() if not getattr(tool, "include_plugins", True)
    )


# Tools.


class _ToolRun:
    """Stands in for one tool's `run_async`."""

    def __init__(self, tool: Any) -> None:
        self.tool = tool
        own = vars(tool).get("run_async")
        self._own: Any = own._own if isinstance(own, _ToolRun) else own

    async def __call__(self, *, args: dict[str, Any], tool_context: Any) -> Any:
        tool = self.tool
        if not _plugin_of(tool_context) or isinstance(tool, SetModelResponseTool):
            return await self._run(tool, args, tool_context)
        if _tools.is_malformed(args):
            return {"error": _tools.deny_malformed(tool.name)}
        if reason := await _offers.refusal(offers.definition(tool)):
            return {"error": reason}
        if tool_context.tool_confirmation and not tool_context.tool_confirmation.confirmed:
            return {"error": "This tool call is rejected."}
        is_resumed = bool(tool_context.tool_confirmation)
        _tools.recall(lambda: said_in(tool_context._invocation_context), args, is_resumed=is_resumed)
        if function := _gated_function(tool):
            tool = copy.copy(tool)
            tool.func = function
            running = self._run(tool, args, tool_context)
        else:
            function = _tools.opaque(tool.name, schema := _schema(tool))
            running = _tools.call_opaque(
                tool.name, schema, args, lambda allowed: self._run(tool, allowed, tool_context)
            )
        try:
            with _tools.sub_agent_pauses() as pauses:
                result = await running
            return {"error": pauses[-1]} if pauses and isinstance(tool, AgentTool) else result
        except Exception as error:
            if not (denied := _tools.denial_in(error)):
                raise
        if hold := _tools.hold_of(denied, function):
            tool_context.request_confirmation(hint=hold["reason"], payload=hold)
            tool_context.actions.skip_summarization = True
            if tool_context.tool_confirmation and (history := _history_of(tool_context)):
                history.ask_again(tool_context)
        return {"error": str(denied)}

    def _run(self, tool: Any, args: dict[str, Any], tool_context: Any) -> Any:
        run = self._own or type(tool).run_async.__get__(tool)
        return run(args=args, tool_context=tool_context)


def _gated_function(tool: Any) -> _tools.Function | None:
    """None for a tool that does not just run its function."""
    own = vars(tool).get("run_async")
    if own._own if isinstance(own, _ToolRun) else own:
        return None
    if not (isinstance(tool, FunctionTool) and type(tool).run_async.__module__.startswith("google.adk.")):
        return None
    # Outside a live session, `input_stream` is the model's to fill in.
    return _tools.gated(tool.func, tool.name, set(tool._ignore_params) - {"input_stream"})


def _schema(tool: Any) -> Any:
    declared = tool._get_declaration()
    if declared and declared.parameters:
        return declared.parameters.model_dump(exclude_none=True)
    return (declared and declared.parameters_json_schema) or {}
