"""What is known of an expression's value before any request arrives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from parapet.policy.vocabulary import BOOL, DATETIME, DECIMAL, DURATION, ENTITY, IP, NUMBER, STRING, Path

CONSTRUCTORS = {"datetime": DATETIME, "decimal": DECIMAL, "duration": DURATION, "ip": IP}


@dataclass(frozen=True, slots=True)
class Data:
    """A value that the request brings."""

    path: Path


@dataclass(frozen=True, slots=True)
class Value:
    """A value of a known type. `literal` is the value itself, where the policy spells it out."""

    type: str
    literal: Any = None


@dataclass(frozen=True, slots=True)
class Party:
    """The principal, action, resource or requester."""

    name: str


@dataclass(frozen=True, slots=True)
class SetOf:
    elements: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class RecordOf:
    fields: tuple[tuple[str, Term], ...]


Term = Data | Value | Party | SetOf | RecordOf
Terms = list[Term]
"""Everything that an expression may come to: `if` gives it more than one term."""


def shape_of(value: Any) -> Term:
    """The term for a value in Cedar's JSON form."""
    match value:
        case {"__entity": _}:
            return Value(ENTITY)
        case {"__extn": {"fn": str(function)}}:
            return Value(CONSTRUCTORS.get(function, DATETIME))
        case dict():
            return RecordOf(tuple((name, shape_of(field)) for name, field in value.items()))
        case list():
            return SetOf(tuple(dict.fromkeys(map(shape_of, value))))
    return Value(BOOL if isinstance(value, bool) else STRING if isinstance(value, str) else NUMBER)
