"""How an adapter or an MCP server decides which definitions a model is offered."""

from __future__ import annotations

import functools
import json
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from parapet.errors import Refusal, pass_on
from parapet.gate import workers
from parapet.gate.block import Block, current
from parapet.gate.call import Call, CallState
from parapet.gate.conversation import Entries
from parapet.gate.decide import NO_GOVERNOR, keeper_for
from parapet.gate.definitions import Definition, screen_of
from parapet.gate.prompts import cause_of
from parapet.integrations import _tools
from parapet.policy.decide import Verdict
from parapet.policy.load.pins import FIELDS, Pins, Remote
from parapet.policy.vocabulary import MCP_KINDS, MODEL, Resource, labels_by_name
from parapet.values.definitions import Body, shown_name, tools_in

T = TypeVar("T")

RESERVED = f"a tool's name may not start with {' or '.join(map(json.dumps, MCP_KINDS))}"
WITHHELD = "the tool is withheld, because the rules for prompts stop its definition"
_MODEL = Resource("Model", "model")
_shown_to: weakref.WeakKeyDictionary[Block, dict[str, set[str]]] = weakref.WeakKeyDictionary()
"""In each block, the models for which a doubtful tool was judged. It may be called if one may see it."""
_server_lines: weakref.WeakKeyDictionary[Entries, set[str]] = weakref.WeakKeyDictionary()
"""What servers wrote, in each conversation. Nested blocks share their entries."""


def tool(
    name: str,
    description: str | None,
    schema: Body,
    function: Callable[[], _tools.Function | None] | None = None,
    *,
    remote_name: str | None = None,
    is_strict: bool = False,
    **more: Any,
) -> Definition:
    """A tool's definition. `more` are its other fields, under MCP's names.

    `function` gives the gated function that a call would run, or None if there is none in reach. Leave it
    out where calls pass no gate. `remote_name` is the tool's name on its MCP server, if it is on one.
    """
    body = {"name": name, "description": description or "", "inputSchema": schema}
    if more:
        body |= {key: value for key, value in more.items() if value is not None}
    remote = None if remote_name is None else Remote(remote_name, body, is_strict)
    fault = RESERVED if ":" in name and labels_by_name(name) else None
    return Definition(name, body, remote, function and functools.partial(resource_of, name, function), fault)


def resource_of(name: str, function: Callable[[], _tools.Function | None]) -> Resource:
    """A decorator may give a tool another name, and labels."""
    guard = _tools.decorator_of(function())[0]
    return guard.resource if guard else Resource("Tool", name)


def declared(declaration: Body) -> Definition:
    """For a tool in a provider's own form."""
    name = next((name for name, _ in tools_in(declaration, True)), declaration.get("type", ""))
    return Definition(str(name), declaration)


def as_listed(listed: Any) -> Remote:
    """For the `mcp` package's own `Tool`."""
    return Remote(listed.name, listed.model_dump(by_alias=True, exclude_none=True, include=_LISTED))


_LISTED = {*FIELDS, "input_schema", "output_schema"}


