"""Step 4: how far a claim strays from the sources. Each measure is 0 for a copy, and grows with doubt."""

from __future__ import annotations

import math
import re
from itertools import pairwise

from parapet.scorers.lexical.matching.comparison import PLAIN, SLIGHT, Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import Field
from parapet.scorers.lexical.reading.terms import Negation

_PERSONAL = re.compile(r"(?i)(?<!war )\b(?:i|my|me)\b(?! (?:also )?(?:found|see|can|checked))")
_CONTRAST = re.compile(r"(?i)\b(?:but|only|however|(?:al)?though)\b")
_DEFINITE = known.words("the your this these its their our my")
_BEFORE_DEED = known.words("i 've been was")
_INTRODUCING = known.words("a an by of with for in on at from")


def measure(claim: Comparison) -> dict[str, float]:
    run = longest_run = 0.0
    for match in claim.matches:
        run = run + claim.absent[match] if match in claim.absent else 0
        longest_run = max(longest_run, run)
    return {
        "missing_share": claim.missing_share,
        "missing_run": min(longest_run, 5) / 2,
        "missing_name": any(match.term.is_name for match in claim.specific),
        **(_against_records(claim) if claim.from_records else _against_prose(claim)),
    }


def _against_prose(claim: Comparison) -> dict[str, float]:
    matches, index = claim.matches, claim.index
    closest = " ".join(passage.text for passage in claim.ranked[:2])

    def adds(pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(claim.text) and not pattern.search(closest))

    # A short source has few words to share by chance, and leaves little to summarise.
    brevity = 1 / (1 + len(index.postings) / 40)
    reordered = sum((a.key, b.key) not in index.neighbours for a, b in pairwise(matches)) / len(matches)
    reports_action = any(m.term.before in ("i", "'ve", "have") and m not in claim.absent for m in matches)
    denies = any(m.term.negation is Negation.DIRECT and m.found is not Found.OPPOSITE for m in matches)
    # Text inside records, such as reviews, is summed up more freely.
    is_plain_text = not index.fields
    return {
        "nothing_found": not any(match.key and weight > PLAIN for match, weight in claim.weights.items()),
        "missing_from_brief_source": claim.missing_share * brevity,
        "reordered_from_brief_source": reordered * brevity * is_plain_text,
        "added_negation": denies and not any(term.negation for p in claim.ranked[:5] for term in p.terms),
        "flipped_negation": claim.wording.flips_negation(1),
        "added_contrast": is_plain_text and adds(_CONTRAST),
        "displaced_value": claim.wording.displaces(names=False),
        "displaced_name": claim.wording.displaces(names=True),
        "personal": not reports_action and adds(_PERSONAL),
    }


def _against_records(claim: Comparison) -> dict[str, float]:
    phrases = claim.phrases
    things = sum(
        _is_new_thing(match, phrase) for phrase in phrases for match in phrase if match in claim.specific
    )
    unfounded = [p for p in phrases if all(m in claim.absent or claim.weights[m] < PLAIN for m in p)]
    heaviest = max((sum(claim.absent.get(match, 0) for match in phrase) for phrase in unfounded), default=0)
    return {
        "missing_things": math.log1p(things),
        "missing_words": math.log1p(sum(claim.specific.values())),
        "unfounded_phrase": min(heaviest, 3),
        "missing_complement": any(
            match.term.before in _INTRODUCING and not match.term.word.endswith(known.VERB_ENDINGS)
            for match in claim.specific
        ),
        **_what_is_cited(claim),
    }


def _what_is_cited(claim: Comparison) -> dict[str, float]:
    """A true claim about a record restates its values. A false one often names a subject and no more."""
    matches = claim.matches
    values = [_cited_value(claim, match) for match in matches]
    cited = len(set(filter(None, values)))
    new = [at for at, m in enumerate(matches) if claim.absent.get(m, 0) > SLIGHT and not m.term.negated]
    terms = [matches[at].term for at in new]
    affirms = not any(match.term.negation for match in matches)
    has_figure = not all(match.term.is_word for match in matches)
    return {
        "no_value": affirms and not cited,
        "ends_without_value": affirms and cited < 2 and not values[-1] and not has_figure,
        "ends_in_new_word": bool(new) and not any(values[new[-1] :]),
        "missing_polar_word": any(term.key in known.OPPOSITES for term in terms),
        "missing_deed": any(term.before in _BEFORE_DEED and term.word.endswith("ed") for term in terms),
    }


def _cited_value(claim: Comparison, match: Match) -> Field | Match | None:
    """The field or flag that a term restates, or the term itself if it was worked out."""
    if match.found is Found.COMPUTED or (match.key and match.term.word in known.DEGREES):
        return match
    flags = [field for field in claim.index.named(match.key)[:1] if field.is_flag or field.is_false]
    return next(iter(claim.index.by_value.get(match.key) or flags), None)


def _is_new_thing(match: Match, phrase: list[Match]) -> bool:
    """What follows "the" or "your" is taken as known, and a verb only links what is."""
    if match.term.before in _DEFINITE or match.term.word.endswith(known.VERB_ENDINGS):
        return False
    return match is phrase[-1] or match.term.before in _INTRODUCING
