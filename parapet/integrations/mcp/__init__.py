"""MCP servers on the `mcp` package: `GovernedServer(name)` in place of `MCPServer`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from parapet.errors import GovernanceDenied, GovernanceReviewRequired
from parapet.gate.definitions import Definition
from parapet.gate.guard import Invocation, invocations
from parapet.integrations import CannotGovern, _mcp_reads, _offers, _tools
from parapet.integrations._versions import importing, is_before, needs
from parapet.policy.vocabulary import MCP_PROMPT, MCP_RESOURCE
from parapet.values.definitions import Body

with importing("mcp", "mcp", needed_by=__name__):
    from mcp.types import CallToolResult, TextContent
    from pydantic import BaseModel

    from parapet.integrations.mcp import releases
    from parapet.integrations.mcp.releases import (
        IS_V1,
        Context,
        MCPServer,
        ResourceManager,
        Tool,
        ToolError,
        protocol_error,
        spelled,
    )

    needs(MCPServer, "list_tools", "call_tool", "list_resources", "read_resource", "get_prompt")
    needs(MCPServer, "_tool_manager", "_resource_manager", "_prompt_manager")
    needs(ResourceManager, "_resources")
    if _HAS_PROVIDERS := not is_before("mcp", "2.4"):
        needs(MCPServer, "_resource_providers")
        needs(ResourceManager, "_encoded_uris")

__all__ = ["GovernedServer"]

_DROPS_CAUSES = is_before("mcp", "2.4")
_CALLS = ("tools/call", "resources/read", "prompts/get")
_QUESTIONS = ("sampling/createMessage", "elicitation/create")
_WORDS = {"notifications/progress": ("message",), "notifications/message": ("data", "logger")}
"""The notifications that carry a tool's own words, and where."""
_LISTINGS = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
_UNREAD = ("icons", "_meta")
"""Fields of a listing that are for the client's own code."""


