"""Streams: holding one back, handing it over afterwards, and the frames that a web handler wraps it in."""

from __future__ import annotations

import copy
import functools
import inspect
import io
import json
import re
import weakref
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, NamedTuple, Self

from parapet.errors import ParapetError, Refusal, ignoring_faults
from parapet.scanners import MAX_CHARS
from parapet.values.objects import Kept, is_event_stream, is_sqlalchemy_result, sqlalchemy_result

MAX_ITEMS = 1_000_000

DROPPED: Any = object()
"""Stands for an item that is left out of a stream."""

ENDED: Any = object()
"""What a tap is shown after the last item."""

_EMPTY: list[Any] = [[], (), "", "\xe9", range(0), set(), deque(), {}, {}.values(), {}.items(), reversed([])]
_COPYABLE = frozenset(type(iter(each)) for each in _EMPTY)
_BESIDE_THE_ITEMS = ("description", "lastrowid", "rowcount", "returns_rows")
_AFTER_EVENT = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
_DATA = re.compile(r"^data: ?([^\r\n]*)", re.MULTILINE)


def is_stream(value: object) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase) and not is_idle_cursor(value)


def is_cursor(value: object) -> bool:
    return hasattr(type(value), "fetchone")


def is_idle_cursor(value: object) -> bool:
    """Whether this is a database's cursor with no rows to give: a new one, or one that has written."""
    return is_cursor(value) and not getattr(value, "description", getattr(value, "returns_rows", True))


def column_names(stream: object) -> list[str]:
    """What a cursor calls the values of its rows, which are often bare tuples."""
    described = getattr(stream, "description", None) if is_cursor(stream) else None
    return [str(column[0]) for column in described or ()]


def peek(value: Any) -> Iterator[Any] | None:
    """What an iterator has left, if that can be seen without using it up."""
    if isinstance(value, Replay):
        return iter(value.waiting)
    return copy.copy(value) if type(value) in _COPYABLE else None


class Held(Kept):
    """The items of a drained stream. `refusal` is set if it outgrew a limit and was abandoned."""

    refusal: Refusal | None = None
    columns: Sequence[str] = ()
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
    held.columns = column_names(stream)
    try:
        for item in stream:
            if not held.admit(item):
                break
    finally:
        if not is_cursor(stream):  # The application may go on to use it.
            close(stream)
    return held


async def drain_async(stream: AsyncIterator[Any]) -> Held:
    held = Held()
    held.columns = column_names(stream)
    try:
        async for item in stream:
            if not held.admit(item):
                break
    finally:
        await close_async(stream)
    return held


def without_emptied(before: Sequence[Any], after: list[Any]) -> list[Any]:
    """The items of an altered answer, but for strings whose text has all moved to a neighbour."""
    if after is before or len(after) != len(before):
        return after
    return [new for old, new in zip(before, after, strict=True) if not is_emptied(old, new)]


def is_emptied(old: Any, new: Any) -> bool:
    return isinstance(new, str | bytes) and not new and bool(old)


def close(stream: Any) -> None:
    if hasattr(stream, "close"):
        stream.close()


async def close_async(stream: Any) -> None:
    method = getattr(stream, "aclose", None) or getattr(stream, "close", None)
    if method and hasattr(closing := method(), "__await__"):
        await closing


class _StandIn:
    def __init__(self, original: object) -> None:
        self.response = getattr(original, "response", None)
        """The HTTP response of an SDK's stream, for its headers."""
        self._original = original

    def __getattr__(self, name: str) -> Any:
        if name in _BESIDE_THE_ITEMS:
            return getattr(self._original, name)
        raise AttributeError(f"a stream that has passed a gate can only be iterated, so it has no {name!r}")


class Relay(_StandIn):
    """Stands in for a stream that `items` is still reading."""

    def __init__(self, items: Generator[Any, Any, Any], original: object) -> None:
        super().__init__(original)
        self._items = items
        self._is_cut_off = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._is_cut_off:  # Half an answer must not pass for all of it.
            raise ParapetError(
                "this stream was closed with its request: to read it afterwards, start it in a "
                "governance() block of its own"
            )
        return next(self._items)

    @property
    def state(self) -> str:
        return inspect.getgeneratorstate(self._items)

    def cut_off(self) -> None:
        self._is_cut_off = True
        self.close()

    def close(self) -> None:
        self._items.close()
        close(self._original)  # A generator that has not begun closes nothing.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def unwrapped(response: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """What a model said, out of what boto3 returns for Converse, and how to put it back. Else None.

    boto3 adds the HTTP headers to a response, and gives a stream as an iterable within a dict.
    """
    if type(response) is not dict:
        return (_events(response), lambda said: said) if is_event_stream(response) else None
    if "ResponseMetadata" not in response:
        return None
    said = {**response}
    http = {"ResponseMetadata": said.pop("ResponseMetadata")}
    if said.keys() == {"stream"} and is_stream(stream := _events(said["stream"])):
        return stream, lambda said: {**http, "stream": said}
    return (said, lambda said: {**http, **said}) if said.keys() >= {"output", "stopReason"} else None


def _events(stream: Any) -> Any:
    return Relay(iter(stream), stream) if is_event_stream(stream) else stream


class OpenStreams:
    """A request's relays. A web framework drops a sync iterator without closing it when its client leaves."""

    def __init__(self) -> None:
        self._relays: list[weakref.ref[Relay]] = []

    def add(self, relay: Relay) -> None:
        self._relays.append(weakref.ref(relay))

    def abandoned(self) -> list[Relay]:
        """None while one is being read: that reader has outlived the request, and may need the others."""
        relays = [relay for each in self._relays if (relay := each()) and relay.state != inspect.GEN_CLOSED]
        return [] if any(relay.state == inspect.GEN_RUNNING for relay in relays) else relays

    def close(self) -> None:
        for relay in self.abandoned():
            with ignoring_faults():  # The client has gone, and the other streams must still be closed.
                relay.cut_off()


