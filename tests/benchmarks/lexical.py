"""Time the lexical scorer: per answer on labelled sets, beside parapetai-agent, and as its input grows.

    python tests/benchmarks/lexical.py [SET.jsonl ...] [--peer PYTHON]

PYTHON is an interpreter that has parapetai-agent installed. All times are CPU time.

The published sets are samples, and not the official test splits. Accuracy is the mean of the shares of good
answers passed and bad ones caught. `lexical_fit.py` gives the held-out figures.
"""

from __future__ import annotations

import argparse
import json
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from parapet.scorers.calibration import Example, Scored, rates, read_examples
from parapet.scorers.lexical import Lexical

PEER = """
import json, sys, time
from parapetai_agent.groundedness import score_groundedness
rows = json.load(sys.stdin)
start = time.process_time()
failed = [not score_groundedness(answer, "\\n".join(sources)).grounded for _, answer, sources, _ in rows]
print(json.dumps([failed, time.process_time() - start]))
"""
SIZES = (100_000, 1_000_000)


def filled(size: int, piece: Callable[[int], str], joiner: str = " ") -> str:
    pieces, length = [], 0
    while length < size:
        pieces.append(piece(len(pieces)))
        length += len(pieces[-1]) + len(joiner)
    return joiner.join(pieces)


def sentence(n: int) -> str:
    chance = random.Random(n)
    words = (
        "".join(random.Random(int(chance.paretovariate(0.3))).choices("abdeiklmnorstu", k=6))
        for _ in range(14)
    )
    return f"The {' '.join(words)} in {n}."


def order(n: int) -> str:
    status = ("shipped", "pending", "delivered")[n % 3]
    return json.dumps({"order": f"A-{n}", "status": status, "total": n * 1.25, "gift": n % 2 == 0})


def report_on(n: int) -> str:
    return f"Order A-{n} is a gift and has shipped, for a total of ${n * 1.3:.2f}."


def shapes(size: int) -> dict[str, tuple[str, str]]:
    """Answers with their source."""
    prose, records = filled(size, sentence), f"[{filled(size, order, ', ')}]"
    repeated = {
        f"both {piece!r} repeated": piece * (size // len(piece))
        for piece in ("a", "a ", "1,", "not ", '{"a":', "[", "|-", "a: b\n", "Hi, ", "I can't, and ", "漢")
    }
    repeated["both nested nulls"] = '{"result": null, "a":' * (size // 21) + "\nI found a desk."
    pairs = filled(size, lambda n: f"a: {n}", "\n")
    both = {"prose source and answer": prose, "JSON source and answer": records, "both 'a: N' lines": pairs}
    return {
        "prose source": (sentence(7), prose),
        "JSON source": (report_on(6), records),
        "JSON source, long answer": (filled(size, report_on), records),
        # An exact copy would pass without being read.
        **{name: (text, f".{text}") for name, text in (both | repeated).items()},
    }


def verdicts(rows: list[Example]) -> list[bool]:
    return [Lexical().score(row.answer, row.sources).failed for row in rows]


def show(name: str, rows: list[Example], failed: list[bool], seconds: float) -> None:
    scored = Scored(good=[], bad=[])
    for row, has_failed in zip(rows, failed, strict=True):
        (scored.good if row.grounded else scored.bad).append(0 if has_failed else 1)
    measured = rates([scored], 0.5)
    print(
        f"  {name:16} accuracy {measured.balanced_accuracy:5.1f}  blocked {measured.falsely_blocked:5.1f}%"
        f"  {seconds / len(rows) * 1e3:5.2f} ms"
    )


def show_scaling() -> None:
    small, large = map(shapes, SIZES)
    print(f"{'':34}{'100 KB':>8}{'1 MB':>9}")
    for name in small:
        seconds = []
        for answer, source in (small[name], large[name]):
            start = time.process_time()
            Lexical().score(answer, [source])
            seconds.append(time.process_time() - start)
        print(f"{name:34}{seconds[0]:7.2f}s {seconds[1]:7.2f}s  x{seconds[1] / seconds[0]:.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="*", type=Path, help="labelled JSON Lines; with none, scaling is timed")
    parser.add_argument("--peer", metavar="PYTHON")
    arguments = parser.parse_args()
    for path in arguments.sets:
        rows = read_examples(path)
        print(f"{path.stem}, {len(rows)} answers")
        start = time.process_time()
        failed = verdicts(rows)
        show("lexical", rows, failed, time.process_time() - start)
        if arguments.peer:
            output = subprocess.check_output([arguments.peer, "-c", PEER], input=json.dumps(rows), text=True)
            show("parapetai-agent", rows, *json.loads(output))
    if not arguments.sets:
        show_scaling()


if __name__ == "__main__":
    main()
