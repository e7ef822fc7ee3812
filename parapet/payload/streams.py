"""Holding a stream back whole, and handing it over afterwards."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, NoReturn, Self

from parapet.errors import Refusal
from parapet.scanners import MAX_CHARS

MAX_ITEMS = 1_000_000


def is_stream(value: object) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase)


class Held(list[Any]):
    """The items of a drained stream. `refusal` is set if it outgrew a limit and was abandoned."""

    refusal: Refusal | None = None
    _chars = 0

    def admit(self, item: Any) -> bool:
        self.append(item)
        self._chars += len(item) if isinstance(item, str | bytes) else 0
        if len(self) > MAX_ITEMS or self._chars > MAX_CHARS:
            self.refusal = Refusal(
                f"the stream is longer than {MAX_ITEMS:,} items or {MAX_CHARS:,} characters"
            )
        return self.refusal is None


def drain(stream: Iterator[Any]) -> Held:
    held = Held()
    try:
        for item in stream:
            if not held.admit(item):
                break
    finally:
        close(stream)
    return held


async def drain_async(stream: AsyncIterator[Any]) -> Held:
    held = Held()
    try:
        async for item in stream:
            if not held.admit(item):
                break
    finally:
        await close_async(stream)
    return held


def close(stream: Any) -> None:
    if hasattr(stream, "close"):
        stream.close()


async def close_async(stream: Any) -> None:
    method = getattr(stream, "aclose", None) or getattr(stream, "close", None)
    if method and hasattr(closing := method(), "__await__"):
        await closing


class _Waiting:
    def __init__(self, items: Iterable[Any], original: object = None) -> None:
        self.waiting = deque(items)
        self.response = getattr(original, "response", None)
        """The HTTP response of an SDK's stream, for its headers."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a stream that a policy has read can only be iterated, so it has no {name!r}")


class Replay(_Waiting):
    """Stands in for a drained iterator, generator or SDK stream."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if not self.waiting:
            raise StopIteration
        return self.waiting.popleft()

    def close(self) -> None:
        self.waiting.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReplay(_Waiting):
    """Stands in for a drained async generator or SDK stream."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if not self.waiting:
            raise StopAsyncIteration
        return self.waiting.popleft()

    async def close(self) -> None:
        self.waiting.clear()

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