class GovernedServer(MCPServer[Any]):
    """An `MCPServer` whose tools, resources and prompts are gated.

    With `hide_denied_tools`, a caller's list leaves out each tool and resource that they could never use.
    """

    def __init__(self, *args: Any, hide_denied_tools: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._hides = hide_denied_tools
        gates: list[Any] = [gate_listings, gate_asides, *[self._gate_extensions] * _HAS_PROVIDERS]
        releases.add_middleware(vars(self)["_mcp_server"] if IS_V1 else self, gates)

    async def list_tools(self) -> list[Any]:
        def definition(tool: Any) -> Definition:
            function = functools.partial(self._function, own) if (own := find(tool.name)) else None
            return tool_definition(tool, getattr(tool, spelled("input_schema")), function)

        tools, find = await super().list_tools(), self._tool_manager.get_tool
        write = functools.partial(rewritten_tool, spelled("input_schema"))
        return await _offers.offered(tools, list(map(definition, tools)), write, hides=self._hides)

    async def list_resources(self) -> list[Any]:
        def uri_of(listed: Any) -> str | None:
            return _mcp_reads.plain_uri(self._resource_manager._resources.get(str(listed.uri), listed))

        listed = await super().list_resources()
        return await _mcp_reads.readable(listed, uri_of) if self._hides else listed

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        tool = self._tool_manager.get_tool(name)
        if tool is None:
            raise ToolError(f"Unknown tool: {name}")
        if type(tool).run is not Tool.run:
            raise CannotGovern(f'the tool "{name}" overrides run(): put its work in `fn`')
        if _tools.is_malformed(arguments):
            return error_result(_tools.deny_malformed(name))
        if reason := await _offers.refusal(tool_definition(tool, tool.parameters, None)):
            return error_result(reason)
        governed = tool.model_copy(update={"fn": self._function(tool)})
        if context is None:
            context = self._new_context()
        try:
            return await governed.run(arguments, context, convert_result=True)
        except ToolError as error:
            if denied := _tools.denial_in(error):
                return error_result(denied)
            raise

    async def read_resource(self, uri: Any, context: Any = None) -> Any:
        read = functools.partial(super().read_resource, uri, **_passing(context))
        with denials_as_errors():
            return await _mcp_reads.resource(str(uri), read, getattr(self._serving(str(uri)), "fn", None))

    async def get_prompt(
        self, name: str, arguments: dict[str, Any] | None = None, context: Any = None
    ) -> Any:
        render: Any = functools.partial(super().get_prompt, name, **_passing(context))
        if (prompt := self._prompt_manager.get_prompt(name)) is None:
            return await render(arguments)  # Which says so.
        with denials_as_errors():
            return await _mcp_reads.prompt(name, arguments, render, prompt.fn)

    def _new_context(self: Any) -> Any:
        return self.get_context() if IS_V1 else Context(mcp_server=self, subscriptions=self._subscriptions)

    def _function(self, tool: Tool) -> _tools.Function:
        injected = [tool.context_kwarg, *(() if IS_V1 else tool.resolved_params)]
        return _tools.gated(tool.fn, tool.name, filter(None, injected))

    def _serving(self, uri: str) -> Any:
        """What the server would read for `uri`. Its own look-up would already run a template."""
        manager = self._resource_manager
        encoded = manager._encoded_uris.get(uri, "") if _HAS_PROVIDERS else ""
        if resource := manager._resources.get(uri) or manager._resources.get(encoded):
            is_exact = str(resource.uri) == uri
            if is_exact or not any(_match(each, uri) for each in manager.list_templates()):
                return resource
        return next((each for each in manager.list_templates() if _match(each, uri) is not None), None)

    async def _gate_extensions(self, ctx: Any, call_next: Any) -> Any:
        """Middleware: an extension serves its resources without `read_resource`."""
        if ctx.method == "resources/read" and self._resource_providers:
            uri = str((ctx.params or {}).get("uri"))
            if self._serving(uri) is None:
                with denials_as_errors():
                    return await _mcp_reads.resource(uri, lambda: call_next(ctx))
        return await call_next(ctx)


def _passing(context: Any) -> dict[str, Any]:
    return {} if IS_V1 else {"context": context}


def _match(template: Any, uri: str) -> Any:
    return (template.matches(uri) or None) if IS_V1 else template.parsed_template.match(uri)


def _output_field(tool: Any) -> str:
    """A tool of `fastmcp` has the newer spelling on any release."""
    return "output_schema" if hasattr(tool, "output_schema") else "outputSchema"


def tool_definition(tool: Any, schema: Body, function: Any) -> Definition:
    annotations = tool.annotations and tool.annotations.model_dump(by_alias=True, exclude_none=True)
    more = {
        "title": tool.title,
        "outputSchema": getattr(tool, _output_field(tool)),
        "annotations": annotations,
    }
    return _offers.tool(tool.name, tool.description, schema, function, **more)


def rewritten_tool(schema_field: str, tool: Any, body: Body) -> Any:
    fields = {"description": body["description"], "title": body.get("title")}
    fields |= {schema_field: body["inputSchema"], _output_field(tool): body.get("outputSchema")}
    if tool.annotations:
        fields["annotations"] = tool.annotations.model_validate(body["annotations"])
    return tool.model_copy(update=fields)


async def gate_listings(ctx: Any, call_next: Any) -> Any:
    """Middleware: the instructions, and the lists of resources and prompts, pass the rules for prompts."""
    result = await call_next(ctx)
    if ctx.method not in ("initialize", "server/discover", "tools/list", *_LISTINGS) or result is None:
        return result
    if isinstance(result, BaseModel):
        result = result.model_dump(by_alias=True, mode="json", exclude_none=True)
    result = dict(result)
    if "cacheScope" in result:  # What one caller is offered, another may not be.
        result["cacheScope"] = "private"
    if (text := result.pop("instructions", None)) and (
        text := await _offers.offered_text("instructions", text)
    ):
        result["instructions"] = text
    if key := _LISTINGS.get(ctx.method):
        result[key] = await _offered_entries(result[key])
    return result


async def _offered_entries(entries: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    def definition(entry: dict[str, Any]) -> Definition:
        uri = entry.get("uri") or entry.get("uriTemplate")
        name = MCP_RESOURCE + uri if uri else MCP_PROMPT + entry["name"]
        return Definition(name, {key: value for key, value in entry.items() if key not in _UNREAD})

    return await _offers.offered(
        entries, list(map(definition, entries)), lambda entry, body: {**entry, **body}
    )


async def gate_asides(ctx: Any, call_next: Any) -> Any:
    """Middleware: what a tool sends to the client while it runs passes its result gate.

    Progress or a log message that may not pass is dropped. A question, by sampling or elicitation, fails,
    as does one outside a call, where there is no gate for it.
    """
    started: list[Invocation] = []

    async def gate(message: Any, send: Any) -> Any:
        is_question = message.method in _QUESTIONS
        if is_question and ctx.method not in _CALLS:
            raise protocol_error("a governed server asks its client only during a call")
        names = message.params.keys() - _UNREAD if is_question else _WORDS.get(message.method, ())
        said = {name: message.params[name] for name in names if message.params.get(name) is not None}
        if not said:
            return await send(message)
        try:
            for invocation in reversed(started):  # A tool may call another through its server.
                said = await invocation.pass_aside(said)
        except GovernanceDenied as denied:
            if is_question:
                raise _denial_error(denied) from None
            return None
        return await send(dataclasses.replace(message, params={**message.params, **said}))

    token = invocations.set(started)
    try:
        return await releases.with_outgoing(gate, ctx, call_next)
    finally:
        invocations.reset(token)


@contextlib.contextmanager
def denials_as_errors() -> Iterator[None]:
    """Only a tool's result can say that it is an error."""
    try:
        yield
    except Exception as error:
        if denied := _tools.denial_in(error, link="__context__" if _DROPS_CAUSES else "__cause__"):
            raise _denial_error(denied) from None
        raise


def _denial_error(denied: GovernanceDenied) -> Exception:
    return protocol_error(str(denied), _review_of(denied))


def error_result(refusal: GovernanceDenied | str) -> CallToolResult:
    """The reason, for the model; and of a held call the review's id, for the client's own code."""
    content: list[Any] = [TextContent(type="text", text=str(refusal))]
    return CallToolResult.model_validate({"content": content, "isError": True, "_meta": _review_of(refusal)})


def _review_of(refusal: GovernanceDenied | str) -> dict[str, str] | None:
    return {"parapet/review_id": refusal.review_id} if isinstance(refusal, GovernanceReviewRequired) else None
