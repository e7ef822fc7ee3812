"""The OpenAI Agents SDK's function tools, behind the gate."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from typing import Any

from agents import FunctionTool, ModelBehaviorError, function_tool
from agents import tool as sdk
from agents.tool_context import ToolContext

from parapet.errors import GovernanceDenied
from parapet.gate.definitions import Definition
from parapet.integrations import _offers, _tools
from parapet.integrations._versions import is_before, needs

needs(FunctionTool, "__wrapped__", "_output_type_adapter", "on_invoke_tool", "needs_approval")
needs(sdk, "_validate_function_tool_output", "_DEFAULT_FAILURE_HANDLED_ATTR")
needs(sdk, "maybe_invoke_function_tool_failure_error_function", "get_function_tool_origin")
if not is_before("openai-agents", "0.23.1"):
    needs(sdk._FailureHandlingFunctionToolInvoker, "prepare_arguments")
    needs(FunctionTool, "_mcp_tool_binding")


def governed(tool: FunctionTool) -> FunctionTool:
    if isinstance(tool.on_invoke_tool, ToolRun):
        return tool
    twin = object.__new__(type(tool))  # copy.copy() would rebuild the schema at every turn.
    run = ToolRun(tool)
    vars(twin).update(vars(tool), on_invoke_tool=run, needs_approval=run.needs_approval)
    return twin


async def offered(tools: list[Any], **options: Any) -> list[Any]:
    """`tools` are governed ones, and those that run at the provider."""

    def read(tool: Any) -> Definition:
        run = getattr(tool, "on_invoke_tool", None)
        return run.definition if isinstance(run, ToolRun) else Definition(tool.name, {})

    return await _offers.in_prompt(tools, read, _rewritten, **options)


def _rewritten(tool: FunctionTool, body: Any) -> FunctionTool:
    twin = object.__new__(type(tool))
    vars(twin).update(vars(tool), description=body["description"], params_json_schema=body["inputSchema"])
    return twin


def _remote_name(tool: FunctionTool) -> str | None:
    origin = sdk.get_function_tool_origin(tool)
    if origin is None or origin.type != "mcp":
        return None
    binding = getattr(tool, "_mcp_tool_binding", None)  # Older releases do not say.
    return str(binding[1]) if binding else tool.name


class ToolRun:
    """Stands in for one tool's `on_invoke_tool`."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool, self._schema = tool, tool.params_json_schema
        self._function = getattr(tool, "__wrapped__", None)
        self.definition = _offers.tool(
            tool.name,
            tool.description,
            self._schema,
            lambda: self._function and _tools.gated(self._function, tool.name),
            remote_name=_remote_name(tool),
            is_strict=tool.strict_json_schema,
        )

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        tool = self._tool
        if _tools.is_malformed(arguments):
            return _refusal(context, _tools.deny_malformed(tool.name))
        if reason := await _offers.refusal(self.definition):
            return _refusal(context, reason)
        try:
            if self._function is not None:
                return await self._call(context, arguments)
            parsed = json.loads(arguments or "{}")
            return await _tools.call_opaque(
                tool.name,
                self._schema,
                parsed,
                lambda allowed: tool.on_invoke_tool(
                    context, arguments if allowed is parsed else json.dumps(allowed)
                ),
            )
        except GovernanceDenied as denied:
            return _refusal(context, str(denied))

    async def _call(self, context: ToolContext[Any], arguments: str) -> Any:
        try:
            output = await self._rebuilt()[1].on_invoke_tool(context, arguments)
            return sdk._validate_function_tool_output(
                tool_name=self._tool.name, output=output, output_type_adapter=self._tool._output_type_adapter
            )
        except Exception as error:
            if isinstance(error, GovernanceDenied):
                raise
            text = await sdk.maybe_invoke_function_tool_failure_error_function(
                function_tool=self._tool, context=context, error=error
            )
            if text is None:
                raise
            return text

    async def needs_approval(self, context: Any, arguments: dict[str, Any], call_id: str) -> bool:
        text, own = json.dumps(arguments), self._tool.needs_approval
        if _tools.is_malformed(arguments) or await _offers.fault_of(self.definition):
            return False
        if await self._is_held(context, text, call_id):
            return True
        if not callable(own):
            return own
        # The SDK's rule: the tool's own function is not trusted with arguments that validation changes.
        prepare = getattr(self._tool.on_invoke_tool, "prepare_arguments", None)
        if prepare and (prepared := prepare(text, self._tool.name)) and not prepared.unchanged:
            return True
        wanted: Any = own(context, arguments, call_id)
        return bool(await wanted if inspect.isawaitable(wanted) else wanted)

    async def _is_held(self, context: Any, arguments: str, call_id: str) -> bool:
        name = self._tool.name
        if self._function is None:
            given = _tools.with_defaults(self._schema, json.loads(arguments))
            return await _tools.is_held(_tools.opaque(name, self._schema), (None,), given)
        function, _, echo = self._rebuilt()
        context = ToolContext(context.context, tool_name=name, tool_call_id=call_id, tool_arguments=arguments)
        try:
            args, kwargs = await echo.on_invoke_tool(context, arguments)
        except ModelBehaviorError:
            return False  # The call fails in the same way, and tells the model.
        return await _tools.is_held(function, args, kwargs)

    def _rebuilt(self) -> tuple[Callable[..., Any], FunctionTool, FunctionTool]:
        function = _tools.gated(self._function, self._tool.name)  # type: ignore[arg-type]  # It has one.
        return function, *_tools_for(function, self._tool.name)


def _refusal(context: ToolContext[Any], reason: str) -> str:
    setattr(context, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)  # Else it must fit the tool's output schema.
    return reason


@functools.lru_cache(_tools.REMEMBERED_TOOLS)
def _tools_for(function: Callable[..., Any], name: str) -> tuple[FunctionTool, FunctionTool]:
    """The SDK keeps a tool's function in a closure, so the tool is made again around the gated one.

    The second tool only returns the arguments as the first would receive them.
    """

    @functools.wraps(function)
    async def echo(*args: Any, **kwargs: Any) -> Any:
        return args, kwargs

    make = function_tool(name_override=name, strict_mode=False, failure_error_function=None)
    return make(function), make(echo)
