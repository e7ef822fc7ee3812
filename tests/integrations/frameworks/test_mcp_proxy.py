"""A governed `fastmcp` proxy and the server behind it, each over HTTP."""

import asyncio
import contextlib
import json
import types
from pathlib import Path

import pytest
from fastmcp import Client, FastMCP
from fastmcp.client.transports import SSETransport, StreamableHttpTransport
from fastmcp.server import create_proxy
from fastmcp.server.dependencies import get_http_headers, get_http_request
from fastmcp.server.providers.proxy import FastMCPProxy, ProxyClient

import parapet
from parapet import Principal
from parapet.cli import main
from parapet.integrations.asgi import GovernanceMiddleware, header
from parapet.integrations.fastmcp import GovernedServer
from parapet.integrations.mcp.releases import MCPError, http
from tests.support import PERMIT
from tests.support.web import served
from tests.test_docs import blocks

PRIVATE = {"Authorization": "Bearer alice-private", "Cookie": "sid=private", "X-Api-Key": "private"}


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda app: stack.enter_context(served(app)) + "/mcp"


@pytest.fixture
def shop():
    server = FastMCP("shop")
    server.tool(lambda order: f"Found {order}.", name="lookup")
    server.resource("docs://hours", name="hours")(lambda: "Nine.")
    server.resource("users://{name}/profile", name="profile")(lambda name: f"Of {name}.")
    server.prompt(lambda: "Write.", name="brief")
    return server


@pytest.fixture
def front(serve):
    """front(server) puts it behind the middleware. A token is a user's id, and then anything after a dash."""

    async def verify_async(token):
        return Principal(token.partition("-")[0])

    identity = types.SimpleNamespace(verify_async=verify_async)
    return lambda server, **options: serve(GovernanceMiddleware(server.http_app(), identity, **options))


@pytest.fixture
def received():
    return []


@pytest.fixture
def spy(serve, received):
    def serve_and_note(app):
        async def noting(scope, receive, send):
            if scope["type"] == "http":
                received.append({name.decode(): value.decode() for name, value in scope["headers"]})
            await app(scope, receive, send)

        return serve(noting)

    return serve_and_note


def gateway_to(proxy, namespace=None, **options):
    gateway = GovernedServer("gateway", **options)
    gateway.mount(proxy, namespace)
    return gateway


def ask(url, question, headers=PRIVATE):
    async def run():
        async with Client(StreamableHttpTransport(url, headers=headers)) as client:
            return await question(client)

    return asyncio.run(run())


async def use_everything(client):
    lists = (client.list_tools, client.list_resources, client.list_resource_templates, client.list_prompts)
    assert [len(await each()) for each in lists] == [1] * 4
    assert (await client.call_tool("lookup", {"order": "A1"})).content[0].text == "Found A1."
    assert (await client.read_resource("docs://hours"))[0].text == "Nine."
    assert (await client.read_resource("users://al/profile"))[0].text == "Of al."
    assert (await client.get_prompt("brief")).messages[0].content.text == "Write."


# Headers.


@pytest.mark.parametrize("how", ["url", "sse", "configuration", "ungoverned"])
def test_no_header_of_the_caller_goes_upstream(how, shop, spy, front, received, govern):
    govern(PERMIT)
    url = spy(shop.http_app("/mcp", transport="sse" if how == "sse" else "http"))
    target = {"sse": SSETransport(url), "configuration": {"mcpServers": {"shop": {"url": url}}}}.get(how, url)
    proxy = create_proxy(target)
    ask(front(proxy if how == "ungoverned" else gateway_to(proxy)), use_everything)
    assert received and "private" not in str(received)


def test_no_header_goes_through_a_client_of_several_servers(shop, spy, front, received, govern):
    govern(PERMIT)
    upstream = {"url": spy(shop.http_app())}
    url = front(gateway_to(create_proxy({"mcpServers": {"shop": upstream, "twin": upstream}})))
    assert ask(url, lambda client: client.call_tool("twin_lookup", {"order": "A1"})).content
    assert received and "private" not in str(received)


@pytest.mark.parametrize("own", [{"headers": {"Authorization": "Bearer ours"}}, {"auth": "ours"}])
def test_the_developers_credentials_go_and_a_handler_reads_the_callers(
    own, shop, spy, front, received, govern
):
    govern(PERMIT)
    gateway = gateway_to(create_proxy(StreamableHttpTransport(spy(shop.http_app()), **own)))

    @gateway.tool
    def echo() -> str:
        return f"{get_http_request().headers['authorization']} {get_http_headers()['x-api-key']}"

    result = ask(front(gateway), lambda client: client.call_tool("echo"))
    assert result.content[0].text == "Bearer alice-private private"
    assert {each["authorization"] for each in received} == {"Bearer ours"}


