"""The `mcp` package's server, under its present names on either major release."""

from parapet.integrations._versions import is_before

if is_before("mcp", "2"):
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.server.fastmcp.exceptions import ToolError
else:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

__all__ = ["Context", "MCPServer", "ToolError"]
