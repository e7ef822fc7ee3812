"""Sources, read once into passages and fields, with the look-ups that checking a claim needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from parapet.scorers.claims import split_sentences
from parapet.scorers.lexical.records import Record, read_records
from parapet.scorers.lexical.terms import Negation, Term, read_terms
from parapet.scorers.lexical.values import Kind
from parapet.scorers.lexical.vocabulary import COMMON, TOPICS, words

# A look-up compares at most this many candidates, which keeps the time for one claim constant.
CANDIDATES = 64
_LONGEST_VALUE = 7  # In words. A longer one is read as sentences.
_PASSAGE_CHARS = 400
_TABLE_LEVELS = 4
_YES = words("true yes y enabled on")
_NO = words("false no n disabled off")
_NOTHING = words("null none nil n/a nan -") | {""}
_FLAGS, _FALSE, _WORDLESS = _YES | _NO, _NO | _NOTHING, _YES | _NO | _NOTHING
_SHOWN = {"true": "yes", "false": "no", "null": "none", "": "none"}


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
    outer_keys: frozenset[str]
    terms: list[Term]
    rows: dict[Hashable, Record]
    column: Hashable
    is_inverted: bool  # Its name is a negation, such as `unread`.
    is_flag: bool
    is_false: bool  # False, empty or zero.
    amount: float | None


def _amount(text: str, terms: list[Term]) -> float | None:
    """The number that a value holds, if it holds one and at most a unit besides."""
    numbers = [term for term in terms if term.value.kind is Kind.NUMBER]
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


class Index:
    def __init__(self, sources: Sequence[str]) -> None:
        self.passages: list[Passage] = []
        self.fields: list[Field] = []
        self.tables: dict[Hashable, list[Record]] = defaultdict(list)
        self.postings: dict[str, list[int]] = defaultdict(list)
        self.by_value: dict[str, list[Field]] = defaultdict(list)
        self.by_name: dict[str, list[Field]] = defaultdict(list)
        self.by_record: dict[Record, list[Field]] = defaultdict(list)
        self.in_prose: set[str] = set()
        self.denied: set[str] = set()
        self.neighbours: set[tuple[str, str]] = set()
        self._known: dict[str, tuple[list[Term], frozenset[str]]] = {}
        self._rows: dict[Record | None, dict[Hashable, Record]] = {None: {}}

        parts = [part for source in sources for part in read_records(source)]
        shapes = Counter(_table_of(part) for part in parts if isinstance(part, Record))
        for part in parts:
            if isinstance(part, str):
                self._add_prose(part)
            else:
                table = _table_of(part)
                self._add_record(part, table if part.listed or (part.fields and shapes[table] > 1) else None)
        self.acronyms = {key for key in self.by_name if len(key) == 3 and key not in COMMON}
        self.topics = {word for key in TOPICS.keys() & self.by_name.keys() for word in TOPICS[key]}

    def _add_record(self, record: Record, table: Hashable) -> None:
        rows = self._rows[record] = dict(list(self._rows.get(record.parent, {}).items())[-_TABLE_LEVELS:])
        fields = record.fields
        if table:
            rows[table] = record
            self.tables[table].append(record)
            if not record.listed and record.name:
                fields = [("", record.name), *fields]  # {"alice": {...}, "bob": {...}}: keys name the rows.
        title, title_keys = self._read(record.name)
        written: list[str] = []
        terms, size = list(title), 0
        for position, (name, text) in enumerate(fields):
            name_terms, name_keys = self._read(name)
            if text.count(" ") >= _LONGEST_VALUE + text.count(", ") or len(text) > _PASSAGE_CHARS:
                self._add_prose(text, record, name)
                continue
            column = (record.name if record.listed else "", name or position)
            lower = text.lower()
            value = [] if lower in _WORDLESS else self._read(text)[0]
            field = Field(
                record,
                name,
                text,
                name_keys,
                title_keys,
                value,
                rows,
                column,
                is_inverted=any(term.negated for term in name_terms),
                is_flag=lower in _FLAGS,
                is_false=lower in _FALSE or (len(value) == 1 and value[0].key == "0"),
                amount=_amount(text, value),
            )
            self._add_field(field)
            shown = _SHOWN.get(lower, text)
            written.append(f"{name}: {shown}" if name else shown)
            terms += name_terms + field.terms
            size += len(written[-1])
            if size > _PASSAGE_CHARS:
                self._add_fields_passage(record, written, terms)
                written, terms, size = [], list(title), 0
        if written:
            self._add_fields_passage(record, written, terms)
        elif title:
            for key in title_keys:
                self.postings.setdefault(key, [])

    def _add_field(self, field: Field) -> None:
        self.fields.append(field)
        self.by_record[field.record].append(field)
        for key in keys_of(field.terms):
            self.by_value[key].append(field)
        for key in field.name_keys | field.outer_keys:
            self.by_name[key].append(field)

    def _read(self, text: str) -> tuple[list[Term], frozenset[str]]:
        """The terms and keys of a name or a value. Most recur in every row."""
        if text not in self._known:
            terms = read_terms(text)
            self._known[text] = terms, frozenset(keys_of(terms))
        return self._known[text]

    def _add_fields_passage(self, record: Record, written: list[str], terms: list[Term]) -> None:
        text = (f"{record.name} - " if record.name else "") + "; ".join(written)
        self._add(Passage(f"{text}.", terms, keys_of(terms), record, is_prose=False))

    def _add_prose(self, text: str, record: Record | None = None, name: str = "") -> None:
        for sentence in split_sentences(text):
            terms = read_terms(sentence)
            keys = keys_of(terms)
            self.in_prose |= keys
            keys |= self._read(name)[1]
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
