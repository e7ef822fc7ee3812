"""pip install ".[fastmcp]" && python examples/frameworks/with_fastmcp.py

The client is in this process, so the server shares its block. Over HTTP, the ASGI middleware opens one.
"""

import asyncio

import shop
from fastmcp import Client

from parapet import governance
from parapet.integrations.fastmcp import GovernedServer

server = GovernedServer("shop")
server.add_tool(shop.refund)


async def main():
    async with governance(shop.ALICE), Client(server) as client:
        print((await client.call_tool("refund", shop.TOO_MUCH, raise_on_error=False)).content[0].text)
        held = await client.call_tool("refund", shop.LARGE, raise_on_error=False)
        shop.approve(held.meta["parapet/review_id"])
        print((await client.call_tool("refund", shop.LARGE)).content[0].text)


asyncio.run(main())
