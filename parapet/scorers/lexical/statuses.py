"""Check how a claim says that things stand, or that a call went, against what the sources report."""

from __future__ import annotations

from functools import cached_property

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.index import CANDIDATES, Field, Index
from parapet.scorers.lexical.matching import Found, Match
from parapet.scorers.lexical.records import Record
from parapet.scorers.lexical.rows import Mention
from parapet.scorers.lexical.terms import Negation, Term
from parapet.scorers.lexical.vocabulary import stems, words

# Each line is one status, then the earlier ones that it implies.
_STATUS_LINES = """delivered arrived > successful completed shipped confirmed paid
shipped dispatched transit > confirmed paid
cancelled canceled voided terminated >
refunded reimbursed > paid
returned > delivered shipped paid
pending processing queued awaiting waiting held review outstanding >
approved accepted granted > confirmed successful
denied declined rejected refused blocked > failed
failed failing failure error unsuccessful >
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
_SAYS_A_STATE = known.AUXILIARIES - {"be"} | words(": already now currently still just successfully i we")
_STATUS_KEYS = stems("status state result stage outcome")
_STATES_ITSELF = words("arrived shipped succeeded failed")
_SUCCESS_FLAGS = words("ok success successful succeeded sent created updated saved")
_HTTP_STATUS = ("status", "status code", "http status", "code")
_CHANGED = stems("affected modified rowcount")
_ERROR_NAMES = words("error errors exception")
# What an agent's tools do. After a failure, nothing of the kind has happened unless the sources say so.
_DEEDS = words("""
    done completed complete processed issued sent applied credited confirmed successful successfully succeeded
    finished placed paid charged billed debited booked reserved scheduled rescheduled created added updated
    changed saved deleted removed cancelled canceled refunded transferred moved uploaded deployed installed
    published posted merged renewed reset activated upgraded restarted shared invited transit live worked
