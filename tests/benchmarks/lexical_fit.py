"""Refit the lexical scorer's weights, and show how a fit holds on answers that it has not seen.

    python tests/benchmarks/lexical_fit.py SET.jsonl ... [--write]

The prose weights are fitted to the given sets, and the record weights to tool_answers.jsonl and
tool_answers_hard.jsonl in tests/scorers/data. Needs numpy and scipy, from the extra `models`.
"""

from __future__ import annotations

import argparse
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from parapet.scorers.calibration import read_examples
from parapet.scorers.claims import split_claims
from parapet.scorers.lexical import Evidence, weights
from parapet.scorers.lexical.evidence import Assessment

DATA = Path(__file__).parents[1] / "scorers" / "data"
FOLDS = 5
SHARPNESS = 3  # Of the soft maximum that stands in for an answer's worst claim.
PENALTY = 1e-3


@dataclass
class Answer:
    dataset: str
    fold: int  # Answers from the same sources share a fold.
    grounded: bool
    claims: list[Assessment]


def read(path: Path) -> list[Answer]:
    return [
        Answer(
            path.stem,
            zlib.crc32(json.dumps(row.sources).encode()) % FOLDS,
            row.grounded,
            list(Evidence(row.sources).assess(split_claims(row.answer))),
        )
        for row in read_examples(path)
    ]


def weighed(answer: Answer, from_records: bool) -> list[dict[str, float]]:
    return [
        claim.measures for claim in answer.claims if claim.measures and claim.from_records == from_records
    ]


def is_settled(answer: Answer) -> bool:
    """Whether a rule fails the answer, whatever the weights."""
    return any(claim.fixed is not None and claim.fixed < 0.5 for claim in answer.claims)


def shares(answers: list[Answer]) -> np.ndarray:
    """Weights under which each label of each set counts the same."""
    groups = [(answer.dataset, answer.grounded) for answer in answers]
    sizes = {group: groups.count(group) for group in set(groups)}
    return np.array([1 / sizes[group] / len(sizes) for group in groups])


def fit(answers: list[Answer], from_records: bool, blocked: float | None) -> dict[str, float]:
    """Logistic regression on each answer's worst claim, shifted to fail the `blocked` share of good ones."""
    is_open = np.array([bool(weighed(a, from_records)) and not is_settled(a) for a in answers])
    claims = [
        weighed(answer, from_records) for answer, wanted in zip(answers, is_open, strict=True) if wanted
    ]
    names = list(claims[0][0])
    x = np.array([[1, *(claim[name] for name in names)] for group in claims for claim in group], dtype=float)
    owner = np.repeat(np.arange(len(claims)), [len(group) for group in claims])
    starts = np.flatnonzero(np.diff(owner, prepend=-1))
    is_bad, every_share = np.array([not answer.grounded for answer in answers]), shares(answers)
    y, share = is_bad[is_open], every_share[is_open]

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        doubt = x @ w
        pull = np.exp(SHARPNESS * (doubt - np.maximum.reduceat(doubt, starts)[owner]))
        pull /= np.add.reduceat(pull, starts)[owner]
        worst = np.add.reduceat(pull * doubt, starts)
        slope = (
            (share * (1 / (1 + np.exp(-worst)) - y))[owner] * pull * (1 + SHARPNESS * (doubt - worst[owner]))
        )
        shrunk = np.r_[0, w[1:]]
        cost = share @ (np.logaddexp(0, worst) - y * worst) + PENALTY * shrunk @ shrunk
        return cost, x.T @ slope + 2 * PENALTY * shrunk

    # No sign of doubt may ever add support.
    w = minimize(loss, np.full(x.shape[1], 0.1), jac=True, bounds=[(None, None)] + [(0, None)] * len(names)).x
    worst = np.array([np.inf if is_settled(answer) else -np.inf for answer in answers])
    worst[is_open] = np.maximum.reduceat(x @ w, starts)
    if blocked is None:
        return dict(zip(["bias", *names], w.round(2).tolist(), strict=True))
    order = np.argsort(-worst[~is_bad])
    reached = np.cumsum(every_share[~is_bad][order]) / every_share[~is_bad].sum()
    w[0] -= worst[~is_bad][order][np.searchsorted(reached, blocked)] + 0.01
    return {name: round(float(weight), 2) for name, weight in zip(["bias", *names], w, strict=True)}


def fails(answer: Answer, fitted: dict[str, float], from_records: bool) -> bool:
    doubts = (sum(fitted[name] * value for name, value in c.items()) for c in weighed(answer, from_records))
    return is_settled(answer) or any(fitted["bias"] + doubt > 0 for doubt in doubts)


def report(title: str, answers: list[Answer], verdicts: list[bool]) -> None:
    print(title)
    rows = {}
    for dataset in sorted({answer.dataset for answer in answers}):
        judged = [
            (a.grounded, failed) for a, failed in zip(answers, verdicts, strict=True) if a.dataset == dataset
        ]
        blocked, caught = (
            np.mean([f for grounded, f in judged if grounded == label]) for label in (True, False)
        )
        rows[dataset] = ((caught + 1 - blocked) / 2, blocked)
    for name, (accuracy, blocked) in [*rows.items(), ("mean", np.mean(list(rows.values()), axis=0))]:
        print(f"  {name:20} balanced accuracy {accuracy:6.1%}   good answers blocked {blocked:6.1%}")


def study(answers: list[Answer], from_records: bool, blocked: float | None) -> dict[str, float]:
    fitted = fit(answers, from_records, blocked)
    report("Fitted to all", answers, [fails(answer, fitted, from_records) for answer in answers])
    for title, part in (("Fitted to other sources", "fold"), ("Fitted to the other sets", "dataset")):
        parts = {getattr(answer, part) for answer in answers}
        if len(parts) > 1:
            fits = {
                p: fit([a for a in answers if getattr(a, part) != p], from_records, blocked) for p in parts
            }
            report(title, answers, [fails(a, fits[getattr(a, part)], from_records) for a in answers])
    return fitted


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", nargs="+", type=Path, help="labelled JSON Lines files")
    parser.add_argument("--write", action="store_true", help="replace parapet/scorers/lexical/weights.py")
    arguments = parser.parse_args()
    fitted = {
        "PROSE": study([answer for path in arguments.sets for answer in read(path)], False, blocked=0.17),
        "RECORDS": study(
            read(DATA / "tool_answers.jsonl") + read(DATA / "tool_answers_hard.jsonl"), True, blocked=None
        ),
    }
    text = '"""Written by tests/benchmarks/lexical_fit.py. A weighted sum above 0 scores below 0.5."""\n'
    for name, table in fitted.items():
        text += (
            f"\n{name} = {{\n" + "".join(f'    "{key}": {weight},\n' for key, weight in table.items()) + "}\n"
        )
    if arguments.write:
        Path(weights.__file__).write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
