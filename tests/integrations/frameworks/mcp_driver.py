"""An MCP server over HTTP, since a client in memory would lend the server its own block."""

import contextlib
import json
import types
from typing import Annotated

import fastmcp
from fastmcp.dependencies import Depends
from fastmcp.server import create_proxy
from fastmcp.server.providers import proxy
from mcp import server as mcp_server
from mcp.client.streamable_http import streamable_http_client

from parapet.gate.block import current
from parapet.integrations import fastmcp as governed_fastmcp
from parapet.integrations import mcp as governed_mcp
from parapet.integrations.asgi import GovernanceMiddleware
from parapet.integrations.mcp.releases import IS_V1, Context, MCPServer, ToolError, connected, http
from tests.integrations.frameworks.script import BaseDriver
from tests.support.web import served


def connection():
    return object()


class Driver(BaseDriver):
    """Plays the client's model: it makes the script's calls, and reports their results."""

    shown_error = ToolError

    @staticmethod
    def injected_tool():
        if IS_V1:  # It injects only the context.

            def lookup(order: str, ctx: "Context") -> str:
                """Look up an order."""
                return f"found {order} {bool(ctx)}"

            return lookup
        resolved = Annotated[object, mcp_server.mcpserver.Resolve(connection)]

        def lookup(order: str, ctx: "Context", database: resolved) -> str:
            """Look up an order."""
            return f"found {order} {bool(ctx and database)}"

        return lookup

    def app(self, governed, **options):
        self.server = (governed_mcp.GovernedServer if governed else MCPServer)("shop", **options)
        return self.server.streamable_http_app()

    def build(self, tools, governed, **options):
        app = self.app(governed, **options)
        for tool in tools:
            self.server.tool()(tool)
        self.tokens = {}

        async def verify_async(token):
            return self.tokens[token]

        self._serving = contextlib.ExitStack()
        identity = types.SimpleNamespace(verify_async=verify_async)
        self.url = self._serving.enter_context(served(GovernanceMiddleware(app, identity))) + "/mcp"

    @contextlib.asynccontextmanager
    async def client(self, **options):
        """Signed in as the test's principal."""

        async def note_session(response):
            self.session_id = response.headers.get("mcp-session-id") or self.session_id

        principal, self.session_id = current.get().principal, None
        self.tokens[principal.id] = principal
        if IS_V1:  # It has one mode, and sends log messages unasked.
            options = {name: value for name, value in options.items() if name not in ("mode", "log_level")}
        async with (
            http.AsyncClient(
                headers={"Authorization": f"Bearer {principal.id}"},
                timeout=60,
                event_hooks={"response": [note_session]},
            ) as self.http,
            connected(streamable_http_client(self.url, http_client=self.http), **options) as client,
        ):
            yield client

    async def run(self, prompt, *, stream=False, thread="t"):
        self.prompt, messages, calls = prompt, [("user", prompt)], True
        async with self.client() as client:
            schemas = (await client.list_tools()).tools
            while calls:
                text, calls = self.script.reply(messages, schemas)
                results = [
                    await self._call(client, self.http, name, arguments) for _, name, arguments in calls
                ]
                messages = [*messages, *(("tool", result) for result, _ in results)]
                self.paused = [{"review_id": held, "reason": text} for text, held in results if held]
                if self.paused:
                    return None
        return text

    async def _call(self, client, http, name, arguments):
        try:
            parsed = json.loads(json.dumps(dict(json.loads(arguments)), allow_nan=False))
        except (ValueError, TypeError):  # No client would send this, so it is written out by hand.
            version = "2025-11-25" if IS_V1 else client.protocol_version
            meta = {"protocolVersion": version, "clientCapabilities": {}}
            meta = json.dumps({f"io.modelcontextprotocol/{key}": value for key, value in meta.items()})
            params = f'{{"name": "{name}", "_meta": {meta}, "arguments": {arguments}}}'
            body = f'{{"jsonrpc": "2.0", "id": 99, "method": "tools/call", "params": {params}}}'
            headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
            headers |= {
                "Mcp-Protocol-Version": version,
                **({"Mcp-Session-Id": self.session_id} if IS_V1 else {}),
                "Mcp-Method": "tools/call",
                "Mcp-Name": name,
            }
            return (await http.post(self.url, content=body, headers=headers)).text, None
        result = await client.call_tool(name, parsed)
        return result.content[0].text, (result.meta or {}).get("parapet/review_id")

    async def resume(self):
        """MCP has no pause that a reviewer could end: the client calls again."""
        return await self.run(self.prompt)

    def close(self):
        self._serving.close()


class FastDriver(Driver):
    shown_error = ValueError

    @staticmethod
    def injected_tool():
        def lookup(order: str, ctx: "fastmcp.Context", database: object = Depends(connection)) -> str:
            """Look up an order."""
            return f"found {order} {bool(ctx and database)}"

        return lookup

    def app(self, governed, **options):
        self.server = (governed_fastmcp.GovernedServer if governed else fastmcp.FastMCP)("shop", **options)
        return self.server.http_app()


class ProxyDriver(FastDriver):
    """A governed `fastmcp` server in front of the server at `upstream`."""

    def app(self, governed, upstream, namespace=None, **options):
        self.server = governed_fastmcp.GovernedServer("gateway", **options)
        if namespace:
            self.server.mount(create_proxy(upstream), namespace)
        else:
            provider = proxy.ProxyProvider(create_proxy(upstream).client_factory)
            self.server.add_provider(provider)
            if not IS_V1:
                self.server.add_middleware(proxy.ProxyMetadataMiddleware(provider))
        return self.server.http_app()
