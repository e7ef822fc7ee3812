"""What a tool raises passes its result gate, since frameworks show the text as the tool's result."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from parapet.decorators.guard import Guard
from parapet.decorators.invocation import Invocation
from parapet.decorators.signature import Args, Kwargs
from parapet.errors import GovernanceDenied
from parapet.governor.call import Call
from parapet.session.block import Reentry

_SIGNALS = {
    "agent_framework": ("MiddlewareFailure", "MiddlewareTermination", "UserInputRequiredException"),
    "langgraph": ("GraphBubbleUp",),
    "mcp": ("UrlElicitationRequiredError",),
    "pydantic_ai": ("ApprovalRequired", "CallDeferred", "RunCancelled"),
}
"""Exceptions that pause or steer a run, by package. They are no result, and must arrive as they are."""


class ToolGuard(Guard):
    """A tool's guard under an adapter."""

    @classmethod
    def like(cls, guard: Guard) -> ToolGuard:
        twin = object.__new__(cls)
        vars(twin).update(vars(guard))
        return twin

    def invoke(self, wrapped: Callable[..., Any], instance: Any, args: Args, kwargs: Kwargs) -> Any:
        receiver = () if instance is None or self._is_bound else (instance,)
        return getattr(_ToolCall(self, wrapped, receiver, args, kwargs), self._run.__name__)()


class _ToolCall(Invocation):
    _may_fail = False
    """From the tool's start until its error has been taken to the gate, which happens once."""

    def _run(self) -> Any:
        self._may_fail = True
        return super()._run()

    def call(self) -> Any:
        try:
            return super().call()
        except Exception as error:
            if not (failure := self._failure(error)):
                raise
        # Outside the handler, so that neither a denial nor an altered error is chained to the original.
        self.keeper.check(failure.call)
        raise failure.allowed()

    async def call_async(self) -> Any:
        return await self._watched(super().call_async())

    async def _awaited(self, awaitable: Any) -> Any:
        return await self._watched(super()._awaited(awaitable))

    async def _deliver_async(self, result: Any) -> Any:
        return await self._watched(super()._deliver_async(result))  # A stream fails as it is read.

    async def _watched(self, running: Awaitable[Any]) -> Any:
        try:
            return await running
        except Exception as error:
            if not (failure := self._failure(error)):
                raise
        with Reentry(self.session):
            await self.keeper.check_async(failure.call)
        raise failure.allowed()

    def _failure(self, error: Exception) -> _Failure | None:
        if not self._may_fail or _is_signal(error) or not self._is_gated():
            return None
        self._may_fail = False
        return _Failure(error, self._closing)


class _Failure:
    def __init__(self, error: Exception, closing: Callable[[Any], Call]) -> None:
        self._error, text = error, str(error)
        # Some frameworks show the arguments or the repr, which may say more than the text.
        is_all = error.args in ((), (text,)) and type(error).__repr__ is BaseException.__repr__
        self._said = text if is_all else [text, repr(error)]
        self.call = closing(self._said)

    def allowed(self) -> Exception:
        """The error itself, or a new one with the altered text: of the same type, if that takes a text."""
        if (said := self.call.payload) == self._said:
            return self._error
        text = said[0] if isinstance(said, list) else said
        with contextlib.suppress(Exception):
            if (altered := type(self._error)(text)).args[:1] == (text,) and text in str(altered):
                return altered
        return RuntimeError(text)


def _is_signal(error: Exception) -> bool:
    return isinstance(error, GovernanceDenied) or any(
        kind.__name__ in _SIGNALS.get(kind.__module__.partition(".")[0], ()) for kind in type(error).__mro__
    )
