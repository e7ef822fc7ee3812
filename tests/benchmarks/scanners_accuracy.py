"""How much the built-in scanners find, and how often they are wrong.

    python -m tests.benchmarks.scanners_accuracy [FOLDER] [--show]

FOLDER holds `pii/*.jsonl` (`text`, and `spans` of `kind`, `start`, `end`) and `benign/*.jsonl` (`text`).
Without it, only the generated cases are run.

The generated cases were written from the same knowledge as the rules, so they do not show that a vendor still
uses a format. Locale files are not covered.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from random import Random

from parapet.scanners import redact, scan
from tests.scanners import generated

NAMED_KINDS = {"email", "phone", "credit_card", "iban", "us_ssn", "ip_address"}
Show = Callable[..., None]


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def personal_data(path: Path, show: Show) -> None:
    """A finding is right if it overlaps a labelled span of its kind. Each span is credited once."""
    right = wrong = missed = exact = 0
    for row in rows(path):
        text = row["text"]
        labelled = [span for span in row["spans"] if span["kind"] in NAMED_KINDS]
        for found in (found for found in scan(text) if found.kind in NAMED_KINDS):
            same = [s for s in labelled if s["kind"] == found.kind]
            if span := next((s for s in same if s["start"] < found.end and found.start < s["end"]), None):
                labelled.remove(span)
                right += 1
                exact += (span["start"], span["end"]) == (found.start, found.end)
            else:
                wrong += 1
                show("wrong", found.kind, text[found.start : found.end], text)
        missed += len(labelled)
        for span in labelled:
            show("missed", span["kind"], text[span["start"] : span["end"]], text)
    f1 = 2 * right / max(1, 2 * right + wrong + missed)
    print(f"{path.stem}: F1 {f1:.3f} ({right} right, {exact} of them exact; {wrong} wrong; {missed} missed)")


def false_alarms(name: str, texts: list[str], show: Show) -> None:
    flagged = 0
    for text in texts:
        for found in scan(text)[:1]:
            flagged += 1
            show(found.kind, text[found.start : found.end], text[max(0, found.start - 60) : found.end + 30])
    print(f"{name}: {flagged} of {len(texts)} texts have a finding ({flagged / len(texts):.2%})")


def secrets(random: Random, show: Show) -> None:
    for setting, place in generated.SETTINGS.items():
        cases = [case for _ in range(20) for case in generated.secret_cases(random)]
        found = 0
        for kind, _, written in cases:
            if kind in {finding.kind for finding in scan(place(written))}:
                found += 1
            else:
                show("missed", kind, place(written))
        print(f"secrets in {setting}: {found} of {len(cases)} found ({found / len(cases):.2%})")
    passwords = generated.bracketed_passwords(Random(1), 2000)
    whole = sum(redact(f"PASSWORD={word}") == "PASSWORD=[REDACTED:password]" for word in passwords)
    print(f"unquoted passwords with a bracket: {whole} of {len(passwords)} redacted whole")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--show", action="store_true", help="print each mistake")
    args = parser.parse_args()

    def show(*parts: str) -> None:
        if args.show:
            print("   ", *map(repr, parts))

    if args.folder:
        labelled, benign = (sorted(args.folder.glob(f"{name}/*.jsonl")) for name in ("pii", "benign"))
        if not labelled and not benign:
            parser.error(f"{args.folder} has no pii/*.jsonl and no benign/*.jsonl")
        for path in labelled:
            personal_data(path, show)
        if benign:
            false_alarms("benign", [row["text"] for path in benign for row in rows(path)], show)
    random = Random(0)
    secrets(random, show)
    for family in generated.MACHINE_FAMILIES:
        false_alarms(family, [generated.machine_output(family, random) for _ in range(2000)], show)


if __name__ == "__main__":
    main()
