"""One part of a conversation, read into records and sentences. A reading is kept for later turns."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from parapet.parts import Author, Outcome, Part
from parapet.scorers.claims import key_words, split_sentences
from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.formats import read_source
from parapet.scorers.lexical.values import CENT, DURATIONS, FLAG, TEXT, UNITS, Value, code, read_values
from parapet.scorers.lexical.words import NOTHING, once, stem, stems
from parapet.scorers.statements import is_question

T = TypeVar("T")

REMEMBERED_CHARS = 4_000_000
CANDIDATES = 64
"""A value that more records hold than this singles none out. That keeps the time for a claim constant."""

MONEY, COUNT, MANY, ID = "money", "count", "many", "id"
_IDS = stems("id number code zip postal phone sku four pin ref reference tracking")
_COUNTS = stems("count quantity qty num")
_MONEY = stems("""
    price amount cost fee fare balance charge pay refund rent salary subtotal due tax deposit premium copay
    deductible discount credit debit owed wage bonus tuition saving earning sale funds expense revenue income
    spend budget
""")
_MOMENTS = stems("time timestamp ts date created updated expires login seen start end")
_NAMING = stems("name title id")
_LONGEST_VALUE = 7  # In words. A longer one is read as sentences.
_LONGEST_KEPT = 80  # In characters.
YES, NO, EMPTY = Value(FLAG, (), amount=1), Value(FLAG, ()), Value(FLAG, ())
_FLAGS = dict.fromkeys(("true", "yes", "enabled", "on"), YES)
_FLAGS |= dict.fromkeys(("false", "no", "disabled", "off"), NO)
_FLAGS |= dict.fromkeys(("null", "none", "nil", "n/a", "nan", "-", ""), EMPTY)
_JSON = ('{"', "[{")
_SIMPLE_CODE = re.compile(r"#?(?!usd|eur|gbp|[vx]\d)[A-Za-z_]{1,40}-?\d{1,40}", re.IGNORECASE)
_NUMERAL = re.compile(r"-?\d{1,15}\.\d{1,2}|-?[1-9]\d{0,14}")
_HAPPENED = re.compile(
    r"(\b(?:be|not|get|want|like|never) (?:[a-z]+ ){0,2})?\b([a-z]+ed|sent|made|paid|put|set|reset|done)\b"
)

_SEARCHING = stems("search retrieve kb knowledge docs wiki faq article web browse rag handbook")
_LOOKING = _SEARCHING | stems("""
    get list find lookup look fetch read check query view show describe calculate calc compute think count
    grep inspect quote estimate preview status details info echo validate verify
""")
_ERRORS, SUCCESS = stems("error errors exception"), stems("ok success succeeded")
_FAILED = stems("failed error declined denied rejected unsuccessful")
_RESULTS = stems("result match hit item data row record entry")
_SAYS_FAILED = re.compile(
    r"(?i)\W{0,3}(?:\w*(?:error|exception)\b|traceback|fail|invalid|unable|can ?not|could ?n[o']t|denied)"
    r"|[^.\n]{0,60}\b(?:not found|failed|declined|not allowed|not permitted)\b[^\n]{0,120}\Z"
)
_SAYS_NOTHING = re.compile(r"(?i)\s*(?:\[\s*\]|\{\s*\}|null|none|(?:no|0) [^\n]{0,120})\s*\Z")
_ECHO_SLACK = 120  # A result that is no longer than this beside its arguments says little else.


class Phrase(tuple[str, ...]):
    """The stems of a short text, as one key."""


class Name:
    """A field's name, after those of the dicts that it is nested in."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = known.read(key_words(text.replace("\0", " ")))[1]
        own = known.read(key_words(text.rpartition("\0")[2]))[1]
        self.stems, self.own = frozenset(known.content(found)), known.content(own)
        self.last = self.own[-1] if self.own else ""
        self.roots = known.roots(self.stems)
        self.is_negative = "not" in own or "no" in own[:1]
        self.is_moment = not self.stems.isdisjoint(_MOMENTS) or own[-1:] == ["at"]
        # "days" counts days, where "daily" tells how often and "per_gb" for how much.
        measured = own[: own.index("per")] if "per" in own else own
        counted = [stem(w) for w in measured if stem(w) not in DURATIONS or w[-1] == "s" or w == "min"]
        units = [each for each in counted if each in UNITS]
        is_money = not self.stems.isdisjoint(_MONEY) and self.last not in _IDS
        measures = [
            (CENT, CENT in units),
            (MONEY, is_money),
            (units[-1] if units else "", units),
            (ID, self.stems & _IDS),
            (COUNT, self.stems & _COUNTS),
            (MANY, any(word.endswith("s") and stem(word) != word for word in found)),
        ]
        self.measure = next((measure for measure, holds in measures if holds), "")
        """A unit or one of the four kinds, if the name gives it away."""


