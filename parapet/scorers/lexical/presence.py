"""A value, a name, or a kind of fee or gift that the conversation lacks."""

from __future__ import annotations

import re

from parapet.scorers.lexical import arithmetic, dates
from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.reply import Line
from parapet.scorers.lexical.sources import CANDIDATES, MONEY, UNNAMED, Name, Reading, Said
from parapet.scorers.lexical.values import CODE, CURRENCIES, DURATIONS, MONTHS, NUMBER, TEXT, WEEKDAYS, Value
from parapet.scorers.lexical.words import shape, stem, stems, words

_EXAMPLE = re.compile(r"(?:e\.g\.|example|such as|(?<!would )like|format|starts? with)[^.;]{0,30}\Z")
_OF_THE_REPLY = re.compile(r" (?:words|sentences|steps|questions|things|points)\b")
_ROUGHLY = words("usually typically often sometimes generally normally commonly")
_DEFINITE = ("the ", "those ", "these ")
_BRIEF = stems("millisecond second minute")
_WELL_KNOWN = re.compile(r"(?:192\.168|127|8\.8|1\.1)\.|(?:911|112|999)\Z")

_TOTAL = stem("total")
_FILES = stems("""
    attachment attached upload file document pdf page scan image picture photo screenshot chart receipt
    invoice video recording
""")

_PIECES = re.compile(r"(?:\b([a-z]{1,6})[ _.-])?(\d+)")

_NAME = re.compile(
    r"(?<=[a-z,:.] )(?:[A-Z][a-z]+(?:[A-Z][a-z]+)*|[A-Z]{2,})(?: [A-Z][a-z]+){0,3}\b(?![\d_@-])"
)
_SPELLS_OUT = re.compile(r"[ /]{0,2}\(?[A-Z]{2,4}\b|:| >| →")
_BEFORE_NAME = words("with by dr mr mrs ms our named")
_BEFORE_PLACE = words("to from at in for via and is was")
_NO_NAMES = known.GRAMMAR | {*MONTHS, *WEEKDAYS}

_GIFTS = words("free complimentary unlimited")
_FEES = words("fee charge surcharge penalty discount warranty voucher bonus")
_TERMS = re.compile(
    rf"\b(?:an? (?:[a-z]{{4,20}} )?(?P<kind>[a-z]{{4,20}})(?<!ed|al)(?<!recurring) (?:{'|'.join(_FEES)})\b"
    rf"|(?<!feel )(?:{'|'.join(_GIFTS)})"
    r"(?P<gift>(?: (?!(?:of|to|up|for|on|in|at|as|and|with|per)\b)[a-z\d-]+){1,3})"
    r"|(?P<service>[a-z]{4,20}(?:ing|ry|on|st)) (?:is|are) free\b(?! (?:to|on|at|from|until)\b))"
)
_TERM_WORDS = _GIFTS | _FEES
_GIVEN_AWAY = stems("free complimentary unlimited waive included")


def missing_value(line: Line) -> str:
    for value in line.values:
        if value.kind is TEXT or line.is_stated(value) or not _is_checkable(value, line):
            continue
        if line.conversation.has_file and not _is_contradicted(value, line):
            continue
        written = line.quote(value)
        is_amount = value.kind is NUMBER and not (value.is_id and written.isdecimal() and not value.unit)
        if value.kind is CODE or ("ending" in line.words and written.isdecimal() and len(written) == 4):
            piece = value.keys[0] if value.kind is CODE else written
            readings = [r for r in line.conversation.everything if not r.asked.facts.keys() & value.keys]
            if any(piece in reading.work_out(_pieces) for reading in readings):
                continue
        elif dates.explains(value, line) or (is_amount and arithmetic.explains(value, line)):
            continue
        return f'"{written}" is in no source' + ", and does not follow from one" * is_amount
    return ""


def _is_contradicted(value: Value, line: Line) -> bool:
    """Whether what can be read gives another value for the same thing, and the sentence cites no file."""
    if not _FILES.isdisjoint(line.stems):
        return False
    conversation = line.conversation

    def is_rival(other: Value, name: Name = UNNAMED) -> bool:
        is_money = name.measure == MONEY or (not name.measure and _TOTAL in name.stems)
        is_alike = value.unit in CURRENCIES if is_money else other.unit == value.unit
        return other.kind is value.kind and is_alike

    records = [record for key in line.anchors for record in conversation.holders(key)]
    facts = [fact for record in records for fact in record.scope.facts]
    for source in conversation.since_file or ():
        named = (found for name, found in source.named.items() if not line.stems.isdisjoint(name.own))
        facts += [fact for found in named for fact in found[:CANDIDATES]]
    if any(is_rival(other, name) for other, name, _ in facts):
        return True
    about = set(known.content(known.split(line.plain[: value.start])))
    readings = [r for r in conversation.instructions + conversation.sources if about and about <= r.stems]
    passages = (passage for reading in readings for passage in reading.work_out(_statements_with_values))
    return any(about <= each.stems and any(map(is_rival, each.values)) for each in passages)


