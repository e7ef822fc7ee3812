"""One call that governs the input of a whole `anthropic` client."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

from parapet.integrations import _clients
from parapet.integrations._versions import importing, is_before, needs

with importing("anthropic", "anthropic", needed_by=__name__):
    from anthropic import _base_client

    # The Bedrock and Vertex clients share only these bases with the plain ones.
    from anthropic._base_client import AsyncAPIClient, SyncAPIClient

    _clients.check_hooks(_base_client)
    _PREPARES_IN_REQUEST = not is_before("anthropic", "1.8")
    if _PREPARES_IN_REQUEST:
        needs(SyncAPIClient, "_copy_and_prepare")
        needs(AsyncAPIClient, "_copy_and_prepare")

__all__ = ["govern"]

Client = TypeVar("Client", bound=SyncAPIClient | AsyncAPIClient)


def govern(client: Client, *, name: str = "model", allow_unread: str | Iterable[str] = ()) -> Client:
    """Decide on everything that `client` and its later copies send to a model, as `Model::"<name>"`.

    Changes `client`, and returns it. What cannot be read is denied, unless `allow_unread` names its kind.
    """
    if not isinstance(client, SyncAPIClient | AsyncAPIClient):
        raise TypeError(f"govern() takes a client of the anthropic package, not a {type(client).__name__}")
    mixin = _SyncAnthropic if isinstance(client, SyncAPIClient) else _AsyncAnthropic
    _clients.install(client, mixin, _read, name, allow_unread)
    return client


class _Anthropic(_clients.Gated):
    _parapet_sdk = "anthropic"

    def copy(self, **options: Any) -> Any:
        """The SDK hands a credentials provider on only from a client of exactly its own class."""
        bare: Any = copy.copy(self)
        bare.__class__ = self._parapet_bare
        copied = bare.copy(**options)
        copied.__class__ = type(self)
        return copied

    with_options = copy

    if _PREPARES_IN_REQUEST:

        def _parapet_copy(self: Any, options: Any) -> Any:
            """The SDK reads the iterators and files within a body at this step, which is safe to repeat."""
            return self._copy_and_prepare(options)


class _SyncAnthropic(_Anthropic, _clients.SyncGated):
    pass


class _AsyncAnthropic(_Anthropic, _clients.AsyncGated):
    pass


def _read(options: Any) -> _clients.Prompts:
    def put_back(requests: list[Any]) -> None:
        options.json_data = {**options.json_data, "requests": requests}

    if _clients.path_of(options).endswith("/messages/batches"):
        return _clients.batch_of(options.json_data.get("requests"), "params", put_back)
    return _clients.whole_request(options)
