"""How an adapter gates a tool: by running a governed function in place of the tool's own.

So the gate sees the arguments that the function receives, and a function that is decorated already is not
decided twice.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from parapet.errors import GovernanceDenied, GovernanceReviewRequired, Refusal
from parapet.gate.block import current, process
from parapet.gate.call import tool_call
from parapet.gate.decide import keeper_for
from parapet.gate.decorators import Governed, guard_of, instance_of, with_guard
from parapet.gate.guard import Guard, Invocation, handed_over, marked
from parapet.gate.prompts import Prompt
from parapet.gate.signature import Args, Kwargs
from parapet.gate.witness import note_history
from parapet.integrations import CannotGovern
from parapet.policy.vocabulary import CONVERSATION_KEYS, labels_by_name

Function = Callable[..., Any]
REMEMBERED_TOOLS = 2048
MALFORMED = {"malformed arguments": True}
"""Put in place of malformed arguments that a framework would otherwise repair, or pause for."""
_pauses: ContextVar[list[str] | None] = ContextVar("parapet_pauses", default=None)


def gated(function: Function, name: str, injected: Iterable[str] = ()) -> Function:
    """`function` behind exactly one gate: as its decorator says if it has one, else as `Tool::"<name>"`.

    `injected` are parameters that the framework fills in, beside those that their annotations give away.
    """
    if not inspect.isroutine(function) and not isinstance(function, functools.partial):
        function = function.__call__  # type: ignore[operator]  # A callable object.
    guard, is_inside = decorator_of(function, name)
    if guard and guard.source is False:
        process.distrusted.add(name)  # Prompts show its results under the framework's name.
    return _gated(function, name, frozenset(injected), guard, is_inside)


@functools.lru_cache(REMEMBERED_TOOLS)
def _gated(
    function: Any, name: str, injected: frozenset[str], guard: Guard | None, is_inside: bool
) -> Function:
    if guard is None:
        return Governed(
            Guard(
                function, "Tool", name=name, labels=labels_by_name(name), injected=injected, gates_errors=True
            )
        )
    if is_inside:  # The function's own gate must not decide the call again.
        direct = guard_of(function.func if isinstance(function, functools.partial) else function)
        if direct and injected <= guard.hidden:
            return with_guard(function, direct.gating_errors())
        outer = Guard(function, "Tool", **guard.options, injected=injected)
        function = wrapped(function, lambda *call: handed_over(guard, outer.binder.bind(*call), outer.hidden))
    return Governed(Guard(function, "Tool", **guard.options, injected=injected, gates_errors=True))


def decorator_of(function: Any, name: str = "") -> tuple[Guard | None, bool]:
    """The `@governed_tool` written for `function`, and whether calling `function` may pass through it."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        if (guard := guard_of(function)) and guard.resource.type == "Tool":
            return guard, True
        if guards := marked(function):  # The decorator came after the framework's, which kept the function.
            if len(guards) > 1:
                raise CannotGovern(f'"{name}" is governed in several ways: register the one that you mean')
            return guards[0], False
        if isinstance(function, functools.partial):
            function = function.func
        else:
            function = getattr(function, "__func__" if inspect.ismethod(function) else "__wrapped__", None)
    return None, False


