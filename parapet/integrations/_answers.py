"""How an adapter gates a model's response, whatever parts its framework divides that into."""

from __future__ import annotations

import contextlib
import enum
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from parapet.decorators import governed_answer
from parapet.errors import GovernanceDenied
from parapet.integrations._shapes import MEDIA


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


def check(parts: Sequence[Any], form: Form) -> Sequence[Any]:
    """The parts of a response that the caller may see: the same object, unless they had to change."""
    reply = _Reply(parts, form)
    with reply.dropping_a_preamble():
        reply.allowed = reply.said and _answer(reply.said)
    return reply.parts([_answer(data) for data in reply.all(Kind.DATA)])


async def check_async(parts: Sequence[Any], form: Form) -> Sequence[Any]:
    reply = _Reply(parts, form)
    with reply.dropping_a_preamble():
        reply.allowed = reply.said and await _answer_async(reply.said)
    return reply.parts([await _answer_async(data) for data in reply.all(Kind.DATA)])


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
        asides = {  # Scanned, but not scored as claims.
            "thinking": "\n".join(self.all(Kind.THINKING)),
            "quotes": "\n".join(filter(None, cited)),
            # JSON's escapes can hide a finding, and the framework will parse them away.
            "parsed": _parse(self._text) if "\\" in self._text else None,
            "media": dict(MEDIA) if self.all(Kind.MEDIA) else None,
        }
        self._message: dict[str, Any] = {"role": "assistant", "content": self._text, **asides}
        self.said: Any = self._message if any(asides.values()) else self._text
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
            thinking = {Kind.THINKING} if self._message["thinking"] else set()  # A bare signature stays.
            return "", {Kind.TEXT, Kind.MEDIA, *thinking}
        allowed = self.allowed if self.said is self._message else {**self._message, "content": self.allowed}
        changed = {name for name, before in self._message.items() if allowed[name] != before}
        text = allowed["content"]
        if "parsed" in changed:
            text = json.dumps(allowed["parsed"], ensure_ascii=False)
        dropped = {Kind.TEXT} if changed & {"content", "parsed", "quotes"} else set()
        if "thinking" in changed:  # Its provider has signed it, so it cannot be reworded.
            dropped.add(Kind.THINKING)
        return text, dropped
