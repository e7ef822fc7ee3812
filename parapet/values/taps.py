"""Watching a stream's items pass. Import this on first need: `wrapt` brings in asyncio and ssl."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self

import wrapt

from parapet.values.streams import ENDED


class _Tapped(wrapt.BaseObjectProxy[Any]):
    def __init__(
        self, stream: Any, tap: Callable[[Any], object], tap_async: Callable[[Any], Awaitable[object]] | None
    ) -> None:
        super().__init__(stream)
        self._self_tap, self._self_tap_async = tap, tap_async


class _SyncTapped(_Tapped):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._self_tap(item := next(self.__wrapped__, ENDED))
        if item is ENDED:
            raise StopIteration
        return item

    def __enter__(self) -> Self:
        self.__wrapped__.__enter__()
        return self


class _AsyncTapped(_Tapped):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await anext(self.__wrapped__, ENDED)
        await self._self_tap_async(item) if self._self_tap_async else self._self_tap(item)
        if item is ENDED:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> Self:
        await self.__wrapped__.__aenter__()
        return self


class _EitherTapped(_SyncTapped, _AsyncTapped):
    """LiteLLM's streams can be read in both ways."""


def tapped(
    stream: Any, tap: Callable[[Any], object], tap_async: Callable[[Any], Awaitable[object]] | None = None
) -> Any:
    """An iterator with methods of its own, such as a cursor, whose items are shown to a tap as they pass."""
    if not isinstance(stream, AsyncIterator):
        return _SyncTapped(stream, tap, None)
    return (_EitherTapped if isinstance(stream, Iterator) else _AsyncTapped)(stream, tap, tap_async)
