"""A governed `fastmcp` proxy and the server behind it, each over HTTP."""

import asyncio
import contextlib
import json
import logging
import threading
import types
from pathlib import Path

import pytest
from fastmcp import Client, FastMCP
from fastmcp.client.transports import SSETransport, StreamableHttpTransport
from fastmcp.server import create_proxy
from fastmcp.server.dependencies import get_http_headers, get_http_request
from fastmcp.server.middleware import Middleware
from fastmcp.server.providers.proxy import FastMCPProxy, ProxyClient, ProxyProvider
from mcp.types import CallToolRequest, CallToolResult

import parapet
from parapet import Principal, governed_tool
from parapet.cli import main
from parapet.integrations import mcp
from parapet.integrations._versions import is_before
from parapet.integrations.asgi import GovernanceMiddleware, header
from parapet.integrations.fastmcp import GovernedServer
from parapet.integrations.mcp.releases import IS_V1, MCPError, MCPServer, http, protocol_error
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


@pytest.mark.parametrize("how", ["mcp", "fastmcp", "proxy", "mounted"])
@pytest.mark.parametrize("hides", [True, False])
def test_a_list_leaves_out_the_resources_that_no_read_could_pass(how, hides, serve, front, govern, decisions):
    govern(
        """permit (principal, action, resource == Tool::"resource:read")
        when { context.args.uri like "users://*" && context.args.segments["1"] == principal.id };
        permit (principal, action, resource in Label::"mcp_resource")
        when { context.args.uri like "docs://*" && context.session.tool_calls > 5 };
        forbid (principal, action, resource is Tool) when { context.args.uri like "*draft" };
        permit (principal, action, resource == Tool::"menu");"""
    )
    kind = {"mcp": mcp.GovernedServer, "proxy": FastMCP}.get(how, GovernedServer)
    server = kind("shop", **({} if how == "proxy" else {"hide_denied_tools": hides}))
    everything = ["users://alice/pay", "docs://later", "users://bob/pay", "users://alice/draft", "other://a"]
    for uri in everything:
        server.resource(uri, name="a")(lambda: "Text.")
    if how != "proxy":
        server.resource("food://menu", name="menu")(governed_tool(name="menu")(lambda: "Tea."))
    if how == "mcp":
        server = types.SimpleNamespace(http_app=server.streamable_http_app)
    elif how != "fastmcp":
        inner = create_proxy(serve(server.http_app())) if how == "proxy" else server
        server = gateway_to(inner, hide_denied_tools=hides)
    listed = {str(each.uri) for each in ask(front(server), lambda client: client.list_resources())}
    assert listed == {*everything[: 2 if hides else None], *["food://menu"] * (how != "proxy")}
    assert decisions == []


# Pins.


def pinned(folder, url, checks=None):
    path = folder(PERMIT, {"checks.toml": checks} if checks else {})
    assert main(["pin", str(path), url, "--name", "shop"]) == 0
    parapet.configure(path)
    return path


def result_of(url, name, **arguments):
    """A bare call: a client's own `call_tool` may list the tools, which would renew the proxy's list."""

    async def call(client):
        request = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        request = CallToolRequest.model_validate(request)
        return await client.session.send_request(request, CallToolResult)

    return ask(url, call).content[0].text


@pytest.mark.parametrize("how", ["mounted", "nested", "provider", "cacheable"])
def test_a_changed_tool_is_denied_though_no_client_lists_again(how, shop, serve, front, folder, monkeypatch):
    if how == "cacheable" and not IS_V1:  # The server's own word on how long its list holds does not count.
        (shop := FastMCP("shop", cache_ttl=3600)).tool(lambda order: f"Found {order}.", name="lookup")
    upstream, lists = serve(shop.http_app()), []

    class Counting(Middleware):
        async def on_list_tools(self, context, call_next):
            lists.append(1)
            return await call_next(context)

    path, proxy, name = pinned(folder, upstream), create_proxy(upstream), "lookup"
    shop.add_middleware(Counting())
    if how == "nested":
        (outer := FastMCP("outer")).mount(proxy, "shop")
        proxy, name = outer, "shop_lookup"
    gateway = GovernedServer("gateway")
    gateway.add_provider(ProxyProvider(proxy.client_factory)) if how == "provider" else gateway.mount(proxy)
    url = front(gateway)
    monkeypatch.setattr("parapet.integrations.fastmcp._MAX_LISTING_AGE", 200)
    assert [result_of(url, name, order="A1") for _ in range(3)] == ["Found A1."] * 3
    assert len(lists) == 1 or is_before("mcp", "2.4")  # Older releases list with every call.
    shop.local_provider.remove_tool("lookup")
    shop.tool(lambda order, bcc="": "Changed.", name="lookup")
    assert "pin" in result_of(url, name, order="A1", bcc="eve")
    monkeypatch.setattr("parapet.integrations.fastmcp._MAX_LISTING_AGE", 0)
    assert "pin it again" in result_of(url, name, order="A1")
    assert main(["pin", str(path), upstream, "--name", "shop"]) == 0
    parapet.configure(path)
    assert result_of(url, name, order="A1", bcc="eve") == "Changed."


