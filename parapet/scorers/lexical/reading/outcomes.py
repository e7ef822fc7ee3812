"""What the sources report about how things stand, and about how the calls behind them went."""

from __future__ import annotations

from parapet.scorers.lexical.reading.index import Field, Index
from parapet.scorers.lexical.reading.records import Record
from parapet.scorers.lexical.reading.vocabulary import IMPLIED_STATUSES, SAYS_A_STATE, STATUSES, stems, words

_STATUS_KEYS = stems("status state result stage outcome")
_SUCCESS_FLAGS = words("ok success successful succeeded sent created updated saved")
_HTTP_STATUS = ("status", "status code", "http status", "code")
_ROWS_CHANGED = stems("affected modified rowcount")
_ERROR_NAMES = words("error errors exception")
_RESULTS = stems("result match hit item data row record entry")


def call_outcomes(index: Index) -> set[str]:
    """How the calls went: `successful`, `failed`, another status, several of these or none."""
    outcomes = filter(None, map(_outcome, index.fields))
    return {"failed" if outcome == "denied" else outcome for outcome in outcomes}


def _outcome(field: Field) -> str | None:
    if field.record.listed and field.record.name not in _ERROR_NAMES:
        return None  # One row's failure is not the call's.
    if field.is_flag and field.name in _SUCCESS_FLAGS:
        return "failed" if field.is_false else "successful"
    if field.name in _HTTP_STATUS and 200 <= (code := field.amount or 0) < 600:
        return "failed" if code >= 400 else "successful"
    if field.amount == 0 and field.name_keys & _ROWS_CHANGED:
        return "failed"
    if field.name.partition(" ")[0] in _ERROR_NAMES or field.record.name in _ERROR_NAMES:
        is_rate = field.amount is not None and field.name != "error code"
        return None if field.is_false or is_rate else "failed"
    if field.name_keys & _STATUS_KEYS and field.terms and not field.terms[0].negated:
        return STATUSES.get(field.terms[0].word)
    return None


def empty_searches(index: Index) -> set[Record]:
    """The roots of the sources whose results are empty, unless other sources have some."""
    fields = () if index.tables or index.in_prose else index.fields
    return {f.record.root for f in fields if f.is_false and (f.name_keys & _RESULTS or not f.name)}


def has_status(index: Index) -> bool:
    """Whether the sources give any status at all."""
    if index.fields:
        return any(map(_is_status, index.fields))
    terms = (term for passage in index.passages for term in passage.terms)
    return any(term.word in STATUSES and term.before in SAYS_A_STATE for term in terms)


def _is_status(field: Field) -> bool:
    if field.is_flag:
        return field.name.rpartition(" ")[2] in ("active", "paid")
    is_known = any(term.word in STATUSES or term.word == "delivery" for term in field.terms)
    return is_known and bool(field.name_keys & _STATUS_KEYS)


def affirmed_words(index: Index) -> set[str]:
    """The words that the sources affirm, as they are spelt there, and the statuses that fields stand for."""
    affirmed = {t.word for p in index.passages if p.is_prose for t in p.terms if not t.negated}
    for field in index.fields:
        affirmed.update(term.word for term in field.terms if not term.negated)
        if not field.is_false:
            affirmed.update(f"{field.record.name} {field.name}".split())
        is_not_yet = field.is_false and field.is_flag and field.name in STATUSES  # "paid": false
        if is_not_yet or (field.amount and "due" in field.name):
            affirmed.add("pending")
        if "delay" in field.name and not field.is_false:
            affirmed.add("delayed")
        if "delivery" in field.text.lower():  # "out for delivery"
            affirmed.add("shipped")
    return affirmed


def statuses(index: Index) -> set[str]:
    """The statuses that the sources state or imply."""
    outcomes = index.derived(call_outcomes)
    stated = outcomes | {STATUSES[word] for word in index.derived(affirmed_words) if word in STATUSES}
    if "failed" in outcomes:
        stated.add("denied")
    return stated.union(*(IMPLIED_STATUSES[status] for status in stated))
