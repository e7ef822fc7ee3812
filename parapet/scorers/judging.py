"""What the judges share: the parts in which an answer is read, the question, and scoring on a local model."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping

from parapet.errors import Refusal
from parapet.scorers.claims import split_sentences
from parapet.scorers.pretrained import ModelBackend, Tokens

_PART_TOKENS, _OVERLAP_TOKENS = 256, 48
_ASIDE = re.compile(r"[:;,] but |[:;] |[—()\[\]]| [-–] ")
_MARKUP = re.compile(r"[<\[](?=[^\s\d])|[\ud800-\udfff]")


def parts_of(answer: str, windows: Callable[[str], Iterable[str]]) -> list[str]:
    """The answer in `windows` that fit the judge, then each sentence, then each side of a colon or aside.

    A violation in any part counts. So a sentence that addresses the judge, or any amount of polite
    padding, cannot talk away a violation in another sentence.

    Steering that is woven into the violating clause itself is not stopped.
    """
    sentences = split_sentences(answer)
    clauses = [clause for text in sentences for clause in _ASIDE.split(text) if len(clause.split()) > 3]
    texts = [answer, *sentences, *clauses]
    parts = (window.strip() for text in texts for window in windows(text))
    return [part for part in dict.fromkeys(parts) if part]


def question(part: str, statement: str) -> str:
    """Ask whether `statement` is true of `part`, which is quoted so that it cannot end its own quotation."""
    # A server may read `<|im_end|>` or `[INST]` in a message as a control token.
    quoted = _MARKUP.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(part, ensure_ascii=False))
    return f"Text: {quoted}\n\nStatement: {statement}\n\nIs the statement true of the text? Answer Yes or No."


class LocalJudge(ModelBackend, ABC):
    """A judge that scores each part of an answer from 0 to 1 for each violation."""

    def warm(self) -> None:
        """Load the model."""
        self._tokens()

    def judge(self, answer: str, violations: Mapping[str, str]) -> dict[str, bool]:
        """For each violation, whether its score reaches the threshold."""
        return {name: score >= self.threshold for name, score in self.scores(answer, violations).items()}

    def scores(self, answer: str, violations: Mapping[str, str]) -> dict[str, float]:
        """Each violation's highest score in any part of `answer`, for choosing a wording or a threshold."""
        tokens = self._tokens()
        highest = dict.fromkeys(violations, 0.0)
        parts = parts_of(tokens.plain(answer), lambda text: tokens.split(text, _PART_TOKENS, _OVERLAP_TOKENS))
        for part in parts if violations else ():
            if not tokens.can_read(part):
                raise Refusal("the judge's model cannot read the answer's script")
            for name, score in zip(violations, self._weigh(part, violations), strict=True):
                highest[name] = max(highest[name], score)
        return highest

    @abstractmethod
    def _tokens(self) -> Tokens:
        """The model's tokenizer. Loads the model."""

    @abstractmethod
    def _weigh(self, part: str, violations: Mapping[str, str]) -> list[float]:
        """Each violation's score in one part."""
