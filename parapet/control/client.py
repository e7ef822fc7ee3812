"""Requests to the control plane: as they are given, or signed with an agent's key."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel, ValidationError

from parapet.control import signing
from parapet.errors import StoreError
from parapet.http import MAX_REPLY_BYTES, HttpClient, HttpFailure, HttpReply, check_url

M = TypeVar("M", bound=BaseModel)

# The server's own words are never passed on: they could reach a model as a denial's reason.
_MEANINGS = {
    401: "is this key enrolled, and is this clock right?",
    403: "this agent is enrolled for another tenant",
    404: "it has nothing there for this agent; was a bundle published for its audience?",
    429: "this agent is over its rate limit",
}


class Unavailable(StoreError):
    """The control plane gave no usable answer. The message quotes nothing that it sent."""


class Refused(Unavailable):
    def __init__(self, status: int) -> None:
        meaning = f": {_MEANINGS[status]}" if status in _MEANINGS else ""
        super().__init__(f"the control plane answered with status {status}{meaning}")
        self.status = status


class PlaneClient:
    """Requests that are sent as they are given. Where no reply comes, they raise `Unavailable`."""

    def __init__(self, url: str, *, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        check_url(url, "the control plane's URL")
        if "?" in url:
            raise ValueError("the control plane's URL must hold no query")
        self._client = HttpClient(url.rstrip("/"), timeout=timeout, tls=tls)
        self.url, self.timeout = self._client.url, timeout

    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        limit: int = MAX_REPLY_BYTES,
    ) -> HttpReply:
        try:
            return self._client.request(method, path, headers, body, limit=limit)
        except HttpFailure as failure:
            raise Unavailable(f"the control plane {failure}") from None

    def close(self) -> None:
        self._client.close()


class AgentClient:
    """Requests that are signed with the agent's key."""

    def __init__(self, http: PlaneClient, key: Ed25519PrivateKey) -> None:
        self.http, self._key = http, key

    def send(
        self,
        method: str,
        path: str,
        body: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        limit: int = MAX_REPLY_BYTES,
    ) -> HttpReply:
        """Raises `Unavailable` for any status but 200 and 304."""
        message = signing.HttpMessage(method, self.http.url + path, dict(headers or {}))
        if body:
            message.headers["Content-Type"] = "application/json"
        signing.sign(message, body, self._key)
        reply = self.http.request(method, path, message.headers, body, limit=limit)
        if reply.status not in (200, 304):
            raise Refused(reply.status)
        return reply

    def ask(
        self,
        method: str,
        path: str,
        body: BaseModel | bytes,
        answer: type[M],
        *,
        limit: int = MAX_REPLY_BYTES,
    ) -> M:
        content = body if isinstance(body, bytes) else body.model_dump_json().encode()
        reply = self.send(method, path, content, limit=limit)
        try:
            return answer.model_validate_json(reply.body)
        except ValidationError:
            pass  # Raised below, since this error quotes the reply.
        raise Unavailable("the control plane's reply is not in its protocol")
