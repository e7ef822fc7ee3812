"""Reading an MCP resource or prompt, as a call of `Tool::"resource:<URI>"` or `Tool::"prompt:<name>"`.

So every rule for tools and their results covers it. No tool may have such a name.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from parapet.integrations import CannotGovern, _tools
from parapet.policy.vocabulary import MCP_PROMPT, MCP_RESOURCE

UNLISTED = "unlisted"
"""In place of a URI that no resource or template claims. The caller wrote it, so it stays out of logs."""


async def resource(
    listed_as: str,
    uri: str,
    parameters: Mapping[str, Any],
    read: Callable[[], Awaitable[Any]],
    own: Any = None,
) -> Any:
    """Gate and await `read()`. `listed_as` is the URI or its template, and `own` the function behind it."""
    name = MCP_RESOURCE + listed_as
    if _has_own_gate(own, name):
        return await read()
    return await _tools.call_opaque(name, _URI, {**parameters, "uri": uri}, lambda _: read())


async def prompt(
    name: str, arguments: Mapping[str, Any] | None, render: Callable[[Any], Awaitable[Any]], own: Any = None
) -> Any:
    """Gate and await `render(arguments)`."""
    name = MCP_PROMPT + name
    if _has_own_gate(own, name):
        return await render(arguments)
    return await _tools.call_opaque(name, {}, arguments or {}, render)


_URI: Mapping[str, Any] = {"properties": {"uri": {}}}


def _has_own_gate(function: Any, name: str) -> bool:
    guard, is_inside = _tools.decorator_of(function, name)
    if guard and not is_inside:
        raise CannotGovern(f'@governed_tool does not reach "{name}": put it directly above `def`')
    return guard is not None
