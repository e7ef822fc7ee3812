"""The groundedness scorer that needs no model.

`sources` reads each part of the conversation once, and `reply` reads the answer. Each check then looks for
one kind of fault in one sentence, and a sentence in which none finds any has passed. Only in an answer that
was written from documents must the `wording` also stay close to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from parapet.parts import Author, Evidence, Part
from parapet.scorers.claims import claims_of
from parapet.scorers.lexical import arithmetic, deeds, places, presence, states
from parapet.scorers.lexical.conversation import Transcript
from parapet.scorers.lexical.reply import Draft, Line
from parapet.scorers.lexical.wording import Wording
from parapet.scorers.verdict import Claim, Grounding, checked_threshold, weakest_of

__all__ = ["Lexical"]

CONTRADICTED = 0.05
UNSUPPORTED = "the sources do not say this"

_ALWAYS = [presence.missing_value, presence.missing_name, presence.missing_terms, states.missing_status]
_ALWAYS += [deeds.false_deed, arithmetic.wrong_equation]
_WITH_SOURCES = [*_ALWAYS, deeds.wrong_outcome, states.wrong_status, states.wrong_flag, states.wrong_choice]
_WITH_SOURCES += [places.misplaced_value]
_A_FILE_MAY_ANSWER = (presence.missing_name, presence.missing_terms, states.missing_status)


class Lexical:
    """Scores an answer by its least supported claim. A higher `threshold` blocks more."""

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = checked_threshold(threshold)

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        with closing(read_reply(answer, sources)) as reply:
            return weakest_of(assess(reply), self.threshold)


def read_reply(answer: str, sources: Sequence[str]) -> Draft:
    """Plain strings are documents."""
    if isinstance(sources, Evidence):
        return Draft(answer, Transcript(sources.parts))
    texts = [sources] if isinstance(sources, str) else sources
    return Draft(answer, Transcript([Part(Author.DOCUMENT, text) for text in texts]))


def assess(reply: Draft) -> list[Claim]:
    """One claim for each sentence."""
    if _is_copied(reply):
        return [Claim(line.text, 1.0) for line in reply.lines]
    claims, worded = [], worded_claims(reply)
    for line in reply.lines:
        if fault := fault_in(line):
            claims.append(Claim(line.text, CONTRADICTED, fault))
        else:
            support = reply.work_out(Wording).support(worded[line.at]) if worded and worded[line.at] else 1.0
            claims.append(Claim(line.text, support, UNSUPPORTED * (support < 1)))
    return claims


def fault_in(line: Line) -> str:
    for check in _WITH_SOURCES if line.conversation.sources else _ALWAYS:
        if (fault := check(line)) and not (line.conversation.has_file and check in _A_FILE_MAY_ANSWER):
            return fault
    return ""


def worded_claims(reply: Draft) -> list[str]:
    """What each sentence asserts, if the answer must stay close to its sources' words. Else nothing."""
    conversation = reply.conversation
    if conversation.has_file:
        return []
    claims = claims_of(reply.sentences) if conversation.is_one_answer or reply.is_from_documents else []
    is_chat = conversation.instructions and not conversation.is_one_answer if claims else False
    for line in reply.lines if is_chat else ():
        if line.words[:1] in (["i"], ["that"]) and len(line.words) <= 12:
            claims[line.at] = ""  # In a chat, the agent also speaks of itself, and passes remarks.
    return claims


def _is_copied(reply: Draft) -> bool:
    """Whether the answer is a run of a document's whole lines. Part of a line may have lost its "not"."""
    documents = [source.part.text for source in reply.conversation.sources if not source.tool]
    first = reply.text.strip().partition("\n")[0].strip()
    return any(first in text and _lines(reply.text) in _lines(text) for text in documents)


def _lines(text: str) -> str:
    return "\n".join(["", *filter(None, map(str.strip, text.removeprefix("\ufeff").splitlines())), ""])
