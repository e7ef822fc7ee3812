"""An agent whose tools are on someone else's MCP server, which governs nothing."""

import asyncio
import contextlib

import pytest

from tests.integrations.frameworks.common import DENIED, MANAGER, REDACTED, REVIEW, effects, redact
from tests.integrations.frameworks.script import Script, call
from tests.support.mcp import MCPServer
from tests.support.web import served


@contextlib.asynccontextmanager
async def connected(framework, url):
    """The driver's options for the server's tools."""
    if framework == "openai_agents":
        from agents.mcp import MCPServerStreamableHttp

        async with MCPServerStreamableHttp({"url": url}, name="shop") as server:
            yield {"mcp_servers": [server]}
    elif framework == "pydantic_ai":
        from pydantic_ai.mcp import MCPToolset

        yield {"toolsets": [MCPToolset(url)]}
    elif framework == "agent_framework":
        from agent_framework import MCPStreamableHTTPTool

        async with MCPStreamableHTTPTool("shop", url) as server:
            yield {"tools": [server]}
    elif framework == "adk":
        from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(
                (tools := McpToolset(connection_params=StreamableHTTPConnectionParams(url=url))).close
            )
            yield {"tools": [tools]}
    else:
        from langchain.mcp import MCPAdapter

        async with MCPAdapter(url) as adapter:
            yield {"tools": await adapter.list_tools()}


@pytest.mark.parametrize("framework", ["langchain", "openai_agents", "pydantic_ai", "agent_framework", "adk"])
@pytest.mark.since("langchain", "1.4", "langchain.mcp", case="langchain")
def test_remote_tools_are_denied_held_and_altered(
    framework, agent, govern, decisions, alice, refund, lookup, ran
):
    governor = govern(
        REVIEW
        + redact("result", "tool_call")
        + "forbid (principal, action, resource is Tool) when { context.injection };"
    )
    server = MCPServer("shop")
    server.add_tool(refund)
    server.add_tool(lookup)
    calls = [
        call("refund", order="A1", amount=5000),
        call("refund", order="A1", amount=250),
        call("lookup", order="B2"),
    ]

    async def talk(url):
        async with connected(framework, url) as options:
            driver = agent(Script(calls), **options)
            assert (await driver.run("Hello"), ran) == (None, ["B2"])
            governor.reviews.approve(driver.paused[0]["review_id"], by=MANAGER)
            return await driver.resume()

    with served(server.streamable_http_app()) as url:
        answer = asyncio.run(talk(url + "/mcp"))
    assert all(text in answer for text in (DENIED, "refunded 250", REDACTED)), answer
    assert (ran, "4111" in answer) == (["B2", 250], False)
    assert sorted(effects(decisions)) == ["allow", "allow", "deny", "review"]  # One allow is the result's.
