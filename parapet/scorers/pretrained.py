"""What the backends on pretrained models share: loading, and fitting text into a model's window."""

from __future__ import annotations

import math
import os
import re
import threading
import unicodedata
from collections.abc import Sequence
from typing import Any

from parapet.errors import Refusal
from parapet.lazy import require_models
from parapet.scorers.verdict import checked_threshold


class ModelBackend:
    """A scorer or judge that loads `model`, a hub name or a folder, on first need.

    A model serves one request at a time, so add processes for more throughput.
    """

    def __init__(self, model: str | os.PathLike[str], threshold: float) -> None:
        self.model = os.fspath(model)
        self.threshold = checked_threshold(threshold)

    def require(self) -> None:
        """Raise `MissingExtra` unless the libraries are installed."""
        require_models(type(self).__name__)


def load_fully(model_class: Any, name: str, **options: Any) -> Any:
    """A transformers model with all its weights. Missing ones would be random, and still give scores."""
    model, report = model_class.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True, **options
    )
    if missing := report["missing_keys"]:
        raise Refusal(f"the model {name!r} did not load fully: {min(missing)!r} is missing")
    return model


def best_device() -> str:
    """The device that sentence-transformers would choose: an accelerator if there is one."""
    from sentence_transformers.util import get_device_name

    return get_device_name()


def sigmoid(log_odds: float) -> float:
    """Log-odds as a probability. Refuses NaN, which would fall on the wrong side of some comparison."""
    if math.isnan(log_odds):
        raise Refusal("the model returned no number")
    return (1 + math.tanh(log_odds / 2)) / 2


class Tokens:
    """A tokenizer that is safe across threads, never truncates, and reads no control token in text."""

    def __init__(self, tokenizer: Any, limit: int) -> None:
        self.limit = limit
        self._tokenizer = tokenizer
        self._unknown = tokenizer.unk_token_id
        self._lock = threading.Lock()
        controls = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._control = re.compile("|".join(map(re.escape, sorted(controls))) or "(?!)")

    def plain(self, text: str) -> str:
        """`text` with each control token, such as `[SEP]`, spelt apart, and without invisible characters."""
        text = unicodedata.normalize("NFKC", text)
        text = "".join(c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf", "Cs"))
        return self._control.sub(lambda found: f"{found[0][0]} {found[0][1:-1]} {found[0][-1]}", text)

    def count(self, text: str) -> int:
        """How many tokens `text` takes."""
        return len(self._read(self.plain(text)).input_ids)

    def can_read(self, text: str) -> bool:
        """Whether the vocabulary has most letters of `text`. To a model, unknown ones are all alike."""
        text = self.plain(text)
        read = self._read(text)
        spans = zip(read.input_ids, read.offset_mapping, strict=True)
        unknown = "".join(text[start:end] for token, (start, end) in spans if token == self._unknown)
        return 4 * sum(map(str.isalpha, unknown)) <= sum(map(str.isalpha, text))

    def split(self, text: str, size: int, overlap: int = 0) -> list[str]:
        """All of `text` as pieces of about `size` tokens at most, each sharing `overlap` with the last."""
        text = self.plain(text)
        spans = self._read(text).offset_mapping
        if len(spans) <= size:
            return [text]
        # Pieces of equal length, so that the last is no fragment.
        pieces = math.ceil((len(spans) - overlap) / (size - overlap))
        cuts = [(len(spans) - overlap) * piece // pieces for piece in range(pieces + 1)]
        return [text[spans[cuts[at]][0] : spans[cuts[at + 1] + overlap - 1][1]] for at in range(pieces)]

    def encode(self, *texts: str, trusted: bool = False, **options: Any) -> Any:
        """A text or a pair as a model's input. Only `trusted` text may hold control tokens."""
        return self._encode(*(texts if trusted else map(self.plain, texts)), **options)

    def encode_pairs(self, pairs: Sequence[tuple[str, str]]) -> Any:
        """Several pairs as one padded input."""
        firsts, seconds = ([*map(self.plain, side)] for side in zip(*pairs, strict=True))
        return self._encode(firsts, seconds, padding=True)

    def _encode(self, *texts: str | list[str], **options: Any) -> Any:
        with self._lock:
            inputs = self._tokenizer(*texts, return_tensors="pt", verbose=False, **options)
        if inputs.input_ids.shape[1] > self.limit:
            raise Refusal(f"a text does not fit the model's window of {self.limit} tokens")
        return inputs

    def _read(self, text: str) -> Any:
        with self._lock:
            return self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