def wrapped(
    function: Function,
    block: Callable[[Args, Kwargs], AbstractContextManager[Any]] = lambda *_: contextlib.nullcontext(),
    then: Function = lambda result: result,
) -> Function:
    """A function like `function`, which runs it inside `block` and passes its result through `then`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with block(args, kwargs):
            return then(function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with block(args, kwargs):
            return then(await function(*args, **kwargs))

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


async def call_opaque(
    name: str, schema: Mapping[str, Any], arguments: Mapping[str, Any], run: Function
) -> Any:
    """Gate and await `run(arguments)`, a tool with no function in reach, such as one on an MCP server.

    It is given the same object, unless a mask was revealed.
    """

    def run_allowed(allowed: Mapping[str, Any]) -> Any:
        is_same = all(allowed[key] is value for key, value in arguments.items())
        return run(arguments if is_same else {key: allowed[key] for key in arguments})

    return await opaque(name, schema)(run_allowed, **with_defaults(schema, arguments))


def opaque(name: str, schema: Mapping[str, Any]) -> Function:
    """The governed function that stands for such a tool."""
    return _opaque(name, tuple(schema.get("properties") or ()))


@functools.lru_cache(REMEMBERED_TOOLS)
def _opaque(name: str, parameters: tuple[str, ...]) -> Function:
    async def tool(__run: Function, /, **arguments: Any) -> Any:
        return await __run(arguments)

    options: dict[str, Any] = {
        "labels": labels_by_name(name),
        "injected": frozenset(["__run"]),
        "keywords": parameters,
    }
    return Governed(Guard(tool, "Tool", name=name, gates_errors=True, **options))


def recall(history: Callable[[], Prompt], arguments: object = None, *, is_resumed: bool) -> None:
    """Tell masks, `origins` and `seen` of `history()`: a resumed run calls tools before it sends a prompt.

    With a call's `arguments`, masks need it only if they hold one that the block does not know.
    """
    block = current.get()
    if not (block and (policies := keeper_for(block).policies)):
        return
    is_missed = not CONVERSATION_KEYS.isdisjoint(policies.keys) and (
        is_resumed or not block.conversation.has_own_prompt
    )
    if policies.masks and (is_missed or arguments is None or not block.masks().knows_all(str(arguments))):
        block.masks().unread.append([*history()])
    if is_missed:
        note_history(block, history())


def with_defaults(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    fields = (schema.get("properties") or {}).items()
    defaults = {name: each["default"] for name, each in fields if type(each) is dict and "default" in each}
    return {**defaults, **arguments}


def is_malformed(arguments: object) -> bool:
    """Whether a model's arguments, as text or parsed, are anything but a JSON object or nothing at all.

    Some frameworks would run the tool on its defaults.
    """
    if arguments is None or arguments == "":
        return False
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        json.dumps(parsed, allow_nan=False, skipkeys=True, default=lambda _: None)
    except (ValueError, RecursionError):
        return True
    return not isinstance(parsed, Mapping) or parsed == MALFORMED


def deny_malformed(name: str) -> str:
    """Audit the denial of a call with malformed arguments, and return its reason."""
    return deny(name, "the tool's arguments are not a valid JSON object")


def deny(name: str, cause: str) -> str:
    """Audit the denial of a call that cannot be put to the policies, and return its reason."""
    call = tool_call(name, None, raises=False).but(refusal=Refusal(cause))
    return keeper_for(call.block).enforce(call).verdict.reason


# A call that is not allowed: the model is told, or the run pauses for a review.


def denial_in(error: BaseException | None, link: str = "__cause__") -> GovernanceDenied | None:
    """The denial that a framework has wrapped in errors of its own, if there is one."""
    for _ in range(10):  # Causes can form a ring.
        if error is None or isinstance(error, GovernanceDenied):
            return error
        error = getattr(error, link)
    return None


def hold_of(denied: GovernanceDenied, function: Function) -> dict[str, str] | None:
    """What to pause with, if it was `function` itself that was held.

    A hold from inside a tool cannot pause the run: resuming would run the tool's first half again.
    """
    guard, block = decorator_of(function)[0], current.get()
    if not (isinstance(denied, GovernanceReviewRequired) and guard and block):
        return None
    name = guard.resource.name
    if not any((held.review_id, held.name) == (denied.review_id, name) for held in block.held.values()):
        return None
    if (pauses := _pauses.get()) is not None:
        pauses.append(str(denied))
    return {"review_id": denied.review_id, "tool": name, "reason": str(denied)}


@contextlib.contextmanager
def sub_agent_pauses() -> Iterator[list[str]]:
    """The reasons for which agents paused inside one tool call. Some frameworks drop such a pause."""
    reasons: list[str] = []
    token = _pauses.set(reasons)
    try:
        yield reasons
    finally:
        _pauses.reset(token)


async def is_held(function: Function, args: Args, kwargs: Kwargs) -> bool:
    """For a framework that asks before the call. Only a hold leaves a trace: it is queued and audited."""
    if isinstance(function, functools.partial):
        return await is_held(function.func, (*function.args, *args), function.keywords | kwargs)
    guard, _ = decorator_of(function)
    if guard is None:
        return False
    instance = instance_of(function)
    receiver = (instance,) if guard.binder.receiver and instance is not None else ()
    return await Invocation(guard, function, receiver, args, kwargs).held_async() is not None
