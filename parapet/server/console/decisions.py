"""The decisions: filters, a chart and a paged table, all set by the address."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from parapet.authoring.events import NO_PERMIT
from parapet.server.access import Plane
from parapet.server.console import downloads
from parapet.server.console.chart import draw
from parapet.server.console.pages import PageRoute, render
from parapet.server.console.sessions import SignedIn, log_step
from parapet.server.console.views import View
from parapet.server.decisions import MAX_CHOICES, DecisionPage
from parapet.server.errors import Rejected

router = APIRouter(route_class=PageRoute)


@router.get("/decisions")
def decisions(request: Request, plane: Plane, visitor: SignedIn, before: str = "") -> Response:
    view = View(request.query_params, visitor.operator, strict=False)
    form = {"view": view, "choices": plane.decisions.choices(visitor.operator), "max_choices": MAX_CHOICES}
    try:
        found = _found(request, plane, visitor, before)
    except Rejected as why:  # The form stays, so that the filter can be put right.
        empty = DecisionPage([], None)
        return render(request, "decisions", why.status, **form, problem=str(why), page=empty, is_first=True)
    return render(request, "decisions", 200, **form, **found, problem="")


def _found(request: Request, plane: Plane, visitor: SignedIn, before: str) -> dict[str, object]:
    operator, view = visitor.operator, View(request.query_params, visitor.operator)
    wanted, audiences = view.wanted, plane.fleet.audiences(operator)
    counted = plane.decisions.chart(operator, wanted)
    chart = draw(counted, plane.editions.between(audiences, counted.since, counted.until))
    # A search that finds nothing is the slowest, and the chart has already counted.
    is_empty = not before and not any(chart.totals.values())
    page = (
        DecisionPage([], None)
        if is_empty
        else plane.decisions.search(operator, wanted, before=before or None)
    )
    shadowed = plane.decisions.by_rule(operator, wanted).shadowed if wanted.policy else {}
    return {
        "is_first": not before,
        "page": page,
        "chart": chart,
        "shadowed": shadowed.get(wanted.policy or "", {}),
        "no_permit": NO_PERMIT,
        "has_rules": bool(audiences),
    }


@router.get("/decisions.csv")
def as_csv(request: Request, plane: Plane, visitor: SignedIn) -> Response:
    return _download(request, plane, visitor, "csv")


@router.get("/decisions.jsonl")
def as_json_lines(request: Request, plane: Plane, visitor: SignedIn) -> Response:
    return _download(request, plane, visitor, "jsonl")


def _download(request: Request, plane: Plane, visitor: SignedIn, kind: Literal["csv", "jsonl"]) -> Response:
    operator = visitor.operator
    pages = plane.decisions.each(operator, View(request.query_params, operator).wanted)
    log_step("downloaded", operator)
    write, media_type = downloads.FORMATS[kind]
    headers = {"Content-Disposition": f'attachment; filename="decisions.{kind}"'}
    return StreamingResponse(write(pages), headers=headers, media_type=media_type)
