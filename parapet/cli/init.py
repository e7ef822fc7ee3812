"""`parapet init`: a new policy folder, with tests."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from parapet.authoring.init import create, create_for
from parapet.cli._options import (
    add_app,
    add_json,
)
from parapet.cli._output import counted, errors_as_json, print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to put it; nothing is overwritten")
    add_app(parser, "import this module or .py file, and write policies about its tools")
    add_json(parser)


@errors_as_json
def run(args: argparse.Namespace) -> int:
    names, tools, is_remote = (
        create_for(args.folder, args.app) if args.app else (create(args.folder), [], False)
    )
    reads = [tool.name for tool in tools if tool.reads]
    writes = [tool.name for tool in tools if not tool.reads]
    if args.json:
        guesses = {"guesses": {"reads": reads, "writes": writes}} if tools else {}
        print_json({"ok": True, "folder": str(args.folder), "files": names, **guesses})
        return 0
    for name in names:
        say(f"wrote {args.folder / name}")
    for guess, guessed in (("only read, and allowed", reads), ("write, and held for review", writes)):
        if guessed:
            say(f"{counted(len(guessed), 'tool')} guessed to {guess}: {', '.join(guessed)}")
    if tools:
        say('Check each guess. Any other tool is denied. Callers need the role "user", or "approver".')
    if is_remote:
        say("What a remote MCP server offers is not listed. See its tools with `parapet pin`, and add them.")
    words = shlex.join([str(args.folder), *(word for each in args.app for word in ("--app", each))])
    say(f"Next: parapet check {words} && parapet test {words}")
    return 0
