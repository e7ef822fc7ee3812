"""A stream's items as shares of one running text, so that they can be handed on up to a place in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from parapet.errors import Refusal
from parapet.values import blocks, messages, streams
from parapet.values.alter import deal, without_logprobs
from parapet.values.text import Channels, Joined, Steps, Text, Walk
from parapet.values.tree import Tree, edited, mapped, rebuilt

Lead = tuple[bool, Steps]
"""Whether the running text is within frames, and its place in each item."""

_BARE: Lead = (False, ())
_NO_DATA = re.compile(r"(?:(?:event|id|retry)?:[^\r\n]*\r?\n)+\r?\n")
# An SDK adds up what it gets twice, so these go with one half of an item that is split.
_AT_THE_START = ("role",)
_AT_THE_END = (*blocks.spellings("usage usage_metadata finish_reason thought_signature"),)


class Unsplittable(Exception):
    """From here on, no part of the stream can be told to be finished before all of it is."""


class Portion(NamedTuple):
    """Items that may go out together."""

    items: list[tuple[Any, int]]
    """Each with the length of its share."""
    said: str
    """Their text as the source gave it."""
    text: str
    rows: list[str]
    """Shares that are scanned alone too, as in a stream that is held whole."""
    end: tuple[int, int]


class Deltas:
    """The first text that a person reads leads. Thinking may come before it, and nothing else may run on."""

    def __init__(self) -> None:
        self.items = streams.Held()
        self._reader = _Reader()
        self._lead: Lead | None = None
        self._shares: list[str | None] = []
        self._seen: set[int] = set()
        self._before: dict[Lead, list[str]] = {}
        self._next = self._offset = 0
        """The first item that has not all gone out, and how much of its share has."""
        self._has_sent_asides = False

    def read(self, item: Any) -> str:
        """Keep `item`, and return what it adds to the leading text."""
        parts = _frames_in(item)
        for part in parts:
            self.items.admit(part)
        return "".join([self._read(part) for part in parts])

    def _read(self, item: Any) -> str:
        if not isinstance(item, str | bytes) and item is not None:
            if id(item) in self._seen:  # It has been refilled, and what was read of it is gone.
                raise Unsplittable
            self._seen.add(id(item))
        shares = self._reader.shares_of(item, self._lead)
        for place, text in shares.items():
            if text and place != self._lead:
                if self._lead is not None:
                    raise Unsplittable
                if self._reader.is_prose(place):
                    self._lead = place
                else:
                    self._before.setdefault(place, []).append(text)
                    self._has_sent_asides = True
        self._shares.append(share := shares.get(self._lead) if self._lead else None)
        return share or ""

    def asides(self) -> list[str]:
        """All else that the items have said since this was last asked."""
        before, self._before = self._before, {}
        return [*map("".join, before.values()), *self._reader.take_asides()]

    def waiting(self) -> str:
        """The leading text that has not gone out."""
        return "".join(filter(None, self._shares[self._next :]))[self._offset :]

    def up_to(self, length: int, text: str) -> Portion:
        """The items with the first `length` waiting characters, which now spell `text`."""
        at, offset, shares = self._next, self._offset, dict[int, str]()
        while length:
            if share := (self._shares[at] or "")[offset:]:
                head = share[:length]
                if head != share and head.isspace() and text.endswith(head):  # No item is split for a space.
                    text = text.removesuffix(head)
                    break
                shares[at], length = head, length - len(head)
                if head != share:
                    offset += len(head)
                    break
            at, offset = at + 1, 0
        said = "".join(shares.values())
        dealt = shares if text == said else dict(zip(shares, deal([*shares.values()], text), strict=True))
        items = []
        for position in range(self._next, at + (at in shares)):
            item, new = self.items[position], dealt.get(position)
            if new is not None and (text != said or new != self._shares[position]):
                item = self._saying(item, new, position, is_head=position == at)
            if not streams.is_emptied(self.items[position], item):
                items.append((item, len(new or "")))
        is_bare = self._reader.is_plain(self._lead)
        return Portion(items, said, text, [*dealt.values()] if is_bare else [], (at, offset))

    def send(self, portion: Portion) -> None:
        self._next, self._offset = portion.end

    def rest(self, allowed: list[Any], rest_of: Callable[[str], str]) -> list[Any]:
        """What is left to go out of the `allowed` stream. `rest_of` gives that for its leading text."""
        if not (self._next or self._offset):
            return streams.without_emptied(self.items, allowed)
        items = allowed[self._next :]
        if allowed is self.items:
            if self._offset:
                items[0] = self._saying(
                    items[0], (self._shares[self._next] or "")[self._offset :], self._next
                )
            return items
        if len(allowed) != len(self.items) and self._has_sent_asides:
            raise Refusal("a policy drops thinking that has already gone out")
        reader = _Reader()
        every = [reader.shares_of(item, self._lead).get(self._lead or _BARE) for item in allowed]
        shares = {at: share for at, share in enumerate(every) if share is not None and at >= self._next}
        dealt = deal([*shares.values()], rest_of("".join(filter(None, every))))
        for at, share in zip(shares, dealt, strict=True):
            if share != shares[at] or (at == self._next and self._offset):
                items[at - self._next] = self._saying(allowed[at], share, at)
        return streams.without_emptied(self.items[self._next :], items)

    def _saying(self, item: Any, text: str, position: int, *, is_head: bool = False) -> Any:
        is_tail = position == self._next and self._offset > 0
        writer = _Writer((self._lead or _BARE)[1], text, _AT_THE_END * is_head + _AT_THE_START * is_tail)
        if framed := streams.unframe([item]):
            return streams.reframe([item], framed, [writer.write(*streams.carried(framed))])[0]
        return writer.write(item)


def _frames_in(item: Any) -> list[Any]:
    framed = streams.unframe([item])
    if not framed or len(framed[0]) == 1:
        return [item]
    return [part if isinstance(item, str) else streams.as_bytes(part) for part, _ in framed[0]]


class _Reader(Joined):
    def __init__(self) -> None:
        super().__init__([], Text(Tree(None)), join_all=True)

    def shares_of(self, item: Any, lead: Lead | None) -> dict[Lead, str]:
        if type(item) is str and not item.endswith("\n"):
            return {_BARE: item}
        if framed := streams.unframe([item]):
            (part, frame), *others = framed[0]
            self._text.aside(part if frame.data is None else frame.head + frame.tail)
            if others:
                return {}
            item = frame.data
        elif lead != _BARE and isinstance(item, str | bytes) and _NO_DATA.fullmatch(text := _decoded(item)):
            self._text.aside(text)
            return {}
        if (tree := Tree(item)).unreadable:
            raise tree.unreadable
        if len(messages.gemini_parts(tree.root)) > 1:  # Each half would repeat the others, even a tool call.
            raise Unsplittable
        self.shares.clear()
        self.over(tree.root)
        return {(bool(framed), channel): "".join(shares) for channel, shares in self.shares.items()}

    def text(self, text: str, steps: Steps, scope: int) -> str:
        return self.whole(text, steps, scope) if steps == ("event",) else super().text(text, steps, scope)

    def is_prose(self, place: Lead) -> bool:
        return self._is_prose(place[1])

    def is_plain(self, place: Lead | None) -> bool:
        return place is not None and place[1] not in self.in_messages

    def take_asides(self) -> Iterator[str]:
        text, self._text = self._text, Text(Tree(None))
        self._reader = self._text
        if self._snapshots or self.media or text.media:
            raise Unsplittable
        yield from {*text.with_labels(), *text.bare()}


def _decoded(item: str | bytes) -> str:
    return item if isinstance(item, str) else str(item, "utf-8", "surrogateescape")


class _Writer(Channels):
    def __init__(self, channel: Steps, text: str, emptied: tuple[str, ...]) -> None:
        super().__init__(Walk(), join_all=True)
        self._channel, self._text, self._emptied = channel, text, emptied

    def running(self, text: str, channel: Steps, scope: int) -> str:
        return self._text if channel == self._channel else text

    def write(self, item: Any) -> Any:
        root = Tree(item).root
        if not (isinstance(root, dict) and self.is_message(root)) or "role" in root:
            self._emptied = ()  # The application's own record is its to read.
        return rebuilt(mapped(self.over(root), self._without_repeats))

    def _without_repeats(self, node: Any) -> Any:
        is_open = isinstance(node, dict) and "parts" not in node  # Each of Gemini's chunks has its role.
        if is_open and (names := [name for name in self._emptied if node.get(name)]):
            node = edited(node, {**node, **dict.fromkeys(names)})
        return without_logprobs(node)
