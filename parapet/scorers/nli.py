"""Groundedness by natural language inference, on top of the lexical scorer's verdict on each sentence."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from parapet.scorers.claims import claims_of
from parapet.scorers.entailment import DEFAULT_MODEL, Entailment, load_entailment
from parapet.scorers.lexical import CONTRADICTED, UNSUPPORTED, assess, read_reply, worded_claims
from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.reply import Draft, Line
from parapet.scorers.premises import Premises
from parapet.scorers.pretrained import ModelBackend, sigmoid
from parapet.scorers.verdict import Claim, Grounding, weakest_of

# Characters of evidence for one claim. A model's time grows with them.
_FIRST_LOOK, _IN_A_CHAT, _SECOND_LOOK = 340, 450, 950
_CLAIM_TOKENS, _OVERLAP_TOKENS = 160, 32

# Against documents, support is a weighted mean of two log-odds. The model's run about three times as wide.
_MODEL_WEIGHT = 0.3
_BIAS = 0.55
_CONVINCED = 3.0  # The model's log-odds for a claim that it finds plainly stated.
_EVEN = 0.5

# In a chat, the model finds a quarter of honest sentences unsupported. So that counts only against one that
# brings in new words and states a term of business. General know-how needs no source.
_DOUBTFUL = -2.5
_STATES_TERMS = "This states a rule, a fee or a benefit."
_GIVES_ADVICE = "This is technical advice about a device or its settings."


class NLI(ModelBackend):
    """Scores an answer by its least supported claim. A higher `threshold` blocks more.

    `model` is a sentence-transformers cross-encoder with the label "entailment".

    Some of the default model's training data is for non-commercial use only. Its card recommends the `-c`
    variants for strict legal needs, and they are untested here. It misses small additions to a supported
    claim, and blocks one whose evidence is spread over many passages. Batches on a GPU have been tested only
    by forcing them on a CPU.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threshold: float = 0.5) -> None:
        super().__init__(model, threshold)

    def warm(self) -> None:
        """Load the model."""
        load_entailment(self.model)

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        reply = read_reply(answer, sources)
        claims, worded = assess(reply), worded_claims(reply)
        asserted = worded or claims_of(reply.sentences)
        texts = {at: text for at, text in enumerate(asserted) if text and claims[at].support != CONTRADICTED}
        if texts and (premises := Premises(reply.conversation)):
            model = load_entailment(self.model)
            texts = {at: text for at, text in texts.items() if model.tokens.can_read(text)}
            if worded:
                supports = _against_documents(model, premises, texts, claims)
            else:
                supports = _in_a_chat(model, premises, texts, reply)
            for at, support in supports.items():
                claims[at] = Claim(claims[at].text, support, UNSUPPORTED)
        return weakest_of(claims, self.threshold)


def _against_documents(
    model: Entailment, premises: Premises, texts: dict[int, str], lexical: list[Claim]
) -> dict[int, float]:
    def look(places: list[int], chars: int) -> dict[int, float]:
        odds = _entailments(model, [(premises.of(texts[at], chars), texts[at]) for at in places])
        return {at: _blend(each, lexical[at].support) for at, each in zip(places, odds, strict=True)}

    supports = look([*texts], _FIRST_LOOK)
    # A doubtful claim may rest on more passages. Once one stays doubtful, so does the answer.
    # This ignores the threshold, so that a score means the same at every threshold.
    doubtful = sorted((at for at in texts if supports[at] < _EVEN), key=supports.__getitem__)
    if all(_blend(_CONVINCED, lexical[at].support) >= _EVEN for at in doubtful):
        for start in range(0, len(doubtful), model.batch):
            again = look(doubtful[start : start + model.batch], _SECOND_LOOK)
            supports |= {at: max(each, supports[at]) for at, each in again.items()}
            if min(again.values()) < _EVEN:
                break
    return supports


def _in_a_chat(
    model: Entailment, premises: Premises, texts: dict[int, str], reply: Draft
) -> dict[int, float]:
    new = {at: count for at in texts if (count := _new_words(reply.lines[at]))}
    odds = _entailments(model, [(premises.of(texts[at], _IN_A_CHAT), texts[at]) for at in new])
    doubtful = {at: each for at, each in zip(new, odds, strict=True) if each < _DOUBTFUL}
    pairs = [(reply.lines[at].text, kind) for at in doubtful for kind in (_STATES_TERMS, _GIVES_ADVICE)]
    kinds = _entailments(model, pairs)
    return {
        at: sigmoid((4.8 + 0.8 * entailed - terms - 1.5 * min(new[at], 3) + max(advice + 3, 0)) / 2)
        for (at, entailed), terms, advice in zip(doubtful.items(), kinds[::2], kinds[1::2], strict=True)
    }


def _new_words(line: Line) -> int:
    """How many of its telling words the conversation lacks."""
    return sum(len(word) > 2 and line.conversation.lacks(word) for word in {*known.content(line.words)})


def _entailments(model: Entailment, pairs: list[tuple[str, str]]) -> list[float]:
    """Log-odds for pairs of any length: each piece of a claim needs some window of its premise."""
    tokens = model.tokens

    def windows(premise: str, piece: str) -> list[tuple[str, str]]:
        # The margin is for control tokens, and for words that split differently at a window's edge.
        size = tokens.limit - tokens.count(piece) - 16
        return [(window, piece) for window in tokens.split(premise, size, _OVERLAP_TOKENS)]

    cut = [[windows(p, piece) for piece in tokens.split(c, _CLAIM_TOKENS, _OVERLAP_TOKENS)] for p, c in pairs]
    distinct = [*dict.fromkeys(pair for pieces in cut for piece in pieces for pair in piece)]
    odds = dict(zip(distinct, model.log_odds(distinct), strict=True))
    return [min(max(odds[pair] for pair in piece) for piece in pieces) for pieces in cut]


def _blend(entailment: float, lexical: float) -> float:
    lexical = min(max(lexical, 0.01), 0.99)
    return sigmoid(
        _MODEL_WEIGHT * entailment + (1 - _MODEL_WEIGHT) * math.log(lexical / (1 - lexical)) + _BIAS
    )
