"""What the commands for policy authors share: their options, and how they print."""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from parapet.cli.terminal import inert
from parapet.errors import ParapetError, PolicyError

Command = Callable[[argparse.Namespace], int]


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the policy folder")
    parser.add_argument(
        "--app",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this module or .py file, for its tools and its governor's options",
    )
    parser.add_argument(
        "--transform", action="append", default=[], metavar="NAME", help="take this transform to exist"
    )
    add_json(parser)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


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
    """Print one line, whatever the names in it hold."""
    print(inert(line).replace("\n", "\\n"))


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
