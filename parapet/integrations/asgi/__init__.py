"""ASGI middleware: a bearer token opens `governance()` for the whole request. It needs no web framework."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Protocol

from parapet import audit
from parapet.gate import workers
from parapet.gate.block import Reentry, current, governance
from parapet.governor import Governor
from parapet.identity import AuthenticationFailed, IssuerUnavailable
from parapet.integrations.asgi.mcp_proxies import TOKEN_KEY, keep_headers_back
from parapet.integrations.asgi.mcp_sessions import Seal
from parapet.integrations.asgi.replies import (
    POLICY_VIOLATION,
    HttpProblem,
    Message,
    Outbox,
    Scope,
    Send,
    problem_for,
)
from parapet.principal import Principal, names
from parapet.values.streams import OpenStreams

__all__ = ["GovernanceMiddleware", "Identity", "bearer_token", "header"]

Receive = Callable[[], Awaitable[Message]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class Identity(Protocol):
    """An `OIDC`, or anything else that raises `AuthenticationFailed` for a token that it does not accept."""

    async def verify_async(self, token: str, /) -> Principal: ...


def header(name: str) -> Callable[[Scope], str | None]:
    """A function that reads one request header: None if it is absent, empty or sent twice."""
    wanted = name.lower().encode("ascii")

    def read(scope: Scope) -> str | None:
        values = [value for key, value in scope["headers"] if key.lower() == wanted]
        return (values[0].decode("latin-1").strip() or None) if len(values) == 1 else None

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

    `token` reads the token from the scope, in place of `Authorization: Bearer`. An MCP session is sealed with
    a key of this process, so its requests must all reach that one. Any other gets 404 `unknown_session`. If a
    response is cut short, the sync answers that it left open are closed. Async ones, those of a nested block
    or a WebSocket, and your own generator around one stay open.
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
        keep_headers_back()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] not in ("http", "websocket"):
            raise ValueError(f"cannot govern an ASGI connection of type {scope['type']!r}")
        reply = Outbox(scope, send)
        # A server may start this request in the context of an earlier one, whose block it must not inherit.
        with Reentry(None):
            try:
                if refusal := await self._serve(scope, receive, reply):
                    audit.log("info", "request_refused", refusal.body)
                    await reply.refuse(refusal)
            except Exception as error:
                if (problem := problem_for(error)) is None or not await reply.refuse(problem):
                    await reply.release()
                    raise
            await reply.release()
        return None

    async def _serve(self, scope: Scope, receive: Receive, reply: Outbox) -> HttpProblem | None:
        """Run the application, or say why the request is not let in."""
        if self._is_public(scope) or (_is_preflight(scope) and _answers_preflights(self.app)):
            await self.app(scope, receive, reply.send)
            return None
        if isinstance(principal := await self._authenticate(scope), HttpProblem):
            return principal
        if not (seal := Seal(self._seal_key, principal)).remove(scope):
            return HttpProblem(404, "unknown_session", "this user has no such MCP session")
        key = self._session(scope) if callable(self._session) else self._session
        facts = self._facts(scope) if callable(self._facts) else self._facts
        try:
            block = governance(principal, governor=self._governor, session=key, facts=facts)
        except ValueError:
            return HttpProblem(400, "invalid_session", "the session key cannot be used")
        if scope["type"] == "websocket":
            receive = _until_expiry(receive, reply, principal)
        async with block as session:
            scope.setdefault("state", {})["governance"] = session
            streams = OpenStreams()
            if scope["type"] == "http" and (opened := current.get()):
                opened.streams = streams
            try:
                await self.app(scope, receive, seal.adding(reply.send))
            finally:
                if not reply.is_finished and streams.abandoned():
                    workers.readers.submit(streams.close)  # Not awaited, since this task may be cancelled.
        return None

    async def _authenticate(self, scope: Scope) -> Principal | HttpProblem:
        if not (token := self._token(scope)):
            return self._unauthorized("missing_token", "the request needs one bearer token")
        scope[TOKEN_KEY] = token
        try:
            return await self._identity.verify_async(token)
        except IssuerUnavailable:  # A 401 would make clients throw good tokens away.
            reason = "the identity provider's keys are not available"
            return HttpProblem(503, "issuer_unavailable", reason, headers=[(b"retry-after", b"10")])
        except AuthenticationFailed as failure:
            # An application's own verifier may quote the token. A very short one would match plain words.
            reason = str(failure).replace(token, "…") if len(token) > 8 else str(failure)
            return self._unauthorized("invalid_token", reason, 'error="invalid_token"')

    def _unauthorized(self, error: str, reason: str, *details: str) -> HttpProblem:
        challenge = "Bearer " + ", ".join([*details, *self._challenge])
        return HttpProblem(401, error, reason, headers=[(b"www-authenticate", challenge.strip().encode())])

    def _is_public(self, scope: Scope) -> bool:
        path, root = scope["path"], scope.get("root_path", "")
        if root and (path + "/").startswith(root + "/"):  # As Starlette routes it.
            path = path[len(root) :]
        in_folder = path.startswith(self._public_folders) and ".." not in re.split(r"[/\\]", path)
        return in_folder or path in self._public


def _until_expiry(receive: Receive, reply: Outbox, principal: Principal) -> Receive:
    """A WebSocket can outlast its token. The first message after that closes it, and is not delivered."""
    expiry = principal.claims.get("exp")

    async def receive_in_time() -> Message:
        message = await receive()
        if message["type"] == "websocket.receive" and expiry is not None and time.time() >= float(expiry):
            await reply.refuse(HttpProblem(401, "invalid_token", "the token has expired"))
            return {"type": "websocket.disconnect", "code": POLICY_VIOLATION}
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
