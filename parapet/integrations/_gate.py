"""How every framework adapter reaches the gate: through the decorators, so that all decide alike.

A tool is gated by running a governed function in place of its own. So the gate sees the arguments that
the function receives, and a function that is decorated already is not decided twice.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from parapet.decorators import governed_answer, governed_model
from parapet.decorators.guard import Guard, marked
from parapet.decorators.handover import handed_over
from parapet.decorators.invocation import Invocation
from parapet.decorators.proxy import BoundGoverned, Governed
from parapet.decorators.signature import Args, Kwargs
from parapet.errors import GovernanceDenied, GovernanceReviewRequired, Refusal
from parapet.governor import surface
from parapet.governor.governor import keeper_for
from parapet.integrations import CannotGovern
from parapet.session.block import current

Function = Callable[..., Any]
REMEMBERED_TOOLS = 2048
MALFORMED = {"malformed arguments": True}
"""Put in place of malformed arguments that a framework would otherwise repair, or pause for."""

# Tools.


def gated(function: Function, name: str, injected: Iterable[str] = ()) -> Function:
    """`function` behind exactly one gate: as its decorator says if it has one, else as `Tool::"<name>"`.

    `injected` are parameters that the framework fills in, beside those that their annotations give away.
    """
    if not inspect.isroutine(function) and not isinstance(function, functools.partial):
        function = function.__call__  # type: ignore[operator]  # A callable object.
    return _gated(function, name, frozenset(injected), *_decorator_of(function, name))


@functools.lru_cache(REMEMBERED_TOOLS)
def _gated(
    function: Any, name: str, injected: frozenset[str], guard: Guard | None, is_inside: bool
) -> Function:
    if guard is None:
        return Governed(Guard(function, "Tool", name=name, injected=injected, gates_errors=True))
    if is_inside:
        direct = _guard_of(function.func if isinstance(function, functools.partial) else function)
        if direct and injected <= guard.hidden:
            return _with_guard(function, direct.gating_errors())
        outer = Guard(function, "Tool", **guard.options, injected=injected)
        function = wrapped(function, lambda *call: handed_over(guard, outer.binder.bind(*call), outer.hidden))
    return Governed(Guard(function, "Tool", **guard.options, injected=injected, gates_errors=True))


def _with_guard(function: Any, guard: Guard) -> Function:
    """A governed function, a method or a partial of either, with `guard` in place of its own."""
    if isinstance(function, functools.partial):
        twin = functools.partial(_with_guard(function.func, guard), *function.args, **function.keywords)
        vars(twin).update(vars(function))
        return twin
    proxy: Any = Governed(guard)
    if type(function) is BoundGoverned:
        proxy = proxy.__get__(function._self_instance, function._self_owner)
    return proxy  # type: ignore[no-any-return]  # A proxy has its function's type.


def _guard_of(function: Any) -> Guard | None:
    proxy = function._self_parent if type(function) is BoundGoverned else function
    return proxy._self_guard if type(proxy) is Governed else None


def _decorator_of(function: Any, name: str) -> tuple[Guard | None, bool]:
    """The `@governed_tool` written for `function`, and whether calling `function` may pass through it."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        if (guard := _guard_of(function)) and guard.resource.type == "Tool":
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
    """Gate and await `run()`, a tool with no function in reach, such as one on an MCP server."""
    return await opaque(name, schema)(run, **with_defaults(schema, arguments))


def opaque(name: str, schema: Mapping[str, Any]) -> Function:
    return _opaque(name, tuple(schema.get("properties") or ()))


@functools.lru_cache(REMEMBERED_TOOLS)
def _opaque(name: str, parameters: tuple[str, ...]) -> Function:
    async def tool(__run: Function, /, **_: Any) -> Any:
        return await __run()

    guard = Guard(tool, "Tool", name=name, injected=frozenset(["__run"]), gates_errors=True)
    guard.resource = guard.resource._replace(parameters=parameters)
    return Governed(guard)


