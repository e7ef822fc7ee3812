"""`parapet report`: decisions by policy, tool and caller, and what shadow policies would have changed."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

from parapet.authoring.events import Log
from parapet.authoring.report import Report
from parapet.cli._options import (
    add_json,
    at_least,
)
from parapet.cli._output import counted, errors_as_json, print_json, say
from parapet.errors import ParapetError

_TITLES = {"policies": "By policy", "resources": "By tool, model or answer", "principals": "By caller"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A decision counts under each of its policies, and a rejection as a denial. Errors are the denials "
        "that failed closed. Lines above 1 MB, and those that hold no event, are counted and passed over."
    )
    parser.add_argument("files", nargs="*", metavar="FILE", help="logs with JSON events (default: stdin)")
    parser.add_argument(
        "--top", type=at_least(1), default=20, metavar="N", help="rows per table (default: 20)"
    )
    add_json(parser)


@errors_as_json
def run(args: argparse.Namespace) -> int:
    log, report = Log(), Report()
    for file in args.files or ["-"]:
        with contextlib.nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            for event in log.events(stream):
                report.add(event)
    summary = report.summary() | {"other_lines": log.other_lines, "damaged_lines": log.damaged_lines}
    if not summary["decisions"]:
        lines = counted(log.other_lines + log.damaged_lines, "line")
        raise ParapetError(f"found no decision event in {lines}: the log must hold them as JSON, in UTF-8")
    if args.json:
        print_json({"ok": True, **summary})
    else:
        _print(summary, args.top)
    return 0


def _print(summary: Mapping[str, Any], top: int) -> None:
    period = f" from {summary['first']} to {summary['last']}" if summary["first"] else ""
    say(f"{counted(summary['decisions'], 'decision')}{period}: {_listed(summary['total'], 4)}")
    other, damaged, versions = summary["other_lines"], summary["damaged_lines"], summary["policy_digests"]
    if other or damaged:
        say(f"Passed over {counted(other, 'other line')} and {counted(damaged, 'damaged line')}.")
    if len(versions) > 1:
        say(f"{len(versions)} versions of the policies decided: only an @id is stable across them.")
    for table, title in _TITLES.items():
        rows = summary[table]
        say()
        say("".join(f"{column:>10}" for column in summary["total"]) + f"  {title}")
        for name, row in itertools.islice(rows.items(), top):
            say("".join(f"{count:>10,}" for count in row.values()) + f"  {name}")
        if len(rows) > top:
            say(f"{'':42}and {len(rows) - top:,} more")
    say()
    if not summary["shadow"]:
        say("No shadow policy would have changed a decision.")
    for policy, shadow in summary["shadow"].items():
        changed = counted(sum(shadow["changes"].values()), "decision")
        say(f"Shadow policy {policy} would have changed {changed}: {_listed(shadow['changes'], top)}")
        say(f"    on {_listed(shadow['resources'], top)}")
        say(f"    for {_listed(shadow['principals'], top)}")


def _listed(counts: Mapping[str, int], top: int) -> str:
    shown = ", ".join(f"{name} ({count:,})" for name, count in itertools.islice(counts.items(), top))
    return shown + (f", and {len(counts) - top:,} more" if len(counts) > top else "")
