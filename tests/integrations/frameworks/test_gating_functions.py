"""Finding a tool's decorator and its injected parameters, whatever the framework."""

import asyncio
import functools
import inspect
import pickle
import subprocess
import sys
import traceback
from typing import Annotated, Optional

import agent_framework
import agents
import cloudpickle
import langchain.tools
import pytest
from agent_framework import MiddlewareTermination
from fastmcp.dependencies import Depends
from google.adk.tools import FunctionTool
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import InjectedState
from pydantic_ai import ApprovalRequired, CallDeferred, RunContext

from parapet import governance, governed_tool
from parapet.gate.guard import Guard
from parapet.integrations import CannotGovern
from parapet.integrations._tools import gated
from parapet.integrations.mcp import releases as mcpserver
from tests.integrations.frameworks.common import CAP, NO_MONEY, REDACTED, effects, no_cards, redact
from tests.support import CARD, PERMIT, denial


class Context(dict):
    """The application's own, which a model fills in."""


State = Annotated[dict, InjectedState]
Loop = "Loop"


def is_hidden(annotation):
    def tool(value):
        pass

    tool.__annotations__["value"] = annotation
    return "value" in governed_tool(tool)._self_guard.hidden


@pytest.mark.parametrize(
    "annotation",
    [
        *(
            RunContext[int],
            RunnableConfig | None,
            Optional["RunnableConfig"],
            State,
            pytest.param(Annotated[int, Depends(int)], id="Depends"),  # Its repr holds an address.
        ),
        *(
            "RunContext[DefinedLater]",
            "mcpserver.Context | None",
            "Optional[RunnableConfig]",
            "'RunnableConfig'",
            "State",
        ),
        *(
            "Annotated[str, InjectedState('field')]",
            "Annotated[int, Depends(int)]",
            "ToolContext",
            mcpserver.Context,
        ),
    ],
    ids=str,
)
def test_injected_parameters_are_hidden(annotation):
    assert is_hidden(annotation)


@pytest.mark.parametrize(
    "annotation",
    [
        Context,
        "Context",
        "Unknown",
        "list[RunContext]",
        list[RunnableConfig],
        Annotated[str, "RunContext"],
        "Annotated[str, 'RunContext']",
        "not a type",
        "Loop",
        None,
    ],
    ids=str,
)
def test_other_parameters_stay_in_view(annotation):
    assert not is_hidden(annotation)


@pytest.mark.parametrize(
    "make", [agent_framework.tool, agents.function_tool, FunctionTool, langchain.tools.tool]
)
def test_the_decorator_around_a_frameworks_tool_object_is_refused(refund, make):
    with pytest.raises(TypeError, match="directly above `def`"):
        governed_tool(make(refund))


def test_recognising_injected_parameters_imports_no_framework():
    code = "import sys, parapet\ndef f(c: 'RunContext[int]'): pass\nparapet.governed_tool(f)\nprint(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "parapet.gate.signature" in loaded
    assert {
        "pydantic_ai",
        "langchain_core",
        "agents",
        "mcp",
        "fastmcp",
        "agent_framework",
        "google.adk",
    }.isdisjoint(loaded)


@pytest.mark.parametrize(("module", "package"), [("langchain", "langchain"), ("adk", "google")])
def test_a_missing_framework_names_its_extra(module, package):
    code = f"import sys\nsys.modules[{package!r}] = None\nimport parapet.integrations.{module}"
    assert (
        f'pip install ".[{module}]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    )


def around(body):
    """A governed tool under a wrapper that runs `body(tool, amounts)`, as an adapter would gate it."""

    @governed_tool
    def refund(amounts: list, amount: float = 5):
        return amounts

    return gated(functools.wraps(refund)(lambda amounts: body(refund, amounts)), "refund")


def as_bob(tool, amounts):
    with governance("bob"):
        return tool(amounts)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (lambda tool, amounts: tool(amounts), 1),
        (lambda tool, amounts: "from a cache", 1),
        (lambda tool, amounts: (tool(amounts), tool(amounts)), 2),
        (lambda tool, amounts: tool(amounts, 6), 2),
        (lambda tool, amounts: tool([True]), 2),
        (lambda tool, amounts: (amounts.append(2), tool(amounts)), 2),
        (lambda tool, amounts: governed_tool(tool.__wrapped__)(amounts), 2),
        (as_bob, 2),
    ],
    ids=[
        "same",
        "cached",
        "repeated",
        "other argument",
        "equal argument",
        "changed in place",
        "other tool",
        "other user",
    ],
)
def test_a_wrapper_can_pass_on_only_the_very_call_that_was_allowed(govern, decisions, body, count):
    govern(CAP)
    around(body)([1])
    assert effects(decisions) == ["allow"] * count


