"""`governance()`: saying who is calling, for everything that runs inside the block."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from parapet.errors import ParapetError
from parapet.gate.conversation import Conversation, Entry
from parapet.gate.history import History, checked_session, history_for
from parapet.policy.vocabulary import Resource
from parapet.principal import Principal, as_principal
from parapet.values.masks import Masks
from parapet.values.streams import OpenStreams, close, close_async

T = TypeVar("T")


P = ParamSpec("P")

current: ContextVar[Block | None] = ContextVar("parapet_block", default=None)
_own_denial: ContextVar[object] = ContextVar("parapet_denial", default=None)
"""Stands for the denied answer of this task or thread. A context can outlive a block, so it is no text."""


class Governing(Protocol):
    """A `Governor`, as the gate under it knows one."""

    keeper: Any


class _Process:
    """What all blocks share."""

    def __init__(self) -> None:
        self.governor: Governing | None = None
        """Set by `configure()`. It decides a call whose block names none."""
        self.resources: set[Resource] = set()
        """The tools, models and answers that are declared. A function made for each request adds none."""
        self.distrusted: set[str] = set()
        """The names under which a prompt may show the results of tools with `source=False`."""


process = _Process()


class Block:
    """What the gate knows of an open `governance()` block. The application sees it as a `Session`."""

    caller: Block | None = None
    """Inside a running tool: the block that the application opened."""
    running: tuple[Entry, ...] = ()
    """The calls of that block which this code is inside."""
    held_in: Block | None = None
    """Around a held call that is being repeated: the block whose conversation led to it."""
    streams: OpenStreams | None = None
    """In the block of a web request: its streamed answers. A nested block does not inherit them."""

    def __init__(
        self,
        principal: Principal,
        outer: Block | None = None,
        governor: Governing | None = None,
        facts: Mapping[str, Any] | None = None,
        session: bool | str = False,
        opener: object = None,
    ) -> None:
        self.via: tuple[Principal, ...] = outer.via if outer else ()
        """The delegates who act for `principal` here, from the outermost on."""
        if outer and outer.via and principal != outer.principal:  # No block leads out of a delegation.
            self.via, principal = (*outer.via, principal), outer.principal
        self.principal: Principal = principal
        self.outer, self.opener = outer, opener
        self.governor: Governing | None = governor or (outer.governor if outer else None)
        self.facts: Mapping[str, Any] = {**(outer.facts if outer else {}), **(facts or {})}
        self.conversation: Conversation = Conversation(outer.conversation if outer else None)
        self.feedback: Feedback = Feedback(outer.feedback if outer else None)
        self.held: dict[str, HeldCall] = outer.held if outer else {}
        self.history: History | None = history_for(session, principal, outer.history if outer else None)

    def masks(self) -> Masks:
        """The principal's. Their outermost block keeps them, from the first need on."""
        home, who = self, (self.principal.tenant, self.principal.id)
        block: Block | None = self
        while block:
            if (block.principal.tenant, block.principal.id) == who:
                home = block.caller or block
            block = block.outer
        kept = vars(home)
        masks: Masks = kept["_masks"] if "_masks" in kept else kept.setdefault("_masks", Masks())
        return masks

    def inside_tool(self, call: Entry | None = None) -> Block:
        """This block as the code of a running tool sees it. Its prompts and answers are a sub-agent's."""
        inside = object.__new__(Block)
        inside.__dict__ = self.__dict__.copy()
        inside.caller, inside.running = self.caller or self, (*self.running, call) if call else self.running
        inside.conversation, inside.feedback = Conversation(self.conversation, in_tool=True), Feedback(None)
        return inside

    def delegated(self, to: Principal, opener: object = None) -> Block:
        block = self.inside_tool()
        block.outer, block.opener, block.via = self, opener, (*self.via, to)
        return block


