"""Sources, read once into passages and fields, with the look-ups that checking a claim needs."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from parapet.scorers.claims import split_sentences
from parapet.scorers.lexical.reading.records import Record, read_records
from parapet.scorers.lexical.reading.terms import Negation, Term, read_terms
from parapet.scorers.lexical.reading.vocabulary import TOPICS, stems, words

# A look-up compares at most this many candidates, which keeps the time for one claim constant.
CANDIDATES = 64
_LONGEST_VALUE = 7  # In words. A longer one is read as sentences.
_LONGEST_NAME = 40  # In characters. A longer one is not cached.
_PASSAGE_CHARS = 400
_TABLE_LEVELS = 4
_YES = words("true yes y enabled on")
_NO = words("false no n disabled off")
_NOTHING = words("null none nil n/a nan -") | {""}
_FLAGS, _FALSE, _WORDLESS = _YES | _NO, _NO | _NOTHING, _YES | _NO | _NOTHING
_SHOWN = {"true": "yes", "false": "no", "null": "none", "": "none"}
_IDENTIFIERS = stems("id number code zip phone sku")

T = TypeVar("T")
_Reading = tuple[list[Term], frozenset[str]]


@dataclass(slots=True, eq=False)
class Passage:
    """A sentence, or some fields of one record."""

    text: str
    terms: list[Term]
    keys: set[str]
    record: Record | None
    is_prose: bool


@dataclass(slots=True, eq=False)
class Field:
    """A short value in a record. `rows` gives the row that it lies in, for each table around it."""

    record: Record
    name: str
    text: str
    name_keys: frozenset[str]
    outer_keys: frozenset[str]  # Of its record's name.
    terms: list[Term]
    rows: dict[Hashable, Record]
    column: Hashable
    is_inverted: bool  # Its name is a negation, such as `unread`.
    is_flag: bool
    is_false: bool  # False, empty or zero.
    amount: float | None

    @property
    def is_identifier(self) -> bool:
        return self.name == "year" or not self.name_keys.isdisjoint(_IDENTIFIERS)


def _amount(text: str, terms: list[Term]) -> float | None:
    """The number that a value holds, if it holds one and at most a unit besides."""
    numbers = [term for term in terms if term.is_number]
    if len(numbers) != 1 or len(terms) > 2 or text[0].isalpha():
        return None
    return -numbers[0].value.amount if text[0] in "-−" else numbers[0].value.amount


def keys_of(terms: Iterable[Term]) -> set[str]:
    """Every key that the terms of a source state."""
    keys = set()
    for term in terms:
        keys.add(term.key)
        if term.value.implies:
            keys.update(term.value.implies)
    return keys


def _reading(text: str) -> _Reading:
    terms = read_terms(text)
    return terms, frozenset(keys_of(terms))


_remembered_reading = functools.lru_cache(maxsize=1024)(_reading)


class Index:
    """Each look-up goes by a term's key."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.passages: list[Passage] = []
        self.fields: list[Field] = []
        self.tables: dict[Hashable, list[Record]] = defaultdict(list)
        self.postings: dict[str, list[int]] = defaultdict(list)  # Positions in `passages`.
        self.by_value: dict[str, list[Field]] = defaultdict(list)
        self.by_name: dict[str, list[Field]] = defaultdict(list)
        self.by_record: dict[Record, list[Field]] = defaultdict(list)
        self.in_prose: set[str] = set()
        self.denied: set[str] = set()  # Right after a negation, anywhere.
        self.neighbours: set[tuple[str, str]] = set()
        self._known: dict[str, _Reading] = {"": ([], frozenset())}
        self._derived: dict[Hashable, Any] = {}
        self._rows: dict[Record | None, dict[Hashable, Record]] = {None: {}}

        parts = [part for source in sources for part in read_records(source)]
        shapes = Counter(_table_of(part) for part in parts if isinstance(part, Record))
        for part in parts:
            if isinstance(part, str):
                self._add_prose(part)
            else:
                table = _table_of(part)
                self._add_record(part, table if part.listed or (part.fields and shapes[table] > 1) else None)
        self.topics = {word for key in TOPICS.keys() & self.by_name.keys() for word in TOPICS[key]}

    def named(self, key: str) -> list[Field]:
        """The first fields that have this word in their name, or in their record's."""
        return self.by_name.get(key, [])[:CANDIDATES]

    def holding(self, key: str) -> list[Field]:
        """The first fields that have this term in their value."""
        return self.by_value.get(key, [])[:CANDIDATES]

    def beside(self, field: Field) -> list[Field]:
        """The first fields of the record that `field` is in."""
        return self.by_record[field.record][:CANDIDATES]

    def derived(self, work_out: Callable[[Index], T]) -> T:
        """What `work_out` makes of these sources. It runs on first need, and once for all claims."""
        if work_out not in self._derived:
            self._derived[work_out] = work_out(self)
        found: T = self._derived[work_out]
        return found

    def _add_record(self, record: Record, table: Hashable) -> None:
        rows = self._rows[record] = dict(list(self._rows.get(record.parent, {}).items())[-_TABLE_LEVELS:])
        pairs = record.fields
        if table:
            rows[table] = record
            self.tables[table].append(record)
            if not record.listed and record.name:
                pairs = [("", record.name), *pairs]  # {"alice": {...}, "bob": {...}}: keys name the rows.
        title, title_keys = self._read_name(record.name)
        written: list[str] = []
        terms, size = list(title), 0
        for position, (name, text) in enumerate(pairs):
            if text.count(" ") >= _LONGEST_VALUE + text.count(", ") or len(text) > _PASSAGE_CHARS:
                self._add_prose(text, record, name)
                continue
            field = self._add_field(record, position, name, text)
            shown = _SHOWN.get(text.lower(), text)
            written.append(f"{name}: {shown}" if name else shown)
            terms += self._read_name(name)[0] + field.terms
            size += len(written[-1])
            if size > _PASSAGE_CHARS:
                self._add_fields_passage(record, written, terms)
                written, terms, size = [], list(title), 0
        if written:
            self._add_fields_passage(record, written, terms)
        else:
            for key in title_keys:
                self.postings.setdefault(key, [])

    def _add_field(self, record: Record, position: int, name: str, text: str) -> Field:
        name_terms, name_keys = self._read_name(name)
        lower = text.lower()
        terms, keys = self._read("" if lower in _WORDLESS else text)
        field = Field(
            record,
            name,
            text,
            name_keys,
            outer_keys=self._read_name(record.name)[1],
            terms=terms,
            rows=self._rows[record],
            column=(record.name if record.listed else "", name or position),
            is_inverted=any(term.negated for term in name_terms),
            is_flag=lower in _FLAGS,
            is_false=lower in _FALSE or (len(terms) == 1 and terms[0].key == "0"),
            amount=_amount(text, terms),
        )
        self.fields.append(field)
        self.by_record[record].append(field)
        for key in keys:
            self.by_value[key].append(field)
        for key in name_keys | field.outer_keys:
            self.by_name[key].append(field)
        return field

    def _read(self, text: str) -> _Reading:
        """Most values recur in other rows."""
        if text not in self._known:
            self._known[text] = _reading(text)
        return self._known[text]

    def _read_name(self, name: str) -> _Reading:
        """A tool's keys recur in other calls too."""
        return _remembered_reading(name) if len(name) <= _LONGEST_NAME else self._read(name)

    def _add_fields_passage(self, record: Record, written: list[str], terms: list[Term]) -> None:
        text = (f"{record.name} - " if record.name else "") + "; ".join(written)
        self._add(Passage(f"{text}.", terms, keys_of(terms), record, is_prose=False))

    def _add_prose(self, text: str, record: Record | None = None, name: str = "") -> None:
        for sentence in split_sentences(text):
            terms = read_terms(sentence)
            keys = keys_of(terms)
            self.in_prose |= keys
            keys |= self._read_name(name)[1]
            self._add(Passage(sentence, terms, keys, record, is_prose=True))

    def _add(self, passage: Passage) -> None:
        for key in passage.keys:
            self.postings[key].append(len(self.passages))
        self.passages.append(passage)
        self.denied.update([t.key for t in passage.terms if t.negation is Negation.DIRECT])
        self.neighbours.update(pairwise([term.key for term in passage.terms]))


def _table_of(record: Record) -> Hashable:
    """Records are rows of one table if they share a list, or a parent and their field names."""
    return (record.parent, record.name if record.listed else frozenset(name for name, _ in record.fields))
