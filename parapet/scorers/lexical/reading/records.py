"""Find the records in a source: JSON, Python reprs, CSV, Markdown tables and `key: value` lines."""

from __future__ import annotations

import csv
import datetime
import functools
import re
from dataclasses import dataclass, field

from parapet.scorers.claims import key_words, table_at

_LONGEST_KEY = 80
_DEEPEST_QUOTING = 3  # JSON in a string in JSON in a string...


@dataclass(slots=True, eq=False)
class Record:
    """Named values that belong together. `name` is the key that it, or its list, stands under."""

    parent: Record | None = None
    name: str = ""
    listed: bool = False
    fields: list[tuple[str, str]] = field(default_factory=list)
    top: Record | None = field(init=False, repr=False)  # The outermost record around it.

    def __post_init__(self) -> None:
        self.top = self.parent and self.parent.root

    @property
    def root(self) -> Record:
        return self.top or self


# Where a mapping, a dataclass, a list of tuples or a plain list begins.
_STRUCTURE = re.compile(
    r"""(?:\[\s{0,80}){0,3}(?:\{\s{0,80}u?["'][^"'\n]{0,200}["']\s?:|\b[A-Z]\w{0,60}\(\w{1,60}="""
    r"""|\(['"\d][^\n()]{0,200}\), ?\()"""
    r"""|\A\s*+\[\s*+(?:["'\[\]]|-?[\d.]++,)"""
)
_TOKEN = re.compile(
    r"""(?P<moment>datetime\.date(?:time)?\((?P<parts>\d{1,4}(?:, \d{1,6}){2,6})"""
    r"""(?:, tzinfo=[\w.]++(?:\([^()]{0,80}\))?)?\))"""
    r"""|<[\w.]{1,80}: (?P<member>[^<>]{1,80})>|u?(?P<quoted>"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)"""
    r"""|(?P<open>[\[{(]|[\w.]{1,80}+\()|(?P<close>[\]})])|(?P<bare>[^\s\[\]{}(),:="']++)""",
    re.DOTALL,
)
_NAMES_A_VALUE = re.compile(r"\s*+[:=]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_KEY = r"[^\W\d][\w ./()-]{0,39}"
_PAIR = re.compile(rf"\s*+(?P<item>[-*] )?(?P<key>{_KEY}?)(?::(?: |$)| ?= ?)(?P<value>.{{0,200}})")
_NEXT_PAIR = re.compile(rf"(?:[,;|] (?={_KEY}(?:: |=))| (?=\w{{1,40}}=))")
_UNIX_TIME = re.compile(r"(1\d{9})(?:\d{3}|\.\d+)?")
_TIME_KEY = re.compile(r"\b(?:at|on|time|timestamp|ts|date|created|updated|expires|login|seen|start|end)$")


def read_records(source: str) -> list[Record | str]:
    """The records of `source`, parents first, and the text between them. Nothing is left out."""
    found: list[Record | str] = []
    pending: list[tuple[str, Record | None, str, int]] = [(source.removeprefix("\ufeff"), None, "", 0)]
    for text, parent, name, depth in pending:
        at = 0
        while start := _STRUCTURE.search(text, at):
            found += _read_lines(text[at : start.start()])
            records, at = _read_brackets(text, start.start(), Record(parent, name))
            found += records
            for record in records if depth < _DEEPEST_QUOTING else ():
                quoted = {pair for pair in record.fields if pair[1][:1] in "{[" and _STRUCTURE.match(pair[1])}
                pending += [(value, record, key, depth + 1) for key, value in sorted(quoted)]
                record.fields = [pair for pair in record.fields if pair not in quoted]
        found += _read_lines(text[at:])
    return found


def _read_brackets(text: str, at: int, root: Record) -> tuple[list[Record], int]:
    """Read JSON or a repr up to its closing bracket, without recursion, and where it ends."""
    records = [root]
    # For each open bracket: the record that takes its values, their default key, and whether it is a list.
    stack = [(root, root.name, False)]
    key = ""
    for token in _TOKEN.finditer(text, at):
        record, default, in_list = stack[-1]
        if token.lastgroup == "open":
            name, key = key or default, ""
            # A list or tuple in a list is a row.
            is_list = token[0] in ("Decimal(", "UUID(") or (token[0] in "[(" and not in_list)
            if not is_list:
                parent = record if len(stack) > 1 else root.parent
                record = Record(parent, name or _key(token[0][:-1]), in_list)
                records.append(record)
            elif text.startswith("]", token.end()):
                record.fields.append((name, "none"))
            stack.append((record, name if is_list else "", is_list))
        elif token.lastgroup == "close":
            stack.pop()
            if len(stack) == 1:
                return records, token.end()
        elif not key and _NAMES_A_VALUE.match(text, token.end()) and len(token[0]) <= _LONGEST_KEY:
            key = _key(_scalar(token))
        else:
            record.fields.append(_field(key or default, _scalar(token)))
            key = ""
    return records, len(text)


def _scalar(token: re.Match[str]) -> str:
    if token["moment"]:
        year, month, day, *clock = token["parts"].split(", ")
        return f"{year}-{month:0>2}-{day:0>2}" + (f" {clock[0]:0>2}:{clock[1]:0>2}" if clock[1:] else "")
    if quoted := token["quoted"]:
        text = quoted[1:].removesuffix(quoted[0])
        return _ESCAPE.sub(_unescape, text) if "\\" in text else text
    return (token["member"] or token[0]).strip("'")


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\n", "t": " "}.get(code, code)
    point = int(code[1:], 16)
    return " " if 0xD800 <= point <= 0xDFFF else chr(point)


@functools.lru_cache(maxsize=1024)
def _key(written: str) -> str:
    return key_words(written) if not any(map(str.isdecimal, written)) else written.replace("_", " ")


def _field(key: str, value: str) -> tuple[str, str]:
    if (seconds := _UNIX_TIME.fullmatch(value)) and _TIME_KEY.search(key):
        value += f" ({datetime.datetime.fromtimestamp(int(seconds[1]), datetime.UTC):%Y-%m-%d %H:%M})"
    return key, value.strip()


def _read_lines(text: str) -> list[Record | str]:
    lines = [line for line in text.splitlines() if line.strip()]
    if table := _delimited(lines):
        return [*_rows(table)]
    found: list[Record | str] = []
    at = 0
    while at < len(lines):
        table, end = table_at(lines, at)
        if table:
            found += _rows(table)
        elif _pairs(lines[at]):
            while end < len(lines) and _pairs(lines[end]):
                end += 1
            found += _read_pairs(lines[at:end])
        else:
            found.append(lines[at])
        at = end
    return found


def _delimited(lines: list[str]) -> list[list[str]]:
    """The cells of `lines` if they are a header and rows of the same width."""
    for delimiter in ",\t;" if len(lines) > 1 else "":
        header = lines[0].split(delimiter)
        if len(header) > 1 and all(
            re.fullmatch(r"[^.!?:]{0,40}", name) and name.count(" ") < 4 for name in header
        ):
            try:
                table = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            if all(len(row) == len(header) for row in table):
                return table
    return []


def _rows(table: list[list[str]]) -> list[Record]:
    whole = Record(fields=[("", name) for name in table[0] if len(name) > _LONGEST_KEY or len(table) == 1])
    keys = [_key(name) if len(name) <= _LONGEST_KEY else "" for name in table[0]]
    rows = [
        Record(
            whole, "", True, [_field(keys[n] if n < len(keys) else "", cell) for n, cell in enumerate(row)]
        )
        for row in table[1:]
    ]
    return [whole, *rows]


def _pairs(line: str) -> list[re.Match[str]]:
    """The `key: value` pairs of a line. A speaker's name before a sentence is not one."""
    if (":" not in line and "=" not in line) or line.rstrip()[-1] in ".?!":
        return []
    pairs = [_PAIR.fullmatch(part) for part in _NEXT_PAIR.split(line)]
    short = [pair for pair in pairs if pair and pair["key"].count(" ") < 4 and pair["value"].count(" ") < 10]
    return short if len(short) == len(pairs) else []


def _read_pairs(lines: list[str]) -> list[Record]:
    """A key without a value names the lines indented below it. A repeated key starts the next record."""
    records = [Record()]
    stack: list[tuple[int, Record, set[str]]] = [(-1, records[0], set())]
    for line in lines:
        indent = len(line) - len(line.lstrip(" -"))
        while indent <= stack[-1][0]:
            stack.pop()
        for pair in _pairs(line):
            level, record, seen = stack[-1]
            key = _key(pair["key"])
            if key in seen:
                record.listed = True
                record, seen = Record(record.parent, record.name, True), set()
                records.append(record)
                stack[-1] = (level, record, seen)
            seen.add(key)
            if pair["value"].strip():
                record.fields.append(_field(key, pair["value"].strip("'\" ")))
            else:
                records.append(Record(record, key))
                stack.append((indent, records[-1], set()))
    return records
