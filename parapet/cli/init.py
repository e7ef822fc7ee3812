"""`parapet init`: a starter policy folder, with tests."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from parapet.authoring.init import create
from parapet.cli.authoring import add_json, errors_as_json, print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to put it; nothing is overwritten")
    add_json(parser)


@errors_as_json
def run(args: argparse.Namespace) -> int:
    names = create(args.folder)
    if args.json:
        print_json({"ok": True, "folder": str(args.folder), "files": names})
        return 0
    for name in names:
        say(f"wrote {args.folder / name}")
    folder = shlex.quote(str(args.folder))
    say(f"Next: parapet check {folder} && parapet test {folder}")
    return 0
