"""Split an answer into the statements that need support."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from parapet.scorers.statements import statement_in

# A longer sentence is read in pieces, and a longer label is not repeated, so that work stays linear.
_LONGEST_SENTENCE = 1000
_LONGEST_LABEL = 60

_PIECE = re.compile(rf"(?s).{{1,{_LONGEST_SENTENCE}}}(?:\s|$)|.{{{_LONGEST_SENTENCE}}}")
_SENTENCE_END = re.compile(
    r"""[.!?؟।]["'”’)\]*]{0,3}(?=\s)|[。！？]|"""
    r"\.(?<=[a-z]{2}\.)(?=[A-Z][a-z]+ )"  # Scraped text often lacks the space.
)
_TITLE = re.compile(r"(?:\b(?:Mrs?|Ms|Dr|Prof|Sen|Rep|Gov|Gen|Lt|Sgt|Mt|[A-Z]|vs|e\.g|i\.e|approx))\.$")
_ABBREVIATION = re.compile(
    r"(?i)\b(?:[ap]\.m|u\.s|etc|inc|ltd|co|jr|sr|st|ave|no|nr|oz|ft|lbs?|min|"
    r"jan|feb|mar|apr|aug|sept?|oct|nov|dec)\.$"
)
_ORDINAL = re.compile(r"(?:^|\b(?:am|vom|zum|den|der|bis) )\d\d?\.$")
_CONTINUES = re.compile(r"\s{1,3}(?:[a-z\d(]|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|[A-Z]{1,3}T\b|UTC)")

_MARKER = re.compile(r"(?i)\s*+(?:(?:[-*+•>]|#{1,6}|\(?\d{1,2}[.)]|[a-z]\)|step \d{1,2}[:.])(?:\s+|$))+")
_SOURCE = r"(?:passage|source|document|doc|reference|ref)s? ?#?\d{1,2}(?:(?:,|,? and| &) \d{1,2}\b){0,5}"
_CITATION = re.compile(
    rf"(?i) ?(?:\[\^?\d{{1,3}}(?:[,-] ?\d{{1,3}}){{0,9}}\]|【[^【】]{{1,40}}】|"
    rf"[(\[] ?(?:see |from )?{_SOURCE}"
    rf"(?:, {_SOURCE}){{0,5}} ?[)\]])"
)
_NAMED_SOURCE = re.compile(rf"(?i)\b{_SOURCE}\b")
_EMPHASIS = re.compile(r"\*\*|__|```\w*|`")
_TABLE_RULE = re.compile(r"\s*+\|?+(?:\s*+:?-++:?\s*+\|?+)++\s*+")

_WORD = re.compile(r"[^\W_]")


def split_sentences(text: str) -> list[str]:
    """The sentences of `text`, in order. A line break ends one too."""
    sentences: list[str] = []
    for line in text.splitlines():
        start = 0
        for end in _SENTENCE_END.finditer(line):
            if not _is_abbreviation(line, start, end.end()):
                sentences += _PIECE.findall(line[start : end.end()])
                start = end.end()
        sentences += _PIECE.findall(line[start:])
    return [sentence.strip() for sentence in sentences if _WORD.search(sentence)]


def split_claims(answer: str) -> list[str]:
    """The statements of `answer` that need support, in order, without markup or citations.

    Greetings, questions, refusals and offers of help are left out. A list item carries its heading,
    and a table row or a JSON record its field names, so that each claim can be read alone.
    """
    claims: list[str] = []
    for heading, line in _under_headings(_without_tables(_json_lines(answer) or answer.splitlines())):
        for sentence in split_sentences(line):
            if statement := statement_in(sentence):
                claims.append(f"{heading}: {statement}" if heading else statement)
    return claims


