"""`parapet test`: run a policy folder's cases through the gate."""

from __future__ import annotations

import argparse

from parapet.authoring.cases import run_cases
from parapet.authoring.rehearsal import Rehearsal
from parapet.cli._options import (
    add_folder,
)
from parapet.cli._output import counted, errors_as_json, print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if a case fails, or if there is none."
    add_folder(parser)
    parser.add_argument("-v", "--verbose", action="store_true", help="list the cases that pass too")


@errors_as_json
def run(args: argparse.Namespace) -> int:
    done = run_cases(args.folder, Rehearsal(args.folder, args.app, args.transform))
    failed = len(done.failures)
    passed = len(done.results) - failed
    if args.json:
        cases = [
            result._asdict()
            | {"passed": result.passed, "differences": [each._asdict() for each in result.differences]}
            for result in done.results
        ]
        unexercised = [rule.ref._asdict() for rule in done.unexercised]
        print_json(
            {"ok": not failed, "passed": passed, "failed": failed, "cases": cases, "unexercised": unexercised}
        )
        return 1 if failed else 0
    for result in done.results if args.verbose else done.failures:
        for line in result._replace(file=str(args.folder / result.file)).lines():
            say(line)
    if done.unexercised:
        say(f"No case exercised {counted(len(done.unexercised), 'policy', 'policies')}:")
        for rule in done.unexercised:
            say(f"    {rule.ref}")
    say(f"{passed:,} passed, {failed:,} failed" + (" (- expected, + got)" if failed else ""))
    return 1 if failed else 0
