"""MCP servers on `fastmcp`: `GovernedServer(name)` in place of `FastMCP`."""

from __future__ import annotations

import functools
from typing import Any

import wrapt

from parapet.errors import GovernanceDenied
from parapet.gate.definitions import Definition
from parapet.integrations import CannotGovern, _mcp_reads, _offers, _tools
from parapet.integrations._versions import importing, needs
from parapet.policy.load.pins import Remote

with importing("fastmcp", "fastmcp", needed_by=__name__):
    from fastmcp import FastMCP
    from fastmcp.client import dependencies
    from fastmcp.server.providers.fastmcp_provider import FastMCPProvider, FastMCPProviderTool
    from fastmcp.server.providers.proxy import ProxyProvider, ProxyTool
    from fastmcp.server.providers.wrapped_provider import _WrappedProvider
    from fastmcp.tools import FunctionTool, ToolResult
    from fastmcp.tools.tool_transform import TransformedTool
    from fastmcp.utilities.versions import VersionSpec

    from parapet.integrations import mcp
    from parapet.integrations.mcp import proxy_logs, releases

    needs(FastMCP, "_mcp_server", "list_tools", "get_tool", "get_tool_by_hash", "get_app_tool")
    needs(FastMCP, "providers", "list_resources", "read_resource", "render_prompt")
    needs(FunctionTool, "_run", "run")
    needs(FastMCPProviderTool, "_server", "_original_name")
    needs(ProxyTool, "_backend_name")
    needs(ProxyProvider, "_tools_cache")
    needs(FastMCPProvider, "server")
    needs(_WrappedProvider, "_inner")
    needs(dependencies, "get_http_headers")  # `asgi.mcp_proxies` wraps it.

__all__ = ["GovernedServer"]

_MAX_LISTING_AGE = 5.0
"""Seconds for which a proxy's list of tools may be held to the pins. `fastmcp` would keep it for 300."""


