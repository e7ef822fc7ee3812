"""Finding the tools that an application gave to a framework. An adapter meets one only when it is called."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Collection, Iterator
from typing import Any

from parapet.authoring.app import Served
from parapet.integrations import _tools
from parapet.policy.vocabulary import MCP_PROMPT, MCP_READ

_TOOLS = {
    ("agent_framework", "FunctionTool"): ("func",),
    ("agents", "FunctionTool"): ("__wrapped__",),
    ("fastmcp", "Tool"): ("fn",),
    ("google.adk", "BaseTool"): ("func",),
    ("langchain_core", "BaseTool"): ("func", "coroutine", "_run"),
    ("mcp.server", "Tool"): ("fn",),
    ("pydantic_ai", "Tool"): ("function",),
}
"""By package and class: where a tool keeps its function."""
_ADK_AGENT = ("google.adk", "LlmAgent")
_OPENAI_AGENT = ("agents", "AgentBase")
_READS = {
    (package, name): place
    for package in ("fastmcp", "mcp.server")
    for name, place in (("Resource", "uri"), ("ResourceTemplate", "uri_template"))
}
_PROMPTS = (("fastmcp", "Prompt"), ("mcp.server", "Prompt"))
_REMOTES = (
    ("agent_framework", "MCPTool"),
    ("agents", "MCPServer"),
    ("fastmcp", "ProxyProvider"),
    ("google.adk", "McpToolset"),
    ("pydantic_ai", "MCPToolset"),
)
_PREFIXES = {
    ("agent_framework", "MCPTool"): "tool_name_prefix",
    ("fastmcp", "Namespace"): "_prefix",
    ("google.adk", "McpToolset"): "tool_name_prefix",
    ("pydantic_ai", "PrefixedToolset"): "prefix",
}
_SHARED = (type, type(functools.cache(len)))
"""A library's classes and caches hold what belongs to all its users."""
_KINDS = (*_TOOLS, _ADK_AGENT, _OPENAI_AGENT, *_READS, *_PROMPTS, *_REMOTES, *_PREFIXES)


def declare_tools(modules: Collection[str]) -> list[_tools.Function]:
    """Declare each tool that `modules` hold, as its adapter would. Keep the result while you read them."""
    return [function for held in _held_by(modules) for function in _gates(held)]


def find_served(modules: Collection[str]) -> Served:
    """What the MCP servers and clients that `modules` hold say of themselves. Nothing is connected to."""
    uris, prompts, prefixes, is_remote = set(), {}, set(), False
    for held in _held_by(modules):
        kind = _kind_of(type(held))
        is_remote |= kind in _REMOTES
        if kind in _READS:
            uris.add(str(getattr(held, _READS[kind])))
        elif kind in _PROMPTS:
            prompts[held.name] = _arguments(held)
        elif kind in _PREFIXES and (prefix := getattr(held, _PREFIXES[kind], None)):
            prefixes.add(f"{prefix}_")
        elif kind == _OPENAI_AGENT and held.mcp_config.get("include_server_in_tool_names"):
            prefixes.update(f"mcp_{server.name}__" for server in held.mcp_servers)
    return Served(uris, prompts, prefixes, is_remote)


def _arguments(prompt: Any) -> tuple[str, ...]:
    return tuple(each.name for each in prompt.arguments or ())


def _gates(held: Any) -> Iterator[_tools.Function]:
    kind = _kind_of(type(held))
    if kind == _ADK_AGENT:  # It keeps functions bare, and adds a tool for transfers.
        bare = (each for each in held.tools if callable(each))
        yield from (_tools.gated(each, getattr(each, "__name__", type(each).__name__)) for each in bare)
        if held.sub_agents:
            yield _tools.opaque("transfer_to_agent", {})
    elif kind in _READS or kind in _PROMPTS:
        if not _tools.decorator_of(getattr(held, "fn", None))[0]:
            yield _tools.opaque(MCP_READ if kind in _READS else MCP_PROMPT + held.name, {})
    elif kind in _TOOLS:
        function = next(filter(None, (getattr(held, place, None) for place in _TOOLS[kind])), None)
        yield _tools.gated(function, held.name) if function else _tools.opaque(held.name, {})


def _kind_of(cls: type) -> tuple[str, str] | None:
    for base in type.mro(cls) if not issubclass(cls, type) else ():
        for package, name in _KINDS:
            if base.__name__ == name and f"{base.__module__}.".startswith(f"{package}."):
                return package, name
    return None


def _held_by(modules: Collection[str]) -> list[Any]:
    """The frameworks' objects within reach. What other modules and their classes hold is not."""
    others = [module for name, module in list(sys.modules.items()) if name not in modules]
    seen = {id(each) for module in others for each in (module, *gc.get_referents(module))}
    waiting: list[Any] = [sys.modules[name] for name in modules]
    kinds: dict[int, tuple[str, str] | None] = {}
    found = []
    while waiting:
        cls = type(held := waiting.pop())
        if id(held) in seen or (issubclass(cls, _SHARED) and str(held.__module__) not in modules):
            continue
        seen.add(id(held))
        if id(cls) not in kinds:
            kinds[id(cls)] = _kind_of(cls)
        if kinds[id(cls)]:
            found.append(held)
        waiting += gc.get_referents(held)
    return found
