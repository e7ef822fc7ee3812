"""Pick, from sources of any length, the passages that a model should read beside one claim."""

from __future__ import annotations

from parapet.scorers.lexical import Evidence

_CANDIDATES = 8


def premise_for(claim: str, evidence: Evidence, chars: int) -> str:
    """The passages that best cover `claim`, in their order: the best one, and more up to `chars`."""
    passages = evidence.passages
    ranked = evidence.rank(claim, _CANDIDATES)
    chosen = ranked[:1]
    # A claim often joins facts from several places, so look next for the words that are still uncovered.
    while True:
        read = " ".join(passages[at] for at in chosen).casefold()
        uncovered = " ".join(word for word in claim.split() if _stem(word) not in read)
        further = evidence.rank(uncovered, 2) if uncovered else []
        further = [
            at for at in further if any(_stem(w) in passages[at].casefold() for w in uncovered.split())
        ]
        room = chars - len(read)
        fitting = [at for at in (*further, *ranked) if at not in chosen and len(passages[at]) < room]
        if not fitting:
            return " ".join(passages[at] for at in sorted(chosen))
        chosen.append(fitting[0])


def _stem(word: str) -> str:
    return word.strip(".,;:!?\"'()").casefold()[:5]
