"""Measure how far a claim strays from the sources. No measure counts the words of the answer or its claims."""

from __future__ import annotations

import math
import re
from functools import cached_property
from itertools import pairwise

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.flags import OFF, ON
from parapet.scorers.lexical.index import Index, Passage
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.terms import Negation, Term
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.wording import Wording, is_name

_FREE = known.UNITS | ON | OFF | known.DISCOURSE
_PERSONAL = re.compile(r"(?i)(?<!war )\b(?:i|my|me)\b(?! (?:also )?(?:found|see|can|checked|have|'ve|was))")
_CONTRAST = re.compile(r"(?i)\b(?:but|only|however|(?:al)?though)\b")
_CAUSE = re.compile(r"(?i)\b(?:because|due to|caused by|thanks to|owing to|as a result of|after)\b")
_ADVERSE = known.stems(
    "fail reject decline refuse deny hinder worsen limited poor inferior irrelevant ineffective ignore exclude "
    "disagree dismiss narrow mediocre useless insignificant worse cancel"
)
import os
INV=float(os.environ.get("INV",.55))
_IN_A_LIST = (",", "and", "or")


class Comparison:
    """One claim beside the passages that bear on it, best first."""

    def __init__(self, claim: str, matches: list[Match], ranked: list[Passage], index: Index, *, is_report: bool) -> None:
        self._claim, self._matches, self._index = claim, matches, index
        self._wording = Wording(matches, ranked, index)
        # The gate's note on a call is as terse as a record, and is reworded as freely.
        self.from_records = is_report or (not ranked[0].is_prose if ranked else bool(index.fields))
        self._weights = {match: self._weight(at) for at, match in enumerate(matches)}
        self._absent = {match: weight for match, weight in self._weights.items() if _is_absent(match)}
        self._specific = {match for match, weight in self._absent.items() if weight > 0.5 and match.term.is_word}
        self._said = {match.key for match in matches if match.found is not Found.OPPOSITE}
        self._ranked = ranked

    @property
    def is_contradicted(self) -> bool:
        """Whether one detail settles it: a value that no source has, or a near copy that says otherwise."""
        if any(not match.term.is_word and (self.from_records or not _is_loose(match.term)) for match in self._absent):
            return True
        if self._missing_share > INV and sum(self._absent[match] for match in self._specific) >= 1.8:
            return True
        if self.from_records:
            return False
        best = self._ranked[0].keys if self._ranked else set()
        differing = sum(weight for match, weight in self._weights.items() if match.key not in best)
        return differing <= 1.5 and (
            self._wording.flips_negation(2)
            or self._wording.swaps(known.OPPOSITES, 1)
            or self._wording.swaps(known.ALTERNATIVES, 1)
            or self._wording.displaces(names=False)
            or (any(is_name(match.term) for match in self._absent) and self._wording.displaces(names=True))
        )

    def measures(self) -> dict[str, float]:
        """Each is 0 for a copy of a source, and grows with doubt."""
        shared = {
            "missing_share": self._missing_share,
            "missing_run": min(self._longest_run(), 5) / 2,
            "missing_name": any(is_name(match.term) for match in self._specific),
            "nothing_found": not any(m.key and weight > 0.5 for m, weight in self._weights.items()),
        }
        return shared | (self._record_measures() if self.from_records else self._prose_measures())

    def _prose_measures(self) -> dict[str, float]:
        pairs = [(one.key, other.key) in self._index.neighbours for one, other in pairwise(self._matches)]
        new_pairs = pairs.count(False) / (len(pairs) + 1)
        # A short source has few words to share by chance, and leaves little to summarise.
        brevity = 1 / (1 + len(self._index.postings) / 40)
        closest = " ".join(passage.text for passage in self._ranked[:2])
        denies = any(m.term.negation is Negation.DIRECT and m.found is not Found.OPPOSITE for m in self._matches)
        return {
            "missing_from_brief_source": self._missing_share * brevity,
            "reordered_from_brief_source": 0 if self._index.fields else new_pairs * brevity,
            "missing_adverse_word": any(match.term.key in _ADVERSE for match in self._absent),
            "added_negation": denies and not any(t.negation for p in self._ranked[:5] for t in p.terms),
            "flipped_negation": self._wording.flips_negation(1),
            "added_contrast": bool(_CONTRAST.search(self._claim) and not _CONTRAST.search(closest)),
            "opposite_word": self._wording.swaps(known.OPPOSITES, 1),
            "displaced_value": self._wording.displaces(names=False),
            "displaced_name": self._wording.displaces(names=True),
            "personal": bool(_PERSONAL.search(self._claim) and not _PERSONAL.search(closest)),
        }

    def _record_measures(self) -> dict[str, float]:
        neighbours = [pair for one, other in pairwise(self._matches) for pair in ((one, other), (other, one))]
        cause = _CAUSE.search(self._claim)
        reason = self._claim[cause.end() :].lower() if cause else ""
        return {
            "missing_words": math.log1p(sum(self._absent[match] for match in self._specific)),
            "missing_first_word": self._matches[0] in self._specific and not self._matches[0].term.before,
            "missing_phrase": any(a in self._specific and b in self._specific for a, b in pairwise(self._matches)),
            "missing_last_word": self._matches[-1] in self._specific,
            "unfounded_promise": any(m.term.modal in ("will", "'ll", "should") for m in self._specific),
            "added_to_list": any(self._extends_list(one, other) for one, other in pairwise(self._matches)),
            "in_place_of_value": any(new in self._specific and self._omits_value(new, key) for new, key in neighbours),
            "rival_word": any(map(self._has_rival, self._matches)),
            "missing_reason": any(match.term.word in reason for match in self._specific),
            "missing_status": any(m.term.before in known.AUXILIARIES and not m.term.negated for m in self._specific),
        }

    @cached_property
    def _missing_share(self) -> float:
        return sum(self._absent.values()) / (sum(self._weights.values()) + 1)

    def _longest_run(self) -> float:
        run = longest = 0.0
        for match in self._matches:
            run = run + self._absent[match] if match in self._absent else 0
            longest = max(longest, run)
        return longest

    def _weight(self, at: int) -> float:
        """How much of a statement a term carries."""
        term = self._matches[at].term
        if not term.is_word:
            return 1
        if term.key in _FREE or term.key in self._index.topics:
            return 0.15
        if term.key in known.COMMON or term.value.implies:  # Or half of two overlapping pairs of characters.
            return 0.5
        if self.from_records and not is_name(term) and self._describes(at):
            return 0.5
        return 0.8 if term.word.endswith(("ly", "ing", "ed")) else 1

    def _describes(self, at: int) -> bool:
        """Whether a word labels a value, says what a number counts, or is denied: records leave those unsaid."""
        term = self._matches[at].term
        counted = any(m.term.value.kind is Kind.NUMBER for m in self._matches[max(at - 1, 0) : at])
        labels = any(m.term.before == ":" for m in self._matches[at + 1 : at + 2])
        return labels or (counted and term.before not in known.FUNCTION_WORDS | known.JOINERS) or term.negated

    def _extends_list(self, one: Match, other: Match) -> bool:
        if other.term.before not in _IN_A_LIST:
            return False
        if other in self._specific:
            return one not in self._absent and one.term.is_word and other.term.clause == one.term.clause
        return one in self._specific and other.key in self._index.by_value and other.term.is_word

    def _omits_value(self, new: Match, key: Match) -> bool:
        """Whether `key` names a field, and the claim has `new` beside it and none of the field's values."""
        fields = [field for field in self._index.by_name.get(key.key, ())[:8] if key.key in field.name_keys]
        return (
            bool(fields)
            and new.term.phrase == key.term.phrase
            and all(field.terms and field.terms[0].is_word for field in fields)
            and self._said.isdisjoint(term.key for field in fields for term in field.terms)
        )

    def _has_rival(self, match: Match) -> bool:
        """Whether the sources hold a word that rules this one out, such as euro for dollar."""
        if match.term.negated or match.found is Found.EXACT:
            return False
        stated = self._index.postings if match.term.key in known.UNITS else self._index.by_value
        rivals = known.ALTERNATIVES.get(match.term.key, ())
        rivals += known.OPPOSITES.get(match.term.key, ()) if match.found is Found.OPPOSITE else ()
        if match.term.key in known.PERIODS and match.term.before not in ("per", "a", "every", "each"):
            return False
        if match.term.key in known.UNITS - known.PERIODS - known.CURRENCIES:
            return False  # It may be a conversion.
        return any(key in stated and key not in self._index.denied and key not in self._said for key in rivals)


def _is_absent(match: Match) -> bool:
    return match.found is Found.MISSING or (match.found is Found.OPPOSITE and not match.term.negated)


def _is_loose(term: Term) -> bool:
    """A small count in words, or a conversion in brackets, is often the writer's own."""
    return (term.word.isalpha() and term.value.amount <= 10) or term.before == "("