name_of = lru_cache(maxsize=4096)(Name)
UNNAMED = Name("")


class Fieldset:
    """Values that belong together: a result, or a row of a list in it. A nested dict is part of its row."""

    def __init__(self, reading: Reading, parent: Fieldset | None, name: Name) -> None:
        self.reading, self.parent, self.name = reading, parent, name
        self.facts: list[Fact] = []
        self.tables: dict[Name, list[Fieldset]] = {}
        if parent:
            parent.tables.setdefault(name, []).append(self)

    def below(self) -> Iterator[Fieldset]:
        """This record and all the rows in it."""
        pending = [self]
        for record in pending:
            yield record
            for rows in record.tables.values():
                pending += rows

    @once
    def identity(self) -> Hashable:
        """What tells it from others of its kind: its first id or name, or the call that it answers."""
        tool = self.reading.tool
        for value, name, _ in self.facts[:3]:
            is_title = self.parent and name is self.facts[0][1] and not (value.text.islower() and tool)
            if value.is_id or (value.kind is TEXT and (is_title or name.last in _NAMING)):
                return value.readings[0] if value.is_id else value.keys
        if self.parent or not tool:
            return None
        ids = (value.readings[0] for value, _, _ in self.reading.asked.root.facts[:3] if value.is_id)
        return next(ids, self.reading.part[2:4])

    @once
    def scope(self) -> Surroundings:
        """Its facts, with those of its rows, the records around it and its call. None of too many."""
        facts = self.reading.asked.root.facts[:CANDIDATES]
        for row in self.below():
            facts += row.facts
            if len(facts) + sum(map(len, row.tables.values())) > 16 * CANDIDATES:
                return Surroundings([])
        above = self.parent
        while above and len(above.facts) <= CANDIDATES:
            facts, above = facts + above.facts, above.parent
        return Surroundings(facts)


Fact = tuple[Value, Name, Fieldset]


class Surroundings:
    def __init__(self, facts: list[Fact]) -> None:
        self.facts = facts
        self.keys = {key for value, _, _ in facts for key in value.keys}
        self.names = {name for _, name, _ in facts}
        self.roots = {root for name in self.names for root in name.roots}


