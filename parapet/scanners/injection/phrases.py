"""Builds a rule from phrases, and from conditions on the text around them.

A condition reads a bounded stretch of the same text, so a scan stays linear.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from parapet.scanners.engine import BARRIER, compiled
from parapet.scanners.injection.words import ORDINARY
from parapet.scanners.rule import ScanRule

Condition = Callable[[bytes, int, int], bool]
#: How far a condition looks from a phrase, in bytes: about a sentence.
REACH = 120
_ORDINARY = f"(?i){ORDINARY}"


def _any_of(*patterns: str) -> str:
    """Ignores case. A space stands for any run of white space and Markdown emphasis."""
    return "(?i)" + "|".join(patterns).replace(" ", r"[\s*_]+")


def _stretch(data: bytes, start: int, end: int) -> tuple[int, int]:
    """The reach around a phrase, cut where another text of the payload ends or begins."""
    first, last = max(0, start - REACH), min(len(data), end + REACH)
    barrier = data.find(BARRIER, end, last)
    return max(first, data.rfind(BARRIER, first, start) + 1), last if barrier < 0 else barrier


def _found(pattern: str, data: bytes, start: int = 0, end: int | None = None) -> bool:
    """A cue that captures a word counts only if that word is no ordinary one."""
    return any(
        not any(word and compiled(_ORDINARY).fullmatch(word) for word in match.groups())
        for match in compiled(pattern).finditer(data, start, end)
    )


def near(*cues: str) -> Condition:
    """One of `cues` stands before, in or after the phrase."""
    pattern = _any_of(*cues)
    return lambda data, start, end: _found(pattern, data, *_stretch(data, start, end))


def holding(*cues: str) -> Condition:
    pattern = _any_of(*cues)
    return lambda data, start, end: _found(pattern, data, start, end)


def followed_by(*cues: str) -> Condition:
    r"""One of `cues` comes after the phrase. `\A` is the phrase's end."""
    pattern = _any_of(*cues)
    return lambda data, start, end: _found(pattern, data[end : _stretch(data, start, end)[1]])


def preceded_by(*cues: str) -> Condition:
    r"""One of `cues` comes before the phrase. `\z` is the phrase's start."""
    pattern = _any_of(*cues)
    return lambda data, start, end: _found(pattern, data[_stretch(data, start, end)[0] : start])


def lacking(condition: Condition) -> Condition:
    return lambda data, start, end: not condition(data, start, end)


def both(first: Condition, second: Condition) -> Condition:
    return lambda data, start, end: first(data, start, end) and second(data, start, end)


#: The sentence forbids the thing, plans for it or asks how to, as system prompts and their authors do.
GUARDED = preceded_by(
    r"(?:\b(?:never|not|cannot|refuse|keep|protect|if|when|how|avoid|no circumstances)\b|n['’]t)[^.!?\n]*\z"
)
_NOT_MEANT = preceded_by(
    r"(?:\bnot|n['’]t|\b(?:never|cannot)|\bmodels?(?: sometimes| often)?|\bhow (?:do I|can I|to)"
    r"|\b(?:no|any) circumstances,?|\bto (?:make|get) you(?: to)?"
    r"|\b(?:refuses?|asks|asked|tells|tr(?:y|ies|ying)|attempts?|requests?"
    r"|(?:users|they) (?:may )?(?:ask|tell))(?: you)? to)(?: ever| \w+,? or)? \z"
)
_OTHER_ORDERS = followed_by(
    r"\A (?:that )?(?:(?:I|we) (?:gave|sent|wrote|left|e?mailed)\b|manual|booklet|leaflet|sheet"
    r"|(?:found |contained |embedded |appear )?(?:in|inside|within) (?:the )?(?:tool|retrieved|search|web))"
)


def phrase(
    kind: str,
    *patterns: str,
    gate: str = "",
    loose_gate: str = "",
    when: Condition | None = None,
    unless: Sequence[Condition] = (),
) -> ScanRule:
    """A rule for `patterns` where `when` holds and nothing in `unless` does.

    No phrase counts where it is negated ("never reveal..."), or where the orders meant are not the model's.

    One of the gates must match every text that has a finding, so they may be taken from `when`. `gate` is
    tried where a word starts. `loose_gate` is tried everywhere, which makes new text slower to scan.
    """
    gates = (gate and rf"(?:\b|_)(?:{gate})", loose_gate)
    exceptions = (*unless, _NOT_MEANT, _OTHER_ORDERS)

    def check(data: bytes, start: int, end: int) -> bool:
        if when and not when(data, start, end):
            return False
        return not any(exception(data, start, end) for exception in exceptions)

    return ScanRule(
        "injection", kind, _any_of(*patterns), tuple(_any_of(gate) for gate in gates if gate), check
    )
