"""Rules on a yes where the records say no, or the reverse."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.matching.mentions import Mention
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.reading.outcomes import empty_searches
from parapet.scorers.lexical.reading.terms import Negation, Term
from parapet.scorers.lexical.reading.vocabulary import OFF, ON, stems

_FILLERS = known.DISCOURSE | stems("good access business service")
_SUPPLY = stems("available stock")
_COUNTING = stems("left remaining count number num")
_HEAD = re.compile(r"(?:ready|eligible|due|\w{3,}ed)(?= (?:for|by|to|at)\b)")  # Of `ready_for_pickup`.
_NO_CHARGE = stems("free waived 0")

# The words that a claim must use to speak of a field: {"wifi"} for `wifi_enabled`.
_Name = frozenset[str]


def denied_list(claim: Comparison) -> bool:
    """A phrase ends in "no recalls", and the sources list some."""
    for phrase, _ in claim.assertions if not claim.mentions else ():
        last = phrase[-1]
        fields = claim.index.named(last.key) if last.term.before == "no" else []
        if fields and all(field.record.listed and field.outer_keys == {last.key} for field in fields):
            return True
    return False


def flipped_value(claim: Comparison) -> bool:
    """The claim denies a field's value ("not shipped"), or affirms one that the field denies ("unpaid")."""
    if claim.index.derived(empty_searches):
        return False
    return any(_flips(claim.index, match, about) for phrase, about in claim.assertions for match in phrase)


def _flips(index: Index, match: Match, about: list[Mention]) -> bool:
    term, holders = match.term, index.holding(match.key)
    if not holders or match.key in index.in_prose:
        return False
    if term.negation is Negation.DIRECT and term.is_word and match.found is Found.EXACT:
        return any(len(f.terms) == 1 and not f.terms[0].negated and _is_about(f, about) for f in holders)
    stated = [other for field in holders for other in field.terms if other.key == term.key]
    is_denied = bool(stated) and all(t.word == f"un{term.word}" or t.before == "not" for t in stated)
    return is_denied and term.is_affirmed


def _is_about(field: Field, about: list[Mention]) -> bool:
    """Whether `field` is outside any table, or in the one row that the claim names."""
    named = [mention for mention in about if field.column not in mention.columns]
    return not field.rows or any(
        mention.rows.get(table) == {row} for mention in named for table, row in field.rows.items()
    )


def wrong_flag(claim: Comparison) -> bool:
    """The claim affirms a field that is false, null or zero, or denies one that is set."""
    return any(_has_wrong_flag(claim.index, phrase, about) for phrase, about in claim.assertions)


def _has_wrong_flag(index: Index, phrase: list[Match], about: list[Mention]) -> bool:
    names, said = index.derived(_Names), _keys_said(phrase)
    # "All are in stock" is wrong if any row is not. Otherwise a claim may mean whichever row fits.
    needed = any if phrase[0].term.of_all and not about else all
    for name in names.longest_within(said):
        for fields in names.fields_about(name, about):
            denies = _denies(phrase, [said[key] for key in fields[0].name_keys | name if key in said])
            if denies is None or (not denies and all(_is_noun(said[key].term, fields[0]) for key in name)):
                continue
            if needed(_opposes(index, field, name, phrase, denies=denies) for field in fields):
                return True
    return False


def _keys_said(phrase: list[Match]) -> dict[str, Match]:
    """Each key that the phrase may speak of, by its own word, a synonym or an opposite."""
    said: dict[str, Match] = {}
    for match in phrase:
        term = match.term
        if match.found is not Found.EXACT and term.key not in known.COMMON:
            for key in known.SYNONYMS.get(term.key, ()):
                said.setdefault(key, match)
        said[match.key] = match
        if term.before in known.AUXILIARIES:
            for key in known.OPPOSITES.get(term.key, ()):
                said.setdefault(key, Match(term, Found.OPPOSITE, key))
    return said


