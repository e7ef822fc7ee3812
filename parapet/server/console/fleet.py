"""The agents, those that need attention first, and each one's processes."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response

from parapet.server.access import Plane
from parapet.server.console.pages import PageRoute, render, sheet
from parapet.server.console.sessions import SignedIn
from parapet.server.console.text import is_past
from parapet.server.errors import NotFound
from parapet.server.fleet import Instance, Member

router = APIRouter(route_class=PageRoute)

PAGE_SIZE = 100

_BY_URGENCY = (
    *("untrusted", "failed", "failing", "expired", "outdated", "unpublished", "silent"),
    *("current", "exited", "idle", "revoked"),
)


@dataclass(frozen=True, slots=True)
class FleetRow:
    member: Member
    state: str
    alive: list[Instance]
    fault: str | None
    """Why the server cannot use its published bundle."""


@router.get("/fleet")
def fleet(request: Request, plane: Plane, visitor: SignedIn, page: str = "1") -> Response:
    fault_of = functools.cache(plane.bundles.fault)
    rows = sorted((_row(each, fault_of) for each in plane.fleet.members(visitor.operator)), key=_urgency)
    states = Counter(row.state for row in rows)
    return render(request, "fleet", agents=sheet(rows, page, PAGE_SIZE), states=states)


@router.get("/fleet/{name}")
def agent(request: Request, plane: Plane, visitor: SignedIn, name: str, page: str = "1") -> Response:
    for member in plane.fleet.members(visitor.operator):
        if member.name == name:
            ordered, row = sorted(member.instances, key=_trouble_first), _row(member, plane.bundles.fault)
            return render(request, "agent", row=row, processes=sheet(ordered, page, PAGE_SIZE))
    raise NotFound("there is no agent with this name")


def _row(member: Member, fault_of: Callable[[str], str | None]) -> FleetRow:
    alive = [each for each in member.instances if each.is_alive]
    fault = fault_of(member.audience) if member.bundle and not member.revoked else None
    return FleetRow(member, "untrusted" if fault else _state(member, alive), alive, fault)


def _state(member: Member, alive: list[Instance]) -> str:
    if member.revoked:
        return "revoked"
    if member.bundle is None:
        return "unpublished"
    if not alive and member.instances and member.instances[0].ended == "failed":
        return "failed"
    if any(each.failing for each in alive):
        return "failing"
    if is_past(member.bundle.expires):
        return "expired"
    if member.outdated:
        return "outdated"
    if alive:
        return "current"
    return "idle" if not member.instances else "silent" if member.instances[0].silent else "exited"


def _urgency(row: FleetRow) -> tuple[int, bool]:
    has_trouble = any(each.dropped or each.silent or each.ended == "failed" for each in row.member.instances)
    return _BY_URGENCY.index(row.state), not has_trouble


def _trouble_first(each: Instance) -> tuple[bool, ...]:
    return each.ended == "exited", not each.failing, not each.outdated, not each.silent, not each.dropped