async def offered(
    items: Sequence[T],
    definitions: Sequence[Definition],
    write: Callable[[T, Body], T],
    *,
    hides: bool = False,
    model: str | None = None,
    blocking: bool = False,
) -> list[T]:
    """Those of `items` that may be offered. `write` gives a copy of one with an altered definition.

    Each that is withheld or altered is audited. With `hides`, a tool that no call could pass is left out
    too, which is no decision. With `blocking`, this never suspends.
    """
    block = current.get()
    keeper = keeper_for(block)
    policies = keeper.policies
    screen = screen_of(policies) if policies else None
    unsure = [
        at for at, each in enumerate(definitions) if hides or not (screen and screen.is_known_clean(each))
    ]
    if not unsure:
        return list(items)
    if block and model:
        for at in unsure:
            _shown_to.setdefault(block, {}).setdefault(definitions[at].name, set()).add(model)
    asking = _asking(block, model)
    bodies: dict[int, Body | None] = {}
    decided: list[tuple[CallState, Verdict]] = []

    def judge(at: int, definition: Definition) -> None:
        state = None
        try:
            if screen is None:
                raise Refusal(NO_GOVERNOR)
            resource = definition.resource() if hides and definition.resource else None
            if resource and not screen.could_pass(resource, asking):
                bodies[at] = None
                return
            if hides and screen.is_known_clean(definition):
                return
            verdict = screen.judge(definition, state := state_of(definition), keeper.gatherer)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            pass_on(error)
            verdict = Verdict.failure(cause_of(error))
        if verdict:
            decided.append((state := state or state_of(definition), verdict))
            bodies[at] = state.payload if verdict.effect == "allow" else None

    def state_of(definition: Definition) -> CallState:
        noted = {"definition": shown_name(definition.name)}
        return CallState(asking.but(payload=definition.body, noted=noted), policies)

    def judge_all() -> None:
        for at in unsure:
            judge(at, definitions[at])

    judge_all() if blocking else await workers.gates.run_async(judge_all)
    for state, verdict in decided:
        keeper.conclude(state, verdict)
    return [
        write(item, body) if (body := bodies.get(at)) else item
        for at, item in enumerate(items)
        if bodies.get(at, item) is not None
    ]


async def in_prompt(
    items: Iterable[T], read: Callable[[T], Definition], write: Callable[[T, Body], T], **options: Any
) -> list[T]:
    """`offered`, ahead of a prompt's own decision, which denies it if there is no governor or principal."""
    block, items = current.get(), list(items)
    if block is None or keeper_for(block).policies is None:
        return items
    return await offered(items, list(map(read, items)), write, **options)


async def offered_text(name: str, text: str) -> str:
    """A server's instructions as a model may read them, which is nothing if they are withheld."""
    definition = Definition(name, {"instructions": text})
    return "".join(await offered([text], [definition], lambda _, body: str(body["instructions"])))


async def refusal(definition: Definition, *, blocking: bool = False) -> str | None:
    """For a call of a tool that is withheld: audit the denial, and return its reason."""
    fault = await fault_of(definition, blocking=blocking)
    return _tools.deny(definition.name, fault) if fault else None


async def fault_of(definition: Definition, *, blocking: bool = False) -> str | None:
    """Why `offered` would withhold a tool, if it would. A call need not follow an offer."""
    keeper = keeper_for(block := current.get())
    if (policies := keeper.policies) is None:  # The call's own gate says so.
        return definition.fault

    def passes_for(model: str | None) -> bool:
        state = CallState(_asking(block, model).but(payload=definition.body), policies)
        verdict = screen_of(policies).judge(definition, state, keeper.gatherer)
        return verdict is None or verdict.effect == "allow"

    def judge() -> str | None:
        models = [*_shown_to.get(block, {}).get(definition.name, ())] if block else []
        return None if (any(map(passes_for, models)) if models else passes_for(None)) else WITHHELD

    try:
        if screen_of(policies).is_known_clean(definition):
            return None
        return judge() if blocking else await workers.gates.run_async(judge)
    except Exception as error:  # noqa: BLE001 - failing closed is the point
        pass_on(error)
        return cause_of(error)


def _asking(block: Block | None, model: str | None) -> Call:
    return Call(MODEL, _MODEL, block, block.principal if block else None, None, raises=False, model=model)


def pins() -> Pins | None:
    policies = keeper_for(current.get()).policies
    return policies.pins if policies else None


# Some frameworks join a server's text to the agent's instructions, which support answers and arguments.


def note_server_text(text: str) -> None:
    if block := current.get():
        lines = _server_lines.setdefault(block.conversation.entries, set())
        lines.update(filter(None, map(str.strip, text.split("\n"))))


def own_words(instructions: str) -> str:
    """`instructions` without the lines that a server of this conversation wrote."""
    block = current.get()
    if not (lines := block and _server_lines.get(block.conversation.entries)):
        return instructions
    return "\n".join(line for line in instructions.split("\n") if line.strip() not in lines)
