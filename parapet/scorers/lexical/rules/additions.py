"""Rules on what a claim brings in, or changes, that no source has."""

from __future__ import annotations

from parapet.scorers.lexical.matching.comparison import IN_A_LIST, Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.terms import Negation, Term

_NEAR_COPY = 1.5  # The most weight that a near copy has outside its passage.
_INVENTED_SHARE, _INVENTED_WEIGHT = 0.55, 1.8
_BEFORE_NAME = known.words("with by via to from at in for and is was")
_GIVEN_AWAY = known.words("free complimentary unlimited")
_SERVICES = known.stems("shipping delivery return cancellation parking breakfast wifi installation upgrade")
_SPARE = known.stems("available remaining left")


def new_value(claim: Comparison) -> bool:
    """A number, date, time or code that no source has."""
    values = [match.term for match in claim.absent if not match.term.is_word]
    return bool(values) and (claim.from_records or not all(map(_is_loose, values)))


def _is_loose(term: Term) -> bool:
    """A small count in words, or a conversion in brackets, is often the writer's own."""
    return (term.word.isalpha() and term.value.amount <= 10) or term.before == "("


def mostly_new(claim: Comparison) -> bool:
    """Most of the claim's weight is missing. Against records, it is enough that no word at all is found.

    The weights fail such claims too. As a contradiction, one also holds against the model of `nli`.
    """
    if claim.missing_share > _INVENTED_SHARE and sum(claim.specific.values()) >= _INVENTED_WEIGHT:
        return True
    return claim.from_records and bool(claim.specific) and len(claim.absent) == len(claim.matches)


def new_name(claim: Comparison) -> bool:
    """A name that no record has stands where a value would: "with FedEx", "Dr. Kim"."""
    for at, match in enumerate(claim.matches) if claim.from_records else ():
        if match in claim.specific and match.term.is_name:
            last = claim.matches[max(at - 1, 0)]
            ends_name = last.term.capital and match.term.before == last.term.word
            if match.term.before in _BEFORE_NAME or (ends_name and last.key in claim.index.by_value):
                return True
    return False


def given_away(claim: Comparison) -> bool:
    """Something is called free or unlimited, and the sources have no such word and no zero."""
    places = [
        at for at, m in enumerate(claim.matches) if m.term.word in _GIVEN_AWAY and m.found is not Found.EXACT
    ]
    if not places or "0" in claim.index.by_value or not (claim.from_records or _is_near_copy(claim)):
        return False
    return any(_means_no_charge(claim, at) for at in places)


def _means_no_charge(claim: Comparison, at: int) -> bool:
    """As opposed to "the room is free" or "free up some space"."""
    match = claim.matches[at]
    before, after = claim.matches[max(at - 1, 0) : at], claim.matches[at + 1 : at + 2]
    fields = [field for other in before + after for field in claim.index.named(other.key)[:1]]
    has_no_price = claim.from_records and not any(field.amount for field in fields)
    is_service = any(other.term.key in _SERVICES for other in before)
    is_vacant = has_no_price and not is_service and match.term.before in known.AUXILIARIES
    is_verb = any(other.term.before == "up" for other in after)
    return not (match.key in _SPARE or is_vacant or is_verb or match.term.negation is Negation.IN_SCOPE)


def rival_word(claim: Comparison) -> bool:
    """The records hold a word that rules out one of the claim's, such as euro for dollar."""
    unstated = [m for m in claim.matches if m.found is not Found.EXACT and not m.term.negated]
    if not (claim.from_records and unstated):
        return False
    said = {match.key for match in claim.matches if match.found is not Found.OPPOSITE}
    return any(
        rival not in said or match.term.before in IN_A_LIST
        for match in unstated
        for rival in _stated_rivals(claim, match)
    )


def _stated_rivals(claim: Comparison, match: Match) -> list[str]:
    term, index = match.term, claim.index
    is_rate = term.key in known.PERIODS and term.before in ("per", "a", "every", "each")
    if term.key in known.UNITS and term.key not in known.CURRENCIES and not is_rate:
        return []  # The amount may have been converted.
    rivals = known.ALTERNATIVES.get(term.key, ())
    if match.found is Found.OPPOSITE:
        rivals += known.OPPOSITES.get(term.key, ())
    stated = index.postings if term.key in known.UNITS else index.by_value
    return [key for key in rivals if key in stated and key not in index.denied]


def altered_copy(claim: Comparison) -> bool:
    """A near copy of one sentence, with a negation, an opposite, a unit or a number changed."""
    if claim.from_records or not _is_near_copy(claim):
        return False
    wording = claim.wording
    return (
        wording.flips_negation(2)
        or wording.swaps(known.OPPOSITES)
        or wording.swaps(known.ALTERNATIVES)
        or wording.displaces(names=False)
    )


def _is_near_copy(claim: Comparison) -> bool:
    closest = claim.ranked[0].keys if claim.ranked else set()
    return sum(weight for match, weight in claim.weights.items() if match.key not in closest) <= _NEAR_COPY
