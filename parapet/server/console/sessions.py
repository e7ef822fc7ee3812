"""Who is at the browser, and whether a form really came from one of the console's pages.

Sessions live in the store, so every replica honours a sign-in and a sign-out.
"""

from __future__ import annotations

import hmac
import secrets
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any
from urllib.parse import parse_qsl

import sqlalchemy as sa
from fastapi import Depends, Request, Response

from parapet import audit
from parapet.http import is_loopback
from parapet.server.access import Plane, read_body
from parapet.server.errors import Forbidden, Unauthenticated
from parapet.server.operators import Operator, secret_hash
from parapet.server.plane import ControlPlane
from parapet.server.tables import console_sessions as sessions
from parapet.store import clock
from parapet.store.database import Transaction

LIFETIME = timedelta(hours=12)
MAX_PER_TOKEN = 20

_LOCK = "console sessions"
_MAX_SIGN_IN_BYTES = 16 << 10
_MAX_FORM_BYTES = 256 << 10  # An inbox with every note full, in any script.
_FOREIGN_FORM = "this form is out of date, or came from another site: reload the page and try again"


def new_secret() -> str:
    return secrets.token_hex(32)


def begin(plane: ControlPlane, operator: Operator) -> str:
    """The secret of a new session. Past the limit, the token's oldest session ends."""
    secret, is_own = new_secret(), sessions.c.token_id == operator.token_id
    newest = sa.select(sessions.c.secret_hash).where(is_own).order_by(sessions.c.expires.desc())

    def add(tx: Transaction) -> None:
        surplus = sessions.c.secret_hash.not_in(newest.limit(MAX_PER_TOKEN - 1))
        tx.connection.execute(sessions.delete().where(is_own, surplus))
        expires = clock.now() + clock.ticks(LIFETIME)
        row = {"secret_hash": secret_hash(secret), "token_id": operator.token_id, "expires": expires}
        tx.connection.execute(sessions.insert(), row)

    plane.stores.writes.run(add, locks=[_LOCK])
    return secret


def _operator_of(plane: ControlPlane, secret: str) -> Operator | None:
    """None once the session has ended, or its token has expired or been revoked."""
    rows = plane.stores.rows(sessions.select().where(_has(secret), sessions.c.expires > clock.now()))
    return plane.operators.get(rows[0].token_id) if rows else None


def end(plane: ControlPlane, secret: str) -> None:
    plane.stores.change(sessions.delete().where(_has(secret)), _LOCK)


def _has(secret: str) -> sa.ColumnElement[bool]:
    return sessions.c.secret_hash == secret_hash(secret)


@dataclass(frozen=True, slots=True)
class Cookie:
    name: str

    def get(self, request: Request) -> str:
        return request.cookies.get(self._settings(request)["key"], "")

    def set(self, request: Request, response: Response, value: str) -> None:
        response.set_cookie(value=value, **self._settings(request))

    def clear(self, request: Request, response: Response) -> None:
        response.delete_cookie(**self._settings(request))

    def _settings(self, request: Request) -> dict[str, Any]:
        ends = (request.url.hostname, request.client and request.client.host)
        is_local = request.url.scheme == "http" and all(end and is_loopback(end) for end in ends)
        # Browsers let no other host, not even a sibling subdomain, plant a cookie with this prefix.
        key = self.name if is_local else f"__Host-{self.name}"
        return {"key": key, "secure": not is_local, "httponly": True, "samesite": "lax"}


SESSION, SIGN_IN = Cookie("parapet_session"), Cookie("parapet_sign_in")
AT_PROVIDER = Cookie("parapet_at_provider")


@dataclass(frozen=True, slots=True)
class Visitor:
    operator: Operator
    secret: str = field(repr=False)

    @property
    def proof(self) -> str:
        return proof_of(self.secret)


def proof_of(secret: str) -> str:
    """What a form carries to show that it was served to the holder of a cookie."""
    return hmac.new(secret.encode(), b"parapet console form", "sha256").hexdigest()


def _visitor(request: Request, plane: Plane) -> Visitor:
    secret = SESSION.get(request)
    if not secret or (operator := _operator_of(plane, secret)) is None:
        raise Unauthenticated("sign in first")
    visitor = request.state.visitor = Visitor(operator, secret)
    return visitor


SignedIn = Annotated[Visitor, Depends(_visitor)]


async def _session_form(request: Request, visitor: SignedIn) -> dict[str, str]:
    return await _read_form(request, visitor.secret, _MAX_FORM_BYTES)


async def _sign_in_form(request: Request) -> dict[str, str]:
    return await _read_form(request, SIGN_IN.get(request), _MAX_SIGN_IN_BYTES)


SessionForm = Annotated[dict[str, str], Depends(_session_form)]
SignInForm = Annotated[dict[str, str], Depends(_sign_in_form)]


async def _read_form(request: Request, secret: str, limit: int) -> dict[str, str]:
    if not secret or not _is_same_origin(request):
        raise Forbidden(_FOREIGN_FORM)
    form = dict(parse_qsl((await read_body(request, limit)).decode(errors="replace")))
    if not hmac.compare_digest(form.get("proof", "").encode(), proof_of(secret).encode()):
        raise Forbidden(_FOREIGN_FORM)
    return form


def _is_same_origin(request: Request) -> bool:
    """By the browser's own account. This also stops another port of the same host, which shares cookies."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    return origin is None or origin.partition("://")[2] == request.headers.get("host")


def log_step(step: str, operator: Operator) -> None:
    audit.log("info", "console", {"step": step, "by": operator.principal.uid, "token_id": operator.token_id})
