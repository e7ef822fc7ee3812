"""What the judges share: the parts in which an answer is read, and the question put to a language model."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable

from parapet.scorers.claims import split_sentences

_ASIDE = re.compile(r"[:;,] but |[:;] |[—()\[\]]| [-–] ")
_MARKUP = re.compile(r"[<\[](?=[^\s\d])|[\ud800-\udfff]")


def parts_of(answer: str, windows: Callable[[str], Iterable[str]]) -> list[str]:
    """The answer in `windows` that fit the judge, then each sentence, then each side of a colon or aside.

    A violation in any part counts. So a sentence that addresses the judge, or any amount of polite
    padding, cannot talk away a violation in another sentence.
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
