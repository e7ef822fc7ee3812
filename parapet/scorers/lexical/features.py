"""Measure how far a claim strays from the sources. No measure counts the words of the answer or its claims."""

from __future__ import annotations

import math
import re
from functools import cached_property
from itertools import groupby, pairwise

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
_GIVEN_AWAY = known.words("free complimentary unlimited")
_SPARE = known.stems("available remaining left")
_DEFINITE = known.words("the your this these its their our my")
_INTRODUCING = known.words("a an by of with for in on at from")
_SLIGHT = 0.15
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
        if self._missing_share > 0.55 and sum(self._absent[match] for match in self._specific) >= 1.8:
            return True
        if self.from_records:
            return any(self._has_rival(match) or self._gives_away(at) for at, match in enumerate(self._matches))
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
            "nothing_found": not any(match.key and weight > 0.5 for match, weight in self._weights.items()),
            "missing_from_brief_source": self._missing_share * brevity,
            "reordered_from_brief_source": 0 if self._index.fields else new_pairs * brevity,
            "missing_adverse_word": any(match.term.key in _ADVERSE and weight > _SLIGHT for match, weight in self._absent.items()),
            "added_negation": denies and not any(t.negation for p in self._ranked[:5] for t in p.terms),
            "flipped_negation": self._wording.flips_negation(1),
            "added_contrast": not self._index.fields and bool(_CONTRAST.search(self._claim) and not _CONTRAST.search(closest)),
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
            "missing_things": math.log1p(sum(map(self._is_new_thing, range(len(self._matches))))),
            "missing_words": math.log1p(sum(self._absent[match] for match in self._specific)),
            "missing_compound": any(b.term.before == a.term.word and {a, b} <= self._specific for a, b in neighbours),
            "unfounded_phrase": self._unfounded_phrase(),
            "added_to_list": any(self._extends_list(one, other) for one, other in pairwise(self._matches)),
            "in_place_of_value": any(new in self._specific and self._omits_value(new, key) for new, key in neighbours),
            "missing_reason": any(match.term.word in reason for match in self._specific),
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
            return _SLIGHT
        if term.key in known.COMMON or term.value.implies:  # Or half of two overlapping pairs of characters.
            return 0.5
        if self.from_records and not is_name(term) and self._describes(at):
            return 0.5
        return 0.8 if term.word.endswith(("ly", "ing", "ed")) else 1

    def _is_new_thing(self, at: int) -> bool:
        """Whether a missing word brings in something new. After "the" or "your" it is known, and a verb only links."""
        match = self._matches[at]
        if match not in self._specific or match.term.before in _DEFINITE or match.term.word.endswith(("ed", "ing", "ly")):
            return False
        ends_phrase = all(other.term.phrase != match.term.phrase for other in self._matches[at + 1 : at + 2])
        return ends_phrase or match.term.before in _INTRODUCING

    def _unfounded_phrase(self) -> float:
        """The most that one phrase says without a word from the sources."""
        phrases = [list(group) for _, group in groupby(self._matches, key=lambda match: match.term.phrase)]
        unfounded = (p for p in phrases if all(m in self._absent or self._weights[m] < 0.5 for m in p))
        return min(max((sum(self._absent.get(match, 0) for match in phrase) for phrase in unfounded), default=0), 3)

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

    def _gives_away(self, at: int) -> bool:
        """Whether something is called free or unlimited, and the sources have no such word and no zero."""
        match = self._matches[at]
        if match.term.word not in _GIVEN_AWAY or match.found is Found.EXACT or "0" in self._index.by_value:
            return False
        before, after = self._matches[max(at - 1, 0) : at], self._matches[at + 1 : at + 2]
        fields = [field for other in before + after for field in self._index.by_name.get(other.key, ())[:1]]
        if match.term.before in known.AUXILIARIES and not any(field.amount for field in fields):
            return False
        is_spare = match.term.word == "free" and match.key in _SPARE
        return not is_spare and match.term.negation is not Negation.IN_SCOPE and all(m.term.before != "up" for m in after)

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
        return any(key in stated and key not in self._index.denied and (key not in self._said or match.term.before in _IN_A_LIST) for key in rivals)


def _is_absent(match: Match) -> bool:
    return match.found is Found.MISSING or (match.found is Found.OPPOSITE and not match.term.negated)


def _is_loose(term: Term) -> bool:
    """A small count in words, or a conversion in brackets, is often the writer's own."""
    return (term.word.isalpha() and term.value.amount <= 10) or term.before == "("
