import asyncio
import contextvars

import pytest
from fastmcp import FastMCP
from fastmcp.tools import Tool

from parapet import governed_tool
from parapet.integrations import CannotGovern, fastmcp, mcp
from tests.integrations.frameworks.common import (
    CAP,
    DENIED,
    NO_MONEY,
    REDACTED,
    effects,
    redact,
)
from tests.support import CARD, PERMIT

servers = pytest.mark.parametrize(
    "kind", [mcp.GovernedServer, fastmcp.GovernedServer], ids=["mcp", "fastmcp"]
)


def result(server, name="refund", **arguments):
    return asyncio.run(server.call_tool(name, arguments)).content[0].text


@servers
def test_the_decorator_may_stand_above_the_servers(govern, kind):
    govern(NO_MONEY)
    server = kind("shop")

    @governed_tool(labels="money")
    @server.tool()
    async def refund(amount: float) -> str:
        raise AssertionError

    assert result(server, amount=5) == DENIED


@servers
def test_a_call_without_a_principal_is_denied(govern, kind, refund):
    govern(PERMIT)
    (server := kind("shop")).tool()(refund)
    assert contextvars.Context().run(result, server, order="A1").startswith("denied: no principal")


@pytest.mark.parametrize("child", [FastMCP, fastmcp.GovernedServer])
def test_a_mounted_tool_is_gated_once(govern, decisions, refund, child):
    govern(CAP)
    (billing := child("billing")).tool(refund)
    (server := fastmcp.GovernedServer("shop")).mount(billing)
    assert [result(server, order="A1"), result(server, order="A1", amount=5000)] == [
        "refunded 5 on A1",
        DENIED,
    ]
    assert effects(decisions) == ["allow", "deny"]


def test_a_transformed_tool_is_gated_and_its_result_altered(govern, lookup):
    govern(
        redact("result", "tool_call")
        + 'forbid (principal, action, resource == Tool::"find") when { context.args.order == "B2" };'
    )
    (server := fastmcp.GovernedServer("shop")).add_tool(
        Tool.from_tool(Tool.from_function(lookup), name="find")
    )
    assert result(server, "find", order="B2") == DENIED
    altered = asyncio.run(server.call_tool("find", {"order": "A1"}))
    assert REDACTED in repr(altered) and CARD not in repr(vars(altered))


def test_a_tool_that_may_run_as_a_background_task_is_refused(govern, ran):
    async def refund(amount: float) -> str:
        ran.append(amount)
        return "refunded"

    govern(PERMIT)
    (server := fastmcp.GovernedServer("shop")).tool(refund, task=True)
    with pytest.raises(CannotGovern, match="task worker"):
        result(server, amount=5)
    assert ran == []
