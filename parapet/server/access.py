"""Who a request comes from. No body is read before that is known, and none past its limit."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect

from parapet.control import signing
from parapet.server.agents import UNSIGNED, Agent
from parapet.server.errors import Rejected, TooLarge, Unauthenticated
from parapet.server.operators import Operator
from parapet.server.plane import ControlPlane
from parapet.server.rate_limit import REQUEST_COST, RateLimit

M = TypeVar("M", bound=BaseModel)

SMALL_BODY = 64 << 10
UNCACHED = {"Cache-Control": "no-store"}
_BODY_SECONDS = 60

_SIGNATURE = APIKeyHeader(
    name="Signature",
    scheme_name="agent",
    description=f"RFC 9421 (Ed25519, tag `{signing.TAG}`, a nonce) over {', '.join(signing.COVERED)}.",
    auto_error=False,
)
_BEARER = HTTPBearer(scheme_name="operator", description="From `parapet token issue`.", auto_error=False)


async def _plane(request: Request) -> ControlPlane:
    plane: ControlPlane = request.app.state.plane
    return plane


Plane = Annotated[ControlPlane, Depends(_plane)]


async def uncached(response: Response) -> None:
    response.headers.update(UNCACHED)


def _operator(
    plane: Plane, bearer: Annotated[HTTPAuthorizationCredentials | None, Security(_BEARER)]
) -> Operator:
    if bearer is None:
        raise Unauthenticated("send an operator's token as `Authorization: Bearer`")
    return plane.operators.authenticate(bearer.credentials)


AnOperator = Annotated[Operator, Depends(_operator)]


@dataclass(frozen=True, slots=True)
class FromAgent:
    """A request whose signature, nonce and body have all been checked."""

    agent: Agent
    body: bytes

    def parse(self, model: type[M]) -> M:
        return parsed(self.body, model)


def parsed(body: bytes, model: type[M]) -> M:
    try:
        return model.model_validate_json(body)
    except ValidationError as invalid:
        raise Rejected(f"the body is not a {model.__name__}: {invalid.errors()[0]['type']}") from None


def from_agent(limit: int = SMALL_BODY, *, sends_decisions: bool = False) -> Any:
    async def check(
        request: Request, plane: Plane, _: Annotated[str | None, Security(_SIGNATURE)]
    ) -> FromAgent:
        rate = plane.decision_rate if sends_decisions else plane.request_rate
        agent, signed = await run_in_threadpool(_admit, plane, rate, _message(request))
        body = await read_body(request, limit)
        try:
            signed.check_body(body)
        except signing.BadSignature:
            raise Unauthenticated("the body is not the one that was signed") from None
        return FromAgent(agent, body)

    return Depends(check)


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise TooLarge(f"the body exceeds {limit:,} bytes")
    except (TimeoutError, ClientDisconnect):
        raise Rejected("the body did not arrive") from None
    return bytes(body)


def raw_target(request: Request) -> str:
    """The path and query as they were sent, which is what gets routed."""
    path, query = (request.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
    return f"{path}?{query}" if query else str(path)


def _admit(
    plane: ControlPlane, rate: RateLimit, message: signing.HttpMessage
) -> tuple[Agent, signing.Signed]:
    agent, signed = plane.agents.verify(message)
    rate.admit(agent.name)
    plane.agents.spend(signed)
    rate.charge(agent.name, REQUEST_COST)  # Last, so that replays cannot use up the allowance.
    return agent, signed


def _message(request: Request) -> signing.HttpMessage:
    host = request.headers.get("host", "")
    if any(mark in host for mark in "/?#@\\"):  # It could pose as the start of the target.
        raise Unauthenticated(UNSIGNED)
    headers = {name: ", ".join(request.headers.getlist(name)) for name in request.headers}
    url = f"{request.scope['scheme']}://{host}{raw_target(request)}"
    return signing.HttpMessage(request.method, url, headers)
