"""What the ADK tells a model of its tools, and the MCP resources that it loads for one."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Callable
from typing import Any

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.set_model_response_tool import SetModelResponseTool

from parapet.errors import GovernanceDenied
from parapet.gate.block import current
from parapet.gate.definitions import Definition
from parapet.integrations import _mcp_reads, _offers
from parapet.policy.vocabulary import MCP_RESOURCE

_SCHEMAS = {"inputSchema": "parameters", "outputSchema": "response"}


def definition(tool: Any) -> Definition:
    """For a call of `tool`."""
    declared = tool._get_declaration()
    return _shown(declared, tool)._replace(name=tool.name) if declared else _offers.tool(tool.name, "", {})


def _shown(declared: Any, tool: Any, function: Any = None) -> Definition:
    """The ADK rewords what it shows, so the pin is held to what was listed."""
    schema, output = (_schema(declared, field) for field in _SCHEMAS.values())
    shown = _offers.tool(declared.name, declared.description, schema or {}, function, outputSchema=output)
    listed = getattr(tool, "raw_mcp_tool", None) if _offers.pins() else None
    return shown._replace(remote=_offers.as_listed(listed)) if listed else shown


async def offer(request: LlmRequest, function_of: Callable[[Any], Any], *, hides: bool) -> None:
    """Leave in `request` the declarations that may be offered. A call of another is still decided."""

    def read(declared: Any) -> Definition:
        tool = request.tools_dict.get(declared.name)
        is_gated = tool is not None and not isinstance(tool, SetModelResponseTool)
        return _shown(declared, tool, functools.partial(function_of, tool) if is_gated else None)

    groups: list[Any] = []
    for group in request.config.tools or ():
        if declarations := getattr(group, "function_declarations", None):
            kept = await _offers.in_prompt(declarations, read, _rewritten, hides=hides, model=request.model)
            group = group.model_copy(update={"function_declarations": kept or None})  # type: ignore[union-attr]  # It has declarations.
            if not any(value is not None for _, value in group):
                continue
        groups.append(group)
    request.config.tools = groups or None


def _schema(declared: Any, field: str) -> Any:
    if typed := getattr(declared, field):
        return typed.model_dump(mode="json", exclude_none=True)
    return getattr(declared, f"{field}_json_schema")


def _rewritten(declared: Any, body: Any) -> Any:
    fields = {"description": body["description"]}
    for key, field in _SCHEMAS.items():
        if typed := getattr(declared, field):
            fields[field] = typed.model_validate(body[key])
        elif getattr(declared, f"{field}_json_schema"):
            fields[f"{field}_json_schema"] = body[key]
    return declared.model_copy(update=fields)


def gate_resources(agent: Any, is_governed: Callable[[Any], bool]) -> None:
    """The ADK reads resources while it builds a prompt, and not in a tool's call."""
    for toolset in getattr(agent, "tools", ()):
        if hasattr(toolset, "get_resource_info") and "read_resource" not in vars(toolset):
            gates = _Resources(toolset, is_governed)
            vars(toolset).update(list_resources=gates.listed, read_resource=gates.read)


class _Resources:
    """Stands in for two methods of an `McpToolset`. It does nothing outside a governed run."""

    def __init__(self, toolset: Any, is_governed: Callable[[Any], bool]) -> None:
        self._toolset, self._is_governed = toolset, is_governed

    def _gates(self, context: Any) -> bool:
        """Older releases do not say which run is reading."""
        return current.get() is not None if context is None else self._is_governed(context)

    async def listed(self, readonly_context: Any = None) -> list[str]:
        names: list[str] = await type(self._toolset).list_resources(self._toolset, readonly_context)
        if not self._gates(readonly_context):
            return names
        names = await _offers.in_prompt(
            names, lambda name: Definition(MCP_RESOURCE + name, {"name": name}), lambda name, _: name
        )
        _offers.note_server_text(json.dumps(names))  # As the ADK adds them to the instructions.
        return names

    async def read(self, name: str, readonly_context: Any = None) -> Any:
        from mcp.types import TextResourceContents  # Only an agent with such a toolset has the package.

        toolset = self._toolset
        if not self._gates(readonly_context):
            return await type(toolset).read_resource(toolset, name, readonly_context)
        uri = str((await toolset.get_resource_info(name, readonly_context))["uri"])
        contents: list[Any] = []

        async def read() -> list[Any]:
            contents.extend(await type(toolset).read_resource(toolset, name, readonly_context))
            return [each.text if hasattr(each, "text") else _file(each) for each in contents]

        try:
            allowed = await _mcp_reads.resource(uri, read)
        except GovernanceDenied as denied:  # The ADK would only log it, and tell the model nothing.
            return [TextResourceContents(uri=uri, text=str(denied))]
        fields = [
            {"text": each} if isinstance(each, str) else {"blob": base64.b64encode(each["content"]).decode()}
            for each in allowed
        ]
        return [each.model_copy(update=update) for each, update in zip(contents, fields, strict=True)]


def _file(blob: Any) -> dict[str, Any]:
    return {"content": base64.b64decode(blob.blob), "mime_type": blob.model_dump(by_alias=True)["mimeType"]}
