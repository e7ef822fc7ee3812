"""One call that governs the input of a whole `openai` client."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from parapet.errors import ignoring_faults
from parapet.gate.block import current
from parapet.integrations import _clients
from parapet.integrations._clients import Prompts
from parapet.integrations._versions import importing, needs

with importing("openai", "openai", needed_by=__name__):
    import openai
    from openai import _base_client

    _clients.check_hooks(_base_client)
    needs(openai.OpenAI, "websocket_base_url")
    needs(openai.AsyncOpenAI, "websocket_base_url")

__all__ = ["govern"]

Client = TypeVar("Client", bound=openai.OpenAI | openai.AsyncOpenAI)

_UPLOAD_PART = re.compile(r".*/uploads/[^/]+/parts")

_gated_files: collections.deque[tuple[str, str, str]] = collections.deque(maxlen=10_000)
"""The latest batch files whose lines passed the gate, each after the model's name and the user."""


def govern(client: Client, *, name: str = "model", allow_unread: str | Iterable[str] = ()) -> Client:
    """Decide on everything that `client` and its later copies send to a model, as `Model::"<name>"`.

    Changes `client`, and returns it. What cannot be read is denied, unless `allow_unread` names its kind.
    An approval binds the body, the URL and each upload, but no header. In a batch, each held request needs
    its own. An async call belongs to the block in which it is awaited.
    """
    if not isinstance(client, openai.OpenAI | openai.AsyncOpenAI):
        raise TypeError(f"govern() takes an OpenAI or AsyncOpenAI client, not a {type(client).__name__}")
    mixin = _SyncOpenAI if isinstance(client, openai.OpenAI) else _AsyncOpenAI
    _clients.install(client, mixin, _RequestPrompts(name), name, allow_unread)
    return client


class _OpenAI(_clients.Gated):
    _parapet_sdk = "openai"


class _SyncOpenAI(_OpenAI, _clients.SyncGated):
    pass


class _AsyncOpenAI(_OpenAI, _clients.AsyncGated):
    pass


@dataclass(frozen=True)
class _RequestPrompts:
    name: str

    def __call__(self, options: Any) -> Prompts:
        path, body = _clients.path_of(options), options.json_data or {}
        if _UPLOAD_PART.fullmatch(path):
            return Prompts([{}], unread="upload_parts")
        if options.files and body.get("purpose") == "batch":
            prompts = _clients.batch_file(options)
            prompts.on_sent = self._remember_file
        else:
            prompts = _clients.whole_request(options)
        if any(_is_tokens(each.get(field)) for each in prompts.bodies for field in ("input", "prompt")):
            prompts.unread = "token_ids"
        if path.endswith("/batches") and (self.name, _user(), body.get("input_file_id")) not in _gated_files:
            prompts.unread = "batch_files"
        return prompts

    def _remember_file(self, result: Any) -> None:
        with ignoring_faults():  # A response that is still unread has no id yet.
            file_id = result.http_response.json()["id"] if hasattr(result, "http_response") else result.id
            _gated_files.append((self.name, _user(), file_id))


def _is_tokens(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, int | list | tuple) for each in value)


def _user() -> str:
    return session.principal.uid if (session := current.get()) else ""