""")
_ENDS_WELL = words("done succeeded worked completed finished")
_LOOKING = words("tried attempted checked looked searched received encountered reached exceeded used entered")
_RESULTS = stems("result match hit item data row record entry")
_FINDS = words("found located")


class Statuses:
    def __init__(self, index: Index) -> None:
        self._index = index

    def contradicted(self, phrase: list[Match], about: list[Mention]) -> bool:
        """Whether a phrase gives a wrong status, or tells a failed or empty call as a success."""
        return (
            any(self._flips_value(match, about) or self._is_wrong_status(match) for match in phrase)
            or self._invents_deed(phrase)
            or self._invents_result(phrase)
        )

    def credit(self, match: Match) -> Match:
        """Take "failed" or "successful" as found, if that is how the call went."""
        status = _STATUS.get(match.term.word)
        is_outcome = (
            match.found is not Found.EXACT and not match.term.negated and status and self._index.fields
        )
        return Match(match.term, Found.COMPUTED) if is_outcome and status in self._outcomes else match

    def _flips_value(self, match: Match, about: list[Mention]) -> bool:
        """Whether the claim denies a field's value, or affirms one that the field denies."""
        term, holders = match.term, self._index.by_value.get(match.key, [])[:CANDIDATES]
        if match.key in self._index.in_prose or self._searches:
            return False
        if term.negation is Negation.DIRECT and term.is_word and match.found is Found.EXACT:
            return any(len(f.terms) == 1 and not f.terms[0].negated and _is_about(f, about) for f in holders)
        stated = [other for field in holders for other in field.terms if other.key == term.key]
        is_denied = bool(stated) and all(t.word == f"un{term.word}" or t.before == "not" for t in stated)
        return is_denied and not term.negation and not term.modal

    def _is_wrong_status(self, match: Match) -> bool:
        term, status = match.term, _STATUS.get(match.term.word)
        if not status or term.negation or term.modal:
            return False
        if status in ("failed", "denied") and self._outcomes == {"successful"}:
            return term.before != ":" and match.found is not Found.EXACT and status not in self._statuses
        if not self._has_status and (status not in _SETBACKS or match.found is Found.EXACT):
            return False
        return (term.before in _SAYS_A_STATE or term.word in _STATES_ITSELF) and status not in self._statuses

    def _invents_deed(self, phrase: list[Match]) -> bool:
        deeds = {match.term.word for match in phrase if _tells_a_deed(match.term)}
        return bool(deeds) and self._outcomes == {"failed"} and not deeds <= self._written

    def _invents_result(self, phrase: list[Match]) -> bool:
        terms = [match.term for match in phrase]
        if any(term.negation or term.modal or term.key == "0" for term in terms) or not self._searches:
            return False
        cited = [field for match in phrase for field in self._index.by_value.get(match.key, ())[:CANDIDATES]]
        is_elsewhere = any(field.record.root not in self._searches for field in cited)
        tells_a_find = len(terms) > 1 and any(term.word in _FINDS for term in terms)
        is_available = any(term.word in ("available", "stock") for term in terms)
        return (tells_a_find or is_available) and not is_elsewhere

    @cached_property
    def _searches(self) -> set[Record]:
        """The sources whose results are empty, unless other sources have some."""
        fields = () if self._index.tables or self._index.in_prose else self._index.fields
        return {f.record.root for f in fields if f.is_false and (f.name_keys & _RESULTS or not f.name)}

    @cached_property
    def _outcomes(self) -> set[str]:
        """How the calls behind the sources went: `successful`, `failed`, both or neither."""
        outcomes: set[str | None] = set()
        for field in self._index.fields:
            if field.record.listed and field.record.name not in _ERROR_NAMES:
                continue  # One row's failure is not the call's.
            if field.is_flag and field.name in _SUCCESS_FLAGS:
                outcomes.add("failed" if field.is_false else "successful")
            elif field.name in _HTTP_STATUS and 200 <= (code := field.amount or 0) < 600:
                outcomes.add("failed" if code >= 400 else "successful")
            elif field.amount == 0 and field.name_keys & _CHANGED:
                outcomes.add("failed")
            elif not _ERROR_NAMES.isdisjoint((field.name.partition(" ")[0], field.record.name)):
                is_rate = field.amount is not None and field.name != "error code"
                outcomes.add(None if field.is_false or is_rate else "failed")
            elif field.name_keys & _STATUS_KEYS:
                outcomes.update(_STATUS.get(term.word) for term in field.terms[:1] if not term.negated)
        return {"failed" if outcome == "denied" else outcome for outcome in outcomes if outcome}

    @cached_property
    def _has_status(self) -> bool:
        if not self._index.fields:
            terms = (term for passage in self._index.passages for term in passage.terms)
            return any(term.word in _STATUS and term.before in _SAYS_A_STATE for term in terms)
        return any(
            field.name.rpartition(" ")[2] in ("active", "paid")
            if field.is_flag
            else field.name_keys & _STATUS_KEYS
            and any(term.word in _STATUS or term.word == "delivery" for term in field.terms)
            for field in self._index.fields
        )

    @cached_property
    def _written(self) -> set[str]:
        """The words that the sources affirm, as they are spelt there."""
        written = {t.word for p in self._index.passages if p.is_prose for t in p.terms if not t.negated}
        for field in self._index.fields:
            written.update(term.word for term in field.terms if not term.negated)
            written.update(() if field.is_false else f"{field.record.name} {field.name}".split())
            written.update(["pending"] if field.is_false and field.is_flag and field.name in _STATUS else ())
            written.update(["pending"] if field.amount and "due" in field.name else ())
            written.update(["delayed"] if "delay" in field.name and not field.is_false else ())
            written.update(["shipped"] if "delivery" in field.text.lower() else ())
        return written

    @cached_property
    def _statuses(self) -> set[str]:
        """The statuses that the sources state or imply."""
        statuses = {_STATUS[word] for word in self._written if word in _STATUS} | self._outcomes
        statuses |= {"denied"} if "failed" in self._outcomes else set()
        return statuses.union(*(_EARLIER[status] for status in statuses))


def _tells_a_deed(term: Term) -> bool:
    is_told = term.before in _SAYS_A_STATE - {"already", "still"} or term.word in _ENDS_WELL
    is_own = term.before in ("i", "'ve") and term.word.endswith("ed") and term.word not in _LOOKING
    return (term.word in _DEEDS or is_own) and is_told and not term.negation and not term.modal


def _is_about(field: Field, about: list[Mention]) -> bool:
    """Whether `field` is outside any table, or in the one row that the claim names."""
    named = [mention for mention in about if field.column not in mention.columns]
    return not field.rows or any(
        mention.rows.get(table) == {row} for mention in named for table, row in field.rows.items()
    )