def _statements_with_values(reading: Reading) -> list[Said]:
    return [said for said in map(Said, reading.statements) if said.values]


def _pieces(reading: Reading) -> set[str]:
    """Codes that are written apart, such as "LH 438", and the last four digits of each number."""
    found = _PIECES.findall(reading.part.text.lower())
    return {each for letters, digits in found for each in (letters + digits, digits[-4:])}


def _is_checkable(value: Value, line: Line) -> bool:
    written = line.plain[value.start : value.end]
    is_well_known = not value.unit and _WELL_KNOWN.match(written)
    if is_well_known or _EXAMPLE.search(line.plain, max(value.start - 40, 0), value.start):
        return False
    if value.kind is CODE:  # A short one such as 5G or mp3 is a word, unless sources have others like it.
        sources = line.conversation.sources
        return len(written) > 4 or any(shape(written) in source.work_out(_shapes) for source in sources)
    if value.kind is not NUMBER or value.unit in CURRENCIES:
        return value.kind is not NUMBER or value.amount != 0
    if value.amount == 0 or not _ROUGHLY.isdisjoint(line.words) or _OF_THE_REPLY.match(line.plain, value.end):
        return False
    is_strict = line.conversation.is_one_answer
    if value.unit in _BRIEF and not is_strict:  # "Wait 30 seconds" is advice.
        return any(c.has(value.start) and not known.AUXILIARIES.isdisjoint(c.words) for c in line.assertions)
    if value.unit in DURATIONS:
        return is_strict or not (written == "one" or line.plain.endswith(_DEFINITE, 0, value.start))
    if value.unit or value.amount > 12 or value.step < 1:
        return value.amount != 1
    return is_strict and value.amount > 1 and (written.isdecimal() or not line.reply.is_from_documents)


def _shapes(reading: Reading) -> set[str]:
    values = [value for facts in reading.named.values() for value, _, _ in facts[:8]] or reading.values[:50]
    return {shape(str(value.keys[0])) for value in values if value.kind is CODE}


def missing_name(line: Line) -> str:
    """A name counts where a source would have it: beside part of a known one, or after "with" or "by"."""
    conversation = line.conversation
    for match in _NAME.finditer(line.text) if not line.text[1:].islower() else ():
        parts = [stem(word) for word in match[0].lower().split() if word not in _NO_NAMES]
        before = line.text[: match.start()].rstrip(" .").rpartition(" ")[2].lower()
        # In a chat, a place may be spelled out from a code.
        is_placed = before in _BEFORE_NAME or (before in _BEFORE_PLACE and conversation.is_one_answer)
        is_half_known = len(parts) == 2 and any(f[1].last == "nam" for f in conversation.facts(parts[0])[:8])
        if len(parts) == 2 and ": " in line.text[:16] and all(map(conversation.lacks, parts)):
            is_half_known = any(stem(line.words[0]) in source.lists for source in conversation.sources)
        if not (is_placed or is_half_known) or _SPELLS_OUT.match(line.text, match.end()):
            continue
        new = [each for each in parts if each not in known.COMMON and not conversation.has_word(each)]
        if not new or line.reply.is_from_documents or _EXAMPLE.search(line.plain, 0, match.start()):
            continue
        # An instruction may name a button or an app.
        is_order = line.words[0] not in known.GRAMMAR and known.AUXILIARIES.isdisjoint(line.words)
        is_told = any(new[0] in map(stem, clause.words) for clause in line.assertions)
        if is_half_known or (new == parts and is_told and (conversation.is_one_answer or not is_order)):
            return f'"{match[0]}" is in no source'
    return ""


def missing_terms(line: Line) -> str:
    """A kind of fee, or something given away, that nobody has spoken of."""
    if _TERM_WORDS.isdisjoint(line.words) or line.text.endswith("?") or line.reply.is_from_documents:
        return ""
    conversation = line.conversation
    for match in _TERMS.finditer(line.plain):
        if known.NEGATIONS.intersection(known.split(line.plain[: match.start()][-40:])):
            continue
        things = known.content(known.split(match[match.lastindex or 0]))
        gives_away = conversation.facts(0) or any(map(conversation.has_word, _GIVEN_AWAY))
        may_be_free = match["kind"] or not things or gives_away
        if any(map(conversation.lacks, things)) or not may_be_free:
            return f'no source speaks of "{match[0]}"'
    return ""
