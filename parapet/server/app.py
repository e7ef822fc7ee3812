"""The ASGI application."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from parapet import audit
from parapet.control.background import Background
from parapet.control.protocol import Done
from parapet.errors import StoreError
from parapet.server import console
from parapet.server.access import AnOperator
from parapet.server.api import ErrorBody, for_agents, for_operators
from parapet.server.errors import Rejected
from parapet.server.plane import ControlPlane

if TYPE_CHECKING:  # It needs more packages than the rest of the server.
    from parapet.server.console.company_sign_in import CompanySignIn

_PRUNE_SECONDS = 60.0
_COURIER_SECONDS = 1.0
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "Refused"},
    503: {"model": ErrorBody, "description": "The store is unavailable"},
}

router = APIRouter()


@router.get("/health")
async def health() -> Done:
    """The process is up. This needs no credentials, so it says nothing else and asks the store nothing."""
    return Done(ok=True)


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request, _: AnOperator) -> dict[str, Any]:
    description: dict[str, Any] = request.app.openapi()
    return description


def create_app(plane: ControlPlane, company: "CompanySignIn | None" = None) -> FastAPI:
    """The application prunes `plane` and sends its webhooks while it runs, and closes it after."""

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads = (_Housekeeper(plane), _Courier(plane))
        for thread in threads:
            thread.start()
        yield
        for thread in threads:
            thread.stop(wait=5)
        plane.close()

    app = FastAPI(
        title="Parapet control plane",
        version="1",
        openapi_url=None,  # FastAPI's own would be open to anyone.
        redirect_slashes=False,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={Rejected: _rejected, StoreError: _unavailable, RequestValidationError: _invalid},
    )
    app.state.plane, app.state.company = plane, company
    app.include_router(router)
    for api in (for_agents, for_operators):
        app.include_router(api, responses=_PROBLEMS)
    app.include_router(console.router)
    return app


class _Housekeeper(Background):
    name = "parapet-pruner"

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane

    def step(self) -> float:
        self._plane.prune()
        return _PRUNE_SECONDS


class _Courier(Background):
    name = "parapet-courier"

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane

    def step(self) -> float:
        self._plane.reviews.expire()
        return 0 if self._plane.outbox.deliver_next() else _COURIER_SECONDS


async def _rejected(_: Request, error: Rejected) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, error.status, _HEADERS.get(error.status))


async def _unavailable(_: Request, error: StoreError) -> JSONResponse:
    audit.log("error", "store_failed", {"error": str(error)})
    return JSONResponse({"detail": "the store is unavailable"}, 503)


async def _invalid(_: Request, error: RequestValidationError) -> JSONResponse:
    first = error.errors()[0]
    return JSONResponse({"detail": f"{'.'.join(map(str, first['loc']))}: {first['msg']}"}, 400)
