"""The middleware, around real FastAPI, Starlette and MCP applications."""

import asyncio
import contextlib
import json
import time

import httpx2
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.sse import EventSourceResponse
from mcp.client.streamable_http import streamable_http_client
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.testclient import TestClient
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from parapet import Governor, governance, governed_answer, governed_tool
from parapet.integrations.asgi import GovernanceMiddleware, header
from parapet.integrations.mcp import GovernedServer, releases
from parapet.integrations.mcp.releases import IS_V1, MCPServer, connected, spelled
from tests.support import CARD, PERMIT, forbid_tool
from tests.support.idp import DISCOVERY, ScriptedIdP
from tests.support.web import served

POLICIES = """
permit (principal in Role::"support", action, resource);
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
@id("large") @action("review") forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };
@stage("post") forbid (principal, action, resource) when { context.pii.contains("credit_card") };
"""
DENIED = {"error": "governance_denied", "reason": "denied: no permit matched or forbid applied"}
PLACES = ["added", "wrapped", "mounted"]
PREFLIGHT = {"Origin": "https://shop.example", "Access-Control-Request-Method": "GET"}


@governed_tool
def refund(amount: int) -> str:
    return f"refunded {amount}"


@governed_answer
async def spell(text):
    for letter in text:
        yield letter


def shop():
    app = FastAPI()

    def dependency():
        refund(1)
        yield
        refund(2)

    @app.get("/refund/{amount}")
    def in_thread(amount: int):
        return refund(amount)

    @app.get("/everywhere", dependencies=[Depends(dependency)])
    async def everywhere(tasks: BackgroundTasks):
        await asyncio.sleep(0.001)
        tasks.add_task(refund, 3)
        return StreamingResponse(refund(amount) for amount in (4, 5))

    @app.get("/me")
    async def me(request: Request):
        return request.state.governance.principal.id

    @app.get("/spell")
    async def spelt(text: str):
        return StreamingResponse(spell(text))

    @app.get("/midway")
    async def midway(kind: str, amount: int):
        return StreamingResponse((refund(each) for each in (1, amount)), media_type=kind)

    @app.get("/afterwards")
    async def afterwards(tasks: BackgroundTasks):
        tasks.add_task(refund, 5000)

    @app.get("/group")
    async def group(amounts: str):
        async def one(amount):
            return refund(int(amount))

        errors = await asyncio.gather(*map(one, amounts.split(",")), return_exceptions=True)
        raise ExceptionGroup("outer", [ExceptionGroup("inner", errors)])

    @app.get("/own-error")
    async def own_error():
        return JSONResponse("mine", 500)

    @app.api_route("/health", methods=["GET", "OPTIONS"])
    async def health():
        return "ok"

    @app.websocket("/socket")
    async def socket(connection: WebSocket):
        await connection.accept()
        async for amount in connection.iter_text():
            await connection.send_text(refund(int(amount)))

    return app


@pytest.fixture
def idp(govern):
    govern(POLICIES)
    with ScriptedIdP() as provider:
        yield provider


@pytest.fixture
def staff(idp):
    return idp.bearer(roles=["support"])


@pytest.fixture(params=[*PLACES, "over a layer", "under a layer"])
def app(request, idp):
    """The shop, with the middleware in each place that an application may put it."""
    app = shop()
    if request.param == "wrapped":
        app.add_exception_handler(Exception, lambda *_: JSONResponse("oops", 500))
        return GovernanceMiddleware(app, idp.oidc())
    if request.param == "mounted":
        app = FastAPI()
        app.mount("/", shop())
    if request.param == "over a layer":
        app.middleware("http")(lambda request, call_next: call_next(request))
    app.add_middleware(GovernanceMiddleware, identity=idp.oidc())
    if request.param == "under a layer":
        app.middleware("http")(lambda request, call_next: call_next(request))
    return app


def client_of(idp, app=None, **options):
    return TestClient(GovernanceMiddleware(app or shop(), idp.oidc(), **options))


