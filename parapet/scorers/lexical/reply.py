"""A reply, read into sentences and clauses: what each asserts, of what, and which values are stated."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from parapet.scorers.claims import Sentence, sentences_of
from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.conversation import Transcript
from parapet.scorers.lexical.sources import CANDIDATES, COUNT, ID, MANY, MONEY, UNNAMED, Fact, Fieldset, Said
from parapet.scorers.lexical.values import CODE, CURRENCIES, DURATIONS, NUMBER, TEXT, Value
from parapet.scorers.lexical.words import once, stem, stems, words
from parapet.scorers.statements import is_question

T = TypeVar("T")

_CLAUSE_END = re.compile(
    r"[;()—–,](?!\d)| (?:- |(?:but|because|since|so|which|while|(?:al)?though|however|as(?= (?:you|it|the))"
    r"|(?:can|could) (?:confirm|see)(?: that)?|and(?= (?:i|we|you|your|it|the|they|there|this|that|no) ))\b)"
)
_SUPPOSING = known.CONDITIONS | words("whichever provided assuming suppose")
_UNREAL = known.MODALS | words("""
    need needs want wants wanted wish wished hope ensure sure check verify required requires require let
    said mentioned believe believed think thought told expected suggest recommend consider try
""")
_FROM_UNREAL = re.compile(rf"\b(?:{'|'.join(_UNREAL)})\b.*")
_PROPOSING = words("proceed confirm shall")
_PLANNING = _PROPOSING | words("""
    will would new like could instead change changes changing update updated upgrade option options requested
    proposed after exchange summary
