"""Reading an MCP resource or prompt, as a call of `Tool::"resource:read"` or `Tool::"prompt:<name>"`.

So every rule for tools and their results covers it. No tool may have such a name.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

from parapet.errors import Refusal
from parapet.gate import workers
from parapet.gate.block import current
from parapet.gate.call import tool_call
from parapet.gate.decide import keeper_for
from parapet.gate.definitions import screen_of
from parapet.integrations import CannotGovern, _tools
from parapet.policy.vocabulary import MCP_PROMPT, MCP_READ, Resource, labels_by_name
from parapet.values import uris

T = TypeVar("T")

_READ = Resource("Tool", MCP_READ, frozenset(labels_by_name(MCP_READ)))
UNLISTED = "unlisted"
"""In place of a name that no prompt has. The caller wrote it, so it stays out of logs."""


async def resource(uri: str, read: Callable[[], Awaitable[Any]], own: Any = None) -> Any:
    """Gate and await `read()`. If `own`, the function behind it, is decorated, only that decides."""
    if _has_own_gate(own, MCP_READ):
        return await read()
    keeper = keeper_for(current.get())
    try:
        arguments = uris.arguments(uri)
    except Refusal as refusal:
        keeper.enforce(tool_call(MCP_READ, None).but(refusal=refusal))
        raise
    if keeper.policies:
        screen_of(keeper.policies).notice_namespace(arguments["uri"])
    return await _tools.call_opaque(MCP_READ, {}, arguments, lambda _: read())


async def readable(listed: Sequence[T], uri_of: Callable[[T], str | None]) -> list[T]:
    """Without the resources that no read by this caller could pass. Leaving one out is no decision.

    `uri_of` gives None for one that something else decides.
    """
    block = current.get()
    policies = keeper_for(block).policies
    asking = tool_call(MCP_READ, None).but(block=block, principal=block and block.principal)

    def could_read(each: T) -> bool:
        if (uri := uri_of(each)) is None:
            return True
        try:
            return bool(policies and screen_of(policies).could_pass(_READ, asking, uris.arguments(uri)))
        except Refusal:
            return False

    return await workers.gates.run_async(lambda: list(filter(could_read, listed)))


def plain_uri(resource: Any) -> str | None:
    """The URI by which a read of `resource` is decided, unless its function has a gate of its own."""
    return None if _tools.decorator_of(getattr(resource, "fn", None))[0] else str(resource.uri)


async def prompt(
    name: str, arguments: Mapping[str, Any] | None, render: Callable[[Any], Awaitable[Any]], own: Any = None
) -> Any:
    """Gate and await `render(arguments)`."""
    name = MCP_PROMPT + name
    if _has_own_gate(own, name):
        return await render(arguments)
    return await _tools.call_opaque(name, {}, arguments or {}, render)


def _has_own_gate(function: Any, name: str) -> bool:
    guard, is_inside = _tools.decorator_of(function, name)
    if guard and not is_inside:
        raise CannotGovern(f'@governed_tool does not reach "{name}": put it directly above `def`')
    return guard is not None