def test_allowed_denied_and_held(app, idp, staff, decisions):
    client = TestClient(app, headers=staff)
    assert client.get("/refund/5").json() == "refunded 5"
    assert client.get("/me").json() == "alice"
    for denied in (client.get("/refund/5000"), client.get("/refund/5", headers=idp.bearer("bob"))):
        assert (denied.status_code, denied.json()) == (403, DENIED)
    held = client.get("/refund/500")
    assert held.status_code == 409
    review_id = decisions[-1][-1]["review_id"]
    assert held.json() == {
        "error": "review_required",
        "reason": "review required: large",
        "review_id": review_id,
    }


def test_fifty_users_never_mix_in_dependencies_streams_or_background_tasks(app, idp, decisions):
    async def run():
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://shop") as client:
            users = [idp.bearer(f"user{number}", roles=["support"]) for number in range(50)]
            return await asyncio.gather(*(client.get("/everywhere", headers=user) for user in users))

    assert {reply.text for reply in asyncio.run(run())} == {"refunded 4refunded 5"}
    assert sorted(who for _, who, *_ in decisions) == sorted([f'User::"user{n}"' for n in range(50)] * 5)


def test_bad_tokens_are_401_and_never_echoed(idp, staff, decisions, capsys):
    metadata = "https://shop.example/.well-known/oauth-protected-resource"
    client = client_of(idp, resource_metadata=metadata)
    good = staff["Authorization"]
    for headers in (
        {},
        {"Authorization": "Basic abc"},
        {"Authorization": "Bearer"},
        [("Authorization", good)] * 2,
    ):
        reply = client.get("/refund/5", headers=headers)
        assert (reply.status_code, reply.json()["error"]) == (401, "missing_token")
        assert reply.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{metadata}"'
    for token in ("hunter2-hunter2", idp.token(exp=1), idp.token(aud="hunter2"), idp.token(key="hunter2")):
        reply = client.get("/refund/5", headers={"Authorization": "Bearer " + token})
        assert reply.status_code == 401
        assert reply.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token", resource_metadata')
        said = reply.text + str(reply.headers) + capsys.readouterr().err
        assert not any(part in said for part in ["hunter2", *token.split(".")])
    assert decisions == []
    assert client.get("/refund/5", headers={"Authorization": good.replace("Bearer", "bearer")}).is_success


def test_an_outage_is_not_a_401(idp, staff):
    idp.replies[DISCOVERY] = (502, b"<html>", {})
    reply = client_of(idp).get("/refund/5", headers=staff)
    assert (reply.status_code, reply.json()["error"]) == (503, "issuer_unavailable")
    assert "Retry-After" in reply.headers


@pytest.mark.parametrize("app", [*PLACES, "under a layer"], indirect=True)
def test_a_stream_that_is_denied_before_its_first_chunk_is_a_403(app, staff):
    client = TestClient(app)
    assert client.get("/spell", params={"text": "fine"}, headers=staff).text == "fine"
    reply = client.get("/spell", params={"text": CARD}, headers=staff)
    assert (reply.status_code, reply.json()) == (403, DENIED)


@pytest.mark.parametrize("kind", ["text/plain", "text/event-stream"])
@pytest.mark.parametrize("app", PLACES, indirect=True)
def test_a_denial_midway_breaks_the_response_off(app, staff, decisions, kind):
    received = b""
    with (
        served(app) as url,
        httpx2.stream("GET", url + "/midway", params={"kind": kind, "amount": 500}, headers=staff) as reply,
        pytest.raises(httpx2.RemoteProtocolError),
    ):
        for chunk in reply.iter_bytes():
            received += chunk
    first, _, event = received.partition(b"\n\nevent: error\ndata: ")
    assert first == b"refunded 1"
    if kind == "text/event-stream":
        assert json.loads(event)["review_id"] == decisions[-1][-1]["review_id"]


@pytest.mark.parametrize("path", ["/async", "/thread"])
@pytest.mark.parametrize("app", ["added"], indirect=True)
def test_a_denial_in_fastapis_own_event_stream_is_an_error_event(app, staff, path):
    @app.get("/async", response_class=EventSourceResponse)
    async def events(amount: int, tasks: BackgroundTasks):
        tasks.add_task(refund, 5000)
        yield "start"
        await asyncio.sleep(0.01)
        yield refund(amount)

    @app.get("/thread", response_class=EventSourceResponse)
    def events_in_thread(amount: int):
        yield refund(amount)

    with served(app) as url:
        assert httpx2.get(url + path, params={"amount": 5}, headers=staff).text.endswith('"refunded 5"\n\n')
        for amount, error in [(500, "review_required"), (5000, "governance_denied")]:
            received = b""
            with (
                httpx2.stream("GET", url + path, params={"amount": amount}, headers=staff) as reply,
                pytest.raises(httpx2.RemoteProtocolError),
            ):
                for chunk in reply.iter_bytes():
                    received += chunk
            assert json.loads(received.partition(b"event: error\ndata: ")[2])["error"] == error