class Said:
    """Some words, and the values among them."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.plain, self.words = known.read(text)
        self.values = read_values(self.plain, self.words)

    @once
    def stems(self) -> frozenset[str]:
        return frozenset(map(stem, self.words))


class Reading:
    """A message, a document, or a tool call with its result. Threads share it, so it never changes."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.tool = name_of(part.tool[-_LONGEST_KEPT:]).own
        """The stems of the tool's name."""
        self.only_looks = not self.tool or not _LOOKING.isdisjoint([*self.tool[:2], self.tool[-1]])
        self.root, self.between = Fieldset(self, None, UNNAMED), Fieldset(self, None, UNNAMED)
        self.facts: dict[Hashable, list[Fact]] = {}
        """Under each key of a value. Those of the prose have no name, and lie `between` the records."""
        self.named: dict[Name, list[Fact]] = defaultdict(list)
        self.lists: dict[str, list[tuple[Fieldset, int]]] = {}
        """Under the last word of each list's name, its record and its length."""
        self._derived: dict[object, Any] = {}
        self._is_brief = len(part.text) < len(part.arguments) + _ECHO_SLACK
        is_source = part.author is Author.TOOL or part.author is Author.DOCUMENT
        found = read_source(self._without_echo(part.text)) if is_source else [part.text]
        self.prose: list[str] = [each for each in found if type(each) is str]
        data = [each for each in found if type(each) is not str]
        if part.outcome is Outcome.HELD or part.outcome is Outcome.DENIED:
            data = [{"status": "pending" if part.outcome is Outcome.HELD else "denied"}]
        elif self.tool and self.prose and len(part.text) < 24 and not _SAYS_FAILED.match(part.text):
            data = [{"status": part.text.strip(' ".')}]
        if data:
            self._add(data)
        self.said = Said("\n".join(self.prose)) if self.prose else _SILENCE
        self.values = self.said.values
        for value in self.values:
            for key in value.keys:
                self.facts.setdefault(key, []).append((value, UNNAMED, self.between))

    def work_out(self, derive: Callable[[Reading], T]) -> T:
        """What `derive` makes of this reading. It runs on first need, and once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        found: T = self._derived[derive]
        return found

    @once
    def terms(self) -> frozenset[str]:
        """The stems of its fields' names and values."""
        return NOTHING.union([key for key in self.facts if type(key) is str], *[n.stems for n in self.named])

    @once
    def stems(self) -> frozenset[str]:
        """Of all its words."""
        return self.terms | self.said.stems if self.named else self.said.stems

    @once
    def statements(self) -> list[str]:
        """The sentences of its prose. A question asserts nothing."""
        return [each for text in self.prose for each in split_sentences(text) if not is_question(each)]

    @once
    def units(self) -> set[str]:
        """Those that its prose gives to some number, if it is a document, which would not leave one out."""
        return {value.unit for value in self.values if self.part.author is Author.DOCUMENT}

    @once
    def happened(self) -> frozenset[str]:
        """The stems of the verbs by which its prose tells of something as done."""
        return frozenset(stem(verb) for unreal, verb in _HAPPENED.findall(self.said.plain) if not unreal)

    @once
    def is_document(self) -> bool:
        """Whether it is prose to answer from: a given text, or what a search found."""
        if not self.prose or (self.tool and (not self.only_looks or self.found_nothing)):
            return False
        if not self.tool and not self.named:
            return bool(self.statements)
        least = 60 if self.tool and _SEARCHING.isdisjoint(self.tool) else 8
        return sum(each.count(" ") for each in self.statements[:100] if each.count(" ") > 3) >= least

    # A call.

    @once
    def asked(self) -> Reading:
        return Reading(Part(Author.DOCUMENT, self.part.arguments)) if self.part.arguments else _UNASKED

    @once
    def failed(self) -> bool:
        """Whether the call was stopped, raised, or says in its result that it failed."""
        if self.part.outcome is not Outcome.RETURNED and self.part.outcome is not Outcome.WITHHELD:
            return True
        if not self.named:
            return bool(self.tool and _SAYS_FAILED.match(self.part.text))
        has_message = any(not facts and name.stems & _ERRORS for name, facts in self.named.items())
        return has_message or any(self._tells_of_failure(v, n) for v, n, _ in self.root.facts[:CANDIDATES])

    def _tells_of_failure(self, value: Value, name: Name) -> bool:
        if not name.stems.isdisjoint(_ERRORS):
            return value.kind is TEXT or value is YES
        if name.last in ("statu", "status", "cod", "result"):
            return 400 <= value.amount < 600 or not (self.only_looks or _FAILED.isdisjoint(value.keys))
        return value is NO and name.last in SUCCESS

    @once
    def found_nothing(self) -> bool:
        is_blank = any(value is EMPTY and name.stems & _RESULTS for value, name, _ in self.root.facts[:8])
        return self.failed or (is_blank and not self.root.tables) or bool(_SAYS_NOTHING.match(self.part.text))

    def vouches_for(self, key: Hashable) -> bool:
        """Whether a value in the arguments counts. It does if it names what the call then found."""
        value, name, _ = self.asked.facts[key][0]
        is_amount = value.is_amount and name.measure not in DURATIONS
        is_name = name is not UNNAMED and not is_amount
        says_more = not (self._is_brief and self.only_looks and self.facts.keys() <= self.asked.facts.keys())
        return is_name and says_more and not self.found_nothing

    @once
    def echoes(self) -> set[Hashable]:
        """The keys that the result has only because the arguments do."""
        shared = self.asked.facts.keys() & self.facts.keys()
        adds_nothing = bool(shared) and (self._is_brief or self.failed)
        return {
            key
            for key in shared
            if adds_nothing or all(r is self.root and n in self.asked.named for _, n, r in self.facts[key])
            if not self.vouches_for(key)
        }

    def _without_echo(self, text: str) -> str:
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            for given in json.loads(self.part.arguments).values() if self.part.arguments else ():
                is_free_text = type(given) is str and given.count(" ") > 1
                for spelling in (given, json.dumps(given)[1:-1]) if is_free_text else ():
                    for mark in ("",) if self._is_brief else "\"'":
                        text = text.replace(mark + spelling + mark, mark + mark)
        return text

    # Records.

    def _add(self, data: Any) -> None:
        while type(data) is list and len(data) == 1 and type(data[0]) in (list, dict):
            data = data[0]
        facts, named = self.facts, self.named
        pending = [(data.items() if type(data) is dict else [("", data)], self.root, "")]
        for fields, record, outer in pending:
            for key, held in fields:
                path = (outer + key)[-_LONGEST_KEPT:] if type(key) is str else outer
                kind, name = type(held), name_of(path)
                values: tuple[Value, ...] | None
                if kind is dict or kind is list:
                    values = None if held else (EMPTY,)
                elif kind is str and len(held) > _LONGEST_KEPT:
                    values = _values_of(held)
                else:
                    values = _remembered_values_of(held)
                if values is None:
                    pending += self._inside(held, name, record)
                    continue
                if name.is_moment and values and 1e9 < values[0].amount < 2e12:
                    values += _moment(values[0].amount)
                for value in values:
                    record.facts.append(fact := (value, name, record))
                    named[name].append(fact)
                    for each in value.keys:
                        if each in facts:
                            facts[each].append(fact)
                        else:
                            facts[each] = [fact]

    def _inside(self, held: Any, name: Name, record: Fieldset) -> list[Any]:
        """What is left to read of a dict, list or long text: fields, their record, and their names' start."""
        if type(held) is str:
            self.named.setdefault(name, [])
            found = read_source(held) if held.startswith(_JSON) and held != self.part.text else [held]
            self.prose += [each for each in found if type(each) is str]
            return [([("", each)], record, name.text) for each in found if type(each) is not str]
        if type(held) is dict:
            if any(type(each) is not dict for each in held.values()):
                return [(held.items(), record, f"{name.text}\0")]
            # {"alice": {...}, "bob": {...}}: the keys name the rows.
            return [
                ([("", key), *row.items()], Fieldset(self, record, name), "") for key, row in held.items()
            ]
        self.lists.setdefault(name.last, []).append((record, len(held)))
        return [
            (each.items() if type(each) is dict else [("", each)], Fieldset(self, record, name), "")
            if type(each) is dict or type(each) is list
            else ([("", each)], record, name.text)
            for each in held
        ]


