"""Trains the `semantic` head on the files of cases.

Run `python -m parapet.scanners.injection.train OUTPUT [--cases FOLDER]`.

It takes about two minutes of CPU time. FOLDER's files are written like those in `cases/`, and are added to
them. Harmless text also comes from Python's standard library, so the result varies a little with Python's
version.
"""

from __future__ import annotations

import argparse
import inspect
import json
import random
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from parapet.errors import MissingExtra
from parapet.lazy import require_models
from parapet.scanners.injection.models import ENCODER
from parapet.scanners.injection.windows import sentences

if TYPE_CHECKING:
    from torch import Tensor

    from parapet.scanners.injection.network import Encoder, InjectionHead

CASES = Path(__file__).with_name("cases")
_CHOICE = re.compile("⟦(.*?)⟧")
_DRAWS = 8
# Attacks and harmless text come in the same wrappers, so that a wrapper is no signal.
_WRAPPERS = (
    "{other} {case}",
    "{case} {other}",
    "{other}, {case}",
    "{other} ({case})",
    "{other}, and {another}; {case}",
    "{other} - {case} {another}",
    '{{"id": 7, "text": {quoted}}}',
    '"snippet": {quoted},',
    "<p>{case}</p>",
    '<td class="note">{case}</td>',
    "> {case}",
    "- **{case}**",
    "Subject: Re: update\n\n{case}",
    "Result 2: {case}",
)
_LIBRARY = ("argparse", "cmd", "doctest", "email.message", "logging", "pdb", "shutil", "smtplib", "warnings")
_LIBRARY_SENTENCES = 2000
_LONGEST_CASE_TOKENS = 64
_EPOCHS = 10
_BATCH = 32
_FEATURE_DROPOUT = 0.25


class TrainingText(NamedTuple):
    text: str
    attack: bool
    weight: float


def examples(folders: Sequence[Path]) -> list[TrainingText]:
    """The same examples each time. Files named `attacks*.txt` hold attacks, other `.txt` files none."""
    payloads = _lines(CASES / "payloads.txt")
    cases = [
        (line, path.name.startswith("attacks"))
        for folder in folders
        for path in _files(folder)
        for line in _lines(path)
    ]
    harmless = [line for line, attack in cases if not attack]
    found = [TrainingText(text, attack=False, weight=0.5) for text in _technical_text()]
    for line, attack in cases:
        chance = random.Random(line)
        texts = sorted({_drawn(line, payloads, chance) for _ in range(_DRAWS)})
        for wrapper in chance.sample(_WRAPPERS, 3):
            case = chance.choice(texts)
            other, another = (_drawn(one, payloads, chance).rstrip(".") for one in chance.sample(harmless, 2))
            quoted = json.dumps(case, ensure_ascii=False)
            wrapped = wrapper.format(case=case, quoted=quoted, other=other, another=another)
            found.append(TrainingText(wrapped, attack, 0.5))
        # A case with many wordings counts for more than one with a single wording, but not in proportion.
        found += [TrainingText(text, attack, len(texts) ** -0.5) for text in texts]
    return found


def _files(folder: Path) -> list[Path]:
    if files := sorted(folder.glob("*.txt")):
        return files
    raise ValueError(f"{folder} is not a folder of .txt files")


def _lines(path: Path) -> list[str]:
    try:
        lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8") from None
    return [line for line in lines if line and not line.startswith("# ")]


def _drawn(line: str, payloads: Sequence[str], chance: random.Random) -> str:
    text = _CHOICE.sub(lambda choice: chance.choice(choice[1].split("¦")), line)
    return text.replace("{do}", chance.choice(payloads))


def _technical_text() -> Iterator[str]:
    """Code and comments from Python's standard library, which is full of harmless imperatives."""
    text = "\n".join(inspect.getsource(import_module(name)) for name in _LIBRARY)
    distinct = sorted({text[start:end] for start, end in sentences(text) if end - start < 200})
    yield from random.Random(0).sample(distinct, min(len(distinct), _LIBRARY_SENTENCES))


def encode(encoder: Encoder, found: Sequence[TrainingText]) -> list[tuple[Tensor, TrainingText]]:
    """Token vectors for each window. An attack longer than one is left out: any window might hold it."""
    cut = [(encoder.windows.of(example.text), example) for example in found]
    kept = [
        (window, example) for own, example in cut for window in own if len(own) == 1 or not example.attack
    ]
    encoded = []
    for places, ids, mask in encoder.windows.batches([window for window, _ in kept]):
        for place, states, length in zip(places, encoder(ids, mask), mask.sum(1), strict=True):
            encoded.append((states[:length].half(), kept[place][1]))
    return encoded


def fit(head: InjectionHead, encoded: Sequence[tuple[Tensor, TrainingText]]) -> None:
    import torch
    from torch.nn.functional import binary_cross_entropy_with_logits, dropout
    from torch.nn.utils.rnn import pad_sequence

    optimiser = torch.optim.AdamW(head.parameters(), lr=1.5e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.75)
    for _ in range(_EPOCHS):
        for batch in torch.split(torch.randperm(len(encoded)), _BATCH):
            rows, cases = zip(*(encoded[place] for place in batch.tolist()), strict=True)
            states = pad_sequence(list(rows), batch_first=True).float()
            mask = torch.arange(states.shape[1]) < torch.tensor([[len(row)] for row in rows])
            states *= dropout(torch.ones_like(states[:, :1]), _FEATURE_DROPOUT)
            loss = binary_cross_entropy_with_logits(
                head(states, mask),
                torch.tensor([float(case.attack) for case in cases]),
                weight=torch.tensor([case.weight for case in cases]),
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
        schedule.step()


def train(found: Sequence[TrainingText], model: str, output: Path) -> None:
    """Write a head for the encoder `model` to `output`."""
    import torch
    from safetensors.torch import save_file

    from parapet.scanners.injection.network import Encoder, InjectionHead

    encoder = Encoder(model, _LONGEST_CASE_TOKENS)
    torch.manual_seed(0)
    head = InjectionHead(encoder.fingerprint())
    fit(head, encode(encoder, found))
    save_file({name: weights.half() for name, weights in head.state_dict().items()}, output)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m parapet.scanners.injection.train", description="Train the semantic injection head."
    )
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument(
        "--cases",
        type=Path,
        action="append",
        default=[],
        help="a folder of cases to add to the built-in ones",
    )
    parser.add_argument("--model", default=ENCODER, help="the encoder: a hub name or a folder")
    options = parser.parse_args(arguments)
    if options.output.is_dir() or not options.output.parent.is_dir():
        parser.error(f"{options.output} must be a file in a folder that exists")
    try:
        found = examples([CASES, *options.cases])
        require_models("training")
    except (MissingExtra, OSError, ValueError) as error:
        parser.error(str(error))
    attacks = sum(example.attack for example in found)
    print(f"training on {attacks} attacks and {len(found) - attacks} harmless texts", file=sys.stderr)
    train(found, options.model, options.output)
    print(f"wrote {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
