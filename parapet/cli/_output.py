"""How the commands print. Other people's text is shown without letting it drive the terminal."""

from __future__ import annotations

import argparse
import functools
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from parapet.errors import ParapetError, PolicyError

# Control characters but tab and newline, line separators, bidirectional overrides and surrogates.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
Command = Callable[[argparse.Namespace], int]


def inert(text: str) -> str:
    """`text` with each character that a terminal would act on written as an escape."""
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def errors_as_json(run: Command) -> Command:
    """With --json, a command that cannot do its work still prints JSON."""

    @functools.wraps(run)
    def command(args: argparse.Namespace) -> int:
        try:
            return run(args)
        except (ParapetError, OSError) as error:
            if not getattr(args, "json", False) or isinstance(error, BrokenPipeError):
                raise
            problems = error.problems if isinstance(error, PolicyError) else ()
            print_json({"ok": False, "error": str(error), "problems": list(map(asdict, problems))})
            return 1

    return command


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))


def say(line: str = "") -> None:
    """Print one line, so that no name in it can forge another."""
    print(inert(line).replace("\n", "\\n"))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in (heads, *rows))
    return "\n".join(lines)