def test_a_header_can_be_sent_on_purpose(shop, spy, front, received, govern):
    def connect():
        token = get_http_request().headers["authorization"]
        return ProxyClient(StreamableHttpTransport(url, headers={"Authorization": token}))

    govern(PERMIT)
    url = spy(shop.http_app())
    ask(front(gateway_to(FastMCPProxy(client_factory=connect))), use_everything)
    assert {(each["authorization"], each.get("x-api-key")) for each in received} == {
        (PRIVATE["Authorization"], None)
    }


def test_a_proxy_that_is_not_behind_the_middleware_is_left_alone(shop, spy, serve, front, received):
    front(FastMCP("other"))
    ask(serve(create_proxy(spy(shop.http_app())).http_app()), lambda client: client.list_tools())
    assert received[-1]["x-api-key"] == "private"


def test_a_token_in_a_header_of_its_own_does_not_reach_an_api(spy, front, received, govern):
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    govern(PERMIT)
    api = spy(Starlette(routes=[Route("/mcp/hours", lambda _: JSONResponse({}))]))
    paths = {"/hours": {"get": {"operationId": "hours", "responses": {"200": {"description": "Hours."}}}}}
    spec = {"openapi": "3.1.0", "info": {"title": "shop", "version": "1"}, "paths": paths}
    gateway = gateway_to(FastMCP.from_openapi(spec, http.AsyncClient(base_url=api)))
    headers = {"X-Token": "alice-private", "X-Region": "eu"}
    ask(front(gateway, token=header("X-Token")), lambda client: client.call_tool("hours"), headers)
    assert [(each.get("x-token"), each["x-region"]) for each in received] == [(None, "eu")]


# Reading only one's own resources.

DOCUMENTED = {each[0]: each[3] for each in blocks(Path(__file__).parents[3] / "docs/mcp.md")}
OWN = """permit (principal, action == Action::"tool_call", resource == Tool::"resource:read")
when { context.args.uri like "users://shop/*" && context.args.segments["2"] == principal.id };"""


def may_read(url, user, uri):
    try:
        ask(url, lambda client: client.read_resource(uri), {"Authorization": f"Bearer {user}"})
    except MCPError as error:
        assert "denied" in str(error)
        return False
    return True


@pytest.mark.parametrize("rule", [DOCUMENTED["cedar"], OWN], ids=["whole", "one segment"])
def test_a_server_a_case_and_explain_agree_on_whose_resource_it_is(rule, shop, serve, front, folder, capsys):
    reads = {
        ("Al", "users://shop/Al/profile"): True,
        ("Al", "users://shop/%41l/profile"): True,
        ("shop", "users://shop/shop/profile"): True,
        ("Al", "users://shop/al/profile"): False,
        ("Al", "users://shop/Al/../bo/profile"): False,
        ("shop", "users://shop/Al/profile"): False,
        ("profile", "users://shop/Al/profile"): False,
    }
    cases = [
        {"name": f"{user} {uri}", "principal": user, "tool": "resource:read", "args": {"uri": uri}}
        | {"expect": "allow" if is_allowed else "deny", "error": ".." in uri}
        for (user, uri), is_allowed in reads.items()
    ]
    path = folder(rule, {"a.test.yaml": json.dumps({"cases": cases}), "b.test.yaml": DOCUMENTED["yaml"]})
    assert (main(["test", str(path)]), capsys.readouterr().out) == (0, "8 passed, 0 failed\n")
    for (user, uri), is_allowed in reads.items():
        call = ["--principal", user, "--tool", "resource:read", "--arg", f"uri={uri}", "--json"]
        main(["explain", str(path), *call])
        assert (json.loads(capsys.readouterr().out)["effect"] == "allow") is is_allowed
    parapet.configure(path)
    url = front(gateway_to(create_proxy(serve(shop.http_app())), "shop"))
    del reads["Al", "users://shop/Al/../bo/profile"]  # This client would resolve it.
    assert {each: may_read(url, *each) for each in reads} == reads


def test_the_documented_rule_lets_nobody_in_under_another_namespace(shop, serve, front, govern):
    govern(DOCUMENTED["cedar"])
    url = front(gateway_to(create_proxy(serve(shop.http_app())), "crm"))
    assert not any(may_read(url, user, "users://crm/al/profile") for user in ("al", "crm", "shop"))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ({"uri": "users://shop/bo/profile", "segments": {"2": "al"}}, '"segments" contradicts "uri"'),
        ({"uri": "users://shop/al/profile?a=1", "query": ""}, '"query" contradicts "uri"'),
        ({"uri": "users://shop/al/profile", "first": "al"}, 'unknown argument "first"'),
        ({"segments": {"2": "al"}}, 'needs the argument "uri"'),
        ({"uri": 7}, 'needs the argument "uri"'),
    ],
)
def test_a_case_that_no_server_could_see_is_refused(args, said, folder, capsys):
    case = {"name": "a", "principal": "al", "tool": "resource:read", "args": args, "expect": "allow"}
    assert main(["test", str(folder(OWN, {"a.test.yaml": json.dumps({"cases": [case]})}))]) != 0
    assert said in "".join(capsys.readouterr())