@pytest.mark.parametrize("app", ["over a layer"], indirect=True)
def test_a_layer_that_ends_a_failed_stream_cleanly_lets_nothing_denied_out(app, staff):
    assert TestClient(app).get("/spell", params={"text": CARD}, headers=staff).text == ""


def test_a_denied_background_task_is_audited_and_leaves_the_response_alone(app, staff, decisions):
    assert TestClient(app).get("/afterwards", headers=staff).status_code == 200
    assert decisions[-1][0].effect == "deny"


def test_exception_groups_and_other_errors(app, staff):
    client = TestClient(app, headers=staff)
    assert client.get("/group?amounts=500,500").status_code == 409
    assert client.get("/group?amounts=500,5000").json() == DENIED
    with pytest.raises(ExceptionGroup):  # A bug beside a denial is still a bug.
        client.get("/group?amounts=5000,many")
    assert (
        TestClient(app, raise_server_exceptions=False).get("/group?amounts=many", headers=staff).status_code
        == 500
    )
    own = client.get("/own-error")
    assert (own.status_code, own.json()) == (500, "mine")


def test_public_paths_are_explicit_and_have_no_principal(idp, staff, alice):
    client = client_of(idp, public=["/health", "/refund/*"])
    assert client.get("/health").json() == "ok"
    assert "no principal" in client.get("/refund/5", headers=staff).json()["reason"]
    for path in ("/healthz", "/health/", "/refunds", "/refund/%2e%2e/me", "/docs", "/openapi.json"):
        assert client.get(path).status_code == 401
    outer = FastAPI()
    outer.mount("/api", GovernanceMiddleware(shop(), idp.oidc(), public="/health"))
    assert TestClient(outer).get("/api/health").json() == "ok"
    with pytest.raises(ValueError, match="public path"):
        client_of(idp, public="/health*")


def test_a_preflight_reaches_the_cors_layer_and_never_a_handler(idp):
    assert client_of(idp).options("/health", headers=PREFLIGHT).status_code == 401
    cors = Middleware(CORSMiddleware, allow_origins=["*"], allow_headers=["*"])
    ours = Middleware(GovernanceMiddleware, identity=idp.oidc())
    wrapped = GovernanceMiddleware(Starlette(middleware=[cors]), idp.oidc())
    for app in (Starlette(middleware=[cors, ours]), Starlette(middleware=[ours, cors]), wrapped):
        assert TestClient(app).options("/me", headers=PREFLIGHT).headers["Access-Control-Allow-Origin"] == "*"
        assert TestClient(app).options("/me").status_code == 401
        assert TestClient(app).get("/me", headers=PREFLIGHT).status_code == 401


def test_starlette_with_its_own_governor_facts_and_lifespan(idp, folder):
    @contextlib.asynccontextmanager
    async def lifespan(_):
        yield {"amount": 5000}

    app = Starlette(routes=[Route("/", lambda r: JSONResponse(refund(r.state.amount)))], lifespan=lifespan)
    governor = Governor.from_policy_dir(folder(forbid_tool('context.facts.query == "no"', "refund")))
    with client_of(
        idp, app, governor=governor, facts=lambda scope: {"query": scope["query_string"].decode()}
    ) as client:
        assert client.get("/?yes", headers=idp.bearer()).json() == "refunded 5000"
        assert client.get("/?no", headers=idp.bearer()).status_code == 403


def test_a_request_inherits_nothing_from_the_context_it_starts_in(idp, staff, folder):
    with governance("root", governor=Governor.from_policy_dir(folder(PERMIT))):
        assert client_of(idp).get("/refund/5000", headers=staff).status_code == 403


