"""The JSON API: the routes that agents call, and those that operators call."""

import functools
import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from parapet.control import protocol as wire
from parapet.control.bundle import MAX_BYTES
from parapet.server.access import (
    SMALL_BODY,
    UNCACHED,
    AnOperator,
    FromAgent,
    Plane,
    from_agent,
    parsed,
    read_body,
    uncached,
)
from parapet.server.bundles import Published
from parapet.server.decisions import Chart, DecisionPage, Filter
from parapet.server.errors import Rejected, TooLarge
from parapet.server.fleet import Member
from parapet.store.review import FirstReviews, Outcome, pages

for_agents = APIRouter(prefix="/v1", tags=["agents"], dependencies=[Depends(uncached)])
for_operators = APIRouter(prefix="/v1/operator", tags=["operators"], dependencies=[Depends(uncached)])

Signed = Annotated[FromAgent, from_agent()]


def _body_of(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """For OpenAPI: a body that a route reads itself, after it has checked the sender."""
    schema = model.model_json_schema()
    named = schema.pop("$defs", {})

    def inline(part: Any) -> Any:
        if isinstance(part, list):
            return [inline(each) for each in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return inline(named[part["$ref"].rpartition("/")[2]])
        return {key: inline(value) for key, value in part.items()}

    return {
        "requestBody": {"required": required, "content": {"application/json": {"schema": inline(schema)}}}
    }


class BundleSignature(BaseModel):
    keyid: str
    sig: str


class BundleEnvelope(BaseModel):
    """A bundle: a DSSE envelope, whose `payload` and each `sig` are Base64."""

    payloadType: str
    payload: str
    signatures: list[BundleSignature]


class ErrorBody(BaseModel):
    detail: str


@for_agents.get(
    "/bundle", response_model=BundleEnvelope, responses={304: {"description": "The ETag still matches"}}
)
def get_bundle(plane: Plane, call: Signed, if_none_match: Annotated[str | None, Header()] = None) -> Response:
    """The newest bundle of the agent's audience. Its ETag is its SHA-256, in hex."""
    known = if_none_match and if_none_match.removeprefix("W/")
    etag, envelope = plane.bundles.fetch(call.agent.audience, known)
    return Response(
        envelope, 304 if envelope is None else 200, {"ETag": etag, **UNCACHED}, "application/json"
    )


@for_agents.post("/heartbeat", openapi_extra=_body_of(wire.Heartbeat))
def send_heartbeat(plane: Plane, call: Signed) -> wire.Done:
    """Say which bundle one process enforces."""
    plane.fleet.note(call.agent, call.parse(wire.Heartbeat))
    return wire.Done(ok=True)


@for_agents.post("/decisions", openapi_extra=_body_of(wire.Batch))
def send_decisions(
    plane: Plane, call: Annotated[FromAgent, from_agent(wire.MAX_BATCH_BYTES, sends_decisions=True)]
) -> wire.Receipt:
    """Store audit records. Sending one again stores nothing, and a malformed one is refused alone."""
    events = _events(call.body)
    plane.decision_rate.charge(call.agent.name, len(events))
    return plane.ingest.add(events, agent=call.agent.name, tenant=call.agent.tenant)


@for_agents.post("/reviews", openapi_extra=_body_of(wire.Submission))
def submit_review(
    plane: Plane, call: Annotated[FromAgent, from_agent(wire.MAX_REVIEW_BYTES)]
) -> wire.Submitted:
    """Find or make the review of a held call, and with `spend`, use up its approval."""
    review, is_new = plane.reviews.submit(call.agent, call.parse(wire.Submission))
    return wire.Submitted(review=wire.WireReview.of(review), is_new=is_new)


@for_agents.post("/reviews/pending", openapi_extra=_body_of(wire.Tenant))
def list_own_reviews(
    plane: Plane, call: Signed, paged: bool = False, after: wire.Id | None = None
) -> wire.Pending:
    """This agent's pending reviews in one tenant: all, or with `paged`, the first of those behind `after`."""
    read = functools.partial(plane.reviews.own_pending, call.agent, call.parse(wire.Tenant).tenant)
    waiting = read(after) if paged else [review for page in pages(read, after) for review in page]
    more = isinstance(waiting, FirstReviews)
    return wire.Pending(reviews=[wire.WireReview.of(review) for review in waiting], more=more)


@for_agents.post("/reviews/expired")
def take_expired_reviews(plane: Plane, call: Signed) -> wire.Pending:
    """Some of this agent's reviews that ran out unanswered or unused. Each is given once."""
    return wire.Pending(reviews=[*map(wire.WireReview.of, plane.reviews.own_expired(call.agent))])


@for_agents.get("/reviews/{review_id}")
def get_own_review(plane: Plane, call: Signed, review_id: str) -> wire.WireReview:
    """One of this agent's reviews."""
    return wire.WireReview.of(plane.reviews.own(call.agent, review_id))


@for_agents.post("/reviews/{review_id}/answer", openapi_extra=_body_of(wire.Ruling))
def answer_own_review(plane: Plane, call: Signed, review_id: str) -> wire.WireReview:
    """Answer for an approver. It needs enrolment with `--answers`, and passes the approve gate."""
    return wire.WireReview.of(plane.reviews.answer_own(call.agent, review_id, call.parse(wire.Ruling)))


def _events(body: bytes) -> list[object]:
    try:
        batch = json.loads(body)
    except (ValueError, RecursionError):
        batch = None
    match batch:
        case {"events": list(events), **others} if not others:
            if len(events) > wire.MAX_BATCH_EVENTS:
                raise TooLarge(f"a batch holds at most {wire.MAX_BATCH_EVENTS} events")
            return events
    raise Rejected('the body is not {"events": [...]}')


class Search(Filter):
    before: str | None = None
    limit: int = 50


class ListedReview(BaseModel):
    agent: str
    audience: str
    review: wire.WireReview


def _shown(held: object) -> ListedReview:
    return ListedReview.model_validate(held, from_attributes=True)


@for_operators.post("/bundles", openapi_extra=_body_of(BundleEnvelope))
async def publish_bundle(plane: Plane, operator: AnOperator, request: Request) -> Published:
    """Make a signed bundle the newest of its audience."""
    plane.bundles.require_publisher(operator)
    return await run_in_threadpool(plane.bundles.publish, await read_body(request, MAX_BYTES), operator)


@for_operators.get("/decisions")
def search_decisions(plane: Plane, operator: AnOperator, wanted: Annotated[Search, Query()]) -> DecisionPage:
    """A page of decisions, newest first."""
    return plane.decisions.search(operator, wanted, before=wanted.before, limit=wanted.limit)


@for_operators.get("/chart")
def chart_decisions(plane: Plane, operator: AnOperator, wanted: Annotated[Filter, Query()]) -> Chart:
    """Decisions over time, counted by effect."""
    return plane.decisions.chart(operator, wanted)


@for_operators.get("/fleet")
def list_fleet(plane: Plane, operator: AnOperator) -> list[Member]:
    """The agents, and the bundle that each of their processes reports."""
    return plane.fleet.members(operator)


@for_operators.get("/reviews")
def list_reviews(
    plane: Plane,
    operator: AnOperator,
    response: Response,
    limit: Annotated[int | None, Query(ge=1, le=10_000)] = None,
    after: str | None = None,
) -> list[ListedReview]:
    """The pending reviews that this operator may answer: all, or up to `limit` behind the id `after`.

    The header `Parapet-Unanswerable` counts those whose bundle the server cannot verify.
    """
    response.headers["Parapet-Unanswerable"] = str(sum(plane.reviews.unanswerable(operator).values()))
    return [_shown(held) for held in plane.reviews.pending(operator, limit=limit, after=after)]


@for_operators.get("/reviews/{review_id}")
def get_review(plane: Plane, operator: AnOperator, review_id: str) -> ListedReview:
    """One review, through the approve gate."""
    return _shown(plane.reviews.get(operator, review_id))


@for_operators.post("/reviews/{review_id}/{answer}", openapi_extra=_body_of(wire.Note, required=False))
async def answer_review(
    plane: Plane, operator: AnOperator, request: Request, review_id: str, answer: Literal["approve", "reject"]
) -> ListedReview:
    """Approve or reject, through the approve gate."""
    note = parsed(await read_body(request, SMALL_BODY) or b"{}", wire.Note).note
    outcome: Outcome = "approved" if answer == "approve" else "rejected"
    return _shown(await run_in_threadpool(plane.reviews.answer, operator, review_id, outcome, note))
