"""An iterator with methods of its own, such as a cursor, whose items are shown to a tap as they pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import wrapt


class _Proxy(wrapt.BaseObjectProxy[Any]):
    def __init__(self, stream: Any, tap: Callable[[Any], object]) -> None:
        super().__init__(stream)
        self._self_tap = tap


class Tapped(_Proxy):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._self_tap(item := next(self.__wrapped__))
        return item

    def __enter__(self) -> Self:
        self.__wrapped__.__enter__()
        return self


class AsyncTapped(_Proxy):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._self_tap(item := await anext(self.__wrapped__))
        return item

    async def __aenter__(self) -> Self:
        await self.__wrapped__.__aenter__()
        return self
