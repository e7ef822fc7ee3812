"""Find the records in a source: JSON, Python reprs, CSV, Markdown tables and `key: value` lines."""

from __future__ import annotations

import contextlib
import csv
import json
import re
from typing import Any

from parapet.scorers.claims import table_at

# Where a mapping, a dataclass, a list of tuples or a plain list begins.
_STRUCTURE = re.compile(
    r"""(?:\[\s{0,80}){0,3}(?:\{\s{0,80}u?["'][^"'\n]{0,200}["']\s?:|\b[A-Z]\w{0,60}\(\w{1,60}="""
    r"""|\(['"\d][^\n()]{0,200}\), ?\()"""
    r"""|\A\s*+\[\s*+(?:["'\[\]]|-?[\d.]++,)"""
)
_TOKEN = re.compile(
    r"""datetime\.date(?:time)?\((?P<moment>\d{1,4}(?:, \d{1,6}){2,6})"""
    r"""(?:, tzinfo=[\w.]++(?:\([^()]{0,80}\))?)?\)"""
    r"""|<[\w.]{1,80}: '?(?P<member>[^<>']{1,80})'?>"""
    r"""|u?(?P<quoted>"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)"""
    r"""|(?:Decimal|UUID)\('(?P<wrapped>[^']{1,80})'\)"""
    r"""|(?P<open>[\[{(]|[\w.]{1,80}+\()|(?P<close>[\]})])|(?P<bare>[^\s\[\]{}(),:="']++)""",
    re.DOTALL,
)
_NAMES_A_VALUE = re.compile(r"\s*+[:=]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_KEY = r"[^\W\d][\w ./()-]{0,39}"
_PAIR = re.compile(rf"\s*+(?:[-*] )?(?P<key>{_KEY}?)(?::(?: |$)| ?= ?)(?P<value>.{{0,200}})")
_NEXT_PAIR = re.compile(rf"(?:[,;|] (?={_KEY}(?:: |=))| (?=\w{{1,40}}=))")
_DECODER = json.JSONDecoder(strict=False, parse_constant=str)


def read_source(text: str) -> list[Any]:
    """The dicts and lists in `text`, and the lines of prose between them. Nothing is left out."""
    text = text.removeprefix("\ufeff")
    if text.startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return [_DECODER.decode(text)]
    found: list[Any] = []
    at = 0
    has_signs = "{" in text or ("=" in text and "(" in text) or ")," in text or text.lstrip().startswith("[")
    while has_signs and (start := _STRUCTURE.search(text, at)):
        found += _read_lines(text[at : start.start()])
        data, at = _read_brackets(text, start.start())
        found.append(data)
    return found + _read_lines(text[at:])


def _read_brackets(text: str, at: int) -> tuple[list[Any], int]:
    """Read JSON or a repr, whole or cut off, without recursion. Also says where it ends."""
    stack: list[Any] = [[]]
    key = ""
    for token in _TOKEN.finditer(text, at):
        if token.lastgroup == "close":
            stack.pop()
            if len(stack) == 1:
                return stack[0], token.end()
            continue
        inside = stack[-1]
        if token.lastgroup == "open":
            value: Any = [] if token[0] in "[(" else {}
            stack.append(value)
        elif not key and type(inside) is dict and _NAMES_A_VALUE.match(text, token.end()):
            key = _scalar(token)
            continue
        else:
            value = _scalar(token)
        if type(inside) is list:
            inside.append(value)
        else:
            inside[key if key not in inside else len(inside)] = value
        key = ""
    return stack[0], len(text)


def _scalar(token: re.Match[str]) -> str:
    if token["moment"]:
        year, month, day, *clock = token["moment"].split(", ")
        return f"{year}-{month:0>2}-{day:0>2}" + (f" {clock[0]:0>2}:{clock[1]:0>2}" if clock[1:] else "")
    if quoted := token["quoted"]:
        return _ESCAPE.sub(_unescape, quoted[1:].removesuffix(quoted[0]))
    return token["member"] or token["wrapped"] or token[0]


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if code[1:] else {"n": "\n", "r": "\n", "t": " "}.get(code, code)


def _read_lines(text: str) -> list[Any]:
    lines = [line for line in text.splitlines() if line.strip()]
    if table := _delimited(lines):
        return [_rows(table)]
    found: list[Any] = []
    at = 0
    while at < len(lines):
        table, end = table_at(lines, at)
        if table:
            found.append(_rows(table))
        elif _pairs(lines[at]):
            while end < len(lines) and _pairs(lines[end]):
                end += 1
            found.append(_read_pairs(lines[at:end]))
        else:
            found.append(lines[at])
        at = end
    return found


def _delimited(lines: list[str]) -> list[list[str]]:
    """The cells of `lines` if they are a header and rows of the same width."""
    for delimiter in ",\t;" if len(lines) > 1 else "":
        header = lines[0].split(delimiter)
        if len(header) > 1 and all(re.fullmatch(r"[^.!?:]{0,40}", n) and n.count(" ") < 4 for n in header):
            with contextlib.suppress(csv.Error):
                table = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
                if all(len(row) == len(header) for row in table):
                    return table
    return []


def _rows(table: list[list[str]]) -> list[Any]:
    header, *rows = table
    names = [name if name and name not in header[:at] else at for at, name in enumerate(header[:200])]
    return [dict(zip([*names, *range(len(names), len(row))], row, strict=False)) for row in rows] or header


def _pairs(line: str) -> list[re.Match[str]]:
    """The `key: value` pairs of a line. A speaker's name before a sentence is not one."""
    if (":" not in line and "=" not in line) or line.rstrip()[-1] in ".?!":
        return []
    pairs = [_PAIR.fullmatch(part) for part in _NEXT_PAIR.split(line)]
    short = [pair for pair in pairs if pair and pair["key"].count(" ") < 4 and pair["value"].count(" ") < 10]
    return short if len(short) == len(pairs) else []


def _read_pairs(lines: list[str]) -> list[Any]:
    """A key without a value names the lines indented below it. A repeated key starts the next record."""
    stack: list[tuple[int, list[dict[str, Any]]]] = [(-1, [{}])]
    for line in lines:
        indent = len(line) - len(line.lstrip(" -"))
        while indent <= stack[-1][0]:
            stack.pop()
        for pair in _pairs(line):
            records = stack[-1][1]
            if pair["key"] in records[-1]:
                records.append({})
            records[-1][pair["key"]] = value = pair["value"].strip("'\" ") or [{}]
            if isinstance(value, list):
                stack.append((indent, value))
    return stack[0][1]