""")
_REPORTING = words("done have been sent successfully set")
_ABOUT = words("about around roughly approximately approx nearly almost some over under than")
_SPANS = stems("duration eta term period length interval age time days after remaining valid")
_DEGREES = stems("degree celsius fahrenheit")
_PAGE = 60  # Sentences. A reply of more is read a stretch at a time, so that the work stays linear.


class Clause(NamedTuple):
    text: str
    words: list[str]
    start: int
    is_cut: bool
    """Whether it went on to say what may or must be."""

    def has(self, position: int) -> bool:
        return self.start <= position < self.start + len(self.text)


class Line(Said):
    """A sentence of the reply."""

    def __init__(self, sentence: Sentence, reply: Draft) -> None:
        super().__init__(sentence.text)
        self.line, self.under, self.at = sentence.line, sentence.under, len(reply.lines)
        self.reply, self.conversation = reply, reply.conversation
        self.page = self.at // _PAGE
        self.heading = reply.last_of.get(self.under)
        """The last sentence of the line that it is listed under."""
        self._stated: dict[Value, bool] = {}

    @once
    def is_supposed(self) -> bool:
        """Whether it is listed under a condition or a question."""
        if (above := self.heading) is None or above.text.endswith((".", "!")):
            return False
        return not _SUPPOSING.isdisjoint(above.words) or is_question(above.text) or above.is_supposed

    @once
    def is_planned(self) -> bool:
        """Whether it may tell of what the user has asked for, and not of what is on record."""
        if self.conversation.is_one_answer:
            return False
        if not _PLANNING.isdisjoint(self.words) or is_question(self.plain):
            return True
        if self.heading:
            return self.heading.is_planned
        return self.reply.proposes and known.AUXILIARIES.isdisjoint(self.words) and not self.anchors

    @once
    def assertions(self) -> list[Clause]:
        """The clauses that say how things are, and not how they may, must or would be."""
        plain, asks = self.plain, is_question(self.plain)
        if self.is_supposed or (asks and self.words[:1] not in (["i"], ["your"], ["it"], ["the"])):
            return []
        ends = [match.span() for match in _CLAUSE_END.finditer(plain)] + [(len(plain), 0)] * (not asks)
        found, start, is_unreal = [], 0, False
        for end, next_start in ends:
            text = plain[start:end]
            inside = known.split(text) if start or next_start else self.words
            if not _SUPPOSING.isdisjoint(inside):
                break
            # "You could cancel it, and have it refunded" goes on supposing until a new verb comes.
            if not is_unreal or not known.AUXILIARIES.isdisjoint(inside[:6]) or inside[:1] == ["i"]:
                if is_unreal := not (_UNREAL.isdisjoint(inside) or self.conversation.is_one_answer):
                    inside = known.split(text := _FROM_UNREAL.sub("", text))
                found += [Clause(text, inside, start, is_unreal)] if inside else []
            start = next_start
        return found

    @once
    def mentions(self) -> list[Value]:
        """The texts of records that it has whole. Of "basic plan" and "plan", only the longer counts."""
        phrases, said = self.reply.phrases, self.stems
        found = [value for word in phrases.keys() & said for value in phrases[word] if said >= {*value.keys}]
        return [value for value in found if not any({*value.keys} < {*other.keys} for other in found)]

    @once
    def anchors(self) -> dict[Hashable, int]:
        """The ids and names in it that single records out, and where they stand."""
        holders = self.conversation.holders
        found = {v.readings[0]: v.start for v in self.values if v.is_id and holders(v.readings[0])}
        for value in self.mentions:
            if any(record.identity == value.keys for record in holders(value.keys)[:4]):
                found[value.keys] = max(self.plain.find(value.text[:4].lower()), 0)
        return found

    @once
    def subjects(self) -> list[list[Hashable]]:
        """What it may be about, the likeliest first: what it names, what came before, its headings."""
        before = self.reply.lines[max(self.at - 12, 0) : self.at] if not self.anchors else []
        named = [*self.anchors] or [key for each in before if each.line == self.line for key in each.anchors]
        if not named and (self.heading or self.words[:1] == ["it"]):
            named = [key for each in before if each.under == self.under for key in each.anchors]
        elif not self.anchors and self.words[:1] == ["your"]:
            named = []
        return [named] * bool(named) + (self.heading.subjects[:4] if self.heading else [])

    @property
    def nearby(self) -> list[tuple[Value, Line]]:
        """The values of the reply, or of this stretch of a very long one."""
        page, pages = self.page, self.reply.pages
        if page not in pages:
            lines = self.reply.lines[max(page * _PAGE - _PAGE // 2, 0) : page * _PAGE + _PAGE * 3 // 2]
            pages[page] = [(value, each) for each in lines for value in each.values][: 4 * _PAGE]
        return pages[page]

    def range_of(self, value: Value) -> tuple[float, float]:
        """The amounts that one of its numbers can stand for."""
        slack = value.step / 2
        before = self.plain[max(value.start - 16, 0) : value.start].rstrip(" $€£")
        if before.endswith("~") or before.rpartition(" ")[2] in _ABOUT:
            slack = max(slack * 1.02, value.amount * (0.1 if before.endswith(("er", "than")) else 0.05))
        return value.amount - slack, value.amount + slack

    def quote(self, value: Value) -> str:
        """The value as it is written."""
        plain = self.plain[value.start : value.end]
        at = self.text.lower().find(plain)
        return self.text[at : at + len(plain)] if at >= 0 else plain

    def facts_for(self, value: Value) -> list[Fact]:
        """Where results and documents state it, in a fitting unit."""
        facts = [fact for key in value.readings for fact in self.conversation.facts(key)[: CANDIDATES + 1]]
        return [fact for fact in facts if self._fits(value, fact)] if value.unit else facts

    def is_stated(self, value: Value) -> bool:
        if value not in self._stated:
            is_supposed = "example" in self.words and "if" in self.words and value is self.values[0]
            is_stated = bool(self.facts_for(value)) or any(
                not value.unit or self._fits(value, fact) for fact in self.conversation.told(value.readings)
            )
            self._stated[value] = is_stated or is_supposed or self._was_asked(value)
        return self._stated[value]

    def _fits(self, value: Value, fact: Fact) -> bool:
        """Whether a number of the sources can have this one's unit."""
        stated, name, record = fact
        unit, measure = value.unit, stated.unit or name.measure
        if stated.kind is not NUMBER:
            return stated.kind is CODE and unit not in CURRENCIES and unit not in DURATIONS
        if unit in CURRENCIES and name is not UNNAMED and measure in (MONEY, MANY, ""):
            beside = [v.keys[0] for v, _, _ in record.facts[:CANDIDATES] if v.kind is TEXT]
            is_unnamed = name.stems.isdisjoint(self.stems) or (len(name.stems) > 2 and stated.amount < 100)
            is_counted = measure == MANY and is_unnamed
            return not is_counted and unit in (CURRENCIES.intersection([*name.stems, *beside]) or [unit])
        if measure == unit or DURATIONS.get(measure, 0) == DURATIONS.get(unit) or unit in name.stems:
            return True
        if unit in DURATIONS and measure in ("", COUNT, MANY) and name is not UNNAMED:
            return not name.stems.isdisjoint(_SPANS | self.stems)
        if unit in _DEGREES and measure not in (MONEY, ID):
            return measure not in _DEGREES or stem("degree") in (measure, unit)
        is_taken = name is UNNAMED and not measure and unit in record.reading.units
        return measure in ("", MANY) and not is_taken

    def _was_asked(self, value: Value) -> bool:
        """The model wrote a call's arguments, so they count only for what the call found or tried to do."""
        for call in self.conversation.sources:
            for key in call.asked.facts.keys() & value.readings:
                if call.vouches_for(key) or (call.found_nothing and known.NEGATIONS.intersection(self.words)):
                    return True
                names = [word for each in call.tool for word in (each, *known.SYNONYMS.get(each, ()))]
                is_reported = call in self.conversation.turn and not _REPORTING.isdisjoint(self.reply.words)
                is_spoken_of = is_reported or not self.reply.stems.isdisjoint(names)
                if is_spoken_of and not call.only_looks and call.asked.facts[key][0][1] is not UNNAMED:
                    return True
        return False


