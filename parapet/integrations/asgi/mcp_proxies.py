"""Keeping a caller's headers from the servers behind a `fastmcp` proxy.

`fastmcp` copies the incoming request's headers onto each connection that a proxy opens. Before release 4.2
that cannot be turned off, and some proxies are made inside the library, out of any server's reach. Taking the
token out of the request would hide it from the application too. So the function that does the copying is
wrapped, and differs only for a request that `GovernanceMiddleware` let in. Nothing here imports `fastmcp`.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import wrapt

TOKEN_KEY = "parapet.token"

Headers = dict[str, str]


def _none(headers: Headers, token: str) -> Headers:
    """Any header may be a credential: a cookie, an API key, or a load balancer's own token."""
    return {}


def _all_but_the_token(headers: Headers, token: str) -> Headers:
    """The API behind `from_openapi` is the developer's own, and may count on the others."""
    return {name: value for name, value in headers.items() if token not in value}


_FORWARDED = {
    "fastmcp.client.dependencies": _none,
    "fastmcp.client.transports.http": _none,  # In release 3, each transport holds the function itself.
    "fastmcp.client.transports.sse": _none,
    "fastmcp.server.providers.openapi.components": _all_but_the_token,
}


@functools.cache
def keep_headers_back() -> None:
    for name, choose in _FORWARDED.items():
        wrapt.register_post_import_hook(functools.partial(_wrap, choose), name)


def _wrap(choose: Callable[[Headers, str], Headers], module: Any) -> None:
    def forwarded(read: Callable[..., Headers], _: object, args: Any, kwargs: Any) -> Headers:
        if not (headers := read(*args, **kwargs)):
            return headers
        try:
            token = sys.modules["fastmcp.server.dependencies"].get_http_request().scope.get(TOKEN_KEY)
        except RuntimeError:  # A background task has its request's headers, and not the request.
            return headers
        return choose(headers, token) if token else headers

    if hasattr(module, "get_http_headers"):
        wrapt.wrap_function_wrapper(module, "get_http_headers", forwarded)
