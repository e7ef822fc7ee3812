"""What `checks.toml` may hold."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import pydantic

from parapet.errors import PolicyError, Problem
from parapet.policy.checks import Budget, Checks, line_of_key
from parapet.policy.folder import CHECKS
from parapet.policy.vocabulary import suggest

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
    try:
        checks = _Checks.model_validate(table)
    except pydantic.ValidationError as invalid:
        raise PolicyError(
            *(_problem(text, e["loc"], e["type"], e["msg"]) for e in invalid.errors())
        ) from None
    budgets = {
        name: Budget(each.tool, each.sum, each.window, each.per, line_of_key(text, "budgets", name))
        for name, each in checks.budgets.items()
    }
    return Checks(tuple(checks.allow), checks.patterns, checks.violations, budgets)


def _problem(text: str, keys: tuple[int | str, ...], kind: str, message: str) -> Problem:
    name, hint = ".".join(map(str, keys)), ""
    if kind == "extra_forbidden":
        message = "unknown setting"
        hint = suggest(str(keys[-1]), (_Checks if len(keys) == 1 else _Budget).model_fields)
    elif kind == "string_pattern_mismatch":
        message = "must not be blank"
    if keys[-1] == "allow" and len(keys) > 1:
        hint = "allow goes above the first [table]"
    return Problem(CHECKS, line_of_key(text, *keys), f"{name}: {message.removeprefix('Value error, ')}", hint)