class GovernedServer(FastMCP[Any]):
    """A `FastMCP` whose tools, resources and prompts are gated, mounted and proxied ones too.

    With `hide_denied_tools`, a caller's list leaves out each tool and resource that they could never use.
    """

    def __init__(self, *args: Any, hide_denied_tools: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._hides = hide_denied_tools
        proxy_logs.keep_errors_out()
        releases.add_middleware(self._mcp_server, [mcp.gate_listings, mcp.gate_asides], first=True)

    async def list_tools(self, *, run_middleware: bool = True) -> Any:
        tools = await super().list_tools(run_middleware=run_middleware)
        if not run_middleware:  # The inner half of a listing. A middleware may yet add to it, or cache it.
            return tools
        definitions = [await _definition(tool) for tool in tools]
        write = functools.partial(mcp.rewritten_tool, "parameters")
        return await _offers.offered(tools, definitions, write, hides=self._hides)

    async def get_tool(self, *args: Any, **kwargs: Any) -> Any:
        return await self._look_up(super().get_tool, *args, **kwargs)

    async def get_tool_by_hash(self, *args: Any, **kwargs: Any) -> Any:
        return await self._look_up(super().get_tool_by_hash, *args, **kwargs)

    async def get_app_tool(self, *args: Any, **kwargs: Any) -> Any:
        return await self._look_up(super().get_app_tool, *args, **kwargs)

    async def _look_up(self, find: Any, /, *args: Any, **kwargs: Any) -> Any:
        if _offers.pins():
            _forget_old_listings(self)
        return _governed(await find(*args, **kwargs))

    async def list_resources(self, *, run_middleware: bool = True) -> Any:
        listed = await super().list_resources(run_middleware=run_middleware)
        if not (run_middleware and self._hides):
            return listed
        return await _mcp_reads.readable(
            listed, lambda each: None if _is_gated_there(each) else _mcp_reads.plain_uri(each)
        )

    async def read_resource(
        self, uri: str, *, version: Any = None, run_middleware: bool = True, task_meta: object = None
    ) -> Any:
        _refuse_task(task_meta)
        read = functools.partial(super().read_resource, uri, version=version, run_middleware=run_middleware)
        if run_middleware:  # It comes here again after the middleware, which may change the URI.
            return await read()
        owner = await self.get_resource(uri, version) or await self.get_resource_template(uri, version)
        if _is_gated_there(owner):
            return await read()
        with mcp.denials_as_errors():
            return await _mcp_reads.resource(str(uri), read, getattr(owner, "fn", None))

    async def render_prompt(
        self,
        name: str,
        arguments: Any = None,
        *,
        version: Any = None,
        run_middleware: bool = True,
        task_meta: object = None,
    ) -> Any:
        _refuse_task(task_meta)
        render = functools.partial(
            super().render_prompt, name, version=version, run_middleware=run_middleware
        )
        if run_middleware or _is_gated_there(prompt := await self.get_prompt(name, version)):
            return await render(arguments)
        with mcp.denials_as_errors():
            listed_as = name if prompt else _mcp_reads.UNLISTED
            return await _mcp_reads.prompt(listed_as, arguments, render, getattr(prompt, "fn", None))


def _refuse_task(task_meta: object) -> None:
    """Release 3 passes this to ask for a background task."""
    if task_meta is not None:
        raise CannotGovern("a task worker is out of the gates' reach: ask without a task")


def _forget_old_listings(provider: Any) -> None:
    """Make each proxy under `provider` ask its server again. If that fails, it has no tool to call."""
    if isinstance(provider, ProxyProvider):
        if provider._tools_cache and not provider._tools_cache.is_fresh(_MAX_LISTING_AGE):
            provider._tools_cache = None
    elif isinstance(provider, FastMCPProvider):
        _forget_old_listings(provider.server)
    elif isinstance(provider, _WrappedProvider):
        _forget_old_listings(provider._inner)
    else:
        for each in getattr(provider, "providers", ()):
            _forget_old_listings(each)


def _is_gated_there(component: Any) -> bool:
    """Whether it only leads to a mounted server that decides for itself."""
    is_mounted = type(component).__module__ == FastMCPProviderTool.__module__
    return is_mounted and isinstance(component._server, GovernedServer)


def _governed(tool: Any) -> Any:
    if tool is None or isinstance(tool, _Tool):
        return tool
    if tool.task_config.supports_tasks():
        raise CannotGovern(f'the tool "{tool.name}" may run in a task worker, out of reach: remove task=')
    return tool if _is_gated_there(tool) else _Tool(tool)


def _gated_function(tool: Any) -> _tools.Function | None:
    return _tools.gated(tool.fn, tool.name) if type(tool).run is FunctionTool.run else None


async def _definition(tool: Any) -> Definition:
    if _is_gated_there(tool):
        return mcp.tool_definition(tool, tool.parameters, None)
    definition = mcp.tool_definition(tool, tool.parameters, functools.partial(_gated_function, tool))
    return definition._replace(remote=await _remote(tool)) if _offers.pins() else definition


async def _remote(tool: Any) -> Remote | None:
    """The proxied tool that `tool` leads to, through mounts and transforms, if there is one."""
    listed = tool
    while not isinstance(tool, ProxyTool):
        if isinstance(tool, TransformedTool):
            listed = tool = tool.parent_tool
        elif isinstance(tool, FastMCPProviderTool):
            version = VersionSpec(eq=tool.version) if tool.version else None
            name, tool = tool.name, await tool._server.get_tool(tool._original_name, version)
            if tool is None:  # It has gone since it was listed, so no pin can vouch for it.
                return Remote("", {"name": name})
        else:
            return None
    # What was listed, and not what the look-up found: the server may have changed in between.
    return Remote(tool._backend_name or tool.name, mcp.tool_definition(listed, listed.parameters, None).body)


class _Tool(wrapt.ObjectProxy[Any]):
    async def run(self, arguments: dict[str, Any], task_meta: object = None) -> Any:
        _refuse_task(task_meta)
        tool = self.__wrapped__
        if _tools.is_malformed(arguments):
            return _error(_tools.deny_malformed(tool.name))
        if reason := await _offers.refusal(definition := await _definition(tool)):
            return _error(reason)
        pins, remote = _offers.pins(), definition.remote
        if pins and remote and (fault := pins.fault_of_call(tool.name, remote, tool.parameters, arguments)):
            return _error(_tools.deny(tool.name, fault))
        try:
            if function := _gated_function(tool):
                return await tool.model_copy(update={"fn": function})._run(arguments)
            return await _tools.call_opaque(tool.name, tool.parameters, arguments, tool._run)
        except GovernanceDenied as denied:
            return _error(denied)

    _run = run


def _error(refusal: GovernanceDenied | str) -> ToolResult:
    result = mcp.error_result(refusal)
    return ToolResult(result.content, meta=result.meta, is_error=True)