def _values_of(held: Any) -> tuple[Value, ...] | None:
    """The values of a scalar, with the words of a short text as one more. None for prose."""
    if type(held) is not str:
        return (EMPTY if held is None else YES if held is True else NO if held is False else Value.of(held),)
    if flag := _FLAGS.get(held.lower()):
        return (flag,)
    if _NUMERAL.fullmatch(held):
        return (Value.of(float(held) if "." in held else int(held)),)
    if _SIMPLE_CODE.fullmatch(held):
        return (code(held.lower()),)
    if held.count(" ") >= _LONGEST_VALUE + held.count(", ") or len(held) > 400 or held.startswith(_JSON):
        return None
    said = Said(held.replace("_", " ") if held.replace("_", "").isalpha() else held)
    values, words = said.values, said.words
    if len(values) == 1 and values[0].end - values[0].start >= len(said.plain) - 1:
        return (values[0],)
    if values:
        ends = [0, *[each for value in values for each in (value.start, value.end)], None]
        words = known.split(" ".join(said.plain[a:b] for a, b in zip(ends[::2], ends[1::2], strict=True)))
    if keys := Phrase(dict.fromkeys(known.content(words) or words)):
        values.append(Value(TEXT, keys, amount=known.NEGATIONS.isdisjoint(words)))
        values[-1].text = held
    return tuple(values)


_remembered_values_of = lru_cache(maxsize=20_000, typed=True)(_values_of)


def _moment(seconds: float) -> tuple[Value, ...]:
    when = datetime.datetime.fromtimestamp(seconds if seconds < 1e10 else seconds / 1000, datetime.UTC)
    return _values_of(f"{when:%Y-%m-%d %H:%M}") or ()


class _Memory:
    """The readings of the parts that came last. Racing threads may at worst read a part twice."""

    def __init__(self) -> None:
        self._recent: dict[Part, Reading] = {}
        self._older: dict[Part, Reading] = {}
        self._chars = 0

    def read(self, part: Part) -> Reading:
        if (found := self._recent.get(part)) is None:
            found = self._older.get(part) or Reading(part)
            if (chars := len(part.text) + len(part.arguments) + 100) <= REMEMBERED_CHARS / 2:
                if self._chars + chars > REMEMBERED_CHARS / 2:
                    self._recent, self._older, self._chars = {}, self._recent, 0
                self._recent[part] = found
                self._chars += chars
        return found


_SILENCE = Said("")
_UNASKED = Reading(Part(Author.DOCUMENT, ""))
read_part = _Memory().read