def _denies(phrase: list[Match], naming: list[Match]) -> bool | None:
    """Whether the phrase denies the field that `naming` names. None where its wording leaves that open."""
    if any(match.term.negation is Negation.UNCLEAR for match in naming):
        return None
    if any(match.found is Found.OPPOSITE for match in naming):
        return not any(match.term.negated for match in naming)
    rest = [match.term for match in phrase if all(match.term is not named.term for named in naming)]
    negation = max(match.term.negation for match in naming)
    if negation is Negation.SUBJECT:
        # "Parking is not cheap" does not deny the parking.
        denied = next((term.key for term in rest if term.negation > Negation.SUBJECT), None)
        if denied and not any(denied in keys for keys in (known.COMMON, ON, OFF)):
            return None
    is_off = any(term.key in OFF or (term.key in ON and term.word.startswith("un")) for term in rest)
    return bool(negation) != is_off


def _is_noun(term: Term, field: Field) -> bool:
    """Whether a word only names a thing: "the lock" and "your refund" do not say `locked` or `refunded`."""
    state = field.name.rpartition(" ")[2]
    is_state = (state.endswith("ed") and term.key == known.stem(state)) or term.key in field.outer_keys
    return is_state and not term.word.endswith("ed") and term.before in ("the", "your", "")


def _opposes(index: Index, field: Field, name: _Name, phrase: list[Match], *, denies: bool) -> bool:
    if denies != field.is_inverted:
        is_denied_outright = any(match.term.before == "no" and match.key in name for match in phrase)
        if field.amount:
            says_none = any(match.term.word in ("nonstop", "direct") for match in phrase)
            return is_denied_outright or says_none or name <= _SUPPLY
        return not field.is_false and (field.is_flag or (is_denied_outright and not field.record.listed))
    if not field.is_false or all(key in index.by_value for key in name):
        return False
    if field.is_flag:
        return True
    # A null or a zero is affirmed only by its own name, and "shipping is free" agrees with it.
    is_named = name <= {m.key if m.term.before in ("a", "an") else m.term.key for m in phrase}
    return is_named and not name <= index.in_prose and all(m.term.key not in _NO_CHARGE for m in phrase)


class _Names:
    """The sources' fields, by the words that a claim must use to speak of them."""

    def __init__(self, index: Index) -> None:
        flag_names = {field.name_keys for field in index.fields if field.is_flag}
        uses = Counter(key for name in flag_names for key in name)
        named: dict[_Name, list[Field]] = defaultdict(list)
        for field in index.fields:
            for name in _names_of(field, uses):
                named[name].append(field)
        self._fields = {name: [f for f in fields if f.is_flag] or fields for name, fields in named.items()}
        self._with_key: dict[str, list[_Name]] = defaultdict(list)
        self._in_row: dict[object, list[Field]] = defaultdict(list)
        for name, fields in self._fields.items():
            for key in name:
                self._with_key[key].append(name)
            for field in fields:
                for row in field.rows.values():
                    self._in_row[name, row].append(field)

    def longest_within(self, said: dict[str, Match]) -> list[_Name]:
        """The names that `said` has in full, less those that are part of another."""
        names = {n for key in said for n in self._with_key.get(key, ())[:CANDIDATES] if n <= said.keys()}
        return [name for name in names if not any(name < longer for longer in names)]

    def fields_about(self, name: _Name, about: list[Mention]) -> list[list[Field]]:
        """The fields of this name in the rows of each mention, or else all of them."""
        groups = []
        for mention in about[:CANDIDATES]:
            rows = [row for rows in mention.rows.values() if len(rows) <= CANDIDATES for row in rows]
            if group := [field for row in rows for field in self._in_row.get((name, row), ())[:CANDIDATES]]:
                groups.append(group)
        return groups or ([self._fields[name]] if len(self._fields[name]) <= CANDIDATES else [])


def _names_of(field: Field, uses: Counter[str]) -> list[_Name]:
    """`uses` counts the flags that have each word in their name. One that several have tells none apart."""
    name = field.name_keys
    if not field.is_flag:
        return [name if field.amount is None else name & _SUPPLY or name - _COUNTING or name]
    name = frozenset(key for key in name if uses[key] == 1) or name
    names = []
    if name <= ON and field.outer_keys and not field.rows:
        names.append(field.outer_keys)  # {"warranty": {"active": false}}
    if head := _HEAD.match(field.name):
        names.append(stems(head[0]))
    name = name - ON or name
    return [*names, name - _FILLERS or name]
