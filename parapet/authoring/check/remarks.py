"""What `check` reports: a problem, placed on the line that causes it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from parapet.errors import Problem
from parapet.policy.load.folder import Files, is_policy_file
from parapet.policy.load.parse import Statement, split

ERROR, WARNING = "error", "warning"

# What a message names: a quoted word, the last step of a path, or an annotation.
_NAMED = re.compile(r'"([^"\n]+)"|\b(?:context|principal)(?:\.\w+)*\.(\w+)|(@\w+)')


class Remark(NamedTuple):
    severity: str
    file: str
    line: int
    message: str
    hint: str
    source: str
    """The text of that line."""


def place(problems: Iterable[tuple[str, Problem]], files: Files) -> list[Remark]:
    """A problem has the first line of its policy. Its finding has the line with the name that it quotes."""
    lines: dict[str, list[str]] = {}
    statements: dict[str, dict[int, Statement]] = {}
    findings = []
    for severity, problem in problems:
        file, line, text = problem.file, problem.line, files.get(problem.file, "")
        if file not in lines:
            lines[file] = ["", *text.split("\n")]
            statements[file] = _alone_on_their_line(text) if is_policy_file(file) else {}
        if (statement := statements[file].get(line)) and not problem.message.startswith("syntax error"):
            line = _line_within(statement, problem.message)
        source = lines[file][line] if line < len(lines[file]) else ""
        findings.append(Remark(severity, file, line, problem.message, problem.hint, source.strip()))
    return sorted(dict.fromkeys(findings), key=lambda finding: (finding.file, finding.line))


def _alone_on_their_line(text: str) -> dict[int, Statement]:
    starting: dict[int, list[Statement]] = {}
    for statement in split(text):
        starting.setdefault(statement.line, []).append(statement)
    return {line: found[0] for line, found in starting.items() if len(found) == 1}


def _line_within(statement: Statement, message: str) -> int:
    if named := _NAMED.search(message):
        quoted, step, annotation = named.groups()
        # An @id often repeats a word of the conditions, so the word alone is tried last.
        forms = [f'"{quoted}"', quoted] if quoted else [annotation] if annotation else [f"has {step}"]
        for form in [named[0], *forms, *([step] if step else [])]:
            if line := statement.line_of(form):
                return line
    return statement.line
