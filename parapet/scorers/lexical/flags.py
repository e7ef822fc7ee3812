"""Check what a claim affirms or denies against the sources' booleans, nulls and statuses."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import groupby

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.rows import Mention
from parapet.scorers.lexical.statuses import Statuses
from parapet.scorers.lexical.terms import Negation, Term
from parapet.scorers.lexical.vocabulary import stems, words

# Words that say only that a flag is set, or that it is not.
ON = stems(
    "enabled allowed included available required active switchedon permitted offered supported accepted true"
)
OFF = stems("disabled inactive switchedoff soldout prohibited forbidden excluded missing absent")
_FILLERS = known.DISCOURSE | stems("good access business service")
_MESSAGE = 3  # Up to this many sentences of prose are read as a tool's report of a status.
_SUPPLY = stems("available stock")
_COUNTING = stems("left remaining count number num")
_HEAD = re.compile(r"(?:ready|eligible|due|\w{3,}ed)(?= (?:for|by|to|at)\b)")  # Of `ready_for_pickup`.
_NO_CHARGE = stems("free waived 0")
_CONDITIONS = words("if once until unless when whether would")


class Flags:
    def __init__(self, index: Index, statuses: Statuses) -> None:
        self._index, self._statuses = index, statuses

    def contradicted(self, matches: list[Match], mentions: list[Mention], subject: list[Mention]) -> bool:
        """Whether the claim says yes where the sources say no, or the reverse."""
        if not self._index.fields and len(self._index.passages) > _MESSAGE:
            return False
        for _, group in groupby(matches, key=lambda match: match.term.phrase):
            phrase = [match for match in group if match.term.modal not in _CONDITIONS]
            is_advice = any(m.term.modal.startswith("need") and m.term.before == "to" for m in phrase)
            if not phrase or is_advice:
                continue
            about = _about(phrase[0].term.phrase, mentions) or subject
            if self._denies_list(phrase) and not mentions:
                return True
            if self._wrong_flag(phrase, about) or self._statuses.contradicted(phrase, about):
                return True
        return False

    def _denies_list(self, phrase: list[Match]) -> bool:
        """Whether the phrase ends in "no recalls", and the sources list some."""
        last = phrase[-1]
        fields = self._index.by_name.get(last.key, [])[:CANDIDATES] if last.term.before == "no" else []
        return bool(fields) and all(
            field.record.listed and field.outer_keys == {last.key} for field in fields
        )

    def _wrong_flag(self, phrase: list[Match], about: list[Mention]) -> bool:
        said: dict[str, Match] = {}
        for match in phrase:
            reworded = known.SYNONYMS.get(match.term.key, ()) if match.term.key not in known.COMMON else ()
            said = dict.fromkeys(reworded if match.found is not Found.EXACT else (), match) | said
            said[match.key] = match
            for key in (
                known.OPPOSITES.get(match.term.key, ()) if match.term.before in known.AUXILIARIES else ()
            ):
                said.setdefault(key, Match(match.term, Found.OPPOSITE, key))
        named = {
            name for key in said for name in self._names.get(key, ())[:CANDIDATES] if name <= said.keys()
        }
        for name in named:
            if any(name < longer for longer in named):
                continue
            for fields in self._candidates(name, about):
                keys = fields[0].name_keys | name
                denies = _denies(phrase, [said[key] for key in keys if key in said])
                is_noun = all(_is_noun(said[key].term, fields[0]) for key in name) and not denies
                needed = any if phrase[0].term.of_all and not about else all
                if (
                    denies is not None
                    and not is_noun
                    and needed(self._opposes(field, name, phrase, denies=denies) for field in fields)
                ):
                    return True
        return False

    def _candidates(self, name: frozenset[str], about: list[Mention]) -> list[list[Field]]:
        """The fields of this name, once for each row that the claim is about."""
        fields = self._fields[name]
        choices = []
        for mention in about[:CANDIDATES]:
            rows = [row for rows in mention.rows.values() if len(rows) <= CANDIDATES for row in rows]
            choices.append(
                [field for row in rows for field in self._in_row.get((name, row), ())[:CANDIDATES]]
            )
        return [choice for choice in choices if choice] or ([fields] if len(fields) <= CANDIDATES else [])

    def _opposes(self, field: Field, name: frozenset[str], phrase: list[Match], *, denies: bool) -> bool:
        if denies != field.is_inverted:
            is_denied_outright = any(match.term.before == "no" and match.key in name for match in phrase)
            if field.amount:
                says_none = any(match.term.word in ("nonstop", "direct") for match in phrase)
                return is_denied_outright or says_none or name <= _SUPPLY
            return not field.is_false and (field.is_flag or (is_denied_outright and not field.record.listed))
        if not field.is_false or all(key in self._index.by_value for key in name):
            return False
        if field.is_flag:
            return True
        if not name <= {m.key if m.term.before in ("a", "an") else m.term.key for m in phrase}:
            return False
        return not name <= self._index.in_prose and all(match.term.key not in _NO_CHARGE for match in phrase)

    @cached_property
    def _fields(self) -> dict[frozenset[str], list[Field]]:
        """The fields under the words that a claim must use to speak of them."""
        names = {field.name_keys for field in self._index.fields if field.is_flag}
        shared = Counter(key for name in names for key in name)
        fields = defaultdict(list)
        for field in self._index.fields:
            name = field.name_keys
            if field.is_flag:
                name = frozenset(key for key in name if shared[key] == 1) or name
                if name <= ON and field.outer_keys and not field.rows:
                    fields[field.outer_keys].append(field)  # {"warranty": {"active": false}}
                if head := _HEAD.match(field.name):
                    fields[stems(head[0])].append(field)
                name = name - ON or name
                name = name - _FILLERS or name
            elif field.amount is not None:
                name = name & _SUPPLY or name - _COUNTING or name
            fields[name].append(field)
        return {name: [field for field in found if field.is_flag] or found for name, found in fields.items()}

    @cached_property
    def _names(self) -> dict[str, list[frozenset[str]]]:
        names = defaultdict(list)
        for name in self._fields:
            for key in name:
                names[key].append(name)
        return names

    @cached_property
    def _in_row(self) -> dict[object, list[Field]]:
        in_row: dict[object, list[Field]] = defaultdict(list)
        for name, fields in self._fields.items():
            for field in fields:
                for row in field.rows.values():
                    in_row[name, row].append(field)
        return in_row


def _about(phrase: int, mentions: list[Mention]) -> list[Mention]:
    """The names in this part of the claim, or else in the last part before it that has any."""
    names = [mention for mention in mentions if mention.match.term.phrase <= phrase]
    return [mention for mention in names if mention.part == names[-1].part]


def _is_noun(term: Term, field: Field) -> bool:
    """ "The lock" and "your refund" do not say `locked` or `refunded`."""
    state = field.name.rpartition(" ")[2]
    is_state = (state.endswith("ed") and term.key == known.stem(state)) or term.key in field.outer_keys
    return is_state and not term.word.endswith("ed") and term.before in ("the", "your", "")


def _denies(phrase: list[Match], naming: list[Match]) -> bool | None:
    """Whether the phrase denies the field that `naming` names. None where its wording leaves that open."""
    if any(match.term.negation is Negation.UNCLEAR for match in naming):
        return None
    rest = [match.term for match in phrase if all(match.term is not named.term for named in naming)]
    is_off = any(term.key in OFF or (term.key in ON and term.word.startswith("un")) for term in rest)
    if any(match.found is Found.OPPOSITE for match in naming):
        return not any(match.term.negated for match in naming)
    negation = max(match.term.negation for match in naming)
    if negation is Negation.SUBJECT:
        denied = [term for term in rest if term.negation > Negation.SUBJECT]
        if any(term.key not in known.COMMON | ON | OFF for term in denied[:1]):
            return None
    return bool(negation) != is_off