class Session:
    """An open `governance()` block."""

    def __init__(self, block: Block) -> None:
        self._block, self.principal = block, block.principal

    @property
    def held(self) -> list[HeldCall]:
        """The calls that were held for review, each once and in order. Nested blocks share the list."""
        return list(self._block.held.values())

    @property
    def feedback(self) -> str | None:
        """After a denied answer, the text that tells the model what was wrong. It quotes that answer."""
        return self._block.feedback.get()

    def add_sources(self, *sources: Any) -> None:
        """Let this block's answers rely on these: strings, or anything that a tool could return."""
        for source in sources:
            self._block.conversation.entries.add_document(source)

    def learn_masks(self, *history: Any) -> None:
        """Let masks be revealed whose values stand in `history`, though no prompt of this block has them."""
        self._block.masks().unread += history

    def bind(self, function: Callable[P, T]) -> Callable[P, T]:
        """`function`, made to run in this block wherever it is called: a new thread starts outside it."""
        here = current.get()
        home = here if here and here.caller is self._block else self._block

        @functools.wraps(function)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            block = Reentry(home)
            with block:
                return cast("T", carried(function(*args, **kwargs), block))

        @functools.wraps(function)
        async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await cast("Any", bound(*args, **kwargs))

        return cast("Callable[P, T]", bound_async) if inspect.iscoroutinefunction(function) else bound


