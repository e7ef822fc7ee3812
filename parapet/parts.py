"""The parts of a conversation. They hold content, so they stay in memory and out of every `repr`."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple


class Author(str, Enum):  # noqa: UP042 - a str hashes several times faster than an Enum
    INSTRUCTIONS = "instructions"
    """A system or developer message."""
    USER = "user"
    """The user's words, or a prompt that is one bare string."""
    MODEL = "model"
    """The model's own earlier words, which support nothing."""
    TOOL = "tool"
    DOCUMENT = "document"
    """Given by the application, through `add_sources` or `sources=`."""
    FILE = "file"
    """A picture, a PDF or the like, which the model can read and a scorer cannot. It has no text."""


class Outcome(str, Enum):  # noqa: UP042 - as above
    """What became of a tool call."""

    RETURNED = "returned"
    FAILED = "failed"
    """It raised, or its result is marked as an error."""
    WITHHELD = "withheld"
    """It ran, and a policy denied its result."""
    DENIED = "denied"
    HELD = "held"


class Part(NamedTuple):
    author: Author
    text: str
    """Words, or a result as text or JSON. Of a call whose result does not count, it is empty.

    Of a call that a policy stopped, it is the policies' messages and the review's reason, if any.
    """
    tool: str = ""
    arguments: str = ""
    """The call's arguments as a JSON object, or empty if they are unknown."""
    outcome: Outcome = Outcome.RETURNED

    def __repr__(self) -> str:
        return f"Part({self.author.value}, {len(self.text)} characters)"


def unread_file(tool: str = "") -> Part:
    """`tool` is the one that returned it, if any."""
    return Part(Author.FILE, "", tool)


class Unattributed(Part):
    """Text that no role was given for. As evidence it counts as the user's words, but it is no origin."""

    __slots__ = ()


class Evidence(list[str]):
    """What a scorer gets as `sources`: the texts that can support an answer, and the `parts` behind them."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.parts = tuple(parts)
        """Oldest first."""
        super().__init__([part.text for part in self.parts if part.text and part.author is not Author.MODEL])
