"""How an adapter gates a model's response, whatever parts its framework divides that into."""

from __future__ import annotations

import contextlib
import enum
import functools
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from parapet.errors import GovernanceDenied
from parapet.gate.block import current
from parapet.gate.call import Call
from parapet.gate.decide import keeper_for
from parapet.gate.decorators import governed_answer
from parapet.gate.outcome import retry_text
from parapet.gate.release import Pace, Release
from parapet.policy.vocabulary import ANSWER, Resource
from parapet.values.messages import Reply
from parapet.values.views import MEDIA

R = TypeVar("R")
T = TypeVar("T")


class Kind(enum.Enum):
    """What a part of a model's response is. `DATA` is a structured answer, sent as a tool call."""

    TEXT, THINKING, MEDIA, DATA, CALL, OTHER = range(6)


class Form(NamedTuple):
    """How one framework's responses are laid out."""

    read: Callable[[Any], tuple[Kind, Any]]
    write: Callable[[Any, Any], Any]
    """A `TEXT` or `DATA` part that says something else, and cites nothing."""
    quotes: Callable[[Any], Iterable[str | None]] = lambda part: ()
    """The passages that a `TEXT` part's citations quote."""


async def answered(
    ask: Callable[[str | None], Awaitable[R]],
    gate: Callable[[R], Awaitable[T]],
    may_retry: Callable[[], bool] = lambda: True,
) -> tuple[T, R | None]:
    """A model's response as `gate` allowed it, and the draft before it, if a `@retry` denied one.

    `ask` gates the prompt and calls the model, the second time with what was wrong as a last user message.
    The draft is not sent back: what a policy kept from the caller may be as unfit for a prompt.
    """
    first = await ask(None)
    try:
        return await gate(first), None
    except GovernanceDenied as denied:
        if (feedback := retry_text(denied)) is None or not may_retry():
            raise
    return await gate(await ask(feedback)), first


async def check(
    parts: Sequence[Any],
    form: Form,
    *,
    blocking: bool = False,
    first: Callable[[Any], Awaitable[Any]] | None = None,
) -> Sequence[Any]:
    """The parts of a response that the caller may see: the same object, unless they had to change.

    With `blocking`, this never suspends, so it needs no event loop. `first` gates the words instead.
    """

    async def gate(said: Any) -> Any:
        return _answer(said) if blocking else await _answer_async(said)

    reply = _Reply(parts, form)
    with reply.dropping_a_preamble():
        reply.allowed = await first(reply.said) if first else reply.said and await gate(reply.said)
    if reply.allowed is None and reply.all(Kind.TEXT) and any(reply.all(Kind.THINKING)):
        # Providers want their thinking back with the calls, and the fault may lie in the words alone.
        rest = [part for part in parts if form.read(part)[0] not in (Kind.TEXT, Kind.MEDIA)]
        return await check(rest, form, blocking=blocking)
    return reply.parts([await gate(data) for data in reply.all(Kind.DATA)])


def as_data(arguments: Any) -> tuple[Kind, Any]:
    return Kind.DATA, (isinstance(arguments, str) and _parse(arguments)) or arguments