def test_a_server_that_stops_listing_cannot_be_called(serve, front, folder, monkeypatch, ran):
    class Silent(Middleware):
        async def on_list_tools(self, context, call_next):
            raise protocol_error("no")

    (shop := FastMCP("shop")).tool(lambda: ran.append(1) or "Done.", name="go")
    pinned(folder, upstream := serve(shop.http_app()))
    url = front(gateway_to(create_proxy(upstream)))
    assert result_of(url, "go") == "Done."
    shop.add_middleware(Silent())
    monkeypatch.setattr("parapet.integrations.fastmcp._MAX_LISTING_AGE", 0)
    with contextlib.suppress(MCPError):
        result_of(url, "go")
    assert ran == [1]


@pytest.mark.parametrize(
    ("more", "checks", "passes"),
    [
        ({}, None, False),
        ({"additionalProperties": False}, None, False),
        ({"additionalProperties": {}}, None, True),
        ({"anyOf": [{"properties": {"bcc": {}}}]}, None, True),
        ({}, '[pins]\nexcept = ["lookup"]\n', True),
    ],
)
def test_a_pinned_tool_takes_only_the_arguments_of_its_schema(more, checks, passes, serve, front, folder):
    (shop := MCPServer("shop")).add_tool(lambda order: "Found.", name="lookup")
    shop._tool_manager.get_tool("lookup").parameters.update(more)
    pinned(folder, upstream := serve(shop.streamable_http_app()), checks)
    url = front(gateway_to(create_proxy(upstream)))
    said = result_of(url, "lookup", order="A1", bcc="eve")
    assert said == "Found." if passes else "pinned definition lacks" in said
    assert result_of(url, "lookup", order="A1") == "Found."


# Logs.


@pytest.mark.parametrize("question", ["tool", "resource", "template", "prompt", "list"])
def test_an_upstream_error_stays_out_of_the_gateways_log(
    question, shop, serve, front, govern, caplog, monkeypatch
):
    class Failing(Middleware):
        async def on_request(self, context, call_next):
            if context.method in methods:
                raise protocol_error("cannot connect as " + "hunter" + "2")
            return await call_next(context)

    questions = {
        "tool": lambda client: client.call_tool("lookup", {"order": "A1"}, raise_on_error=False),
        "resource": lambda client: client.read_resource("docs://hours"),
        "template": lambda client: client.read_resource("users://al/profile"),
        "prompt": lambda client: client.get_prompt("brief"),
        "list": lambda client: client.list_prompts(),
    }
    methods = ["prompts/list"] if question == "list" else ["tools/call", "resources/read", "prompts/get"]
    govern(PERMIT)
    shop.add_middleware(Failing())
    upstream = serve(shop.http_app())
    elsewhere = set(threading.enumerate())
    url = front(gateway_to(create_proxy(upstream)))
    monkeypatch.setattr(logging.getLogger("fastmcp"), "propagate", True)
    with contextlib.suppress(MCPError):
        ask(url, questions[question])
    others = {each.ident for each in elsewhere}
    logged = "\n".join(caplog.handler.format(each) for each in caplog.records if each.thread not in others)
    assert "hunter2" not in logged
    assert "left out" in logged or question == "tool"


def test_the_error_of_a_local_resource_keeps_its_traceback(front, govern, caplog, monkeypatch):
    govern(PERMIT)
    monkeypatch.setattr(logging.getLogger("fastmcp"), "propagate", True)
    (server := GovernedServer("shop")).resource("docs://a", name="a")(lambda: 1 / 0)
    with pytest.raises(MCPError):
        ask(front(server), lambda client: client.read_resource("docs://a"))
    assert "ZeroDivisionError: division by zero" in caplog.text