def table_at(lines: list[str], at: int) -> tuple[list[list[str]], int]:
    """The cells of the Markdown table whose header is `lines[at]`, if any, and the next line to read."""
    end = at + 1
    if end == len(lines) or "|" not in lines[end] or not _TABLE_RULE.fullmatch(lines[end]):
        return [], end
    while end < len(lines) and "|" in lines[end]:
        end += 1
    rows = [lines[at], *lines[at + 2 : end]]
    return [[cell.strip() for cell in row.strip().strip("|").split("|")] for row in rows], end


def key_words(key: str) -> str:
    """A field name as words: `warrantyMonths` and `warranty_months` give `warranty months`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_", " ", key).strip().lower()


def _is_abbreviation(line: str, start: int, end: int) -> bool:
    span = (line, max(start, end - 8), end)
    if _TITLE.search(*span):
        return line[end - 3 : end - 2] != "°"
    return bool(_ORDINAL.search(*span) or (_ABBREVIATION.search(*span) and _CONTINUES.match(line, end)))


def _under_headings(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Each line without its markup, after the short heading that it is listed under, if any."""
    heading, heading_indent, used = "", -1, True
    for raw in lines:
        marker = _MARKER.match(raw)
        marked = _CITATION.sub("", raw[marker.end() if marker else 0 :]).replace("’", "'").strip()
        line = _NAMED_SOURCE.sub("the source", _EMPHASIS.sub("", marked))
        if not line:
            continue
        indent = len(raw) - len(raw.lstrip()) if marker and "#" not in marker[0] else -1
        is_bold = marked.startswith("**") and marked.find("**", 2) == len(marked) - 2
        is_heading = len(line) <= _LONGEST_LABEL and (line[-1] == ":" or is_bold or raw.startswith("#"))
        if is_heading and len(split_sentences(line)) == 1:
            if not used:
                yield "", heading
            heading, heading_indent = statement_in(line).rstrip(": "), indent
            used = not heading
        elif indent > heading_indent or (not used and statement_in(line)):
            yield heading, line
            used = used or any(map(statement_in, split_sentences(line)))
        else:
            yield "", line
            heading = "" if used else heading
    if not used:
        yield "", heading


def _without_tables(lines: list[str]) -> list[str]:
    """The lines, with each table row written as `header: cell, ...`."""
    written: list[str] = []
    at = 0
    while at < len(lines):
        table, end = table_at(lines, at)
        written += _table_lines(table[0], table[1:]) if table else [lines[at]]
        at = end
    return written


def _table_lines(header: list[str], rows: list[list[str]]) -> Iterator[str]:
    # A name that labels no cell is read by itself, so that a table cannot hide a statement.
    width = max(map(len, rows), default=0)
    yield from (name for at, name in enumerate(header) if at >= width or len(name) > _LONGEST_LABEL)
    for row in rows:
        names = iter(header)
        yield ", ".join(_labelled(next(names, ""), cell) for cell in row)


def _json_lines(answer: str) -> list[str]:
    """One line for each record of a JSON answer, and one for each text in it. Nothing for other answers."""
    text = answer.strip("\ufeff \t\r\n").removeprefix("```json").strip("`\r\n ")
    if not text.startswith(("{", "[")):
        return []
    try:
        # Objects are read as tuples of pairs, because a dict would drop the first of two equal keys.
        pending = [("", json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple))]
    except (ValueError, RecursionError):
        return []
    lines = [""]
    for name, node in pending:
        fields = []
        entries = node if isinstance(node, tuple) else (("", item) for item in node)
        for key, value in entries:
            if len(key) > _LONGEST_LABEL:
                lines.append(key)
            if isinstance(value, tuple | list):
                pending.append((key or name, value))
            elif isinstance(value, str) and (value.count(" ") > 5 or value.endswith((".", "!", "?"))):
                lines += value.splitlines()
            elif value not in (None, ""):
                fields.append(_labelled(key, {True: "yes", False: "no"}.get(value, str(value))))
        if fields:
            lines.append(_labelled(name, ", ".join(fields)))
    return lines


def _labelled(label: str, value: str) -> str:
    return f"{key_words(label)}: {value}" if 0 < len(label) <= _LONGEST_LABEL else value
