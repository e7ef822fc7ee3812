"""What a block's answers may rely on. Sources stay in memory, and are never logged or stored."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from parapet.errors import Refusal
from parapet.payload.streams import Held, is_stream
from parapet.payload.text import Text, as_json, read_output
from parapet.scanners import MAX_CHARS

_NAME_AND_WORD = re.compile(r"\w{1,40} \S{1,40}")


def each_source(sources: Any) -> list[Any]:
    """A list, tuple, set or iterator holds several sources; anything else is one."""
    return (
        list(sources)
        if isinstance(sources, list | tuple | set | frozenset) or is_stream(sources)
        else [sources]
    )


class Sources:
    def __init__(self) -> None:
        self._entries: list[str | Held] = []
        self._chars = 0
        self._refusal = ""

    def add(self, source: Any) -> Any:
        """Keep the text that `source` has now. Returns it, with any iterator that this used up replaced.

        A source that cannot be read must not fail the tool that returned it, so the answer is denied.
        """
        try:
            source, text = _text_of(source)
        except Exception as error:  # noqa: BLE001 - reported by texts()
            self._refusal = (
                str(error) if isinstance(error, Refusal) else f"reading it raised {type(error).__name__}"
            )
            return source
        self._chars += len(text)
        if self._chars > MAX_CHARS:
            self._refusal = f"the block's sources are longer than {MAX_CHARS:,} characters"
        elif text:
            self._entries.append(text)
        return source

    def add_stream(self) -> Held:
        """A source that is still arriving: admit each item to the result."""
        self._entries.append(held := Held())
        return held

    def add_refusal(
        self, name: str, args: Mapping[str, Any], has_run: bool, held_because: str | None
    ) -> None:
        """Let the agent report a denial or a hold. Free text is left out, or a model could plant a claim."""
        pairs = (f"{key} {_word(value)}" for key, value in itertools.islice(args.items(), 20))
        shown = ", ".join(filter(_NAME_AND_WORD.fullmatch, pairs))
        call = f"The {name} call" + (f" ({shown})" if shown else "")
        if has_run:
            self.add(f"{call} has run, but its result was denied: policy does not permit showing it.")
        elif held_because is None:
            self.add(f"{call} was denied: it is not permitted by policy, so it was blocked and did not run.")
        else:
            waiting = "it is pending, waiting for approval by a person, and has not run yet."
            self.add(f"{call} is held for review: {waiting} Reason: {held_because}.")

    def texts(self) -> list[str]:
        if self._refusal:
            raise Refusal(f"a source cannot be used: {self._refusal}")
        texts = [entry if isinstance(entry, str) else _text_of(entry)[1] for entry in self._entries]
        return [text for text in texts if text]


def _word(value: Any) -> str:
    if isinstance(value, str):
        return value[:41]
    return (
        str(value)
        if isinstance(value, float | Decimal) or (type(value) is int and abs(value) < 10**20)
        else ""
    )


def _text_of(source: Any) -> tuple[Any, str]:
    if isinstance(source, Held) and source.refusal:
        raise source.refusal
    text = Text()
    source, prose = read_output(source, text, is_answer=False)
    if text.unreadable:
        raise text.unreadable
    return source, as_json(source) if prose is None or isinstance(source, str) else prose
