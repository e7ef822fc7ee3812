"""`parapet calibrate`: what each groundedness threshold catches, and what it blocks by mistake."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import parapet.scorers
from parapet.cli._options import (
    at_least,
)
from parapet.cli._output import inert, print_json
from parapet.errors import ParapetError, Refusal
from parapet.scorers import Scorers
from parapet.scorers.backends import BUILT_IN
from parapet.scorers.calibration import Example, Rates, Scored, rates, read_examples, recommend, sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help='JSON Lines with "answer", "sources" and "grounded" (true or false); files weigh equally',
    )
    parser.add_argument(
        "--scorer", choices=BUILT_IN["groundedness"], default="lexical", help="default: %(default)s"
    )
    parser.add_argument("--model", help="another model for nli or hhem: a hub name or a folder")
    parser.add_argument(
        "--max-blocked",
        type=_percent,
        default=20.0,
        metavar="PERCENT",
        help="recommend no threshold that blocks more of the good answers (default: %(default)g)",
    )
    parser.add_argument(
        "--sample", type=at_least(2), metavar="N", help="score at most N/2 good and N/2 bad answers per file"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, with rates in percent")


def run(args: argparse.Namespace) -> int:
    if args.model and args.scorer == "lexical":
        print("parapet calibrate: --model needs --scorer nli or --scorer hhem", file=sys.stderr)
        return 2
    sets = {path: read_examples(path) for path in args.files}
    if args.sample:
        sets = {path: sample(examples, args.sample) for path, examples in sets.items()}
    scorer_class = BUILT_IN["groundedness"][args.scorer]
    scorer = getattr(parapet.scorers, scorer_class)(**({"model": args.model} if args.model else {}))
    scorers = Scorers(groundedness=scorer)
    scorers.warm({"groundedness"})
    default = scorers.ground("", []).threshold

    scored, cpu_ms = {}, {}
    for path, examples in sets.items():
        started = time.process_time()
        scored[path] = _score(scorers, path, examples)
        cpu_ms[path] = 1000 * (time.process_time() - started) / len(examples)

    everything = list(scored.values())
    best = recommend(everything, max_blocked=args.max_blocked)
    shown = {step / 20 for step in range(1, 20)} | {default} | ({best.threshold} if best else set())
    report = {
        "scorer": args.scorer,
        "files": [
            {"file": str(path), "answers": len(sets[path]), "cpu_ms": round(cpu_ms[path], 2)}
            | _rounded(rates([scores], default))
            for path, scores in scored.items()
        ],
        "cpu_ms": round(fmean(cpu_ms.values()), 2),
        "thresholds": [_rounded(rates(everything, threshold)) for threshold in sorted(shown)],
        "default": _rounded(rates(everything, default)),
        "recommended": _rounded(best) if best else None,
    }
    if args.json:
        print_json(report)
    else:
        _print_tables(report)
        print(_advice(best, scorer_class, args))
    return 0


def _score(scorers: Scorers, path: Path, examples: Sequence[Example]) -> Scored:
    scored = Scored(good=[], bad=[])
    # A terminal gets one line that is redrawn; a log gets a line every ten seconds.
    pause, end = (0.1, "\r") if sys.stderr.isatty() else (10.0, "\n")
    shown = time.monotonic()
    for done, example in enumerate(examples, 1):
        try:
            score = scorers.ground(example.answer, example.sources).score
        except Refusal as refusal:
            raise ParapetError(f"{path}:{example.line}: {refusal}") from None
        (scored.good if example.grounded else scored.bad).append(score)
        finished = done == len(examples)
        if finished or time.monotonic() - shown > pause:
            shown = time.monotonic()
            progress = f"{inert(path.name)}: scored {done} of {len(examples)}"
            print(progress, end="\n" if finished else end, file=sys.stderr, flush=True)
    return scored


def _print_tables(report: dict[str, Any]) -> None:
    heading = "caught  falsely blocked  balanced accuracy"
    row = "{caught:5.1f}%  {falsely_blocked:14.1f}%  {balanced_accuracy:17.1f}"
    print(f"At the default threshold of {report['scorer']}, {report['default']['threshold']:g}:\n")
    print(f"answers  {heading}  CPU per answer  file")
    for file in report["files"]:
        print(f"{file['answers']:7}  {row.format(**file)}  {file['cpu_ms']:11.1f} ms  {inert(file['file'])}")
    print("\nMean of the files, by threshold:\n" if len(report["files"]) > 1 else "\nBy threshold:\n")
    print(f"threshold  {heading}")
    for line in report["thresholds"]:
        marks = ", ".join(mark for mark in ("default", "recommended") if report[mark] == line)
        print(f"{line['threshold']:9g}  {row.format(**line)}  {marks}".rstrip())
    print()


def _advice(best: Rates | None, scorer_class: str, args: argparse.Namespace) -> str:
    if best is None:
        return f"No threshold beats chance while blocking at most {args.max_blocked:g}% of the good answers."
    model = f"model={args.model!r}, " if args.model else ""
    return (
        f"Recommended threshold: {best.threshold:g}, the best balanced accuracy that blocks at most "
        f"{args.max_blocked:g}% of the good answers. To use it:\n"
        f"  from parapet.scorers import {scorer_class}\n"
        f'  parapet.configure("policies", groundedness={scorer_class}({model}threshold={best.threshold:g}))'
    )


def _rounded(measured: Rates) -> dict[str, float]:
    return {
        name: value if name == "threshold" else round(value, 1) for name, value in asdict(measured).items()
    }


def _percent(text: str) -> float:
    try:
        if 0 <= float(text) <= 100:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("must be a number from 0 to 100")
