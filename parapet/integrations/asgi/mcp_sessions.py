"""Keeping an MCP session to the user who opened it.

A session outlives its request, and serves its stream and state to whoever names it. So the id that a client
gets carries a seal, which fits that user alone.
"""

from __future__ import annotations

import hmac

from parapet.integrations.asgi.replies import Message, Scope, Send
from parapet.principal import Principal

_HEADER = b"mcp-session-id"


class Seal:
    def __init__(self, key: bytes, principal: Principal) -> None:
        self._key, self._principal = key, principal

    def remove(self, scope: Scope) -> bool:
        """Take the seal off the session id in a request. False if it does not fit."""
        headers = []
        for name, value in scope["headers"]:
            if name.lower() == _HEADER:
                given, value = value, value.rpartition(b".")[0]
                if not hmac.compare_digest(given, self._sealed(value)):
                    return False
            headers.append((name, value))
        scope["headers"] = headers
        return True

    def adding(self, send: Send) -> Send:
        """`send`, with the seal put on the session id in a response."""

        async def send_sealed(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = [
                    (name, self._sealed(value) if name.lower() == _HEADER else value)
                    for name, value in message.get("headers", ())
                ]
                message = {**message, "headers": headers}
            await send(message)

        return send_sealed

    def _sealed(self, session_id: bytes) -> bytes:
        seal = hmac.digest(self._key, self._principal.uid.encode() + b"\0" + session_id, "sha256")
        return session_id + b"." + seal[:16].hex().encode()
