"""Trading an operator's token for a session, and ending it.

Sign-in is not rate-limited, since a token holds 256 random bits.
"""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response

from parapet import audit
from parapet.identity.errors import AuthenticationFailed
from parapet.server.access import Plane
from parapet.server.console import sessions
from parapet.server.console.pages import HOME, SIGN_IN_PAGE, UNSENT, PageRoute, redirect, render
from parapet.server.console.sessions import (
    AT_PROVIDER,
    SESSION,
    SIGN_IN,
    SessionForm,
    SignedIn,
    SignInForm,
    proof_of,
)
from parapet.server.errors import NotFound, Unauthenticated
from parapet.server.operators import Operator
from parapet.server.plane import ControlPlane

router = APIRouter(route_class=PageRoute)

_MAX_COOKIE_CHARS = 3500
_OWN_PAGE = re.compile(
    r"/console/(reviews|history|decisions|rules|fleet)(/\w[\w.-]*)?(\?[!-~]{0,4000})?", re.ASCII
)


@router.get("/sign-in")
def sign_in_page(request: Request, next: str = "") -> Response:
    return _form(request, next)


@router.get("/sign-in/forget")
async def forget_pages() -> Response:
    """Chromium keeps pages for Back in spite of `no-store`.

    The sign-in page loads this as an image: only by then has the page before it entered that cache.
    """
    return Response(status_code=204, headers={"Clear-Site-Data": '"cache"'})


@router.post("/sign-in")
def sign_in(request: Request, plane: Plane, form: SignInForm) -> Response:
    target = form.get("next", "")
    try:
        operator = plane.operators.authenticate(form.get("token", "").strip())
    except Unauthenticated as error:
        return _refused(request, target, error)
    return _begin_session(request, plane, operator, target)


@router.get("/sign-in/company")
def go_to_provider(request: Request, next: str = "") -> Response:
    if not (company := request.app.state.company):
        raise NotFound("this server has no company sign-in")
    secret, target = sessions.new_secret(), quote(_own_page(next), safe="")
    try:
        response = redirect(company.address(secret))
    except AuthenticationFailed as error:
        return _refused(request, next, error)
    AT_PROVIDER.set(request, response, f"{secret}.{target if len(target) <= _MAX_COOKIE_CHARS else ''}")
    return response


@router.get("/sign-in/return")
def return_from_provider(request: Request, plane: Plane) -> Response:
    if not (company := request.app.state.company):
        raise NotFound("this server has no company sign-in")
    secret, _, target = AT_PROVIDER.get(request).partition(".")
    try:
        who = company.finish(secret, request.query_params)
    except AuthenticationFailed as error:
        return _refused(request, unquote(target), error)
    # A token that nobody is shown, so that `parapet token` lists and revokes this sign-in like any other.
    operator = plane.operators.authenticate(plane.operators.issue(who, lifetime=sessions.LIFETIME))
    response = _begin_session(request, plane, operator, unquote(target))
    AT_PROVIDER.clear(request, response)
    return response


def _refused(request: Request, target: str, error: Exception) -> Response:
    audit.log("warning", "console", {"step": "sign_in_refused", "error": str(error)})
    return _form(request, target, str(error))


def _begin_session(request: Request, plane: ControlPlane, operator: Operator, target: str) -> Response:
    if previous := SESSION.get(request):
        sessions.end(plane, previous)
    response = redirect(_own_page(target))
    SESSION.set(request, response, sessions.begin(plane, operator))
    sessions.log_step("signed_in", operator)
    return response


@router.post("/sign-out")
def sign_out(request: Request, plane: Plane, visitor: SignedIn, _: SessionForm) -> Response:
    sessions.end(plane, visitor.secret)
    response = redirect(SIGN_IN_PAGE)
    SESSION.clear(request, response)
    sessions.log_step("signed_out", visitor.operator)
    return response


def _form(request: Request, target: str, error: str = "") -> Response:
    secret = SIGN_IN.get(request) or sessions.new_secret()  # Kept, or a second tab would spoil the first.
    values = {
        "proof": proof_of(secret),
        "next": _own_page(target),
        "error": error,
        "unsent": target.endswith(UNSENT),
    }
    response = render(
        request, "sign_in", 403 if error else 200, has_company=bool(request.app.state.company), **values
    )
    if not SIGN_IN.get(request):
        SIGN_IN.set(request, response, secret)
    return response


def _own_page(target: str) -> str:
    return target if _OWN_PAGE.fullmatch(target) else HOME
