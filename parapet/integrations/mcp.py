"""MCP servers on the `mcp` package: `GovernedServer(name)` in place of `MCPServer`."""

from __future__ import annotations

from typing import Any

from parapet.errors import GovernanceDenied, GovernanceReviewRequired
from parapet.integrations import CannotGovern, _denials, _tools
from parapet.lazy import require_extra

try:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.server.mcpserver.tools import Tool
    from mcp.types import CallToolResult, TextContent
except ImportError:
    require_extra("mcp", "mcp", needed_by=__name__)
    raise

__all__ = ["GovernedServer"]


class GovernedServer(MCPServer[Any]):
    """An `MCPServer` whose tool calls are gated. Its resources and prompts are not."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        tool = self._tool_manager.get_tool(name)
        if tool is None:
            raise ToolError(f"Unknown tool: {name}")
        if type(tool).run is not Tool.run:
            raise CannotGovern(f'the tool "{name}" overrides run(): put its work in `fn`')
        if _tools.is_malformed(arguments):
            return error_result(_tools.deny_malformed(name))
        injected = filter(None, [tool.context_kwarg, *tool.resolved_params])
        governed = tool.model_copy(update={"fn": _tools.gated(tool.fn, name, injected)})
        if context is None:
            context = Context(mcp_server=self, subscriptions=self._subscriptions)
        try:
            return await governed.run(arguments, context, convert_result=True)
        except ToolError as error:
            if denied := _denials.denial_in(error):
                return error_result(denied)
            raise


def error_result(refusal: GovernanceDenied | str) -> CallToolResult:
    """The reason, for the model; and of a held call the review's id, for the client's own code."""
    meta = {"parapet/review_id": refusal.review_id} if isinstance(refusal, GovernanceReviewRequired) else None
    return CallToolResult(content=[TextContent(type="text", text=str(refusal))], is_error=True, _meta=meta)
