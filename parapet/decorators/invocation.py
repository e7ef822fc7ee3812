"""One call of a governed function: the gate before it, the function, and the gate after it."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from typing import TYPE_CHECKING, Any

from parapet.decorators.signature import Args, Kwargs
from parapet.decorators.tapped import AsyncTapped, Tapped
from parapet.errors import GovernanceReviewRequired, Refusal
from parapet.governor import workers
from parapet.governor.call import Call
from parapet.governor.governor import keeper_for
from parapet.governor.tool_facts import ToolFacts
from parapet.payload.messages import model_of
from parapet.payload.streams import AsyncReplay, Held, Replay, drain, drain_async, is_stream
from parapet.payload.text import is_small
from parapet.policy.vocabulary import ANSWER, MODEL, RESULT, TOOL
from parapet.session.block import Reentry, current
from parapet.session.carry import carried, steps, steps_async
from parapet.session.sources import each_source

if TYPE_CHECKING:
    from parapet.decorators.guard import Guard

_FINISHED = frozenset({str, dict, list, int, float, bool, tuple, type(None)})


class _Unnamed(dict[str, Any]):
    """The arguments of `(*args, **kwargs)`. One that a policy misses may have come by position."""

    def get(self, name: str, default: Any = None, /) -> Any:
        if name not in self:
            raise Refusal(f'this tool takes *args, so a policy cannot tell which one is "{name}"')
        return self[name]


class Invocation:
    """Made where the function is called, so it belongs to that block wherever it goes on to run."""

    def __init__(
        self, guard: Guard, function: Callable[..., Any], receiver: Args, args: Args, kwargs: Kwargs
    ) -> None:
        self.guard, self.function = guard, function
        self.receiver, self.args, self.kwargs = receiver, args, kwargs
        self.opening: Call | None = None
        self.running: Call | None = None
        """The opening of a tool call whose return the session's history must learn of."""
        self.refusal: Refusal | None = None
        self.session = session = current.get()
        self.principal = session.principal if session else None
        try:
            self.arguments = guard.binder.bind(receiver + args, kwargs)
        except Refusal as refusal:
            self.arguments, self.refusal = {}, refusal

    # The four kinds of function.

    def call(self) -> Any:
        if opening := self._open():
            self.keeper.check(opening)
        result = self._run()
        if type(result) in _FINISHED:
            return self._deliver(result)
        if inspect.iscoroutine(result) or (inspect.isawaitable(result) and self._has_output_work()):
            return self._awaited(result)
        if isinstance(result, AsyncIterator):  # Only a coroutine could drain it before returning.
            return (
                self._later(result)
                if self._has_output_work(streamed=True)
                else carried(result, Reentry(self.session))
            )
        return self._deliver_stream(result) if is_stream(result) else self._deliver(result)

    async def call_async(self) -> Any:
        with Reentry(self.session):
            if opening := self._open():
                await self.keeper.check_async(opening)
            return await self._deliver_async(await self._run())

    def stream(self) -> Generator[Any, Any, Any]:
        with Reentry(self.session):
            items = self.call()
        return (yield from items)

    def stream_async(self) -> AsyncGenerator[Any, Any]:
        async def start() -> Any:
            if opening := self._open():
                await self.keeper.check_async(opening)
            return await self._deliver_async(self._run())

        return steps_async(start, Reentry(self.session))

    def held(self) -> GovernanceReviewRequired | None:
        """Ask, in place of calling, whether this call waits for a person. See `Gatekeeper.held`."""
        opening = self._open()
        return self.keeper.held(opening) if opening else None

    async def held_async(self) -> GovernanceReviewRequired | None:
        opening = self._open()
        return await self.keeper.held_async(opening) if opening else None

    # Before the function.

    def _open(self) -> Call | None:
        guard, resource = self.guard, self.guard.resource
        self.keeper = keeper_for(self.session)
        if resource.type == "Answer":
            self._add_given_sources()
            return None
        visible = self.arguments
        if guard.hidden:
            visible = {name: value for name, value in visible.items() if name not in guard.hidden}
        self.scanned = visible
        if guard.scan is not None:
            self.scanned = {name: value for name, value in visible.items() if name in guard.scan}
        elif guard.unscanned:
            self.scanned = {name: value for name, value in visible.items() if name not in guard.unscanned}
        is_tool = resource.type == "Tool"
        call = self.opening = Call(
            TOOL if is_tool else MODEL, resource, self.session, self.principal, self.scanned
        )
        call.refusal = self.refusal
        if not is_tool:
            call.model = model_of(visible)
            if guard.scan is not None:
                left_out = visible.keys() - guard.scan - guard.unscanned
                call.unscanned = {name: visible[name] for name in left_out}
        else:
            is_unnamed = guard.binder.names_nothing and self.args
            call.args = _Unnamed(visible) if is_unnamed else visible
            if self.session and self.session._history:
                call.reports_return, self.running = True, call
            if guard.lookups:
                call.facts = ToolFacts(guard.lookups, self.arguments)
        return call

    def _add_given_sources(self) -> None:
        given = self.arguments.get(self.guard.sources) if self.guard.sources else None
        if given is not None and self.session and self.keeper.reads_sources:
            sources = [self.session._sources.add(source) for source in each_source(given)]
            if is_stream(given):
                self._replace({str(self.guard.sources): Replay(sources)})

    def _replace(self, changes: dict[str, Any]) -> None:
        args, self.kwargs = self.guard.binder.rebind(self.receiver + self.args, self.kwargs, changes)
        self.args = args[len(self.receiver) :]

    def _run(self) -> Any:
        if self.opening and (allowed := self.opening.payload) is not self.scanned:
            for name in self.scanned.keys() - allowed.keys():  # A keyword that was itself redacted.
                del self.kwargs[name]
            self._replace({name: new for name, new in allowed.items() if new is not self.scanned.get(name)})
        return self.function(*self.args, **self.kwargs)

    # After the function.

    def _is_gated(self, streamed: bool = False) -> bool:
        resource = self.guard.resource
        if resource.type != "Tool":
            return resource.type == "Answer"
        return self.principal is not None and self.keeper.gates_result(
            resource, self.principal, streamed=streamed
        )

    def _is_source(self) -> bool:
        return self.guard.source and self.keeper.reads_sources

    def _has_output_work(self, streamed: bool = False) -> bool:
        return self._is_gated(streamed) or self._is_source() or self.running is not None

    def _closing(self, result: Any) -> Call:
        call = Call(
            RESULT if self.opening else ANSWER, self.guard.resource, self.session, self.principal, result
        )
        call.refusal = result.refusal if isinstance(result, Held) else self.refusal
        if self.opening:
            call.args, call.facts = self.opening.args, self.opening.facts
        return call

    def _keep(self, result: Any) -> Any:
        return self.session._sources.add(result) if self.session and self._is_source() else result

    def _deliver(self, result: Any) -> Any:
        if self._is_gated():
            self.keeper.check(closing := self._closing(result))
            result = closing.payload
        if self.running:
            self.keeper.returned(self.running)
        return self._keep(result) if self.guard.source else result

    def _deliver_stream(self, stream: Any) -> Any:
        if self._is_gated(streamed=True):
            return Replay(self._deliver(drain(stream)), stream)
        if self.running and isinstance(stream, types.GeneratorType):
            stream = self._to_its_end(stream, self.running)
        elif self.running:
            self.keeper.returned(self.running)
        return self._passed_on(stream, steps)

    def _to_its_end(self, stream: Generator[Any, Any, Any], opening: Call) -> Generator[Any, Any, Any]:
        """A generator has not returned until it is used up."""
        value = yield from stream
        self.keeper.returned(opening)
        return value

    async def _passed_on_async(self, stream: Any, drive: Callable[..., Any]) -> Any:
        if self.running and isinstance(stream, types.GeneratorType):
            stream = self._to_its_end(stream, self.running)
        elif self.running and isinstance(stream, types.AsyncGeneratorType):
            at_end = functools.partial(self.keeper.returned_async, self.running)
            stream = steps_async(stream, Reentry(self.session), at_end=at_end)
        elif self.running:
            await self.keeper.returned_async(self.running)
        return self._passed_on(stream, drive)

    def _passed_on(self, stream: Any, drive: Callable[..., Any]) -> Any:
        """A stream that no policy gates flows as it comes."""
        if self.session and self._is_source():
            tap = self.session._sources.add_stream().admit
            if isinstance(stream, types.GeneratorType | types.AsyncGeneratorType):
                return drive(stream, Reentry(self.session), tap)
            return AsyncTapped(stream, tap) if drive is steps_async else Tapped(stream, tap)
        return carried(stream, Reentry(self.session))

    async def _deliver_async(self, result: Any) -> Any:
        if type(result) not in _FINISHED:
            if inspect.isawaitable(result) and self._has_output_work():
                return self._awaited(result)
            if isinstance(result, AsyncIterator):
                if not self._is_gated(streamed=True):
                    return await self._passed_on_async(result, steps_async)
                return AsyncReplay(await self._deliver_async(await drain_async(result)), result)
            if is_stream(stream := result):
                if not self._is_gated(streamed=True):
                    return await self._passed_on_async(result, steps)
                held = await workers.gates.run_async(lambda: drain(stream))
                return Replay(await self._deliver_async(held), stream)
        if self._is_gated():
            await self.keeper.check_async(closing := self._closing(result))
            result = closing.payload
        if self.running:
            await self.keeper.returned_async(self.running)
        if self._is_source() and not is_small(result):
            return await workers.gates.run_async(lambda: self._keep(result))
        return self._keep(result)

    async def _awaited(self, awaitable: Any) -> Any:
        with Reentry(self.session):
            return await self._deliver_async(await awaitable)

    def _later(self, stream: AsyncIterator[Any]) -> AsyncGenerator[Any, Any]:
        return steps_async(lambda: self._deliver_async(stream), Reentry(self.session))
