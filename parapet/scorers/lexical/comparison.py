"""A claim beside its evidence: which of its words are missing, and whether one of them settles the matter."""

from __future__ import annotations

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.flags import OFF, ON
from parapet.scorers.lexical.index import Index, Passage
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.ranking import DEGREE_WORDS
from parapet.scorers.lexical.terms import Negation, Term
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.wording import Wording, is_name

# How much of a statement a word carries.
SLIGHT, PLAIN, INFLECTED, FULL = 0.15, 0.5, 0.8, 1.0
_IN_A_LIST = (",", "and", "or")
_NEAR_COPY = 1.5  # The most weight that a near copy has outside its passage.
_INVENTED_SHARE, _INVENTED_WEIGHT = 0.55, 1.8
_SLIGHT_WORDS = known.UNITS | ON | OFF | known.DISCOURSE
_GIVEN_AWAY = known.words("free complimentary unlimited")
_SERVICES = known.stems("shipping delivery return cancellation parking breakfast wifi installation upgrade")
_BEFORE_NAME = known.words("with by via to from at in for and is was")
_SPARE = known.stems("available remaining left")


class Comparison:
    """`ranked` holds the passages that bear on the claim, best first."""

    def __init__(self, matches: list[Match], ranked: list[Passage], index: Index, *, is_report: bool) -> None:
        self.matches, self.ranked, self.index = matches, ranked, index
        self.wording = Wording(matches, ranked, index)
        # The gate's note on a call is as terse as a record, and is reworded as freely.
        self.from_records = is_report or (not ranked[0].is_prose if ranked else bool(index.fields))
        self.weights = {match: self._weight(at) for at, match in enumerate(matches)}
        self.absent = {match: weight for match, weight in self.weights.items() if _is_absent(match)}
        self.specific = {m: weight for m, weight in self.absent.items() if weight > PLAIN and m.term.is_word}
        self.missing_share = sum(self.absent.values()) / (sum(self.weights.values()) + 1)
        self.said = {match.key for match in matches if match.found is not Found.OPPOSITE}

    @property
    def is_contradicted(self) -> bool:
        """Whether the claim has a value that no source has, is mostly new, or changes a telling word."""
        values = [match.term for match in self.absent if not match.term.is_word]
        if values and (self.from_records or not all(map(_is_loose, values))):
            return True
        if self.missing_share > _INVENTED_SHARE and sum(self.specific.values()) >= _INVENTED_WEIGHT:
            return True
        gives_away = any(map(self._gives_away, range(len(self.matches))))
        if self.from_records:
            is_unrelated = bool(self.specific) and all(match in self.absent for match in self.matches)
            is_invented = any(map(self._is_new_name, range(len(self.matches))))
            return is_unrelated or is_invented or gives_away or any(map(self._has_rival, self.matches))
        closest = self.ranked[0].keys if self.ranked else set()
        differing = sum(weight for match, weight in self.weights.items() if match.key not in closest)
        return differing <= _NEAR_COPY and (
            gives_away
            or self.wording.flips_negation(2)
            or self.wording.swaps(known.OPPOSITES)
            or self.wording.swaps(known.ALTERNATIVES)
            or self.wording.displaces(names=False)
            or (any(is_name(match.term) for match in self.absent) and self.wording.displaces(names=True))
        )

    def _weight(self, at: int) -> float:
        term = self.matches[at].term
        if not term.is_word:
            return FULL
        if term.key in _SLIGHT_WORDS or term.key in self.index.topics:
            return SLIGHT
        if self.from_records and term.word in DEGREE_WORDS and self.index.tables:
            return SLIGHT  # `ranking` checks it.
        is_character_pair = bool(term.value.implies)
        if term.key in known.COMMON or is_character_pair:
            return PLAIN
        if self.from_records and not is_name(term) and self._goes_unsaid(at):
            return PLAIN
        return INFLECTED if term.word.endswith(("ly", "ing", "ed")) else FULL

    def _goes_unsaid(self, at: int) -> bool:
        """Whether a word labels a value, says what a number counts, or is denied. Records omit those."""
        term = self.matches[at].term
        follows_number = at > 0 and self.matches[at - 1].term.value.kind is Kind.NUMBER
        is_counted = follows_number and not (term.before in known.FUNCTION_WORDS or term.before in _IN_A_LIST)
        is_label = any(match.term.before == ":" for match in self.matches[at + 1 : at + 2])
        return is_label or is_counted or (term.negated and term.before != "non")

    def _is_new_name(self, at: int) -> bool:
        """Whether a name that no source has stands where a value would: "with FedEx", "Dr. Kim"."""
        match, last = self.matches[at], self.matches[max(at - 1, 0)]
        if match not in self.specific or not is_name(match.term):
            return False
        goes_on = (
            last.term.capital and match.term.before == last.term.word and last.key in self.index.by_value
        )
        return goes_on or match.term.before in _BEFORE_NAME

    def _gives_away(self, at: int) -> bool:
        """Whether something is called free or unlimited, and the sources have no such word and no zero."""
        match = self.matches[at]
        if match.term.word not in _GIVEN_AWAY or match.found is Found.EXACT or "0" in self.index.by_value:
            return False
        before, after = self.matches[max(at - 1, 0) : at], self.matches[at + 1 : at + 2]
        fields = [field for other in before + after for field in self.index.by_name.get(other.key, ())[:1]]
        has_no_price = self.from_records and not any(field.amount for field in fields)
        is_service = any(other.term.key in _SERVICES for other in before)
        means_vacant = match.key in _SPARE or (
            has_no_price and not is_service and match.term.before in known.AUXILIARIES
        )
        is_verb = any(other.term.before == "up" for other in after)
        return not (means_vacant or is_verb or match.term.negation is Negation.IN_SCOPE)

    def _has_rival(self, match: Match) -> bool:
        """Whether the sources hold a word that rules this one out, such as euro for dollar."""
        term = match.term
        is_rate = term.key in known.PERIODS and term.before in ("per", "a", "every", "each")
        may_be_converted = term.key in known.UNITS and term.key not in known.CURRENCIES and not is_rate
        if term.negated or match.found is Found.EXACT or may_be_converted:
            return False
        stated = self.index.postings if term.key in known.UNITS else self.index.by_value
        rivals = known.ALTERNATIVES.get(term.key, ())
        rivals += known.OPPOSITES.get(term.key, ()) if match.found is Found.OPPOSITE else ()
        return any(
            key not in self.said or term.before in _IN_A_LIST
            for key in rivals
            if key in stated and key not in self.index.denied
        )


def _is_absent(match: Match) -> bool:
    return match.found is Found.MISSING or (match.found is Found.OPPOSITE and not match.term.negated)


def _is_loose(term: Term) -> bool:
    """A small count in words, or a conversion in brackets, is often the writer's own."""
    return (term.word.isalpha() and term.value.amount <= 10) or term.before == "("
