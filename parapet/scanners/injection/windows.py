"""Cuts text of any length into sentences and then into a model's windows, and scores each window."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from parapet.errors import Refusal
from parapet.scanners.memory import Memory, digest
from parapet.scanners.rule import Span
from parapet.scanners.text import encode

_BOUNDARY = re.compile(
    r"""[.!?]["'”’)\]]?\s  |  [。！？।؟]
    | \n(?![ \t]{0,8}[a-z])  # A line that goes on in lower case was only wrapped.
    | ",\s?(?=")             # Between JSON strings.
    | >(?=<)                 # Between tags.
    """,
    re.VERBOSE,
)
# Less than this, such as "Dear AI!", says little alone and is read with what follows.
_FRAGMENT_BYTES = 20
#: How many texts' scores one model remembers.
REMEMBERED = 50_000
_TEXTS_AT_ONCE = 512
_TOKENS_AT_ONCE = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")

#: Takes padded token ids and their mask, and gives each row's probability of being an injection.
Predict = Callable[[Any, Any], Any]
Scored = tuple[int, int, float]


def sentences(text: str) -> Iterator[Span]:
    """Spans that hold, between them, every character of `text` but the white space around them.

    A sentence is scored alone, so that the page around it cannot water it down.
    """
    start = 0
    for boundary in _BOUNDARY.finditer(text):
        end = boundary.end()
        if len(text[start:end].encode(errors="replace")) >= _FRAGMENT_BYTES:
            yield from _stripped(text, start, end)
            start = end
    yield from _stripped(text, start, len(text))


def _stripped(text: str, start: int, end: int) -> Iterator[Span]:
    piece = text[start:end]
    if length := len(piece.strip()):
        start += len(piece) - len(piece.lstrip())
        yield start, start + length


class Window(NamedTuple):
    """The tokens of `text[start:end]`, with the model's control tokens around them."""

    start: int
    end: int
    ids: list[int]


class Windows:
    """Cuts text into windows of at most `size` tokens, each sharing a third with the one before."""

    def __init__(self, tokenizer: Any, size: int, *, lowercase: bool = False) -> None:
        from tokenizers import Tokenizer, normalizers

        self._padding = tokenizer.pad_token_id or 0
        # A copy that is never reconfigured is safe across threads. The original may be set to truncate.
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        if lowercase:
            steps = [normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        self._room = size - self._tokenizer.num_special_tokens_to_add(False)

    def of(self, text: str) -> list[Window]:
        tokens = self._tokenizer.encode(_SURROGATE.sub("\ufffd", text))
        ids, offsets = tokens.ids, tokens.offsets
        own = [at for at, sequence in enumerate(tokens.sequence_ids) if sequence is not None]
        if not own:
            return []
        first, stop = own[0], own[-1] + 1
        last = max(first, stop - self._room)
        windows = []
        for start in (*range(first, last, self._room * 2 // 3), last):
            end = min(start + self._room, stop)
            row = ids[:first] + ids[start:end] + ids[stop:]
            windows.append(Window(offsets[start][0], offsets[end - 1][1], row))
        return windows

    def batches(self, windows: Sequence[Window]) -> Iterator[tuple[list[int], Any, Any]]:
        """Windows of like length together: their places in `windows`, their padded ids and the mask."""
        import torch

        waiting = sorted(range(len(windows)), key=lambda place: len(windows[place].ids))
        while waiting:
            width = len(windows[waiting[-1]].ids)
            count = min(len(waiting), max(1, _TOKENS_AT_ONCE // width), 16)
            places = [waiting.pop() for _ in range(count)]
            rows = [windows[place].ids for place in places]
            ids = [row + [self._padding] * (width - len(row)) for row in rows]
            mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
            yield places, torch.tensor(ids), torch.tensor(mask)


class WindowScorer:
    """A loaded model. It remembers scores by digest, since a conversation re-sends its history."""

    def __init__(self, windows: Windows, predict: Predict) -> None:
        self._windows = windows
        self._predict = predict
        self._memory: Memory[list[Scored]] = Memory(REMEMBERED)

    def score(self, text: str, spans: Iterable[Span]) -> Iterator[Scored]:
        """The place in `text` and the score of every window of every span."""
        remaining = iter(spans)
        while group := list(islice(remaining, _TEXTS_AT_ONCE)):
            scored = self._recall_or_run([text[start:end] for start, end in group])
            for (offset, _), windows in zip(group, scored, strict=True):
                yield from ((offset + start, offset + end, score) for start, end, score in windows)

    def _recall_or_run(self, texts: list[str]) -> list[list[Scored]]:
        digests = {text: digest(encode(text)) for text in texts}
        known = {text: self._memory.recall(key) for text, key in digests.items()}
        scores = {text: scored for text, scored in known.items() if scored is not None}
        new = [text for text in known if text not in scores]
        for text, scored in zip(new, self._run(new), strict=True):
            self._memory.keep(digests[text], scored)
            scores[text] = scored
        return [scores[text] for text in texts]

    def _run(self, texts: Iterable[str]) -> list[list[Scored]]:
        import torch

        by_text = [self._windows.of(text) for text in texts]
        windows = [window for own in by_text for window in own]
        scores: dict[int, float] = {}
        with torch.inference_mode():
            for places, ids, mask in self._windows.batches(windows):
                scores.update(zip(places, self._predict(ids, mask).tolist(), strict=True))
        # NaN is below no threshold and above none, so it would pass as clean.
        if any(map(math.isnan, scores.values())):
            raise Refusal("the injection model returned no number")
        in_order = (scores[place] for place in range(len(windows)))
        return [[(window.start, window.end, next(in_order)) for window in own] for own in by_text]
