"""Check what a claim affirms or denies against the sources' booleans, nulls and statuses."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cached_property
from itertools import groupby

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.rows import Mention
from parapet.scorers.lexical.terms import Negation
from parapet.scorers.lexical.vocabulary import stems, words

# Words that say only that a flag is set, or that it is not.
ON = stems(
    "enabled allowed included available required active switchedon permitted offered supported accepted true"
)
OFF = stems("disabled inactive switchedoff soldout prohibited forbidden excluded missing absent")
_FILLERS = known.DISCOURSE | stems("good access business service")
_MESSAGE = 3  # Up to this many sentences of prose are read as a tool's report of a status.
_SUPPLY = stems("available stock")
_NO_CHARGE = stems("free waived 0")
_CONDITIONS = words("if once until unless when whether would")

# Each line is one status, then the earlier ones that it implies.
_STATUS_LINES = """delivered arrived > successful completed shipped confirmed paid
shipped dispatched transit > confirmed paid
cancelled canceled voided terminated >
refunded reimbursed > paid
returned > delivered shipped paid
pending processing queued awaiting waiting held review >
approved accepted granted > confirmed successful
denied declined rejected refused blocked > failed
failed failing error unsuccessful >
completed complete finished done > confirmed paid approved successful
successful success succeeded passed ok > completed confirmed paid approved
resolved fixed solved closed > completed
open opened unresolved > pending active
delayed late postponed >
ontime > confirmed
paid settled > completed confirmed
overdue > delayed pending
active running healthy online operational > confirmed
degraded unhealthy offline >
suspended paused frozen locked inactive stopped > denied
expired lapsed >
confirmed booked scheduled reserved >
merged > approved resolved completed"""
_STATUS = {
    word: line.split()[0] for line in _STATUS_LINES.splitlines() for word in line.split(">")[0].split()
}
_EARLIER = {line.split()[0]: line.split(">")[1].split() for line in _STATUS_LINES.splitlines()}
_SETBACKS = words("cancelled refunded delayed overdue expired suspended")
_SAYS_A_STATE = known.AUXILIARIES - {"be"} | words(": already now currently still just successfully")
_STATUS_KEYS = stems("status state result stage outcome")


class Flags:
    def __init__(self, index: Index) -> None:
        self._index = index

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
            if self._wrong_flag(phrase, about) or any(self._wrong_status(match, about) for match in phrase):
                return True
        return False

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
                if denies is not None and all(
                    self._opposes(field, name, phrase, denies=denies) for field in fields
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
            return not field.is_false and (field.is_flag or (is_denied_outright and not field.record.listed))
        if not field.is_false or all(key in self._index.by_value for key in name):
            return False
        if field.is_flag:
            return True
        if not name <= {match.term.key for match in phrase}:
            return False
        return not name <= self._index.in_prose and all(match.term.key not in _NO_CHARGE for match in phrase)

    def _wrong_status(self, match: Match, about: list[Mention]) -> bool:
        term, holders = match.term, self._index.by_value.get(match.key, [])
        status = _STATUS.get(term.word)
        if term.negation is Negation.DIRECT and term.is_word and match.found is Found.EXACT:
            stated = [
                field
                for field in holders[:CANDIDATES]
                if len(field.terms) == 1 and not field.terms[0].negated and _is_about(field, about)
            ]
            return bool(stated) and match.key not in self._index.in_prose
        if holders and not term.negation and not term.modal and match.key not in self._index.in_prose:
            stated_as = [
                other for field in holders[:CANDIDATES] for other in field.terms if other.key == term.key
            ]
            if stated_as and all(
                other.word == f"un{term.word}" or other.before == "not" for other in stated_as
            ):
                return True
        if not status or term.negation or term.modal or not (self._has_status or status in _SETBACKS):
            return False
        if not self._has_status and match.found is Found.EXACT:
            return False
        is_asserted = term.before in _SAYS_A_STATE or term.word in (
            "arrived",
            "shipped",
            "succeeded",
            "failed",
        )
        return is_asserted and status not in self._statuses

    @cached_property
    def _has_status(self) -> bool:
        if not self._index.fields:
            return any(
                t.word in _STATUS and t.before in _SAYS_A_STATE for p in self._index.passages for t in p.terms
            )
        fields = (field for field in self._index.fields if field.name_keys & _STATUS_KEYS)
        if any(
            field.is_flag and field.name.rpartition(" ")[2] in ("active", "paid")
            for field in self._index.fields
        ):
            return True
        return any(
            term.word in _STATUS or term.word == "delivery" for field in fields for term in field.terms
        )

    @cached_property
    def _statuses(self) -> set[str]:
        """The statuses that the sources state or imply."""
        written = {t.word for p in self._index.passages if p.is_prose for t in p.terms if not t.negated}
        for field in self._index.fields:
            written.update(term.word for term in field.terms if not term.negated)
            written.update(() if field.is_false else f"{field.record.name} {field.name}".split())
            written.update(["pending"] if field.is_false and field.is_flag and field.name in _STATUS else ())
            written.update(["delayed"] if "delay" in field.name and not field.is_false else ())
            written.update(["shipped"] if "delivery" in field.text.lower() else ())
        statuses = {_STATUS[word] for word in written if word in _STATUS}
        return statuses.union(*(_EARLIER[status] for status in statuses))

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
                name = name - ON or name
                name = name - _FILLERS or name
            elif field.amount is not None:
                name = name & _SUPPLY or name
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


def _is_about(field: Field, about: list[Mention]) -> bool:
    """Whether `field` is outside any table, or in the one row that the claim names."""
    named = [mention for mention in about if field.column not in mention.columns]
    return not field.rows or any(
        mention.rows.get(table) == {row} for mention in named for table, row in field.rows.items()
    )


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
