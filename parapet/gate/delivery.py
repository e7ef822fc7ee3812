"""What a governed function gives back, on its way to the caller: gated, noted, and kept as a source."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from parapet.errors import GovernanceDenied, ignoring_faults, pass_on
from parapet.gate import workers
from parapet.gate.block import Reentry, carried, steps, steps_async
from parapet.gate.call import Call, CallState
from parapet.gate.decide import CHANGED, Gatekeeper
from parapet.gate.release import Pace, Release
from parapet.parts import Outcome
from parapet.policy.decide import Verdict
from parapet.policy.vocabulary import TOOL
from parapet.values.pin import Pin
from parapet.values.streams import (
    ENDED,
    AsyncReplay,
    EitherRelay,
    Held,
    drain,
    drain_async,
    is_cursor,
    is_stream,
    replay,
    unwrapped,
    without_emptied,
)
from parapet.values.text import is_small

FINISHED = frozenset({str, dict, list, int, float, bool, tuple, type(None)})
"""Types that are neither awaited nor streamed."""


class Delivery:
    def __init__(
        self,
        keeper: Gatekeeper,
        opening: CallState | None,
        closing: Callable[[Any], Call],
        step: Callable[[], Reentry],
        *,
        is_source: bool,
        gates_errors: bool,
    ) -> None:
        """An answer has no `opening`. `closing` makes the call for a result, and `step` enters its block."""
        self._keeper, self._opening, self._closing, self._step = keeper, opening, closing, step
        self._entry = opening.entry if opening else None
        self._is_source, self._gates_errors = is_source and self._entry is not None, gates_errors
        is_watched = self._entry is not None and self._entry.sighting is not None
        self._running = opening if opening and (opening.call.reports_return or is_watched) else None
        """The opening of a tool call whose return the session's history, or the witness, must learn of."""

    def of(self, result: Any) -> Any:
        """What a plain function's caller gets for `result`."""
        if not self._opening and (wrapped := unwrapped(result)):
            return wrapped[1](self.of(wrapped[0]))
        if type(result) in FINISHED:
            return self._value(result)
        if inspect.iscoroutine(result) or (inspect.isawaitable(result) and self._has_work()):
            return self._awaited(result)
        if is_stream(result):
            if self._opening or not isinstance(result, AsyncIterator):
                return self._stream(result)
            items_async = steps_async(lambda: self.watch(result), self._step())
            return EitherRelay(steps(self._once_read(result), self._step()), items_async, result)
        if isinstance(result, AsyncIterator):  # Only a coroutine could drain it before returning.
            if self._has_work(streamed=True):
                return steps_async(lambda: self.watch(result), self._step())
            return self._flowing(result, steps_async)
        return self._value(result)

    async def of_async(self, result: Any) -> Any:
        """What a coroutine's caller gets for `result`."""
        if not self._opening and (wrapped := unwrapped(result)):
            return wrapped[1](await self.of_async(wrapped[0]))
        if type(result) not in FINISHED:
            if inspect.isawaitable(result) and self._has_work():
                return self._awaited(result)
            if (isinstance(result, AsyncIterator) or is_stream(result)) and (
                release := self._release(result)
            ):
                return await release.relay_async(result, self._step())
            if isinstance(result, AsyncIterator):
                if not self._is_gated(streamed=True):
                    return await self._flowing_async(result, steps_async)
                held = await drain_async(result)
                return AsyncReplay(self._items(held, await self.of_async(held)), result)
            if is_stream(stream := result):
                if not self._is_gated(streamed=True):
                    return await self._flowing_async(result, steps)
                held = await workers.readers.run_async(lambda: drain(stream))
                return replay(self._items(held, await self.of_async(held)), stream)
        if is_gated := self._is_gated():
            result = (await self._keeper.enforce_async(self._closing(result))).payload
        is_long = self._is_source and not is_small(result)
        if not (opening := self._opening) or not (is_long or self._running):
            return self._keep(result)
        # What has passed must be the same after these waits.
        pin = Pin(result) if is_gated and (is_long or self._keeper.return_is_slow(opening, result)) else None
        if self._running:
            await self._keeper.returned_async(opening, result)
        result = await workers.gates.run_async(lambda: self._keep(result)) if is_long else self._keep(result)
        if pin and pin.has_changed():
            self._keeper.withhold(opening, Verdict.failure(CHANGED))
        return result

    async def watch(self, result: Any, *, awaits: bool = False) -> Any:
        """`of_async`, where an error in awaiting or draining `result` may have to pass the gate too."""
        try:
            return await self.of_async(await result if awaits else result)
        except Exception as error:
            if not (failure := self.failure(error)):
                raise
        raise failure.allowed(await self._keeper.enforce_async(failure.call))

    def failure(self, error: Exception) -> Failure | None:
        """The passage that `error` must make before it is raised, if any."""
        if self._entry:
            self._entry.fail()
        pass_on(error)
        if not self._gates_errors or is_signal(error) or not self._is_gated():
            return None
        return Failure(error, self._closing)

    def _is_gated(self, streamed: bool = False) -> bool:
        opening = self._opening
        if opening is None:
            return True
        return opening.call.gate is TOOL and self._keeper.gates_result(opening.call, streamed=streamed)

    def _has_work(self, streamed: bool = False) -> bool:
        return self._is_gated(streamed) or self._is_source or self._running is not None

    def _keep(self, result: Any) -> Any:
        if self._entry and self._is_source:
            return self._entry.returned(result)
        if self._entry:
            self._entry.end(Outcome.RETURNED)
        return result

    def _value(self, result: Any) -> Any:
        if self._is_gated():
            result = self._keeper.enforce(self._closing(result)).payload
        if self._running:
            self._keeper.returned(self._running, result)
        return self._keep(result)

    async def _awaited(self, awaitable: Any) -> Any:
        with self._step():
            return await self.watch(awaitable, awaits=True)

    def _release(self, stream: Any) -> Release | None:
        """For an answer that need not be held whole. A cursor is held, so that its rows can be fetched."""
        if self._opening or is_cursor(stream):
            return None
        release = Release(self._keeper, self._closing)
        return None if release.pace is Pace.WHOLE else release

    def _stream(self, stream: Any) -> Any:
        if release := self._release(stream):
            return release.relay(stream, self._step())
        if self._is_gated(streamed=True):
            held = drain(stream)
            return replay(self._items(held, self._value(held)), stream)
        if self._running and isinstance(stream, types.GeneratorType):
            stream = self._to_its_end(stream, self._running)
        elif self._running:
            self._keeper.returned(self._running)
        return self._flowing(stream, steps)

    def _once_read(self, stream: Any) -> Generator[Any, Any, Any]:
        return (yield from self._stream(stream))

    def _items(self, held: Held, allowed: list[Any]) -> list[Any]:
        """A tool's items are rows, so each keeps its place."""
        return allowed if self._opening else without_emptied(held, allowed)

    def _to_its_end(self, stream: Generator[Any, Any, Any], opening: CallState) -> Generator[Any, Any, Any]:
        """A generator has not returned until it is used up."""
        value = yield from stream
        self._keeper.returned(opening)
        return value

    async def _flowing_async(self, stream: Any, drive: Callable[..., Any]) -> Any:
        if self._running and isinstance(stream, types.GeneratorType):
            stream = self._to_its_end(stream, self._running)
        elif self._running and isinstance(stream, types.AsyncGeneratorType):
            at_end = functools.partial(self._keeper.returned_async, self._running)
            stream = steps_async(stream, self._step(), at_end=at_end)
        elif self._running:
            await self._keeper.returned_async(self._running)
        return self._flowing(stream, drive)

    def _flowing(self, stream: Any, drive: Callable[..., Any]) -> Any:
        """A stream that no policy gates flows as it comes."""
        if self._entry and self._is_source:
            self._entry.end(Outcome.RETURNED, held := Held())
            if isinstance(stream, types.GeneratorType | types.AsyncGeneratorType):
                return drive(stream, self._step(), held.admit)
            from parapet.values.taps import tapped

            return tapped(stream, lambda item: item is ENDED or held.admit(item))
        return carried(self._keep(stream), self._step())


