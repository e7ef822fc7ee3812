"""What `checks.toml` may hold."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic

from parapet.errors import PolicyError, Problem
from parapet.policy.checks import Budget, Checks, KeyLines
from parapet.policy.folder import CHECKS
from parapet.policy.vocabulary import suggest

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def as_seconds(window: Any) -> int:
    if not isinstance(window, str) or not re.fullmatch(r"[1-9][0-9]{0,5}[smhd]", window):
        raise ValueError('write up to six digits and a unit, such as "90s", "15m", "24h" or "30d"')
    return int(window[:-1]) * _SECONDS[window[-1]]


_Text = Annotated[str, pydantic.StringConstraints(pattern=r"\S")]


class _Budget(pydantic.BaseModel, extra="forbid", strict=True):
    tool: _Text
    sum: _Text | None = None
    window: Annotated[int, pydantic.BeforeValidator(as_seconds)]
    per: Literal["principal", "tenant", "all"] = "principal"


class _Checks(pydantic.BaseModel, extra="forbid", strict=True):
    allow: list[_Text] = []
    patterns: dict[_Text, _Text] = {}
    violations: dict[_Text, _Text] = {}
    budgets: dict[_Text, _Budget] = {}


def validate(table: dict[str, Any], text: str) -> Checks:
    lines = KeyLines(text)
    try:
        checks = _Checks.model_validate(table)
    except pydantic.ValidationError as invalid:
        raise PolicyError(*(_problem(error, lines) for error in invalid.errors())) from None
    budgets = {
        name: Budget(each.tool, each.sum, each.window, each.per, lines.of("budgets", name))
        for name, each in checks.budgets.items()
    }
    return Checks(tuple(checks.allow), checks.patterns, checks.violations, budgets)


def _problem(error: ErrorDetails, lines: KeyLines) -> Problem:
    keys, kind = error["loc"], error["type"]
    message, hint = error["msg"].removeprefix("Value error, "), ""
    if kind == "extra_forbidden":
        message = "unknown setting"
        hint = suggest(str(keys[-1]), (_Checks if len(keys) == 1 else _Budget).model_fields)
    elif kind == "string_pattern_mismatch":
        message = "must not be blank"
    if keys[-1] == "allow" and len(keys) > 1:
        hint = "allow goes above the first [table]"
    line = lines.of(*keys[:-1] if kind == "missing" else keys)
    return Problem(CHECKS, line, f"{'.'.join(map(str, keys))}: {message}", hint)
