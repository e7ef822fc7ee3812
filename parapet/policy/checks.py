"""`checks.toml`: the settings that policy authors own."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from parapet.errors import PolicyError, Problem
from parapet.policy.folder import CHECKS

MAX_KEY_PARTS = 100
"""tomllib's memory grows with the square of a dotted key's length."""
_KEY_PART = r"""\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}"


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


def line_of_key(text: str, *keys: object) -> int:
    """The line of a key within its tables, as far down as it can be found."""
    at = 0
    for key in keys:
        found = re.compile(rf"^[^#\n]*?(?<![\w-]){re.escape(str(key))}[\"']?\s*[=.\]]", re.MULTILINE).search(
            text, at
        )
        at = found.start() if found else at
    return text.count("\n", 0, at) + 1
