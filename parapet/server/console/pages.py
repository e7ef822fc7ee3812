"""Rendering a page, and what every reply of the console has in common."""

from __future__ import annotations

import base64
import hashlib
import http
import math
import re
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from markupsafe import Markup

from parapet import audit
from parapet.errors import StoreError
from parapet.server.access import raw_target
from parapet.server.console import text
from parapet.server.errors import Rejected, Unauthenticated

HOME, SIGN_IN_PAGE = "/console/reviews", "/console/sign-in"
UNSENT = "unsent=1"

# Inlined and allowed by its hash, so the sign-in page needs no other route to be open.
_STYLE = resources.files(__package__).joinpath("console.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src 'self' data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def link(path: str, /, **query: object) -> str:
    """`path` with the parameters that have a value."""
    given = urlencode({name: value for name, value in query.items() if value})
    return f"{path}?{given}" if given else path


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=text.visible,  # Every value passes through it, so no template can forget to.
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(style=Markup(_STYLE), link=link)
_TEMPLATES.filters.update(text.FILTERS)


def render(request: Request, template: str, status: int = 200, **values: object) -> Response:
    visitor = getattr(request.state, "visitor", None)
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values, visitor=visitor), status)


def redirect(target: str) -> Response:
    return RedirectResponse(target, 303)


class PageRoute(APIRoute):
    """A route that answers in HTML, under the console's headers, whatever goes wrong."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                response = await handle(request)
            except Unauthenticated:
                is_answer = request.method == "POST" and request.url.path.startswith(HOME)
                target = f"{request.url.path}?{UNSENT}" if is_answer else raw_target(request)
                response = redirect(link(SIGN_IN_PAGE, next=target))
            except Rejected as error:
                response = _problem(request, error.status, str(error))
            except StoreError as error:
                audit.log("error", "store_failed", {"error": str(error)})
                response = _problem(request, 503, "the store is unavailable: try again in a moment")
            response.headers.update(_HEADERS)
            return response

        return answer


def _problem(request: Request, status: int, message: str) -> Response:
    return render(request, "problem", status, heading=http.HTTPStatus(status).phrase, message=message)


@dataclass(frozen=True, slots=True)
class Sheet:
    """One numbered page of a list that is already in memory."""

    rows: Sequence[object]
    total: int
    number: int
    last: int


def sheet(rows: Sequence[object], page: str, size: int) -> Sheet:
    """A page past the end is the last one, since a list can shrink between two clicks."""
    if not re.fullmatch("[1-9][0-9]{0,8}", page):
        raise Rejected("page must be a number from 1")
    last = max(math.ceil(len(rows) / size), 1)
    number = min(int(page), last)
    return Sheet(rows[(number - 1) * size : number * size], len(rows), number, last)
