"""LangChain's tools, behind the gate."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph._internal._constants import CONFIG_KEY_RESUMING
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from parapet.errors import GovernanceDenied
from parapet.gate.definitions import Definition
from parapet.gate.signature import injected_parameters
from parapet.integrations import CannotGovern, _offers, _tools
from parapet.integrations._versions import needs
from parapet.integrations.langchain.messages import shown

needs(BaseTool, "_run", "_arun")


async def refusal_of(request: ToolCallRequest, *, blocking: bool) -> ToolMessage | None:
    """The reply to a call that cannot be taken to the gate."""
    if request.tool is None:  # A later middleware could supply one, out of the gate's sight.
        return _error(request, "Error: there is no such tool.")
    if _tools.is_malformed(request.tool_call["args"]):
        return _error(request, _tools.deny_malformed(request.tool.name))
    reason = await _offers.refusal(_definition(request.tool), blocking=blocking)
    return _error(request, reason) if reason else None


async def offered(tools: list[Any], **options: Any) -> list[Any]:
    return await _offers.in_prompt(tools, _definition, _rewritten, **options)


def _definition(tool: Any) -> Definition:
    if isinstance(tool, dict):
        return _offers.declared(tool)
    return _offers.tool(
        tool.name,
        tool.description,
        _schema_of(tool),
        lambda: governed(tool)[1],
        remote_name=tool.name if _is_remote(tool) else None,
    )


def _is_remote(tool: Any) -> bool:
    """By who made its function: a server can leave a tool without metadata."""
    module = getattr(getattr(tool, "coroutine", None), "__module__", None) or ""
    return module.startswith(("langchain.mcp.", "langchain_mcp_adapters."))


_schemas: weakref.WeakKeyDictionary[type, dict[str, Any]] = weakref.WeakKeyDictionary()


def _schema_of(tool: Any) -> Any:
    """Without the parameters that LangChain fills in. It is slow to make, so it is kept."""
    if isinstance(given := tool.args_schema, dict):
        return given
    kind = type(tool)
    hooks = (kind.get_input_schema, getattr(kind.tool_call_schema, "fget", None))
    if not all(getattr(hook, "__module__", "").startswith("langchain_core.") for hook in hooks):
        return _written_out(tool)  # Each tool of this class may have its own.
    if (model := given or kind) not in _schemas:
        _schemas[model] = _written_out(tool)
    return _schemas[model]


def _written_out(tool: Any) -> Any:
    return convert_to_openai_tool(tool)["function"]["parameters"]


def _rewritten(tool: Any, body: Any) -> Any:
    if isinstance(tool, dict):
        return body
    return tool.model_copy(update={"description": body["description"], "args_schema": body["inputSchema"]})


def recall(request: ToolCallRequest) -> None:
    is_resumed = bool(request.runtime.config.get("configurable", {}).get(CONFIG_KEY_RESUMING))
    _tools.recall(lambda: shown(request.state["messages"]), request.tool_call["args"], is_resumed=is_resumed)


def governed(tool: Any) -> tuple[BaseTool, Callable[..., Any]]:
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
        entries, by_name = ["_run"] if kind._arun is BaseTool._arun else ["_run", "_arun"], "run_manager"
    schema = tool.args_schema if isinstance(tool.args_schema, type) else None
    functions = {
        entry: _tools.gated(function, tool.name, _injected(function, schema, by_name))
        for entry in entries
        if (function := getattr(tool, entry))
    }
    twin = tool.model_copy()
    vars(twin).update(functions)
    return twin, next(iter(functions.values()))


@functools.lru_cache(_tools.REMEMBERED_TOOLS)
def _injected(function: Callable[..., Any], schema: type | None, by_name: str) -> frozenset[str]:
    """What LangChain fills in by its name, or by its annotation in the tool's schema."""
    parameters = inspect.signature(function).parameters
    found = {by_name} & parameters.keys()
    if "runtime" in parameters and parameters["runtime"].annotation is not inspect.Parameter.empty:
        found.add("runtime")
    return frozenset(found | (injected_parameters(schema, inspect.signature(schema)) if schema else set()))


def pause_or_refuse(request: ToolCallRequest, denied: GovernanceDenied, function: Any) -> ToolMessage:
    hold = _tools.hold_of(denied, function)
    while hold:
        interrupt(hold)  # Returns once for each earlier resume, none of which approves anything.
    return _error(request, str(denied))


def _error(request: ToolCallRequest, reason: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(reason, tool_call_id=call["id"], name=call["name"], status="error")
