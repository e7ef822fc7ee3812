"""What a model request holds for its SDK and not for the model: credentials, addresses and tools to run."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from parapet.values.blocks import spellings
from parapet.values.messages import CREDENTIALS
from parapet.values.objects import is_from_sdk, is_model

Request = Mapping[str, Any]
_Place = tuple[Any, ...]
"""The keys and positions that lead from a request to a value."""

_CREDENTIALS_OF_AN_API = CREDENTIALS | {"client", "headers", "model_list"}
_ADDRESSES = frozenset({"api_base", "base_url"})
_FALLBACKS = frozenset({"fallbacks", "context_window_fallbacks", "content_policy_fallbacks"})
_WITH_FALLBACKS = _FALLBACKS | {"extra_body"}
_NESTS = _WITH_FALLBACKS | {"config", "mcp_servers", "tools"}
_HTTP_CREDENTIALS = spellings(
    "headers client_args async_client_args httpx_client httpx_async_client aiohttp_client"
)
_MCP_CREDENTIALS = frozenset({"authorization", "authorization_token", "headers"})


def without_credentials(request: Request, keep: Container[str] = ()) -> dict[str, Any]:
    unread = _CREDENTIALS_OF_AN_API if _is_for_an_api(request) else CREDENTIALS
    read = {name: value for name, value in request.items() if name not in unread or name in keep}
    return without_nested_credentials(read)


def without_nested_credentials(request: dict[str, Any]) -> dict[str, Any]:
    return request if _NESTS.isdisjoint(request) else _emptied(request, _nested_credentials(request))


def without_addresses(request: Request) -> dict[str, Any]:
    """Where a request goes is no prompt, but an approval binds it."""
    unread = _ADDRESSES if _is_for_an_api(request) else ()
    read = {name: value for name, value in request.items() if name not in unread}
    return read if _WITH_FALLBACKS.isdisjoint(read) else _emptied(read, _in_fallbacks(read, _ADDRESSES))


def left_out(request: Request, read: Request) -> dict[str, Any]:
    """The arguments that `read` lacks, in whole or in part."""
    return {name: value for name, value in request.items() if name not in read or read[name] is not value}


def restored(allowed: Any, original: Request) -> Any:
    """Arguments that have passed the gate, with the credentials and addresses within them again."""
    for place, value in (*_nested_credentials(original), *_in_fallbacks(original, _ADDRESSES)):
        if place[0] in allowed:
            allowed = _with(allowed, place, value)
    return allowed


def starts_loop(request: Request, function: Any) -> bool:
    """Whether Google's SDK would go on to run the request's tools, and send their results by itself."""
    function = getattr(function, "func", function)
    is_the_sdks = str(getattr(function, "__module__", "")).startswith("google.genai.")
    config = request.get("config")
    if is_the_sdks:
        if function.__name__.startswith("_"):  # These are what the loop calls for each request.
            return False
        config = config or getattr(getattr(function, "__self__", None), "_config", None)  # A chat's.
    elif not (config and ("contents" in request or is_from_sdk(config))):
        return False
    fields = _fields(config)
    options = _fields(fields.get("automatic_function_calling") or fields.get("automaticFunctionCalling"))
    limit = options.get("maximum_remote_calls", options.get("maximumRemoteCalls"))
    if options.get("disable") or limit in (0, 1):
        return False
    return any(callable(tool) or hasattr(tool, "call_tool") for _, tool in _items(fields.get("tools")))


def _is_for_an_api(request: Request) -> bool:
    """Else it is for a function of the application's, whose `client` or `headers` may be in the prompt."""
    return "model" in request and ("messages" in request or "input" in request)


def _nested_credentials(request: Request) -> Iterator[tuple[_Place, Any]]:
    """Each is known by its place, so a field with the same name in a message is read like any other."""
    config = _fields(request.get("config"))
    for name in ("http_options", "httpOptions") if config else ():
        yield from _named(config.get(name), _HTTP_CREDENTIALS, ("config", name))
    for name in ("tools", "mcp_servers"):  # An MCP server that the provider calls.
        for at, server in _items(request.get(name)):
            if isinstance(server, dict) and server.get("type") in ("mcp", "url"):
                yield from _named(server, _MCP_CREDENTIALS, (name, at))
    if not _WITH_FALLBACKS.isdisjoint(request):
        yield from _in_fallbacks(request, _CREDENTIALS_OF_AN_API)


def _in_fallbacks(request: Request, names: Container[str]) -> Iterator[tuple[_Place, Any]]:
    """LiteLLM takes each fallback as changes to the request. A router's may stand under a model's alias."""
    for outer, fields in (((), request), (("extra_body",), _fields(request.get("extra_body")))):
        for name in _FALLBACKS.intersection(fields):
            for at, fallback in _items(fields[name]):
                yield from _named(fallback, names, place := (*outer, name, at))
                for alias, models in _fields(fallback).items():
                    for n, each in _items(models if alias not in ("messages", "input", "tools") else None):
                        if "model" in _fields(each):
                            yield from _named(each, names, (*place, alias, n))


def _named(record: Any, names: Container[str], place: _Place) -> Iterator[tuple[_Place, Any]]:
    for name, value in _fields(record).items():
        if name in names and value is not None:
            yield (*place, name), value


def _fields(value: Any) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else vars(value) if is_model(value) and is_from_sdk(value) else {}


def _items(value: Any) -> Iterable[tuple[int, Any]]:
    return enumerate(value) if isinstance(value, list | tuple) else ()


def _emptied(request: dict[str, Any], found: Iterable[tuple[_Place, Any]]) -> dict[str, Any]:
    for place, _ in found:
        request = _with(request, place, None)
    return request


def _with(holder: Any, place: _Place, value: Any) -> Any:
    """A copy of `holder` that has `value` at `place`."""
    if not place:
        return value
    step, rest = place[0], place[1:]
    if isinstance(holder, list | tuple):
        return [_with(each, rest, value) if at == step else each for at, each in enumerate(holder)]
    change = {step: _with(_fields(holder)[step], rest, value)}
    return {**holder, **change} if isinstance(holder, dict) else holder.model_copy(update=change)
