"""`checks.toml`: the settings that policy authors own."""

from __future__ import annotations

import bisect
import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from parapet.errors import PolicyError, Problem
from parapet.policy.folder import CHECKS

MAX_KEY_PARTS = 100
"""tomllib's memory grows with the square of a dotted key's length."""
_KEY = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_DEEP_KEY = rf"(?:\.[ \t]*+(?:{_KEY})[ \t]*+){{{MAX_KEY_PARTS}}}"
_TOKEN = (
    r"#.*"
    r'|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}'
    r"|'''[\s\S]*?'{3,5}"
    rf"|(?P<key>{_KEY})(?P<is_key>[ \t]*[=.\]])?"
)


class Budget(NamedTuple):
    tool: str
    sum: str | None
    window_seconds: int
    per: str
    line: int


@dataclass(frozen=True, slots=True)
class Checks:
    allow: tuple[str, ...] = ()
    patterns: Mapping[str, str] = field(default_factory=dict)
    violations: Mapping[str, str] = field(default_factory=dict)
    budgets: Mapping[str, Budget] = field(default_factory=dict)


def read_checks(text: str | None) -> Checks:
    """The settings in `text`, or the defaults where the folder has no such file."""
    if text is None:
        return Checks()
    if not text.strip():
        raise PolicyError(Problem(CHECKS, 1, "the file is empty", "delete it, or write a setting"))
    if deep := re.search(_DEEP_KEY, text):
        at = text.count("\n", 0, deep.start()) + 1
        raise PolicyError(Problem(CHECKS, at, f"a key has more than {MAX_KEY_PARTS} dotted parts"))
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise PolicyError(Problem(CHECKS, int(line[1]) if line else 1, f"syntax error: {error}")) from None
    from parapet.policy.checks_schema import validate  # pydantic is slow to import.

    return validate(table, text)


class KeyLines:
    """Where the keys of a well-formed TOML text stand, which tomllib does not tell."""

    def __init__(self, text: str) -> None:
        self._lines: dict[str, list[int]] = defaultdict(list)
        line, counted = 1, 0
        for token in re.finditer(_TOKEN, text):
            if token["is_key"]:
                line, counted = line + text.count("\n", counted, token.start()), token.start()
                self._lines[token["key"].strip("\"'")].append(line)

    def of(self, *keys: object) -> int:
        """The line of a key within its tables, as far down as it can be found."""
        line = 1
        for key in keys:
            lines = self._lines.get(str(key), [])
            if (index := bisect.bisect_left(lines, line)) < len(lines):
                line = lines[index]
        return line
