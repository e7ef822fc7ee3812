"""Check that a claim gives each value the meaning that its key has in the sources."""

from __future__ import annotations

from itertools import groupby, takewhile

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.arithmetic import is_identifier
from parapet.scorers.lexical.index import CANDIDATES, Field, Index, keys_of
from parapet.scorers.lexical.matching import Found, Match, Matcher
from parapet.scorers.lexical.terms import Term
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.vocabulary import stem, stems, words

_REACH = 3  # How many terms away a word still names a value.
_PERCENT, _CENT = stem("percent"), stem("cent")
_SMALL_PERCENTAGES = stems("change fee expense")  # Here 0.5 is as often 0.5% as a half.
_QUALIFIERS = stems(
    "max maximum min minimum limit quota threshold reference previous prior old original target goal required"
)
_UNIT_KEYS = stems("unit currency interval")
_LABELS = stems("name title subject description id")
_ENDS = {
    "from": words("from origin source sender departure"),
    "to": words("to destination recipient arrival"),
}
_RISE = stems("increase rise grow climb gain jump")
_FALL = stems("decrease fall drop decline lose loss shrink dip")
_CHANGES = stems("change growth delta diff return")
_TEMPERATURE = stems("temperature celsius fahrenheit")


def misnamed(matcher: Matcher, matches: list[Match]) -> bool:
    """Whether a value stands under another's key, or with the wrong unit, scale or sign."""
    index = matcher.index
    for _, group in groupby(matches, key=lambda match: match.term.phrase):
        phrase = list(group)
        for at, match in enumerate(phrase):
            own = index.by_value.get(match.key, [])
            if not own or len(own) > CANDIDATES or match.key in index.in_prose or match.negated:
                continue
            if (
                _wrong_end(match.term, own)
                or _wrong_sign(phrase, at, own)
                or _wrong_unit(index, phrase, at, own)
            ):
                return True
            if _has_rival(index, phrase, at, own) and not matcher.arithmetic.is_count(
                [m.term for m in phrase[at : at + 3]]
            ):
                return True
    return _drops_qualifier(index, matches)


def _drops_qualifier(index: Index, matches: list[Match]) -> bool:
    """Whether a claim's one number is a limit or an earlier value, and is told as the value itself."""
    numbers = [match for match in matches if match.term.value.kind is Kind.NUMBER]
    own = index.by_value.get(numbers[0].key, [])[:CANDIDATES] if len(numbers) == 1 else []
    if (
        len(own) != 1
        or numbers[0].term.before not in known.AUXILIARIES | {"at", "-"}
        or own[0].amount is None
    ):
        return False
    (field,) = own
    is_reworded = any(m.found is Found.MISSING and m.term.key not in known.UNITS for m in matches)
    said = {key for match in matches for key in (match.key, *_meanings(match.term))}
    has_sibling = any(
        other.amount is not None and not other.name_keys & _QUALIFIERS and not is_identifier(other)
        for other in index.by_record[field.record][:CANDIDATES]
    )
    is_dropped = bool(field.name_keys & _QUALIFIERS) and said.isdisjoint(field.name_keys & _QUALIFIERS)
    return is_dropped and has_sibling and not is_reworded and not any(m.term.negation for m in matches)


def _meanings(term: Term) -> set[str]:
    return {term.key, *known.SYNONYMS.get(term.key, ())}


def _has_rival(index: Index, phrase: list[Match], at: int, own: list[Field]) -> bool:
    """Whether the words around a value name another field of its kind, and not its own."""
    term = phrase[at].term
    if term.is_word and (
        not term.capital or any(field.name_keys & _LABELS or not field.name for field in own)
    ):
        return False
    if (
        term.value.kind is Kind.CODE
        or any(map(is_identifier, own))
        or any(len(field.terms) > 3 for field in own)
    ):
        return False
    if term.value.kind is Kind.NUMBER and any(field.amount is None for field in own):
        return False
    cues = _cues(phrase, at)
    said = {match.key for match in phrase}
    for cue in cues:
        for rival in index.by_name.get(cue.key, ())[:CANDIDATES] if cue.key not in known.CURRENCIES else ():
            if not _is_alike(rival, term) or (rival.record.listed and cue.key not in rival.name_keys):
                continue
            if _PERCENT in rival.name_keys and all(match.term.key != _PERCENT for match in phrase):
                continue
            rival_keys = rival.name_keys | rival.outer_keys
            # With both values in the phrase, only the nearest words tell which is which.
            telling = cues if said & keys_of(rival.terms) and not term.is_word else phrase
            if rival.name_keys <= said:
                telling = [match for match in telling if match.key not in rival_keys]
            words_for_own = {key for match in telling for key in (match.key, *_meanings(match.term))}
            if all(_is_told_apart(field, cue.key, words_for_own - rival_keys) for field in own):
                return True
    return False


