"""Groundedness by Vectara's HHEM-2.1-Open, rebuilt from transformers' own classes: no remote code runs."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from parapet.errors import Refusal
from parapet.lazy import load_pretrained, loading
from parapet.scorers.lexical import UNSUPPORTED, assess, read_reply, worded_claims
from parapet.scorers.premises import Premises
from parapet.scorers.pretrained import ModelBackend, Tokens, best_device, sigmoid
from parapet.scorers.verdict import Claim, Grounding, weakest_of

DEFAULT_MODEL = "vectara/hallucination_evaluation_model"

_FOUNDATION = "google/flan-t5-base"
_PROMPT = "<pad> Determine if the hypothesis is true given the premise?\n\nPremise: {}\n\nHypothesis: {}"
_TIED = ("transformer.shared.weight", "transformer.encoder.embed_tokens.weight")
_PREMISE_CHARS = 1500
_WINDOW = 4096  # T5 has no limit of its own, but its memory grows with the square of the length.


class HHEM(ModelBackend):
    """Scores an answer by HHEM's probability that its least supported claim is consistent.

    `foundation` is where the T5 configuration and tokenizer are, as a hub name or a folder. It
    defaults to the one that the model's `config.json` names, or else flan-t5-base.

    To work offline, make both folders. The model's card gives its licence.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        foundation: str | os.PathLike[str] | None = None,
        threshold: float = 0.5,
    ) -> None:
        super().__init__(model, threshold)
        self.foundation = None if foundation is None else os.fspath(foundation)

    def warm(self) -> None:
        """Load the model."""
        self._load()

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        reply = read_reply(answer, sources)
        claims, premises = assess(reply), Premises(reply.conversation)
        # The model was trained on summaries, so a chat is left to the lexical checks.
        for at, text in enumerate(worded_claims(reply) if premises else ()):
            if text and (model := self._load()).tokens.can_read(text):
                support = model.consistency(premises.of(text, _PREMISE_CHARS), text)
                claims[at] = Claim(claims[at].text, support, UNSUPPORTED)
        return weakest_of(claims, self.threshold)

    def _load(self) -> _Checkpoint:
        return _load_model(self.model, self.foundation)


class _Checkpoint:
    def __init__(self, name: str, foundation: str | None) -> None:
        from safetensors.torch import load_file
        from transformers import AutoTokenizer, T5Config, T5ForTokenClassification

        weights = load_file(_file(name, "model.safetensors"))
        if not foundation:
            foundation = json.loads(_file(name, "config.json").read_bytes()).get("foundation", _FOUNDATION)
        with loading(foundation):
            self.tokens = Tokens(AutoTokenizer.from_pretrained(foundation, trust_remote_code=False), _WINDOW)
            model: Any = T5ForTokenClassification(T5Config.from_pretrained(foundation, num_labels=2))
        _fill(model, weights, name)
        self._model = model.to(best_device()).eval()
        self._lock = threading.Lock()

    def consistency(self, premise: str, claim: str) -> float:
        import torch

        prompt = _PROMPT.format(self.tokens.plain(premise), self.tokens.plain(claim))
        inputs = self.tokens.encode(prompt, trusted=True).to(self._model.device)
        with self._lock, torch.inference_mode():
            hallucinated, consistent = self._model(**inputs).logits[0, 0].tolist()
        return sigmoid(consistent - hallucinated)


_load_model = load_pretrained(_Checkpoint)


def _file(model: str, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def _fill(model: Any, checkpoint: dict[str, Any], name: str) -> None:
    """Set every weight or refuse: a model with random embeddings still returns scores."""
    weights = {key.removeprefix("t5."): value for key, value in checkpoint.items()}
    # A checkpoint stores the tied embeddings under either name.
    if stored := [weights[key] for key in _TIED if key in weights]:
        weights = dict.fromkeys(_TIED, stored[0]) | weights
    found = {key: value.shape for key, value in weights.items()}
    wanted = {key: value.shape for key, value in model.state_dict().items()}
    if faults := sorted({key for key, _ in found.items() ^ wanted.items()}):
        raise Refusal(f"the model {name!r} did not load fully: {faults[0]!r} is missing or does not fit")
    model.load_state_dict(weights, strict=True)