def _parse(text: str) -> Any:
    """The JSON in `text`, which may stand in a code fence. None if there is none."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text.strip().strip("`").removeprefix("json"))
    return None


@governed_answer(name="answer")
def _answer(said: Any) -> Any:
    return said


@governed_answer(name="answer")
async def _answer_async(said: Any) -> Any:
    return said


class _Reply:
    """One response. `said` goes to the gate, and `allowed` is what came back: None if that was denied."""

    def __init__(self, parts: Sequence[Any], form: Form) -> None:
        self._parts, self._write = parts, form.write
        self._read = [(part, *form.read(part)) for part in parts]
        self._text = "".join(self.all(Kind.TEXT))
        cited = (quote for part, kind, _ in self._read if kind is Kind.TEXT for quote in form.quotes(part))
        self._asides = {
            "thinking": "\n".join(self.all(Kind.THINKING)),
            "quotes": "\n".join(filter(None, cited)),
            # JSON's escapes can hide a finding, and the framework will parse them away.
            "parsed": _parse(self._text) if "\\" in self._text else None,
            "media": dict(MEDIA) if self.all(Kind.MEDIA) else None,
        }
        self.said: Any = self._text
        if any(self._asides.values()):
            self.said = Reply(text=self._text, **self._asides)
        self.allowed: Any = None

    def all(self, kind: Kind) -> list[Any]:
        return [value for _, its_kind, value in self._read if its_kind is kind]

    @contextlib.contextmanager
    def dropping_a_preamble(self) -> Iterator[None]:
        """Words that come with tool calls reach the caller too. If they are denied, the calls go on alone."""
        try:
            yield
        except GovernanceDenied:
            if not self.all(Kind.CALL):
                raise

    def parts(self, data: list[Any]) -> Sequence[Any]:
        """The parts to pass on, given each structured answer as it was allowed."""
        text, dropped = self._changes()
        allowed_data, kept = iter(data), []
        for part, kind, value in self._read:
            if kind is Kind.DATA:
                kept.append(part if (new := next(allowed_data)) is value else self._write(part, new))
            elif kind not in dropped:
                kept.append(part)
            elif kind is Kind.TEXT and text:  # The first part of text takes all of the new one.
                kept.append(self._write(part, text))
                text = ""
        is_same = list(map(id, kept)) == list(map(id, self._parts))
        return self._parts if is_same else kept

    def _changes(self) -> tuple[str, set[Kind]]:
        """The text as it was allowed, and the kinds of part that cannot go on as they are."""
        if self.allowed is None:
            thinking = {Kind.THINKING} if self._asides["thinking"] else set()  # A bare signature stays.
            return "", {Kind.TEXT, Kind.MEDIA, *thinking}
        text, asides = self.allowed, self._asides
        if self.said is not self._text:
            text, asides = self.allowed["text"], self.allowed
        changed = {name for name, before in self._asides.items() if asides[name] != before}
        if "parsed" in changed:
            text = json.dumps(asides["parsed"], ensure_ascii=False)
        dropped = {Kind.TEXT} if text != self._text or changed & {"parsed", "quotes"} else set()
        if "thinking" in changed:  # Its provider has signed it, so it cannot be reworded.
            dropped.add(Kind.THINKING)
        return text, dropped


# Letting the start of a streamed response out, whatever its framework calls the pieces.


Piece = tuple[Any, Kind, str]
"""An item of a framework's stream, what it is, and its words. A `CALL` and all after it wait for the end."""


