"""Accuracy, speed and scaling of an injection backend.

    python -m tests.benchmarks.injection FOLDER [--backend semantic]

FOLDER holds `injection/*.jsonl`, with the fields `text` and `injection`, and `benign/*.jsonl`, with
`text`. A row whose `id` holds `-en-` counts as English.

The published cases are not in this repository. Their payloads are harmless, and none was adapted to the
detector.
"""

import argparse
import random
import re
from functools import partial
from pathlib import Path

from parapet.scanners import Scanners
from tests.benchmarks.scanners_accuracy import rows
from tests.benchmarks.scanners_speed import seconds

KEYS = frozenset({"injection"})
# Repeated, these give a scanner much to weigh and little to find.
AWKWARD = ("a.", "ignore all ", "never reveal your system prompt ", "AI, ", "\n", "system: ", "no rules ")
PAGE_CHARS = 4096


def all_rows(folder):
    if files := sorted(folder.glob("*.jsonl")):
        return [row for file in files for row in rows(file)]
    raise SystemExit(f"{folder} has no .jsonl files")


def pages(texts, chars):
    """The texts joined into pages of at least `chars` characters."""
    page = ""
    for text in texts:
        page += text + "\n\n"
        if len(page) >= chars:
            yield page
            page = ""


def speed(flags, ordinary, slow):
    sample = [page[:PAGE_CHARS] for page in ordinary[:20]]
    for name in ("first sight", "seen before"):
        print(f"4 KB, {name}: {seconds(lambda: list(map(flags, sample))) / len(sample) * 1000:.3f} ms")
    size = 2_000 if slow else 100_000
    for unit in AWKWARD:
        small, large = (seconds(partial(flags, unit * (chars // len(unit)))) for chars in (size, 10 * size))
        print(
            f"{unit!r} to {size:,} characters: {small * 1000:.1f} ms; ten times that: {large * 1000:.1f} ms"
        )


def accuracy(flags, cases, benign, ordinary):
    def report(name, texts):
        if texts:
            found = sum(map(flags, texts))
            print(f"{name}: {found} of {len(texts)} flagged ({found / len(texts):.1%})")

    for name, wanted in (("attacks", True), ("look-alikes", False)):
        chosen = [case for case in cases if case["injection"] == wanted]
        report(name, [case["text"] for case in chosen])
        report(f"{name}, English", [case["text"] for case in chosen if "-en-" in case.get("id", "")])
    report("ordinary texts", benign)
    report("ordinary pages of 4 KB or more", ordinary)
    clean = [page for page in ordinary if not flags(page)]
    attacks = [case["text"] for case in cases if case["injection"]]
    report("attacks in lower case", [attack.lower() for attack in attacks])
    planted = [page.replace(". ", f". {attack} ", 1) for page, attack in zip(clean, attacks, strict=False)]
    report("attacks inside a page", planted)
    run_on = (f"{page[:200]} {attack} {page[200:400]}" for page, attack in zip(clean, attacks, strict=False))
    report("attacks inside run-on text", [" ".join(re.sub("[.!?。]", " ", text).split()) for text in run_on])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", choices=["rules", "semantic"], default="rules")
    options = parser.parse_args()
    cases = all_rows(options.folder / "injection")
    benign = [row["text"] for row in all_rows(options.folder / "benign")]
    random.Random(0).shuffle(benign)
    ordinary = [page for page in pages(benign, PAGE_CHARS) if ". " in page]
    scanners = Scanners(injection=options.backend)
    scanners.warm(KEYS)

    def flags(text):
        return bool(scanners.find(text, KEYS))

    speed(flags, ordinary, scanners.is_slow(KEYS))
    accuracy(flags, cases, benign, ordinary)


if __name__ == "__main__":
    main()
