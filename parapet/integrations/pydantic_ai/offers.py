"""What Pydantic AI tells a model of its tools.

A toolset knows where each tool comes from, and a model request does not. So the one leaves a note in the
tool's metadata for the other. A tool that is left out of a request can still be called, and so decided.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import PrefixedToolset, RenamedToolset, WrapperToolset

from parapet.gate.definitions import Definition
from parapet.integrations import _offers
from parapet.policy.load.pins import Remote

_NOTE = "parapet"


def noted(tool: Any, function_of: Callable[[Any], Any] | None) -> Any:
    """`tool` with its note. `function_of` gives its gated function, if denied tools are to be hidden."""
    own, remote = tool.tool_def, _remote(tool) if _offers.pins() else None
    if not (remote or function_of):
        return tool
    resource = function_of and _offers.resource_of(own.name, functools.partial(function_of, tool))
    return replace(tool, tool_def=replace(own, metadata={**(own.metadata or {}), _NOTE: (remote, resource)}))


def note_instructions(toolset: Any) -> None:
    """For each toolset of an agent: the framework may add an MCP server's instructions to the agent's."""
    if _is_server(toolset):
        _offers.note_server_text(f"toolset:{toolset.id}\n{getattr(toolset, 'instructions', None) or ''}")


def own_words(part: Any, text: str) -> str:
    """Of a part of the instructions. A history keeps what a server said earlier, under that server's id."""
    source = getattr(getattr(part, "id", None), "source", None)
    return "" if source and not _offers.own_words(str(source)) else _offers.own_words(text)


def definition(tool: ToolDefinition) -> Definition:
    remote, resource = (tool.metadata or {}).get(_NOTE, (None, None))
    name, body, _, _, fault = _shown(tool)
    return Definition(name, body, remote, resource and (lambda: resource), fault)


async def offered(parameters: ModelRequestParameters, **options: Any) -> ModelRequestParameters:
    tools = await _offers.in_prompt(parameters.function_tools, definition, _rewritten, **options)
    return parameters if tools == parameters.function_tools else replace(parameters, function_tools=tools)


def _shown(tool: ToolDefinition) -> Definition:
    output = tool.return_schema if tool.include_return_schema else None
    return _offers.tool(tool.name, tool.description, tool.parameters_json_schema, outputSchema=output)


def _rewritten(tool: ToolDefinition, body: Any) -> ToolDefinition:
    schemas = {"parameters_json_schema": body["inputSchema"], "return_schema": body.get("outputSchema")}
    return replace(tool, description=body["description"], **schemas)


def _remote(tool: Any) -> Remote | None:
    while source := getattr(tool, "source_tool", None):  # Toolsets were combined.
        tool = source
    name, toolset = tool.tool_def.name, tool.toolset
    while isinstance(toolset, WrapperToolset):
        if isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        toolset = toolset.wrapped
    leaves: list[Any] = []
    toolset.apply(leaves.append)
    return Remote(name, _shown(tool.tool_def).body) if any(map(_is_server, leaves)) else None


def _is_server(toolset: Any) -> bool:
    """Told by its module, since importing that needs the `mcp` package."""
    return any(kind.__module__ == "pydantic_ai.mcp" for kind in type(toolset).__mro__)
