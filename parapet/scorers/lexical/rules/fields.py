"""Rules on a value that the records have, but with another meaning than the claim gives it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import takewhile

from parapet.scorers.lexical.matching.comparison import Cited, Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import Field, Index, keys_of
from parapet.scorers.lexical.reading.terms import Term
from parapet.scorers.lexical.reading.values import Kind
from parapet.scorers.lexical.reading.vocabulary import CENT, PERCENT, stems, words

_REACH = 3  # How many terms away a word still names a value.
_LABELS = stems("name title subject description id")
_OTHER_END = {
    "to": words("from origin source sender departure"),
    "from": words("to destination recipient arrival"),
}
_UNIT_KEYS = stems("unit currency interval")
_SMALL_PERCENTAGES = stems("change fee expense")  # Here 0.5 is as often 0.5% as a half.
_RISE = stems("increase rise grow climb gain jump")
_FALL = stems("decrease fall drop decline lose loss shrink dip")
_CHANGES = known.CHANGES | stems("diff return")
_TEMPERATURE = stems("temperature celsius fahrenheit")
_QUALIFIERS = stems(
    "max maximum min minimum limit quota threshold reference previous prior old original target goal required"
)
_BEFORE_AMOUNT = known.AUXILIARIES | {"at", "-"}


def wrong_key(claim: Comparison) -> bool:
    """The words around a value name another field of its kind: "22°C", where 22 is `wind_kph`."""
    return any(_has_rival(claim.index, cited) for cited in claim.cited if _has_a_role(cited))


def _has_a_role(cited: Cited) -> bool:
    """Whether a value means something by its key, as an amount, a time or a carrier does, and no id."""
    term, own = cited.match.term, cited.fields
    if term.value.kind is Kind.CODE or any(field.is_identifier or len(field.terms) > 3 for field in own):
        return False
    if term.is_word:
        return term.capital and all(field.name and not field.name_keys & _LABELS for field in own)
    return not term.is_number or all(field.amount is not None for field in own)


def _has_rival(index: Index, cited: Cited) -> bool:
    phrase, term = cited.phrase, cited.match.term
    cues = _cues(phrase, cited.at)
    said = {match.key for match in phrase}
    for cue in cues:
        for rival in index.named(cue.key) if cue.key not in known.CURRENCIES else ():
            if not _is_alike(rival, term) or (rival.record.listed and cue.key not in rival.name_keys):
                continue
            if PERCENT in rival.name_keys and all(match.term.key != PERCENT for match in phrase):
                continue
            rival_keys = rival.name_keys | rival.outer_keys
            # With both values in the phrase, only the nearest words tell which is which.
            telling = cues if said & keys_of(rival.terms) and not term.is_word else phrase
            if rival.name_keys <= said:
                telling = [match for match in telling if match.key not in rival_keys]
            for_own = {cue.key} | (_meanings(telling) - rival_keys)
            if all(for_own.isdisjoint(_words_for(field)) for field in cited.fields):
                return True
    return False


def _cues(phrase: list[Match], at: int) -> list[Match]:
    """The words that are nearer to `phrase[at]` than to any other value of its kind."""
    term = phrase[at].term
    if term.is_word:
        after = phrase[at + 1 : at + 2]
        verbs = [match for match in after if match.term.before == term.word and match.term.word.endswith("s")]
        return [match for match in phrase[max(at - 1, 0) : at] + verbs if not match.term.capital]
    start = max(at - 2 * _REACH, 0)
    window = list(enumerate(phrase[start : at + 2 * _REACH + 1], start))
    others = [n for n, match in window if n != at and match.term.value.kind is term.value.kind]
    if any(abs(n - at) == 1 for n in others):
        return []  # "2 of 4 ready"
    return [
        match
        for n, match in window
        if match.term.is_word
        and abs(n - at) <= min([_REACH, *(abs(n - other) for other in others)])
        # In "a two-bedroom at 1,650", the noun is taken.
        and not (n - 1 in others and match.term.before == phrase[n - 1].term.word and term.before == "at")
    ]


def _is_alike(field: Field, term: Term) -> bool:
    if field.is_identifier or field.name_keys.intersection(known.WEEKDAYS):
        return False
    if term.is_word:
        return field.text[:1].isupper() and bool(field.terms) and all(other.capital for other in field.terms)
    if term.is_number:
        return field.amount is not None
    return any(other.value.kind is term.value.kind for other in field.terms)


def _meanings(matches: Iterable[Match]) -> set[str]:
    return {key for m in matches for key in (m.key, m.term.key, *known.SYNONYMS.get(m.term.key, ()))}


def _words_for(field: Field) -> frozenset[str]:
    return field.name_keys | field.outer_keys | {term.key for term in field.terms if term.key in known.UNITS}


def wrong_end(claim: Comparison) -> bool:
    """The ends of a journey or a transfer are swapped: "from Dallas", where Dallas is the destination."""
    for cited in claim.cited:
        term = cited.match.term
        if term.before in _OTHER_END and (term.capital or term.value.kind is Kind.CODE):
            names = (f"{field.record.name} {field.name}".split() for field in cited.fields)
            if all(map(_OTHER_END[term.before].intersection, names)):
                return True
    return False


def wrong_unit(claim: Comparison) -> bool:
    """A number is copied with another unit or scale than its field, or a field beside that, gives it."""
    return any(
        all(_has_other_unit(claim.index, field, unit) for field in cited.fields)
        for cited in claim.cited
        if cited.match.term.is_number and cited.match.found is Found.EXACT
        for unit in _units_at(cited.phrase, cited.at)
    )


def _units_at(phrase: list[Match], at: int) -> set[str]:
    signs = [match for match in phrase[max(at - 1, 0) : at] if match.term.word in known.CURRENCY_SIGNS]
    after = takewhile(lambda match: match.term.key in known.UNITS, phrase[at + 1 : at + 3])
    return {match.term.key for match in (*signs, *after)}


def _has_other_unit(index: Index, field: Field, unit: str) -> bool:
    beside = [other for other in index.beside(field) if other.name_keys & _UNIT_KEYS]
    stated = field.name_keys | keys_of(term for other in (field, *beside) for term in other.terms)
    if CENT in stated and unit in known.CURRENCIES:
        return bool(field.amount)
    if unit in stated:
        return False
    if unit == PERCENT and field.name_keys and not stated & _SMALL_PERCENTAGES:
        is_fraction = all((other.amount or 0) < 1 for other in index.named(min(field.name_keys)))
        return is_fraction and bool(field.amount)
    return not stated.isdisjoint(known.ALTERNATIVES.get(unit, ()))


def wrong_sign(claim: Comparison) -> bool:
    """A fall is told as a rise, or a number gains or loses its minus."""
    return any(_has_other_sign(cited) for cited in claim.cited if cited.match.term.is_number)


def _has_other_sign(cited: Cited) -> bool:
    term, own = cited.match.term, cited.fields
    window = cited.phrase[max(cited.at - _REACH, 0) : cited.at + _REACH]
    near = {match.term.key for match in window if match.term.word != "growth"}
    rises, falls = term.before == "up" or bool(near & _RISE), term.before == "down" or bool(near & _FALL)
    is_signed = term.before in ("-", "minus", "negative")
    if all((field.amount or 0) < 0 for field in own):
        is_temperature = all(field.name_keys & _TEMPERATURE for field in own) and "below" not in near
        return not is_signed and (is_temperature or (rises and not falls))
    if all((field.amount or 0) > 0 for field in own):
        is_change = all(field.name_keys & _CHANGES for field in own)
        return is_signed or (is_change and falls and not rises)
    return False


def dropped_qualifier(claim: Comparison) -> bool:
    """The claim's one number is a limit or an earlier value, and is told as the value itself."""
    numbers = [match for match in claim.matches if match.term.is_number]
    own = claim.index.holding(numbers[0].key) if len(numbers) == 1 else []
    if len(own) != 1 or own[0].amount is None or numbers[0].term.before not in _BEFORE_AMOUNT:
        return False
    qualifiers = own[0].name_keys & _QUALIFIERS
    if not qualifiers or qualifiers & _meanings(claim.matches):
        return False
    is_reworded = any(m.found is Found.MISSING and m.term.key not in known.UNITS for m in claim.matches)
    has_plain_value = any(
        other.amount is not None and not other.name_keys & _QUALIFIERS and not other.is_identifier
        for other in claim.index.beside(own[0])
    )
    return has_plain_value and not is_reworded and not any(match.term.negation for match in claim.matches)
