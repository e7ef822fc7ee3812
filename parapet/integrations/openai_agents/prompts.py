"""The OpenAI Agents SDK's prompts, read as a conversation."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator

from parapet.gate.prompts import Prompt, read_prompt
from parapet.parts import Author, Outcome, Part

_FAILED = "An error occurred while running the tool."
_LONGEST_LITERAL = 100_000  # Python's parser takes hundreds of times the text's size in memory.


class InputItems(Prompt):
    """The instructions, the input, and a stored prompt's variables."""

    def parts(self) -> Iterator[Part]:
        instructions, items, stored = self
        variables = [*((stored or {}).get("variables") or {}).values()]
        for part in read_prompt({"instructions": instructions, "variables": variables, "input": items}):
            if part.author is not Author.TOOL:
                yield part
            elif part.text.startswith(_FAILED):
                yield part._replace(outcome=Outcome.FAILED)
            else:
                yield part._replace(text=_as_json(part.text))


def _as_json(text: str) -> str:
    """The SDK shows a tool's record as Python prints it, which a scorer would take for prose."""
    if not text.startswith(("{'", "[{'", "['")) or len(text) > _LONGEST_LITERAL:
        return text
    try:
        return json.dumps(ast.literal_eval(text), ensure_ascii=False)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
