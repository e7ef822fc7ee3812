"""Finding the tools that an application gave to a framework. An adapter meets one only when it is called."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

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
_RENAMERS = (("fastmcp", "Namespace"), ("pydantic_ai", "PrefixedToolset"), ("pydantic_ai", "RenamedToolset"))
"""Beside one of these, a tool's own name may not be the one that policies see."""
_ADAPTERS = {
    "agent_framework": "agent_framework",
    "agents": "openai_agents",
    "fastmcp": "fastmcp",
    "google.adk": "adk",
    "langchain_core": "langchain",
    "mcp.server": "mcp",
    "pydantic_ai": "pydantic_ai",
}
_SHARED = (type, type(functools.cache(len)))
"""A library's classes and caches hold what belongs to all its users."""
_KINDS = (*_TOOLS, _ADK_AGENT, _OPENAI_AGENT, *_READS, *_PROMPTS, *_REMOTES, *_PREFIXES, *_RENAMERS)


class Served(NamedTuple):
    """What the MCP servers and clients of an application show without connecting."""

    uris: Collection[str] = ()
    """Of its own resources and templates."""
    prompts: Mapping[str, tuple[str, ...]] = {}
    """The arguments of each of its own prompts."""
    prefixes: Collection[str] = ()
    """What it puts before some tools' names."""
    is_remote: bool = False
    """Whether it uses a server that is elsewhere."""


def under_adapters(found: Collection[Any]) -> list[Any]:
    """The tools among `found` that an imported adapter would gate under their own names."""
    kinds = [_kind_of(type(each)) or ("", "") for each in found]
    adapted = {
        package for package, name in _ADAPTERS.items() if f"parapet.integrations.{name}" in sys.modules
    }
    adapted -= {package for package, name in kinds if (package, name) in _RENAMERS}
    return [
        each
        for each, kind in zip(found, kinds, strict=True)
        if kind[0] in adapted and (kind in _TOOLS or kind == _ADK_AGENT)
    ]


def served(found: Iterable[Any]) -> Served:
    """What the MCP servers and clients among `found` say of themselves. Nothing is connected to."""
    uris, prompts, prefixes, is_remote = set(), {}, set(), False
    for held in found:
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


def gates(found: Iterable[Any]) -> Iterator[_tools.Function]:
    """Each undecorated tool, resource and prompt among `found`, gated as its adapter would gate it."""
    for held in found:
        for name, function, shows_signature in _calls_of(held):
            if not _tools.decorator_of(function, name)[0]:
                yield (
                    _tools.gated(function, name) if function and shows_signature else _tools.opaque(name, {})
                )


def _calls_of(held: Any) -> Iterator[tuple[str, Any, bool]]:
    """A name, the function behind it if there is one, and whether policies see that function's parameters."""
    kind = _kind_of(type(held))
    if kind == _ADK_AGENT:  # It keeps functions bare, and adds a tool for transfers.
        for each in filter(callable, held.tools):
            yield getattr(each, "__name__", type(each).__name__), each, True
        if held.sub_agents:
            yield "transfer_to_agent", None, False
    elif kind in _READS or kind in _PROMPTS:
        yield MCP_READ if kind in _READS else MCP_PROMPT + held.name, getattr(held, "fn", None), False
    elif kind in _TOOLS:
        yield (
            held.name,
            next(filter(None, (getattr(held, place, None) for place in _TOOLS[kind])), None),
            True,
        )


def _kind_of(cls: type) -> tuple[str, str] | None:
    for base in type.mro(cls) if not issubclass(cls, type) else ():
        for package, name in _KINDS:
            if base.__name__ == name and f"{base.__module__}.".startswith(f"{package}."):
                return package, name
    return None


def held_by(modules: Collection[str]) -> list[Any]:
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
