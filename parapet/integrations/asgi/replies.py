"""Telling an ASGI client of a denial, however much of its response has gone out."""

from __future__ import annotations

import json
import sys
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any, NamedTuple

from parapet.errors import GovernanceDenied, GovernanceReviewRequired

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]

POLICY_VIOLATION = 1008
"""A WebSocket's close code."""


class HttpProblem(NamedTuple):
    status: int
    error: str
    reason: str
    review_id: str = ""
    headers: Sequence[tuple[bytes, bytes]] = ()
    messages: Sequence[str] = ()

    @property
    def body(self) -> dict[str, Any]:
        optional = {"review_id": self.review_id, "messages": [*self.messages]}
        return {"error": self.error, "reason": self.reason} | {k: v for k, v in optional.items() if v}


def problem_for(error: BaseException) -> HttpProblem | None:
    """None unless `error` is nothing but denials. Of several, a hard denial speaks before a hold."""
    if isinstance(error, BaseExceptionGroup):
        problems = [problem for each in error.exceptions if (problem := problem_for(each))]
        return min(problems, key=lambda each: each.status) if len(problems) == len(error.exceptions) else None
    if isinstance(error, GovernanceReviewRequired):
        return HttpProblem(409, "review_required", str(error), error.review_id, messages=error.messages)
    if isinstance(error, GovernanceDenied):
        return HttpProblem(403, "governance_denied", str(error), messages=error.messages)
    return None


class Outbox:
    """The way out. It holds back what a denial may yet replace: headers without a body, and a 500."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope, self._send = scope, send
        self._held: list[Message] = []
        self._started = self._finished = self._is_events = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            self._held.append({**message, "headers": headers})
            found = {name.lower(): value for name, value in headers}
            if found.get(b"content-type", b"").startswith(b"text/event-stream"):
                self._is_events = b"content-encoding" not in found
                await self.release()  # Its client waits for the headers, and the first event may be far off.
        elif self._held and self._held[0]["status"] == 500 and not message.get("more_body"):
            self._held.append(message)  # Starlette answers 500 first, and only then raises the cause.
        else:
            if self._is_events and not message.get("more_body") and (anyio := sys.modules.get("anyio")):
                # FastAPI ends a failed event stream as if it were complete, from a scope that the failure
                # has cancelled. Stopping here lets the failure come out while the client can still be told.
                await anyio.lowlevel.checkpoint_if_cancelled()
            await self.release()
            await self._forward(message)

    @property
    def is_finished(self) -> bool:
        return self._finished

    async def release(self) -> None:
        while self._held:
            await self._forward(self._held.pop(0))

    async def refuse(self, problem: HttpProblem) -> bool:
        """Tell the client. False if the connection must be broken off, lest half a body pass for all."""
        body = json.dumps(problem.body).encode()
        is_socket = self._scope["type"] == "websocket"
        can_answer = not is_socket or "websocket.http.response" in (self._scope.get("extensions") or ())
        if self._finished:  # A background task was denied, which the audit log already says.
            return True
        if can_answer and not self._started:
            self._held.clear()
            kind = "websocket.http.response" if is_socket else "http.response"
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            headers += [(b"cache-control", b"no-store"), *problem.headers]
            await self._forward({"type": f"{kind}.start", "status": problem.status, "headers": headers})
            await self._forward({"type": f"{kind}.body", "body": body})
        elif is_socket:
            reason = f"{problem.error} {problem.review_id}".strip()
            await self._forward({"type": "websocket.close", "code": POLICY_VIOLATION, "reason": reason})
        elif self._is_events:
            event = b"\n\nevent: error\ndata: " + body + b"\n\n"
            await self._forward({"type": "http.response.body", "body": event, "more_body": True})
        return self._finished

    async def _forward(self, message: Message) -> None:
        kind = message["type"]
        self._started |= kind.endswith((".start", ".accept"))
        self._finished |= kind.endswith((".body", ".close", ".pathsend")) and not message.get("more_body")
        await self._send(message)
