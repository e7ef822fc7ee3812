"""Measure how far a claim strays from the sources. Each measure is 0 for a copy, and grows with doubt."""

from __future__ import annotations

import math
import re
from itertools import groupby, pairwise

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.comparison import IN_A_LIST, PLAIN, SLIGHT, Comparison
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.terms import Negation
from parapet.scorers.lexical.wording import is_name

_PERSONAL = re.compile(r"(?i)(?<!war )\b(?:i|my|me)\b(?! (?:also )?(?:found|see|can|checked))")
_CONTRAST = re.compile(r"(?i)\b(?:but|only|however|(?:al)?though)\b")
_CAUSE = re.compile(r"(?i)\b(?:because|due to|caused by|thanks to|owing to|as a result of|after)\b")
_ADVERSE = known.stems("""
    fail reject decline refuse deny hinder worsen limited poor inferior irrelevant ineffective ignore exclude
    disagree dismiss narrow mediocre useless insignificant worse cancel
""")
_DEFINITE = known.words("the your this these its their our my")
_INTRODUCING = known.words("a an by of with for in on at from")


def measure(text: str, claim: Comparison) -> dict[str, float]:
    run = longest_run = 0.0
    for match in claim.matches:
        run = run + claim.absent[match] if match in claim.absent else 0
        longest_run = max(longest_run, run)
    return {
        "missing_share": claim.missing_share,
        "missing_run": min(longest_run, 5) / 2,
        "missing_name": any(is_name(match.term) for match in claim.specific),
        **(_against_records(text, claim) if claim.from_records else _against_prose(text, claim)),
    }


def _against_prose(text: str, claim: Comparison) -> dict[str, float]:
    matches, index = claim.matches, claim.index
    closest = " ".join(passage.text for passage in claim.ranked[:2])

    def adds(pattern: re.Pattern[str]) -> bool:
        return bool(pattern.search(text) and not pattern.search(closest))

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
        "missing_adverse_word": any(m.term.key in _ADVERSE and w > SLIGHT for m, w in claim.absent.items()),
        "added_negation": denies and not any(term.negation for p in claim.ranked[:5] for term in p.terms),
        "flipped_negation": claim.wording.flips_negation(1),
        "added_contrast": is_plain_text and adds(_CONTRAST),
        "opposite_word": claim.wording.swaps(known.OPPOSITES),
        "displaced_value": claim.wording.displaces(names=False),
        "displaced_name": claim.wording.displaces(names=True),
        "personal": not reports_action and adds(_PERSONAL),
    }


def _against_records(text: str, claim: Comparison) -> dict[str, float]:
    pairs = list(pairwise(claim.matches))
    cause = _CAUSE.search(text)
    reason = text[cause.end() :].lower() if cause else ""
    phrases = [list(group) for _, group in groupby(claim.matches, key=lambda match: match.term.phrase)]
    things = sum(
        _is_new_thing(match, phrase) for phrase in phrases for match in phrase if match in claim.specific
    )
    unfounded = [p for p in phrases if all(m in claim.absent or claim.weights[m] < PLAIN for m in p)]
    heaviest = max((sum(claim.absent.get(match, 0) for match in phrase) for phrase in unfounded), default=0)
    return {
        "missing_things": math.log1p(things),
        "missing_words": math.log1p(sum(claim.specific.values())),
        "unfounded_phrase": min(heaviest, 3),
        "added_to_list": any(_extends_list(claim, one, other) for one, other in pairs),
        "in_place_of_value": any(
            _replaces_value(claim, a, b) or _replaces_value(claim, b, a) for a, b in pairs
        ),
        "missing_reason": any(match.term.word in reason for match in claim.specific),
    }


def _is_new_thing(match: Match, phrase: list[Match]) -> bool:
    """What follows "the" or "your" is taken as known, and a verb only links what is."""
    if match.term.before in _DEFINITE or match.term.word.endswith(("ed", "ing", "ly")):
        return False
    return match is phrase[-1] or match.term.before in _INTRODUCING


def _extends_list(claim: Comparison, one: Match, other: Match) -> bool:
    if other.term.before not in IN_A_LIST:
        return False
    if other in claim.specific:
        return one not in claim.absent and one.term.is_word and other.term.clause == one.term.clause
    return one in claim.specific and other.key in claim.index.by_value and other.term.is_word


def _replaces_value(claim: Comparison, new: Match, name: Match) -> bool:
    """Whether `name` names a field, and the claim has `new` beside it and none of the field's values."""
    if new not in claim.specific or new.term.phrase != name.term.phrase:
        return False
    fields = [field for field in claim.index.by_name.get(name.key, ())[:8] if name.key in field.name_keys]
    holds_words = bool(fields) and all(field.terms and field.terms[0].is_word for field in fields)
    return holds_words and claim.said.isdisjoint(term.key for field in fields for term in field.terms)
