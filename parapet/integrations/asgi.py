"""ASGI middleware: a bearer token opens `governance()` for the whole request. It needs no web framework."""

from __future__ import annotations

import hmac
import json
import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple, Protocol

from parapet import audit
from parapet.errors import GovernanceDenied, GovernanceReviewRequired
from parapet.governor import Governor
from parapet.identity import AuthenticationFailed, IssuerUnavailable
from parapet.principal import Principal, names
from parapet.session.block import Reentry, governance

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_MCP_SESSION = b"mcp-session-id"
_POLICY_VIOLATION = 1008


class Identity(Protocol):
    """An `OIDC`, or anything else that raises `AuthenticationFailed` for a token that it does not accept."""

    async def verify_async(self, token: str, /) -> Principal: ...


def header(name: str) -> Callable[[Scope], str | None]:
    """A function that reads one request header: None if it is absent, empty or sent twice."""
    wanted = name.lower().encode("ascii")

    def read(scope: Scope) -> str | None:
        values = [value for key, value in scope["headers"] if key.lower() == wanted]
        return values[0].decode("latin-1").strip() or None if len(values) == 1 else None

    return read


_authorization = header("authorization")


def bearer_token(scope: Scope) -> str | None:
    scheme, _, token = (_authorization(scope) or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


class GovernanceMiddleware:
    """Runs each request and WebSocket as the principal that its token proves, and answers for denials.

    `public` lists the paths that need no token, each exact or ending in `/*`; they run with no principal.
    `session` and `facts` are those of `governance()`, or functions of the ASGI scope that return them.
    `resource_metadata` is the address that a 401 points MCP clients to.
    """

    def __init__(
        self,
        app: App,
        identity: Identity,
        *,
        public: str | Iterable[str] = (),
        governor: Governor | None = None,
        session: bool | str | Callable[[Scope], bool | str | None] | None = None,
        facts: Mapping[str, Any] | Callable[[Scope], Mapping[str, Any]] | None = None,
        token: Callable[[Scope], str | None] = bearer_token,
        resource_metadata: str | None = None,
    ) -> None:
        if not callable(getattr(identity, "verify_async", None)):
            raise TypeError("identity must be an OIDC, or have its verify_async(token)")
        paths = names(public, "public")
        if not all(path.startswith("/") and "*" not in path.removesuffix("/*") for path in paths):
            raise ValueError('a public path starts with "/", and may end in "/*"')
        if resource_metadata is not None and not re.fullmatch(r"https?://[!#-\[\]-~]+", resource_metadata):
            raise ValueError("resource_metadata must be a URL")
        self.app, self._identity, self._token = app, identity, token
        self._governor, self._session, self._facts = governor, session, facts
        self._public = frozenset(paths)
        self._public_folders = tuple(path[:-1] for path in paths if path.endswith("/*"))
        self._challenge = [f'resource_metadata="{resource_metadata}"'] if resource_metadata else []
        self._seal_key = os.urandom(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            raise ValueError(f"cannot govern an ASGI connection of type {scope['type']!r}")
        reply = _Reply(scope, send)
        # A server may start this request in the context of an earlier one, whose block it must not inherit.
        with Reentry(None):
            try:
                await self._serve(scope, receive, reply)
            except Exception as error:
                if (problem := _problem_for(error)) is None or not await reply.refuse(problem):
                    await reply.release()
                    raise
            await reply.release()
        return None

    async def _serve(self, scope: Scope, receive: Receive, reply: _Reply) -> None:
        if self._is_public(scope) or (_is_preflight(scope) and _answers_preflights(self.app)):
            return await self.app(scope, receive, reply.send)
        admitted = await self._admit(scope)
        if isinstance(admitted, _Problem):
            audit.log("info", "request_refused", admitted.body)
            await reply.refuse(admitted)
            return None
        principal, block = admitted
        reply.seal = lambda mcp_session: self._sealed(mcp_session, principal)
        if scope["type"] == "websocket":
            receive = _until_expiry(receive, reply, principal)
        async with block as session:
            scope.setdefault("state", {})["governance"] = session
            return await self.app(scope, receive, reply.send)

    async def _admit(self, scope: Scope) -> tuple[Principal, governance] | _Problem:
        if not (token := self._token(scope)):
            return self._unauthorized("missing_token", "the request needs one bearer token")
        try:
            principal = await self._identity.verify_async(token)
        except IssuerUnavailable:  # A 401 would make clients throw good tokens away.
            reason = "the identity provider's keys are not available"
            return _problem(503, "issuer_unavailable", reason, (b"retry-after", b"10"))
        except AuthenticationFailed as failure:
            reason = str(failure).replace(token, "…") if len(token) > 8 else str(failure)
            return self._unauthorized("invalid_token", reason, 'error="invalid_token"')
        if not self._unseal(scope, principal):
            return _problem(404, "unknown_session", "this user has no such MCP session")
        session = self._session(scope) if callable(self._session) else self._session
        facts = self._facts(scope) if callable(self._facts) else self._facts
        try:
            return principal, governance(principal, governor=self._governor, session=session, facts=facts)
        except ValueError:
            return _problem(400, "invalid_session", "the session key cannot be used")

    def _unauthorized(self, error: str, reason: str, *details: str) -> _Problem:
        challenge = "Bearer " + ", ".join([*details, *self._challenge])
        return _problem(401, error, reason, (b"www-authenticate", challenge.strip().encode()))

    def _is_public(self, scope: Scope) -> bool:
        path, root = scope["path"], scope.get("root_path", "")
        if root and (path + "/").startswith(root + "/"):  # As Starlette routes it.
            path = path[len(root) :]
        in_folder = path.startswith(self._public_folders) and ".." not in re.split(r"[/\\]", path)
        return in_folder or path in self._public

    # An MCP session outlives its request, and serves its stream and state to whoever names it. So the id
    # that a client gets carries a seal, which fits only the user who opened the session.

    def _sealed(self, mcp_session: bytes, principal: Principal) -> bytes:
        seal = hmac.digest(self._seal_key, principal.uid.encode() + b"\0" + mcp_session, "sha256")
        return mcp_session + b"." + seal[:16].hex().encode()

    def _unseal(self, scope: Scope, principal: Principal) -> bool:
        headers = []
        for name, value in scope["headers"]:
            if name.lower() == _MCP_SESSION:
                given, value = value, value.rpartition(b".")[0]
                if not hmac.compare_digest(given, self._sealed(value, principal)):
                    return False
            headers.append((name, value))
        scope["headers"] = headers
        return True


class _Problem(NamedTuple):
    status: int
    body: dict[str, str]
    headers: tuple[tuple[bytes, bytes], ...]


def _problem(status: int, error: str, reason: str, *headers: tuple[bytes, bytes], **more: str) -> _Problem:
    return _Problem(status, {"error": error, "reason": reason, **more}, headers)


def _problem_for(error: BaseException) -> _Problem | None:
    """None unless `error` is nothing but denials. Of several, a hard denial speaks before a hold."""
    if isinstance(error, BaseExceptionGroup):
        problems = [problem for each in error.exceptions if (problem := _problem_for(each))]
        return min(problems, key=lambda each: each.status) if len(problems) == len(error.exceptions) else None
    if isinstance(error, GovernanceReviewRequired):
        return _problem(409, "review_required", str(error), review_id=error.review_id)
    return _problem(403, "governance_denied", str(error)) if isinstance(error, GovernanceDenied) else None


class _Reply:
    """The way out. It holds back what a denial may yet replace: headers without a body, and a 500."""

    seal: Callable[[bytes], bytes] | None = None

    def __init__(self, scope: Scope, send: Send) -> None:
        self._scope, self._send = scope, send
        self._held: list[Message] = []
        self._started = self._finished = self._is_events = False

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [
                (name, self.seal(value) if self.seal and name.lower() == _MCP_SESSION else value)
                for name, value in message.get("headers", ())
            ]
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

    async def release(self) -> None:
        while self._held:
            await self._forward(self._held.pop(0))

    async def refuse(self, problem: _Problem) -> bool:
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
            reason = f"{problem.body['error']} {problem.body.get('review_id', '')}".strip()
            await self._forward({"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": reason})
        elif self._is_events:
            event = b"\n\nevent: error\ndata: " + body + b"\n\n"
            await self._forward({"type": "http.response.body", "body": event, "more_body": True})
        return self._finished

    async def _forward(self, message: Message) -> None:
        kind = message["type"]
        self._started |= kind.endswith((".start", ".accept"))
        self._finished |= kind.endswith((".body", ".close", ".pathsend")) and not message.get("more_body")
        await self._send(message)


def _until_expiry(receive: Receive, reply: _Reply, principal: Principal) -> Receive:
    """A WebSocket can outlast its token. The first message after that closes it, and is not delivered."""
    expiry = principal.claims.get("exp")

    async def receive_in_time() -> Message:
        message = await receive()
        if message["type"] == "websocket.receive" and expiry is not None and time.time() >= float(expiry):
            await reply.refuse(_problem(401, "invalid_token", "the token has expired"))
            return {"type": "websocket.disconnect", "code": _POLICY_VIOLATION}
        return message

    return receive_in_time


def _is_preflight(scope: Scope) -> bool:
    sent = {name for name, _ in scope["headers"]} if scope.get("method") == "OPTIONS" else set()
    return {b"origin", b"access-control-request-method"} <= sent


def _answers_preflights(app: Any) -> bool:
    """A preflight has no token, so it may pass only if Starlette's CORS layer will keep it from a handler."""
    cors = getattr(sys.modules.get("starlette.middleware.cors"), "CORSMiddleware", None)
    while cors and app is not None:
        if isinstance(app, cors) or any(each.cls is cors for each in getattr(app, "user_middleware", ())):
            return True
        app = getattr(app, "app", None)
    return False