class governance:
    """Decide the calls inside a `with` or `async with` block as `principal`, a `Principal` or an id.

    `governor` replaces the configured one, and `facts` become `context.facts`. `session=True` keeps
    `context.session` in memory for this block, and `session="<id>"` keeps it in the store, under this
    principal. A nested block changes the principal and inherits the rest: a session that it names is
    read and recorded beside its opener's.

    Calls under a nested governor are recorded for the enclosing ones too, so they must share a store.
    """

    def __init__(
        self,
        principal: Principal | str,
        *,
        governor: Governing | None = None,
        session: bool | str | None = None,
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        self._principal = as_principal(principal)
        self._governor, self._session, self._facts = governor, checked_session(session), dict(facts or {})

    def _open(self, outer: Block | None) -> Block:
        return Block(self._principal, outer, self._governor, self._facts, self._session, self)

    def __enter__(self) -> Session:
        current.set(block := self._open(current.get()))
        return Session(block)

    def __exit__(self, *_: object) -> None:
        # A generator's block can end late, or in another context. It must not then hand its caller's
        # principal to whoever happens to be running.
        block = current.get()
        while block and block.opener is not self:
            block = block.outer
        if block:
            current.set(block.outer)

    async def __aenter__(self) -> Session:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()


class HeldIn:
    """Set where policies read the conversation. A copy or a pickle leaves that behind."""

    block: Block | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldIn, ()


class delegate(governance):
    """Inside a `governance()` block, let `principal`, such as a sub-agent, act for the block's own.

    A call here must be allowed for the delegate and for everyone above it. History, budgets and reviews
    stay those of the outermost principal.

    Everyone's holds and alters apply. A `governance()` block for someone else inside it adds one more
    delegate. Policies cannot read who the delegates are.
    """

    def __init__(self, principal: Principal | str) -> None:
        super().__init__(principal)

    def _open(self, outer: Block | None) -> Block:
        if outer is None:
            raise ParapetError("delegate() acts for someone: open it inside a governance() block")
        return outer.delegated(self._principal, self)


@dataclass(frozen=True, slots=True)
class HeldCall:
    """An entry of `session.held`. It holds content, which stays in memory and out of its `repr`."""

    review_id: str
    principal: Principal
    kind: str
    """`Tool`, `Model` or `Answer`."""
    name: str
    held_by: tuple[str, ...]
    args: Mapping[str, Any] = field(repr=False)
    """The exact arguments of a tool or model call, by name."""
    content: Any = field(repr=False)
    """The prompt or answer before any transform. For a tool, its arguments."""
    via: tuple[Principal, ...] = ()
    """The delegates who made the call. `repeat` makes it as them again, so that their limits hold."""
    held_in: HeldIn = field(default_factory=HeldIn, repr=False, compare=False)

    def repeat(self, function: Callable[..., T], /, **hidden: Any) -> T:
        """Call the governed `function` with `args`, each in the place that its signature gives it.

        `hidden` are those that `args` leaves out: what a framework injects, and a model's credentials.

        Call it in a block of the same principal. A copied or pickled `HeldCall` has lost its conversation,
        which rules on `origins` and `seen` need.
        """
        signature, given = inspect.signature(function), {**self.args, **hidden}
        bound = signature.bind_partial()
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                bound.arguments[name], given = given, {}
            elif name in given:
                bound.arguments[name] = given.pop(name)
        bound.apply_defaults()
        here, there = current.get(), self.held_in.block
        if here and (there or self.via):
            around = Block(here.principal, here)
            if here.principal.uid == self.principal.uid:
                around.held_in = there
            present = {each.uid for each in here.via}
            for absent in (each for each in self.via if each.uid not in present):
                around = around.delegated(absent)
            function = Session(around).bind(function)
        return function(*bound.args, **bound.kwargs, **given)


class Feedback:
    """A block's latest, and that of each task which has not answered again since."""

    latest: str | None = None

    def __init__(self, outer: Feedback | None) -> None:
        self.outer, self.home = outer, threading.get_ident()
        self.own: dict[object, tuple[str, int]] = {}

    def get(self) -> str | None:
        return own[0] if (own := self.own.get(_own_denial.get())) else self.latest

    def set(self, text: str | None) -> None:
        """Note the verdict on an answer, here and in the blocks around."""
        before, now, thread = _own_denial.get(), object(), threading.get_ident()
        if text is not None:
            _own_denial.set(now)
        block: Feedback | None = self
        while block:
            block.latest = text
            block.own.pop(before, None)
            if thread != block.home:  # A bound function cannot tell which task it answers for.
                for denial, (_, where) in block.own.copy().items():
                    if where == block.home:
                        block.own.pop(denial, None)
            if text is not None:
                block.own[now] = text, thread
            block = block.outer


# Running each step of a coroutine or generator inside its block, whoever drives it.


class Reentry:
    """Puts each step of a coroutine or generator back in its block, or in one that it opened itself."""

    __slots__ = ("_block", "_token")
    _token: Token[Block | None]

    def __init__(self, block: Block | None) -> None:
        self._block = block

    def __enter__(self) -> None:
        self._token = current.set(self._block)

    def __exit__(self, *_: object) -> None:
        self._block = current.get()
        try:
            current.reset(self._token)
        except ValueError:  # The garbage collector closes a coroutine in any context.
            return


class ToolStep(Reentry):
    """The same for a tool, whose call has failed if a step raises."""

    __slots__ = ("_entry",)

    def __init__(self, block: Block | None, entry: Entry) -> None:
        self._block, self._entry = block, entry

    def __exit__(self, *error: object) -> None:
        if error[0] not in (None, StopIteration, StopAsyncIteration):
            self._entry.fail()
        Reentry.__exit__(self)


Tap = Callable[[Any], object] | None
"""Shown each item as it passes."""


def carried(value: Any, block: Reentry) -> Any:
    """`value`, tied to `block` if it is code that has yet to run."""
    if isinstance(value, types.CoroutineType):
        return _awaited(value, block)
    if isinstance(value, types.GeneratorType):
        return steps(value, block)
    return steps_async(value, block) if isinstance(value, types.AsyncGeneratorType) else value


async def _awaited(awaitable: Awaitable[Any], block: Reentry) -> Any:
    with block:
        return await awaitable


def steps(stream: Iterator[Any], block: Reentry, tap: Tap = None) -> Generator[Any, Any, Any]:
    inner: Any = stream
    sent, thrown = None, None
    while True:
        try:
            with block:
                item = inner.throw(thrown) if thrown else next(inner) if sent is None else inner.send(sent)
        except StopIteration as stop:
            return stop.value
        if tap:
            tap(item)
        try:
            sent, thrown = (yield item), None
        except BaseException as error:
            if isinstance(error, GeneratorExit) or not hasattr(inner, "throw"):
                with block:
                    close(inner)
                raise
            thrown = error


async def steps_async(
    stream: AsyncIterator[Any] | Callable[[], Awaitable[AsyncIterator[Any]]],
    block: Reentry,
    tap: Tap = None,
    at_end: Callable[[], Awaitable[None]] | None = None,
) -> AsyncGenerator[Any, Any]:
    """`stream` may be a coroutine function that makes it: an async generator cannot `yield from`."""
    with block:
        inner: Any = stream if isinstance(stream, AsyncIterator) else await stream()
    sent, thrown = None, None
    while True:
        try:
            with block:
                item = await (
                    inner.athrow(thrown) if thrown else anext(inner) if sent is None else inner.asend(sent)
                )
        except StopAsyncIteration:
            if at_end:
                await at_end()
            return
        if tap:
            tap(item)
        try:
            sent, thrown = (yield item), None
        except BaseException as error:
            if isinstance(error, GeneratorExit) or not hasattr(inner, "athrow"):
                with block:
                    await close_async(inner)
                raise
            thrown = error