class Early:
    """One response. What goes out early is the framework's own items, or a string for text in their place."""

    def __init__(self, *, blocking: bool = False) -> None:
        """With `blocking`, nothing suspends, so it needs no event loop."""
        block, self._blocking = current.get(), blocking
        closing = functools.partial(
            Call, ANSWER, Resource("Answer", "answer"), block, block.principal if block else None
        )
        self._release = Release(keeper_for(block), closing)
        self.pace = self._release.pace
        self.has_begun = self._has_text = False
        self._is_stopped = self.pace is Pace.WHOLE
        self._denied: GovernanceDenied | None = None
        self._before: list[Any] = []
        self.waiting: list[Any] = []
        """Once it has begun, the items that have not gone out, but for text that `rest` stands for."""
        self.rest = ""
        """After `check`, the allowed text that has not gone out."""

    async def passed(self, item: Any, kind: Kind, words: str) -> list[Any]:
        """What may go out, now that `item` has come."""
        is_empty = kind is Kind.TEXT and not words
        if self.pace is Pace.AT_ONCE:
            return await self._at_once(item, Kind.OTHER if is_empty else kind)
        if is_empty:
            return []
        may_lead = kind is Kind.OTHER or (kind is Kind.THINKING and not self._has_text)
        self._is_stopped |= not (may_lead or kind is Kind.TEXT)
        if kind is not Kind.TEXT:
            (self.waiting if self._has_text else self._before).append(item)
        if self._is_stopped or kind is Kind.OTHER:
            return []
        release, self._has_text = self._release, kind is Kind.TEXT
        if release.take(Reply(text=words) if self._has_text else Reply(thinking=words)):
            await self._run(release.advance)
        if not (text := "".join(each.get("text", "") for each in release.ready())):
            return []
        before, self._before, self.has_begun = self._before, [], True
        return [*before, text]

    async def _at_once(self, item: Any, kind: Kind) -> list[Any]:
        self.waiting.append(item)
        self._is_stopped |= kind is Kind.CALL
        if self._is_stopped or (kind is Kind.OTHER and not self.has_begun):
            return []
        if not self.has_begun:
            try:
                self._release.open() if self._blocking else await self._release.open_async()
            except GovernanceDenied as denied:  # Raised by `check`, since tool calls may go on alone.
                self._denied, self._is_stopped = denied, True
                return []
        passed, self.waiting, self.has_begun = self.waiting, [], True
        return passed

    async def check(self, parts: Sequence[Any], form: Form) -> Sequence[Any]:
        """`check` for the whole response."""
        if self.pace is Pace.AT_ONCE and self.has_begun:
            return parts
        first = self._decide if self._has_text or self._denied else None
        return await check(parts, form, blocking=self._blocking, first=first)

    async def _decide(self, said: Any) -> Any:
        if self._denied:
            raise self._denied

        def finish(allowed: Any) -> tuple[Any, str]:
            return allowed, self._release.rest_of(allowed if isinstance(allowed, str) else allowed["text"])

        allowed, self.rest = (await self._run(lambda: self._release.judge_whole(said, finish)))()
        return allowed

    async def _run(self, work: Callable[[], T]) -> T:
        return work() if self._blocking else await self._release.off_the_loop(work)

    def later(self, parts: Sequence[Any], form: Form) -> list[Any]:
        """Those of the allowed `parts` that are no text, and did not go out ahead of it."""
        kinds = [form.read(part)[0] for part in parts]
        start = next((at for at, kind in enumerate(kinds) if kind not in (Kind.THINKING, Kind.OTHER)), 0)
        return [
            part for part, kind in zip(parts[start:], kinds[start:], strict=True) if kind is not Kind.TEXT
        ]

    def close(self) -> None:
        """Audit a response that was cut short."""
        if self._has_text:
            self._release.abandon() if self._blocking else self._release.abandon_on_loop()


class Streamed(Generic[T]):
    """`answered` for a stream. A `@retry` asks again only if nothing has gone out."""

    early: Early
    allowed: T
    """Set at the end."""

    def __init__(
        self, ask: Callable[[str | None], AsyncGenerator[Piece, None]], gate: Callable[[Early], Awaitable[T]]
    ) -> None:
        self._ask, self._gate = ask, gate
        self._batches = self._flow()
        self._first: list[Any] = []

    async def begin(self) -> bool:
        """Read until something may go out. False if the response has ended, and been allowed, before that."""
        self._first = await anext(self._batches, [])
        return bool(self._first)

    async def __aiter__(self) -> AsyncGenerator[Any, None]:
        batch = self._first
        while batch:
            for each in batch:
                yield each
            batch = await anext(self._batches, [])

    async def aclose(self) -> None:
        await self._batches.aclose()

    async def _flow(self) -> AsyncGenerator[list[Any], None]:
        feedback = None
        while True:
            with contextlib.closing(Early()) as self.early:
                async with contextlib.aclosing(self._ask(feedback)) as pieces:
                    async for piece in pieces:
                        if passed := await self.early.passed(*piece):
                            yield passed
                try:
                    self.allowed = await self._gate(self.early)
                    return
                except GovernanceDenied as denied:
                    if feedback or self.early.has_begun or (feedback := retry_text(denied)) is None:
                        raise