def test_an_allowed_call_cannot_be_made_later(govern, decisions):
    async def later(tool, amounts):
        tool(amounts)

    async def main():
        await around(lambda tool, amounts: [asyncio.create_task(later(tool, amounts))])([1])[0]

    govern(CAP)
    asyncio.run(main())
    assert effects(decisions) == ["allow", "allow"]


def test_a_function_governed_in_two_ways_is_refused_when_it_comes_bare(govern, refund):
    govern(NO_MONEY)
    free, paid = governed_tool(refund), governed_tool(refund, labels="money")
    assert gated(free, "refund")("A1") == "refunded 5 on A1"
    denial(gated(paid, "refund"), "A1")
    with pytest.raises(CannotGovern, match="several ways"):
        gated(refund, "refund")


def test_partials_and_callable_objects_are_gated_once(govern, decisions, refund):
    class Refund:
        def __call__(self, amount):
            return amount

    govern(CAP)
    for tool in (Refund(), functools.partial(refund, "A1"), functools.partial(governed_tool(refund), "A1")):
        denial(gated(tool, "refund"), 5000)
    assert effects(decisions) == ["deny"] * 3


def test_a_pickled_guard_keeps_the_parameters_that_a_schema_declared():
    guard = Guard(lambda **_: None, "Tool", name="open", keywords=("order",))
    assert pickle.loads(cloudpickle.dumps(guard)).resource == guard.resource


def test_a_pickled_tool_still_hides_what_is_injected(govern):
    def lookup(ctx: "RunContext[int]", order: str):
        return order

    govern(PERMIT + "forbid (principal, action, resource) when { context.injection };")
    assert pickle.loads(cloudpickle.dumps(governed_tool(lookup)))(object(), "A1") == "A1"


def test_a_decorator_is_found_above_other_wrappers(govern, refund):
    govern(NO_MONEY)
    governed_tool(functools.wraps(refund)(lambda *args: refund(*args)), labels="money")
    denial(gated(refund, "refund"), "A1")


def raised_by(error, kind="function"):
    """What comes out of a gated tool that raises `error`."""

    def function():
        raise error

    def generator():
        yield function()

    async def coroutine():
        function()

    async def stream():
        yield function()

    class Shop:
        @governed_tool
        def method(self):
            function()

    async def use(tool):
        result = tool()
        if kind == "stream":
            return [item async for item in result]
        return await result if inspect.iscoroutine(result) else list(result)

    tools = {each.__name__: each for each in (function, generator, coroutine, stream, Shop().method)}
    tools |= {
        "partial": functools.partial(governed_tool(function)),
        "deferred": lambda: asyncio.wait_for(coroutine(), 60),
    }
    with pytest.raises(Exception) as raised:
        asyncio.run(use(gated(tools[kind], "lookup")))
    return raised.value


@pytest.mark.parametrize(
    "kind", ["function", "generator", "coroutine", "stream", "method", "partial", "deferred"]
)
def test_an_error_is_gated_once_whatever_the_kind_of_tool(govern, decisions, kind):
    govern(redact("result", "tool_call"))
    altered = raised_by(ValueError(CARD), kind)
    assert (type(altered), str(altered), len(decisions)) == (ValueError, REDACTED, 2)
    govern(no_cards("result", "tool_call"))
    denied = raised_by(ValueError(CARD), kind)
    assert denied.decision.effect == "deny"
    assert CARD not in "".join(traceback.format_exception(altered) + traceback.format_exception(denied))
    assert raised_by(harmless := ValueError("No such order"), kind) is harmless


def test_an_error_hides_nothing_in_its_arguments(govern):
    class Declined(Exception):
        def __init__(self, code, card):
            super().__init__(code, card)

        def __str__(self):
            return "Declined"

    govern(redact("result", "tool_call"))
    assert repr(raised_by(Declined(402, CARD))) == "RuntimeError('Declined')"


@pytest.mark.parametrize(
    "signal", [GraphInterrupt(), ApprovalRequired(), CallDeferred(), MiddlewareTermination()], ids=repr
)
def test_what_steers_a_run_is_no_result(govern, signal):
    govern(PERMIT + '@stage("result") forbid (principal, action, resource);')
    assert raised_by(signal) is signal
