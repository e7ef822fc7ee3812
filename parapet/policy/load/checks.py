"""`checks.toml`: the settings that policy authors own."""

from __future__ import annotations

import bisect
import functools
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

from parapet.errors import PolicyError, Problem
from parapet.policy.vocabulary import CHECKS, WEEKDAYS, suggest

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
    """It counts `tools`, or the tools with `label`, or `model`, where "*" is any.

    A longer window keeps the total, but cannot see calls that were already pruned. So governors that share a
    store must give one budget one window.
    """

    tools: tuple[str, ...]
    label: str | None
    model: str | None
    sum: str | None
    window_seconds: int
    per: str
    line: int

    def counts_tool(self, name: str, labels: Collection[str]) -> bool:
        return name in self.tools or self.label in labels

    def counts_model(self, name: object) -> bool:
        return self.model is not None and self.model in ("*", name)

    @property
    def subject(self) -> tuple[str | None, ...]:
        """What it counts, as a part of its accounts' keys in the store."""
        return self.tools if len(self.tools) == 1 else (None, self.label, self.model, *self.tools)


class Price(NamedTuple):
    """Dollars for a million tokens."""

    input: Decimal
    output: Decimal


class Seen(NamedTuple):
    """Which result is `context.seen.<name>`: the latest of `tools` whose argument `match` is this call's."""

    tools: frozenset[str]
    match: str | None
    line: int


@dataclass(frozen=True, slots=True)
class Checks:
    allow: tuple[str, ...] = ()
    patterns: Mapping[str, str] = field(default_factory=dict)
    violations: Mapping[str, str] = field(default_factory=dict)
    budgets: Mapping[str, Budget] = field(default_factory=dict)
    seen: Mapping[str, Seen] = field(default_factory=dict)
    zone: tzinfo | None = None
    release: str = "whole"
    prices: Mapping[str, Price] = field(default_factory=dict)
    has_pins: bool = False
    unpinned: tuple[str, ...] = ()
    """The remote tools that need no pin, from `except` under `[pins]`."""

    def now(self, moment: datetime) -> dict[str, Any]:
        """`context.now` at `moment`. Cedar keeps milliseconds."""
        local, time = moment.astimezone(self.zone or UTC), moment.astimezone(UTC)
        time = time.replace(microsecond=time.microsecond // 1000 * 1000)
        return {"time": time, "hour": local.hour, "weekday": WEEKDAYS[local.weekday()]}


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
    return _validate(table, text)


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


_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def as_seconds(window: Any) -> int:
    if not isinstance(window, str) or not re.fullmatch(r"[1-9][0-9]{0,5}[smhd]", window):
        raise ValueError('write up to six digits and a unit, such as "90s", "15m", "24h" or "30d"')
    return int(window[:-1]) * _SECONDS[window[-1]]


def _as_zone(name: Any) -> tzinfo:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise ValueError(
            'write a zone that this system knows, such as "Europe/Paris" (pip install tzdata)'
        ) from None


@functools.cache
def _schema() -> dict[str, Any]:
    """The models of the file, under "", and of its tables' entries. pydantic is slow to import."""
    import pydantic

    text = Annotated[str, pydantic.StringConstraints(pattern=r"\S")]

    def table(title: str, **fields: Any) -> Any:
        config = pydantic.ConfigDict(extra="forbid", strict=True)
        return pydantic.create_model(title, __config__=config, **fields)

    listed = pydantic.BeforeValidator(lambda tools: [tools] if isinstance(tools, str) else tools)
    budget = table(
        "Budget",
        tool=(Annotated[list[text], pydantic.Field(min_length=1), listed], []),
        label=(text | None, None),
        model=(text | None, None),
        sum=(text | None, None),
        window=(Annotated[int, pydantic.BeforeValidator(as_seconds)], ...),
        per=(Literal["principal", "tenant", "all", "session"], "principal"),
    )
    dollars = (Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)], ...)
    seen = table(
        "Seen",
        tools=(Annotated[list[text], pydantic.Field(min_length=1), listed], ...),
        match=(text | None, None),
    )
    tables = {"patterns": text, "violations": text, "budgets": budget, "seen": seen}
    tables["prices"] = table("Price", input=dollars, output=dollars)
    named: dict[str, Any] = {name: (GenericAlias(dict, (text, entry)), {}) for name, entry in tables.items()}
    zone = (Annotated[Any, pydantic.BeforeValidator(_as_zone)], None)
    tables["answers"] = answers = table("Answers", release=(Literal["whole", "sentence"], "whole"))
    named["answers"] = (answers, answers())
    tables["pins"] = table("Pins", **{"except": (list[text], [])})
    named["pins"] = (tables["pins"] | None, None)
    return {"": table("Checks", allow=(list[text], []), timezone=zone, **named), **tables}


def _validate(table: dict[str, Any], text: str) -> Checks:
    import pydantic

    lines = KeyLines(text)
    try:
        checks = _schema()[""].model_validate(table)
    except pydantic.ValidationError as invalid:
        raise PolicyError(*(_problem(error, lines) for error in invalid.errors())) from None
    budgets = {name: _budget(name, each, lines.of("budgets", name)) for name, each in checks.budgets.items()}
    seen = {
        name: Seen(frozenset(each.tools), each.match, lines.of("seen", name))
        for name, each in checks.seen.items()
    }
    return Checks(
        tuple(checks.allow),
        checks.patterns,
        checks.violations,
        budgets,
        seen,
        checks.timezone,
        checks.answers.release,
        {
            model: Price(Decimal(repr(each.input)), Decimal(repr(each.output)))
            for model, each in checks.prices.items()
        },
        checks.pins is not None,
        tuple(getattr(checks.pins, "except", ())),
    )


def _budget(name: str, given: Any, line: int) -> Budget:
    if sum(map(bool, (given.tool, given.label, given.model))) != 1:
        raise PolicyError(Problem(CHECKS, line, f"budgets.{name}.tool: give one of tool, label and model"))
    if given.model and given.sum not in (None, "tokens", "cost"):
        raise PolicyError(Problem(CHECKS, line, f'budgets.{name}.sum: for a model, write "tokens" or "cost"'))
    if given.model and "*" in given.model and given.model != "*":
        raise PolicyError(Problem(CHECKS, line, f'budgets.{name}.model: write a whole name, or "*" alone'))
    tools = tuple(sorted(set(given.tool)))
    return Budget(tools, given.label, given.model, given.sum, given.window, given.per, line)


def _problem(error: Mapping[str, Any], lines: KeyLines) -> Problem:
    keys, kind = error["loc"], error["type"]
    message, hint = error["msg"].removeprefix("Value error, "), ""
    if kind == "extra_forbidden":
        message = "unknown setting"
        hint = suggest(str(keys[-1]), _schema()[keys[0] if len(keys) > 1 else ""].model_fields)
    elif kind == "string_pattern_mismatch":
        message = "must not be blank"
    if keys[-1] in ("allow", "timezone") and len(keys) > 1:
        hint = f"{keys[-1]} goes above the first [table]"
    line = lines.of(*keys[:-1] if kind == "missing" else keys)
    return Problem(CHECKS, line, f"{'.'.join(map(str, keys))}: {message}", hint)
