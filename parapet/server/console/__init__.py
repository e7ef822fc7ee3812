"""The web console: pages rendered on the server, with no script and nothing from another host."""

from fastapi import APIRouter, Response

from parapet.server.console import decisions, fleet, reviews, rules, sign_in
from parapet.server.console.pages import HOME, PageRoute, redirect
from parapet.server.console.sessions import SignedIn
from parapet.server.errors import NotFound

router = APIRouter(include_in_schema=False, route_class=PageRoute)
for section in (sign_in, reviews, decisions, rules, fleet):
    router.include_router(section.router, prefix="/console")


@router.get("/")
@router.get("/console")
@router.get("/console/")
async def home(_: SignedIn) -> Response:
    return redirect(HOME)


@router.get("/console/{rest:path}")
async def missing(_: SignedIn) -> Response:
    raise NotFound("there is no such page")
