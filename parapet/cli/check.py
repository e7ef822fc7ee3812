"""`parapet check`: every mistake in a policy folder, in one run."""

from __future__ import annotations

import argparse
import gc

from parapet.authoring.check import check
from parapet.authoring.check.remarks import ERROR, WARNING
from parapet.cli._options import (
    add_folder,
)
from parapet.cli._output import counted, errors_as_json, print_json, say

_LONGEST = 200  # Characters of a source line that are shown.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if there is an error. Warnings alone exit with 0."
    add_folder(parser)


@errors_as_json
def run(args: argparse.Namespace) -> int:
    gc.disable()  # A large folder is millions of objects, and hardly any of them is garbage.
    try:
        checked = check(args.folder, args.app, args.transform)
    finally:
        gc.freeze()  # Or the first collection would go through them all.
        gc.enable()
    errors, warnings = checked.count_of(ERROR), checked.count_of(WARNING)
    if args.json:
        findings = [finding._asdict() for finding in checked.findings]
        counts = {"policies": checked.policies, "errors": errors, "warnings": warnings}
        print_json({"ok": not errors, **counts, "findings": findings})
        return 1 if errors else 0
    for severity, file, line, message, hint, source in checked.findings:
        place = f"{args.folder / file}:{line}" if line else file
        say(f"{place}: {severity}: {message}")
        if source:
            say(f"    {source[:_LONGEST]}{'…' * (len(source) > _LONGEST)}")
        if hint:
            say(f"    hint: {hint}")
    loaded = f"{counted(checked.policies, 'policy', 'policies')}, " if checked.policies else ""
    say(f"{loaded}{counted(errors, 'error')}, {counted(warnings, 'warning')}")
    return 1 if errors else 0