def with_defaults(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    fields = (schema.get("properties") or {}).items()
    return {name: each["default"] for name, each in fields if type(each) is dict and "default" in each} | {
        **arguments
    }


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
    call = surface.tool_call(name, None, (), None, None, False)
    call.refusal = Refusal("the tool's arguments are not a valid JSON object")
    return keeper_for(call.session).check(call).reason


def denial_in(error: BaseException | None) -> GovernanceDenied | None:
    """The denial that a framework has wrapped in errors of its own, if there is one."""
    for _ in range(10):
        if error is None or isinstance(error, GovernanceDenied):
            return error
        error = error.__cause__
    return None


def hold_of(denied: GovernanceDenied, function: Function) -> dict[str, str] | None:
    """What to pause with, if it was `function` itself that was held.

    A hold from inside a tool cannot pause the run: resuming would run the tool's first half again.
    """
    guard, session = _decorator_of(function, "")[0], current.get()
    if not (isinstance(denied, GovernanceReviewRequired) and guard and session):
        return None
    name = guard.resource.name
    if not any((held.review_id, held.name) == (denied.review_id, name) for held in session.held):
        return None
    if (pauses := _pauses.get()) is not None:
        pauses.append(str(denied))
    return {"review_id": denied.review_id, "tool": name, "reason": str(denied)}


_pauses: ContextVar[list[str] | None] = ContextVar("parapet_pauses", default=None)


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
    guard, _ = _decorator_of(function, "")
    instance = getattr(function, "_self_instance", None)
    receiver = (instance,) if guard and guard.binder.receiver and instance is not None else ()
    return (
        guard is not None
        and await Invocation(guard, function, receiver, args, kwargs).held_async() is not None
    )


def refuse_hosted(names: Iterable[str], ungated: Collection[str]) -> None:
    for name in names:
        if name not in ungated:
            raise CannotGovern(
                f'"{name}" runs where no gate can stop it: remove it, or accept that with ungated=["{name}"]'
            )


# Prompts.


@governed_model(name="model", scan="messages")
def prompt(messages: Any, model: str | None) -> Any:
    """The messages that may go to the model: the same object, unless a policy altered them."""
    return messages


@governed_model(name="model", scan="messages")
async def prompt_async(messages: Any, model: str | None) -> Any:
    return messages


# Answers.


@governed_answer(name="answer")
def _answer(said: Any) -> Any:
    return said


@governed_answer(name="answer")
async def _answer_async(said: Any) -> Any:
    return said


class Kind(enum.Enum):
    """What a part of a model's response is. `DATA` is a structured answer, sent as a tool call."""

    TEXT, THINKING, MEDIA, DATA, CALL, OTHER = range(6)


class Form(NamedTuple):
    """How one framework's responses are laid out."""

    read: Callable[[Any], tuple[Kind, Any]]
    write: Callable[[Any, Any], Any]
    """A copy of a `TEXT` or `DATA` part that says something else."""


def answer(parts: Sequence[Any], form: Form) -> Sequence[Any]:
    """The parts of a response that the caller may see: the same object, unless they had to change."""
    reply = _Reply(parts, form)
    with reply.dropping_a_preamble():
        reply.allowed = reply.said and _answer(reply.said)
    return reply.parts([_answer(data) for data in reply.all(Kind.DATA)])


async def answer_async(parts: Sequence[Any], form: Form) -> Sequence[Any]:
    reply = _Reply(parts, form)
    with reply.dropping_a_preamble():
        reply.allowed = reply.said and await _answer_async(reply.said)
    return reply.parts([await _answer_async(data) for data in reply.all(Kind.DATA)])


def as_data(arguments: Any) -> tuple[Kind, Any]:
    return Kind.DATA, (isinstance(arguments, str) and _parse(arguments)) or arguments


def _parse(text: str) -> Any:
    """The JSON in `text`, which may stand in a code fence. None if there is none."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text.strip().strip("`").removeprefix("json"))
    return None


class _Reply:
    def __init__(self, parts: Sequence[Any], form: Form) -> None:
        self._parts, self._write = parts, form.write
        self._read = [form.read(part) for part in parts]
        self._text, self._thinking = "".join(self.all(Kind.TEXT)), "\n".join(self.all(Kind.THINKING))
        self.said: Any = self._text
        self.allowed: Any = None
        # JSON's escapes can hide a finding, and the framework will parse them away.
        self._parsed = _parse(self._text) if "\\" in self._text else None
        if self._thinking or self._parsed or self.all(Kind.MEDIA):  # Scanned, but not scored as claims.
            media = {"type": "file", "file_id": None} if self.all(Kind.MEDIA) else None
            asides = {"thinking": self._thinking, "parsed": self._parsed, "media": media}
            self.said = {"role": "assistant", "content": self._text, **asides}

    def all(self, kind: Kind) -> list[Any]:
        return [value for its_kind, value in self._read if its_kind is kind]

    @contextlib.contextmanager
    def dropping_a_preamble(self) -> Iterator[None]:
        """Words that come with tool calls reach the caller too. If they are denied, the calls go on alone."""
        try:
            yield
        except GovernanceDenied:
            if not self.all(Kind.CALL):
                raise

    def parts(self, data: list[Any]) -> Sequence[Any]:
        allowed, data = self.allowed, data[::-1]
        text, thinking = allowed or "", ""
        if isinstance(allowed, dict):
            text, thinking = allowed["content"], allowed["thinking"]
            if allowed["parsed"] is not self._parsed:
                text = json.dumps(allowed["parsed"], ensure_ascii=False)
        is_reworded, kept = text != self._text, []
        for part, (kind, value) in zip(self._parts, self._read, strict=True):
            if kind is Kind.TEXT and is_reworded:
                kept += [self._write(part, text)] if text else []
                text = ""
            elif kind is Kind.DATA:
                kept.append(part if (new := data.pop()) is value else self._write(part, new))
            # Thinking is signed by its provider, so it cannot be reworded.
            elif not (kind is Kind.THINKING and thinking != self._thinking) and not (
                kind is Kind.MEDIA and allowed is None
            ):
                kept.append(part)
        is_same = list(map(id, kept)) == list(map(id, self._parts))
        return self._parts if is_same else kept
