"""Calling the functions that look up a tool call's facts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from parapet.errors import Refusal
from parapet.governor import workers

FactsFunction = Callable[..., Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
FactsOption = Mapping[str, Any] | FactsFunction | Iterable[FactsFunction]


class Lookup:
    """One function, and which of a tool's parameters it takes."""

    def __init__(self, function: FactsFunction) -> None:
        self.function = function
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.names = [each.name for each in named]
        self.required = [each.name for each in named if each.default is each.empty]
        self.takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.is_quick = getattr(function, "quick", False) is True

    def __call__(self, arguments: Mapping[str, Any]) -> Any:
        names = arguments if self.takes_all else [name for name in self.names if name in arguments]
        return self.function(**{name: arguments[name] for name in names})


def lookups(option: FactsOption | None) -> list[Lookup]:
    if isinstance(option, Mapping):
        return [Lookup(_Fixed(option))]
    return [] if option is None else [Lookup(each) for each in ([option] if callable(option) else option)]


class _Fixed:
    quick = True

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._facts = facts

    def __call__(self) -> Mapping[str, Any]:
        return self._facts


class ToolFacts:
    """One call's facts, looked up at most once, and only if a policy reads them."""

    def __init__(self, functions: list[Lookup], arguments: Mapping[str, Any]) -> None:
        self._lookups, self._arguments = functions, arguments
        self._outcome: list[Any] | Exception | None = None

    def get(self, seconds: float) -> list[Any]:
        if self._outcome is None:
            try:
                self._outcome = [_finished(lookup(self._arguments), seconds) for lookup in self._lookups]
            except Exception as error:  # noqa: BLE001 - raised below, and for whoever asks next
                self._outcome = error
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    async def prepare(self, seconds: float) -> None:
        """Look them up without blocking the event loop, for `get` to return."""
        if self._outcome is None:
            try:
                self._outcome = [await self._look_up(lookup, seconds) for lookup in self._lookups]
            except Exception as error:  # noqa: BLE001 - raised by get()
                self._outcome = error

    async def _look_up(self, lookup: Lookup, seconds: float) -> Any:
        what = "a facts function"
        look_up = functools.partial(workers.guarded, what, lambda: lookup(self._arguments))
        if lookup.is_async or lookup.is_quick:
            found = look_up()
        else:
            found = await workers.gates.run_async(lambda: workers.checks.within(seconds, what, look_up))
        return await _in_time(found, seconds) if inspect.isawaitable(found) else found


async def _in_time(facts: Awaitable[Any], seconds: float) -> Any:
    import asyncio

    try:
        async with asyncio.timeout(seconds):
            return await facts
    except TimeoutError:
        raise Refusal("a facts function timed out") from None


def _finished(facts: Any, seconds: float) -> Any:
    """An async function of a sync tool gets a loop of its own, since the caller's may be running."""
    if type(facts) is dict or not inspect.isawaitable(facts):
        return facts
    import asyncio

    return workers.checks.within(seconds, "a facts function", lambda: asyncio.run(_in_time(facts, seconds)))