class AsyncRelay(_StandIn):
    def __init__(self, items: AsyncGenerator[Any, Any], original: object) -> None:
        super().__init__(original)
        self._items = items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._items)

    async def close(self) -> None:
        await self._items.aclose()
        await close_async(self._original)

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class EitherRelay(Relay):
    """Stands in for a stream that can be read in both ways, as LiteLLM's can. Its reader picks one."""

    def __init__(
        self, items: Generator[Any, Any, Any], items_async: AsyncGenerator[Any, Any], original: object
    ) -> None:
        super().__init__(items, original)
        self._async = AsyncRelay(items_async, original)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        return await anext(self._async)

    async def aclose(self) -> None:
        await self._async.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Waiting(_StandIn):
    def __init__(self, items: Iterable[Any], original: object = None) -> None:
        super().__init__(original)
        self.waiting = deque(items)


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


class _Rows(Replay):
    """Stands in for a drained cursor."""

    def fetchone(self) -> Any:
        return next(self, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return [self.waiting.popleft() for _ in range(min(size, len(self.waiting)))]

    def fetchall(self) -> list[Any]:
        return list(self)


class _Result(_Rows):
    """Stands in for a drained SQLAlchemy result. SQLAlchemy's own methods read the rows that are waiting."""

    def __init__(self, items: Iterable[Any], original: object) -> None:
        self.drained: object = original.drained if isinstance(original, _Result) else original
        super().__init__(items, self.drained)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _BESIDE_THE_ITEMS:
            return super().__getattr__(name)
        return getattr(self._result, name)

    @functools.cached_property
    def _result(self) -> Any:
        return sqlalchemy_result(self.drained, self)


def replay(items: Iterable[Any], original: object) -> Replay:
    if isinstance(original, _Result) or is_sqlalchemy_result(original):
        return _Result(items, original)
    return (_Rows if is_cursor(original) else Replay)(items, original)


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


class Frame(NamedTuple):
    head: str
    data: Any
    """None for a frame that carries no text, such as a comment."""
    tail: str = ""
    is_json: bool = False

    def carrying(self, data: Any) -> str:
        if data is DROPPED:
            return ""
        return self.head + (json.dumps(data) if self.is_json else data.replace("\n", "\ndata: ")) + self.tail


def unframe(items: list[Any]) -> list[list[tuple[str, Frame]]]:
    """Each item's frames, with their texts. Empty unless the stream is mostly made of frames."""
    if not all(isinstance(item, str | bytes) for item in items):
        return []
    texts = [item if isinstance(item, str) else str(item, "utf-8", "surrogateescape") for item in items]
    if 2 * sum(text.endswith("\n") for text in texts) <= len(texts):
        return []
    framed = [[(part, _frame(part)) for part in _AFTER_EVENT.split(text) if part] for text in texts]
    return framed if 2 * sum(any(frame.tail for _, frame in each) for each in framed) > len(texts) else []


def carried(framed: list[list[tuple[str, Frame]]]) -> list[Any]:
    return [frame.data for each in framed for _, frame in each]


def reframe(items: list[Any], framed: list[list[tuple[str, Frame]]], data: list[Any]) -> list[Any]:
    """`items`, with their frames carrying `data` instead."""
    changed, each_data = [], iter(data)
    for item, frames in zip(items, framed, strict=True):
        pairs = zip(frames, each_data, strict=False)
        text = "".join(part if new is frame.data else frame.carrying(new) for (part, frame), new in pairs)
        changed.append(text if isinstance(item, str) else as_bytes(text))
    return changed


def as_bytes(text: str) -> bytes:
    """Altered text, for a place that held bytes."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeError:
        raise Refusal("altered text that is not valid Unicode cannot be put back into bytes") from None


def parsed(text: str, starts: str = "{[") -> Any:
    """The JSON value that `text` spells, if it begins with one of `starts`; else None."""
    try:
        return json.loads(text) if text.lstrip().startswith(tuple(starts)) else None
    except (ValueError, RecursionError):
        return None


def _frame(text: str) -> Frame:
    if lines := list(_DATA.finditer(text)):
        head, tail, data = text[: lines[0].start(1)], text[lines[-1].end() :], "\n".join(m[1] for m in lines)
        decoded = parsed(data, '{["')
        if decoded is not None:
            return Frame(head, decoded, tail, is_json=True)
        return Frame(head, None if data == "[DONE]" else data, tail)
    if text.endswith("\n") and (decoded := parsed(text)) is not None:
        return Frame("", decoded, text[len(text.rstrip()) :], is_json=True)
    return Frame("", None)
