"""Labelled answers, and what a threshold does to them."""

from __future__ import annotations

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from parapet.errors import ParapetError


class Example(NamedTuple):
    line: int
    answer: str
    sources: list[str]
    grounded: bool


class Scored(NamedTuple):
    """The scores of one file's grounded and ungrounded answers."""

    good: list[float]
    bad: list[float]


@dataclass(frozen=True, slots=True)
class Rates:
    """In percent: the bad answers that a threshold blocks, the good ones, and the mean accuracy on both."""

    threshold: float
    caught: float
    falsely_blocked: float
    balanced_accuracy: float


def read_examples(path: Path) -> list[Example]:
    """Read JSON Lines. Raises `ParapetError`, with the line, on a bad row or a file that lacks a label."""
    examples = []
    try:
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    examples.append(_example(path, number, line))
    except UnicodeDecodeError:
        raise ParapetError(f"{path}: not UTF-8 text") from None
    if {example.grounded for example in examples} != {True, False}:
        raise ParapetError(f'{path}: needs rows with "grounded": true and rows with "grounded": false')
    return examples


def _example(path: Path, number: int, line: str) -> Example:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    match row:
        case {"answer": str(answer), "sources": list(sources), "grounded": bool(grounded)}:
            texts = [s if isinstance(s, str) else json.dumps(s, ensure_ascii=False) for s in sources]
            return Example(number, answer, texts, grounded)
        case {"answer": str(), "sources": list()}:
            problem = '"grounded" must be true or false'
        case {"answer": str()}:
            problem = '"sources" must be a list'
        case dict():
            problem = '"answer" must be a string'
        case _:
            problem = "expected one JSON object on the line"
    raise ParapetError(f"{path}:{number}: {problem}")


def sample(examples: Sequence[Example], size: int) -> list[Example]:
    """Up to half of `size` from each label, the same on every run. A larger sample holds a smaller one."""
    shuffled = random.Random(0).sample(examples, len(examples))
    good = [example for example in shuffled if example.grounded]
    bad = [example for example in shuffled if not example.grounded]
    return sorted(good[: size // 2] + bad[: size // 2])


def rates(files: Sequence[Scored], threshold: float) -> Rates:
    """The mean over `files`, so that a large file does not drown a small one."""
    caught = 100 * fmean(fmean(score < threshold for score in file.bad) for file in files)
    blocked = 100 * fmean(fmean(score < threshold for score in file.good) for file in files)
    return Rates(threshold, caught, blocked, (caught + 100 - blocked) / 2)


def recommend(files: Sequence[Scored], *, max_blocked: float) -> Rates | None:
    """The most accurate threshold within `max_blocked` percent, if any beats chance.

    Of several equally good ones it is the middle one, which leaves a margin on both sides.
    """
    measured = [rates(files, step / 100) for step in range(1, 101)]
    allowed = [each for each in measured if round(each.falsely_blocked, 6) <= max_blocked]
    top = max((round(each.balanced_accuracy, 6) for each in allowed), default=0)
    best = [each for each in allowed if round(each.balanced_accuracy, 6) == top]
    return best[(len(best) - 1) // 2] if top > 50 else None