class Draft:
    def __init__(self, answer: str, conversation: Transcript) -> None:
        self.text, self.conversation = answer, conversation
        self.sentences = sentences_of(answer)
        self.lines: list[Line] = []
        self.last_of: dict[int, Line] = {}
        self.words: set[str] = set()
        self.pages: dict[int, list[tuple[Value, Line]]] = {}
        self._derived: dict[object, Any] = {}
        for sentence in self.sentences:
            line = self.last_of[sentence.line] = Line(sentence, self)
            self.lines.append(line)
            self.words.update(line.words)
        self.stems = frozenset(map(stem, self.words))
        self.proposes = not _PROPOSING.isdisjoint(self.words)
        """Whether it lays out a change for the user to agree to."""

    def close(self) -> None:
        """Its lines refer back to it, so without this only the garbage collector could free them."""
        vars(self).clear()

    def work_out(self, derive: Callable[[Draft], T]) -> T:
        """What `derive` makes of this reply. It runs on first need, and once."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        found: T = self._derived[derive]
        return found

    @once
    def phrases(self) -> dict[Hashable, list[Value]]:
        """The texts of records that it has all the words of, under their first."""
        found: dict[Hashable, list[Value]] = {}
        for word in {key for source in self.conversation.sources for key in source.facts.keys() & self.stems}:
            values = {v.keys: v for v, _, _ in self.conversation.facts(word)[:CANDIDATES] if v.kind is TEXT}
            found[word] = [v for keys, v in values.items() if keys[0] == word and self.stems.issuperset(keys)]
        return found

    @once
    def records(self) -> list[Fieldset]:
        """What it is about: the records that it or the last messages name, and the latest results."""
        conversation = self.conversation
        keys = [v.readings[0] for reading in conversation.recent_talk for v in reading.values if v.is_id]
        keys += [key for line in self.lines[: 4 * _PAGE] for key in line.anchors]
        found = [each for key in [*dict.fromkeys(keys)][-CANDIDATES:] for each in conversation.holders(key)]
        found += [record.parent for record in found if record.parent and record.parent.facts]
        found += [source.root for source in conversation.turn or conversation.sources[-2:]]
        return [*dict.fromkeys(found)][-CANDIDATES:]

    @once
    def is_from_documents(self) -> bool:
        """Whether prose documents are all that it can rest on, or it draws on them more than on the rest."""
        conversation = self.conversation
        if not (documents := [source for source in conversation.sources if source.is_document]):
            return False
        others = [source for source in conversation.sources if source.tool and not source.is_document]
        if not others and (not documents[-1].tool or documents[-1] in conversation.turn):
            return True
        content = set(known.content(self.words))
        drawn = {word for source in documents for word in source.stems & content}
        rest = others + conversation.instructions + conversation.user
        only_there = drawn.difference(*[each.stems for each in rest])
        is_drawn = len(only_there) >= 4 and 2 * len(drawn) > len(content)
        return is_drawn and set(others).isdisjoint(conversation.turn)