def test_history_follows_the_session_key_and_the_user(idp, govern):
    govern(forbid_tool("context.session.tool_calls >= 1", "refund"))
    client = client_of(idp, session=header("X-Conversation"))
    turns = [("alice", "a"), ("alice", "a"), ("alice", "b"), ("bob", "a"), ("bob", "")]
    replies = [
        client.get("/refund/5", headers=idp.bearer(who) | {"X-Conversation": key}) for who, key in turns
    ]
    assert [reply.status_code for reply in replies] == [200, 403, 200, 200, 403]


def test_websockets(idp, staff, decisions):
    with served(GovernanceMiddleware(shop(), idp.oidc())) as url:
        address = url.replace("http", "ws") + "/socket"
        with pytest.raises(InvalidStatus, match="401"), connect(address):
            pass
        with connect(address, additional_headers=staff) as socket:
            socket.send("5")
            assert socket.recv() == "refunded 5"
            socket.send("500")
            with pytest.raises(ConnectionClosed) as closed:
                socket.recv()
        assert closed.value.rcvd.code == 1008
        assert closed.value.rcvd.reason == "review_required " + decisions[-1][-1]["review_id"]
        lapsed = idp.bearer(roles=["support"], exp=int(time.time()) - 1)  # Still within the leeway.
        with connect(address, additional_headers=lapsed) as socket:
            socket.send("5")
            with pytest.raises(ConnectionClosed, match="invalid_token"):
                socket.recv()
    assert len(decisions) == 2


def mcp_app(idp, kind=MCPServer, **options):
    server = kind("shop", **options if IS_V1 else {})
    server.tool()(refund)
    return GovernanceMiddleware(server.streamable_http_app(**{} if IS_V1 else options), idp.oidc())


@pytest.mark.parametrize(
    ("mode", "stateless"),
    [("auto", False), ("legacy", False), ("legacy", True)],
    ids=["stateful", "stateful legacy", "stateless"],
)
@pytest.mark.parametrize("kind", [MCPServer, GovernedServer], ids=["plain", "governed"])
@pytest.mark.since("mcp", "2", "a context for each request of a session", case="[plain-stateful")
def test_each_mcp_call_runs_with_the_token_that_it_came_with(idp, staff, decisions, kind, mode, stateless):
    async def run(url):
        async with (
            releases.http.AsyncClient(headers=staff) as http,
            connected(
                streamable_http_client(url + "/mcp", http_client=http), **{} if IS_V1 else {"mode": mode}
            ) as client,
        ):
            allowed = await client.call_tool("refund", {"amount": 5})
            http.headers.update(idp.bearer(roles=[]))
            return allowed, await client.call_tool("refund", {"amount": 5})

    with served(mcp_app(idp, kind, stateless_http=stateless)) as url:
        allowed, demoted = asyncio.run(run(url))
    assert (allowed.content[0].text, getattr(demoted, spelled("is_error"))) == ("refunded 5", True)
    assert [(decision.effect, who) for decision, who, *_ in decisions] == [
        ("allow", 'User::"alice"'),
        ("deny", 'User::"alice"'),
    ]


def test_an_mcp_session_belongs_to_the_user_who_opened_it(idp, staff):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    accept = {"Accept": "application/json, text/event-stream"}
    with served(mcp_app(idp)) as url, httpx2.Client(base_url=url, headers=accept) as client:
        opened = client.post("/mcp", json=ping | {"method": "initialize", "params": hello}, headers=staff)
        sealed = opened.headers["Mcp-Session-Id"]
        for given in (sealed, sealed.rpartition(".")[0]):
            as_bob = idp.bearer("bob", roles=["support"]) | {"Mcp-Session-Id": given}
            for method in ("POST", "GET", "DELETE"):
                assert client.request(method, "/mcp", json=ping, headers=as_bob).status_code == 404
        assert client.post("/mcp", json=ping, headers=staff | {"Mcp-Session-Id": sealed}).status_code == 200


@pytest.mark.parametrize(("amount", "status"), [(500, 409), (5000, 403)])
def test_the_error_has_the_policies_messages(app, staff, govern, amount, status):
    govern(POLICIES.replace("forbid", '@message("Ask a manager.") forbid'))
    reply = TestClient(app).get(f"/refund/{amount}", headers=staff)
    assert (reply.status_code, reply.json()["messages"]) == (status, ["Ask a manager."])
    assert reply.json()["reason"].endswith("Ask a manager.")