def _is_alike(field: Field, term: Term) -> bool:
    if is_identifier(field) or field.name_keys.intersection(known.WEEKDAYS):
        return False
    if term.is_word:
        return field.text[:1].isupper() and bool(field.terms) and all(other.capital for other in field.terms)
    if term.value.kind is Kind.NUMBER:
        return field.amount is not None
    return any(other.value.kind is term.value.kind for other in field.terms)


def _is_told_apart(field: Field, cue: str, other_words: set[str]) -> bool:
    keys = field.name_keys | field.outer_keys | {term.key for term in field.terms if term.key in known.UNITS}
    return cue not in keys and keys.isdisjoint(other_words)


def _cues(phrase: list[Match], at: int) -> list[Match]:
    """The words that are nearer to `phrase[at]` than to any other value of its kind."""
    term = phrase[at].term
    if term.is_word:
        verbs = [
            m for m in phrase[at + 1 : at + 2] if m.term.before == term.word and m.term.word.endswith("s")
        ]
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


def _wrong_end(term: Term, own: list[Field]) -> bool:
    """ "From Dallas", where Dallas is the destination."""
    if term.before not in _ENDS or not (term.capital or term.value.kind is Kind.CODE):
        return False
    other_end = _ENDS["to" if term.before == "from" else "from"]
    return all(other_end.intersection(f"{field.record.name} {field.name}".split()) for field in own)


def _wrong_unit(index: Index, phrase: list[Match], at: int, own: list[Field]) -> bool:
    """Whether a number is copied with another unit than its field, or a field beside that, gives it."""
    if phrase[at].term.value.kind is not Kind.NUMBER or phrase[at].found is not Found.EXACT:
        return False
    units = {match.term.key for match in phrase[max(at - 1, 0) : at] if match.term.word in "$€£¥₹"}
    units.update(
        match.term.key for match in takewhile(lambda m: m.term.key in known.UNITS, phrase[at + 1 : at + 3])
    )

    def differs(field: Field, unit: str) -> bool:
        beside = [
            other for other in index.by_record[field.record][:CANDIDATES] if other.name_keys & _UNIT_KEYS
        ]
        stated = field.name_keys | keys_of(term for other in (field, *beside) for term in other.terms)
        if _CENT in stated and unit in known.CURRENCIES:
            return bool(field.amount)
        if unit == _PERCENT and unit not in stated and field.name_keys and not stated & _SMALL_PERCENTAGES:
            column = [other.amount or 0 for other in index.by_name[min(field.name_keys)][:CANDIDATES]]
            return bool(field.amount) and max(column) < 1
        return unit not in stated and not stated.isdisjoint(known.ALTERNATIVES.get(unit, ()))

    return any(all(differs(field, unit) for field in own) for unit in units)


def _wrong_sign(phrase: list[Match], at: int, own: list[Field]) -> bool:
    term, amounts = phrase[at].term, [field.amount for field in own]
    if term.value.kind is not Kind.NUMBER or None in amounts:
        return False
    near = {
        match.term.key for match in phrase[max(at - _REACH, 0) : at + _REACH] if match.term.word != "growth"
    }
    rises, falls = term.before == "up" or bool(near & _RISE), term.before == "down" or bool(near & _FALL)
    is_signed = term.before in ("-", "minus", "negative")
    if all(amount and amount < 0 for amount in amounts):
        is_temperature = all(field.name_keys & _TEMPERATURE for field in own) and stem("below") not in near
        return not is_signed and (is_temperature or (rises and not falls))
    is_change = all(field.name_keys & _CHANGES for field in own)
    return all(amount and amount > 0 for amount in amounts) and (
        is_signed or (is_change and falls and not rises)
    )
