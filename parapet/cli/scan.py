"""`parapet scan`: what the scanners find in a file. Exits with 1 if they find anything."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from parapet.cli._output import inert, print_json
from parapet.errors import ParapetError
from parapet.scanners import MAX_CHARS, Finding, Scanners
from parapet.scanners.finding import KEYS

_AROUND, _LONGEST = 40, 120  # Characters shown on each side of a finding, and of the finding itself.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 if anything is found, unless --redact is given."
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="UTF-8 text (default: stdin)")
    parser.add_argument(
        "--policies", type=Path, metavar="DIR", help="apply this folder's checks.toml: allow and [patterns]"
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--json", action="store_true", help="print kinds and places as JSON, without the text"
    )
    output.add_argument("--redact", action="store_true", help="print the text, redacted")


def run(args: argparse.Namespace) -> int:
    scanners = _scanners(args.policies)
    name = "stdin" if args.file == "-" else args.file
    text = _read(args.file, name)
    if args.redact:
        redacted = scanners.redact(text)
        shown = inert(redacted.replace("\r\n", "\n")) if sys.stdout.isatty() else redacted
        sys.stdout.buffer.write(shown.encode())
        return 0
    findings = scanners.find(text, frozenset(KEYS.values()))
    placed = _placed(text, findings)
    if args.json:
        rows = [{**asdict(finding), "line": line, "column": column} for finding, line, column in placed]
        print_json({"findings": rows})
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        for finding, line, column in placed:
            print(inert(f"{name}:{line}:{column}: {finding.category} {finding.kind}"))
            print(f"    {_excerpt(text, finding, colour=colour)}")
        print(_summary(findings))
    return 1 if findings else 0


def _scanners(folder: Path | None) -> Scanners:
    if folder is None:
        return Scanners()
    from parapet.policy.load.checks import read_checks
    from parapet.policy.load.folder import read_folder
    from parapet.policy.vocabulary import CHECKS

    checks = read_checks(read_folder(folder).get(CHECKS))
    try:
        return Scanners(allow=checks.allow, patterns=checks.patterns)
    except ValueError as error:
        raise ParapetError(f"{folder / CHECKS}: {error}") from None


def _read(file: str, name: str) -> str:
    source = sys.stdin.buffer if file == "-" else Path(file).open("rb")  # noqa: SIM115 (the wrapper closes it)
    with io.TextIOWrapper(source, encoding="utf-8-sig", newline="") as stream:
        try:
            return stream.read(MAX_CHARS + 1)  # One too many, so that the scanners refuse it.
        except UnicodeDecodeError:
            raise ParapetError(f"{name} is not UTF-8 text") from None


def _placed(text: str, findings: Sequence[Finding]) -> Iterator[tuple[Finding, int, int]]:
    """Each finding with its line and column, counted from 1."""
    line, line_start, position = 1, 0, 0
    for finding in findings:
        line += text.count("\n", position, finding.start)
        line_start = text.rfind("\n", position, finding.start) + 1 or line_start
        position = finding.start
        yield finding, line, position - line_start + 1


def _excerpt(text: str, finding: Finding, *, colour: bool) -> str:
    before = text[max(0, finding.start - _AROUND) : finding.start].rpartition("\n")[2].lstrip()
    after = text[finding.end : finding.end + _AROUND].partition("\n")[0].rstrip()
    found = text[finding.start : finding.end]
    shown = found[:_LONGEST].partition("\n")[0].rstrip("\r")
    opening, closing = ("\x1b[1;31m", "\x1b[0m") if colour else (">>", "<<")
    return f"{inert(before)}{opening}{inert(shown)}{'' if shown == found else '...'}{closing}{inert(after)}"


def _summary(findings: Sequence[Finding]) -> str:
    if not findings:
        return "Nothing found."
    counts = Counter(finding.kind for finding in findings)
    return inert("Found " + ", ".join(f"{count} {kind}" for kind, count in counts.most_common()) + ".")
