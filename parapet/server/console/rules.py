"""The policies as last published, or as they stood in an earlier bundle, with what each has done."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from parapet.authoring.events import NO_PERMIT
from parapet.server.access import Plane
from parapet.server.bundles import Edition, PublishedRule
from parapet.server.console.chart import draw
from parapet.server.console.pages import PageRoute, render, sheet
from parapet.server.console.sessions import SignedIn
from parapet.server.console.text import instant
from parapet.server.console.views import View
from parapet.server.errors import NotFound
from parapet.server.plane import ControlPlane

router = APIRouter(route_class=PageRoute)

PAGE_SIZE = 50
MAX_EDITIONS = 20


@router.get("/rules")
def rules(request: Request, plane: Plane, visitor: SignedIn, page: str = "1") -> Response:
    operator, view = visitor.operator, View(request.query_params, visitor.operator)
    audiences = plane.fleet.audiences(operator)
    if not (published := plane.editions.of(audiences)):
        return render(request, "rules", view=view, shown=None)
    shown, own = _chosen(published, request)
    view = View({**request.query_params, "audience": shown.audience}, operator)
    return render(
        request,
        "rules",
        view=view,
        shown=shown,
        editions=own[:MAX_EDITIONS],
        audiences=sorted({each.audience for each in published}),
        fault=plane.bundles.fault(shown.audience),
        rules=sheet([*plane.editions.rules(shown.digest).values()], page, PAGE_SIZE),
        counts=plane.decisions.by_rule(operator, view.wanted),
        no_permit=NO_PERMIT,
    )


@router.get("/rules/rule")
def rule(request: Request, plane: Plane, visitor: SignedIn) -> Response:
    operator, view = visitor.operator, View(request.query_params, visitor.operator)
    shown, own = _chosen(plane.editions.of(plane.fleet.audiences(operator)), request)
    if (then := _rule_in(plane, shown, view.wanted.policy)) is None:
        raise NotFound("this bundle has no rule with this name")
    query = {**request.query_params, "audience": shown.audience}
    view = View({**query, "part": "shadow" if then.is_shadow else "decided"}, operator)
    as_shadow = View({**query, "part": "shadow"}, operator).wanted
    counted = plane.decisions.chart(operator, view.wanted)
    return render(
        request,
        "rule",
        view=view,
        rule=then,
        shown=shown,
        now=_rule_in(plane, own[0], then.name),
        chart=draw(counted, [each for each in own if counted.since <= each.published < counted.until]),
        shadowed=plane.decisions.by_rule(operator, as_shadow).shadowed.get(then.name, {}),
    )


def _chosen(published: list[Edition], request: Request) -> tuple[Edition, list[Edition]]:
    """The one asked for, and all those of its audience. `at` tells those with the same policies apart."""
    audience, digest, at = (request.query_params.get(name, "") for name in ("audience", "digest", "at"))
    if not (
        fit := [each for each in published if audience in ("", each.audience) and digest in ("", each.digest)]
    ):
        raise NotFound("these policies were not published here, or not for an agent of your tenant")
    shown = next((each for each in fit if not at or instant(each.published) <= at), fit[-1])
    return shown, [each for each in published if each.audience == shown.audience]


def _rule_in(plane: ControlPlane, edition: Edition, name: str | None) -> PublishedRule | None:
    return next((each for each in plane.editions.rules(edition.digest).values() if each.name == name), None)
