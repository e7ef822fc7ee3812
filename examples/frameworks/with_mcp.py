"""pip install ".[mcp]" && python examples/frameworks/with_mcp.py

The client is in this process, so the server shares its block. Over HTTP, the ASGI middleware opens one.
"""

import asyncio

import shop
from mcp import Client

from parapet import governance
from parapet.integrations.mcp import GovernedServer

server = GovernedServer("shop")
server.add_tool(shop.refund)


async def main():
    async with governance(shop.ALICE), Client(server) as client:
        print((await client.call_tool("refund", shop.TOO_MUCH)).content[0].text)
        held = await client.call_tool("refund", shop.LARGE)
        shop.approve(held.meta["parapet/review_id"])
        print((await client.call_tool("refund", shop.LARGE)).content[0].text)


asyncio.run(main())