_SIGNALS = {
    "agent_framework": ("MiddlewareFailure", "MiddlewareTermination", "UserInputRequiredException"),
    "langgraph": ("GraphBubbleUp",),
    "mcp": ("UrlElicitationRequiredError",),
    "pydantic_ai": ("ApprovalRequired", "CallDeferred", "RunCancelled"),
}
"""Exceptions that pause or steer a run, by package. They are no result, and must arrive as they are."""


class Failure:
    """Under an adapter, what a tool raises passes its result gate: frameworks show it as the result."""

    def __init__(self, error: Exception, closing: Callable[[Any], Call]) -> None:
        self._error, text = error, str(error)
        # Some frameworks show the arguments or the repr, which may say more than the text.
        is_all = error.args in ((), (text,)) and type(error).__repr__ is BaseException.__repr__
        self._said = text if is_all else [text, repr(error)]
        self.call = closing(self._said)

    def allowed(self, state: CallState) -> Exception:
        """The error itself, or a new one with the altered text: of the same type, if that takes a text."""
        if (said := state.payload) == self._said:
            return self._error
        text = said[0] if isinstance(said, list) else said
        with ignoring_faults():
            if (altered := type(self._error)(text)).args[:1] == (text,) and text in str(altered):
                return altered
        return RuntimeError(text)


def is_signal(error: Exception) -> bool:
    return isinstance(error, GovernanceDenied) or any(
        kind.__name__ in _SIGNALS.get(kind.__module__.partition(".")[0], ()) for kind in type(error).__mro__
    )
