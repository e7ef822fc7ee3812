"""What differs between releases of the `mcp` package. The adapters are written for the newest.

Before 2.4 it has no `OutgoingMiddleware`, and before 2 no middleware at all. CrewAI and Strands pin those.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, cast

import wrapt
from pydantic.alias_generators import to_camel

from parapet.gate.block import Reentry, current
from parapet.integrations import CannotGovern
from parapet.integrations._versions import importing, is_before, needs

__all__ = [
    "IS_V1",
    "Context",
    "MCPError",
    "MCPServer",
    "ResourceManager",
    "Tool",
    "ToolError",
    "add_middleware",
    "connected",
    "http",
    "protocol_error",
    "spelled",
    "with_outgoing",
]

IS_V1 = is_before("mcp", "2")
HAS_OUTGOING = not is_before("mcp", "2.4")

with importing("mcp", "mcp", needed_by="parapet.integrations.mcp"):
    import mcp
    from mcp import types
    from mcp.server.lowlevel import server as lowlevel
    from mcp.server.session import ServerSession

    if TYPE_CHECKING or not IS_V1:
        import httpx2 as http
        from mcp import MCPError
        from mcp.server.mcpserver import Context, MCPServer
        from mcp.server.mcpserver.exceptions import ToolError
        from mcp.server.mcpserver.resources import ResourceManager
        from mcp.server.mcpserver.tools import Tool

        needs(MCPServer, "middleware", "_subscriptions")
    else:
        import httpx as http
        from mcp import McpError as MCPError
        from mcp.server.fastmcp import Context
        from mcp.server.fastmcp import FastMCP as MCPServer
        from mcp.server.fastmcp.exceptions import ToolError
        from mcp.server.fastmcp.resources import ResourceManager
        from mcp.server.fastmcp.tools import Tool

        needs(MCPServer, "_mcp_server")
        needs(lowlevel, "request_ctx")
        needs(lowlevel.Server, "request_handlers", "_experimental_handlers")
    if HAS_OUTGOING:
        from mcp.server import OutgoingMiddleware
    else:
        needs(ServerSession, "send_request", "send_notification")
        if not IS_V1:
            needs(ServerSession, "_notify", "report_progress")

Middleware = Callable[[Any, Any], Awaitable[Any]]


def spelled(field: str) -> str:
    """The name of a field of the protocol's types."""
    return to_camel(field) if IS_V1 else field


def protocol_error(message: str, data: Any = None) -> Exception:
    if TYPE_CHECKING or not IS_V1:
        return MCPError(types.INVALID_REQUEST, message, data)
    return MCPError(types.ErrorData(code=types.INVALID_REQUEST, message=message, data=data))


@contextlib.asynccontextmanager
async def connected(transport: Any, **options: Any) -> AsyncIterator[Any]:
    """A client that has greeted its server."""
    if TYPE_CHECKING or not IS_V1:
        async with mcp.Client(transport, **options) as client:
            yield client
    else:
        async with transport as (read, write, *_), mcp.ClientSession(read, write, **options) as client:
            greeting = await client.initialize()
            client.server_capabilities, client.instructions = greeting.capabilities, greeting.instructions
            yield client


def add_middleware(server: Any, middleware: list[Middleware], *, first: bool = False) -> None:
    """`server` has a list `middleware`, or is the low-level server of release 1."""
    if IS_V1:
        server.request_handlers = _Handlers(server, middleware)
    elif first:
        server.middleware[:0] = middleware
    else:
        server.middleware.extend(middleware)


async def with_outgoing(gate: Middleware, ctx: Any, call_next: Any) -> Any:
    """`call_next(ctx)`, with each message that it sends to the client put through `gate(message, send)`."""
    if HAS_OUTGOING:
        return await OutgoingMiddleware(gate)(ctx, call_next)
    return await call_next(dataclasses.replace(ctx, session=_GatedSession(ctx.session, gate)))


@dataclasses.dataclass
class _Outgoing:
    method: str
    params: dict[str, Any]


class _GatedSession(wrapt.ObjectProxy[Any]):
    def __init__(self, session: Any, gate: Middleware) -> None:
        super().__init__(session)
        self._self_gate = gate

    def __getattr__(self, name: str) -> Any:
        """The session's other methods run on this object, so that what they send comes through it."""
        method = getattr(type(self.__wrapped__), name, None)
        return method.__get__(self) if inspect.isfunction(method) else getattr(self.__wrapped__, name)

    async def send_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        return await self._gated(
            request, lambda allowed: self.__wrapped__.send_request(allowed, *args, **kwargs)
        )

    async def send_notification(self, notification: Any, *args: Any, **kwargs: Any) -> None:
        await self._gated(
            notification, lambda allowed: self.__wrapped__.send_notification(allowed, *args, **kwargs)
        )

    async def _notify(self, notification: Any, **how: Any) -> None:
        await self._gated(notification, lambda allowed: self.__wrapped__._notify(allowed, **how))

    async def report_progress(self, progress: float, total: Any = None, message: Any = None) -> None:
        await self._self_gate(
            _Outgoing("notifications/progress", {"message": message}),
            lambda allowed: self.__wrapped__.report_progress(progress, total, allowed.params["message"]),
        )

    async def _gated(self, typed: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
        data = typed.model_dump(by_alias=True, mode="json", exclude_none=True)
        given = _Outgoing(data["method"], data.get("params") or {})

        def send_typed(allowed: _Outgoing) -> Awaitable[Any]:
            return send(
                typed if allowed is given else typed.model_validate({**data, "params": allowed.params})
            )

        return await self._self_gate(given, send_typed)


@dataclasses.dataclass
class _Incoming:
    method: str
    session: Any


class _Handlers(dict[type, Any]):
    """The request handlers of release 1, later ones too, each handed out behind the middleware."""

    def __init__(self, server: Any, middleware: list[Middleware]) -> None:
        super().__init__(server.request_handlers)
        self._server, self._middleware = server, middleware

    def get(self, kind: type, default: Any = None) -> Any:
        return functools.partial(self._handle, self[kind]) if kind in self else default

    async def _handle(self, handler: Any, request: Any) -> Any:
        if self._server._experimental_handlers:
            raise CannotGovern("the experimental tasks of mcp 1 pass no gate: do not enable them")
        request_ctx = vars(lowlevel)["request_ctx"]
        context, kinds = request_ctx.get(), []

        async def innermost(ctx: _Incoming) -> Any:
            token = request_ctx.set(dataclasses.replace(context, session=ctx.session))
            try:
                result = (await handler(request)).root
            finally:
                request_ctx.reset(token)
            kinds.append(type(result))
            return result

        call: Any = innermost
        for middleware in reversed(self._middleware):
            call = functools.partial(cast("Any", middleware), call_next=call)
        with Reentry(_block_of(context.request)):
            result = await call(_Incoming(request.method, context.session))
        return cast("Any", types.ServerResult)(kinds[0].model_validate(result))


def _block_of(request: Any) -> Any:
    """Release 1 runs a whole session in the context of its first HTTP request, whose block has ended."""
    session = request.scope.get("state", {}).get("governance") if request else None
    return session.bind(current.get)() if session else current.get()
