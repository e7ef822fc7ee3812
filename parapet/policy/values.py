"""Python values as Cedar's types: exactly, or not at all."""

from __future__ import annotations

import enum
import numbers
import operator
import os
from collections.abc import Set
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any

from parapet.policy import exact
from parapet.policy.attributes import Attributes, RootAttributes
from parapet.policy.vocabulary import BOOL, DATETIME, NUMBER, RECORD, SET, STRING
from parapet.records import fields_of, is_uuid

MAX_VALUE_DEPTH = 10
"""Steps below `context` or `principal`. Cedar recurses over a value on the caller's stack."""
MAX_VALUES = 100_000
"""Elements and fields converted for one decision."""

_LONG = 2**63
_MAX_PLACES = 400  # Beyond any float, and short of what makes exact arithmetic slow.
_ESCAPES = frozenset({"__entity", "__extn", "__expr"})


class Unfit(Exception):
    """A value cannot be given to Cedar. The message continues a sentence that starts with its path."""


def typed(raw: Any) -> tuple[str, Any]:
    """The Cedar type of `raw`, and its value: plain if a scalar, else a collection or mapping."""
    kind = type(raw)
    if kind is str:
        return STRING, raw if raw.isascii() else _unicode(raw)
    if kind is int:
        return NUMBER, _in_range(raw)
    if kind is dict:
        return RECORD, raw
    if kind is bool:
        return BOOL, raw
    if kind is float and -1e18 < raw < 1e18:
        return NUMBER, Decimal(repr(raw))
    if isinstance(raw, enum.Enum):
        return typed(raw.value)
    if isinstance(raw, float):
        return NUMBER, _finite(Decimal(float.__repr__(raw)))
    if isinstance(raw, list | tuple | Set):
        return SET, raw
    return _less_common(raw)


def _less_common(raw: Any) -> tuple[str, Any]:
    if isinstance(raw, str):
        return typed(str.__str__(raw))
    if isinstance(raw, Decimal):
        number = _finite(Decimal(raw))
        if abs(int(raw.as_tuple().exponent)) > _MAX_PLACES:
            raise Unfit(f"has more than {_MAX_PLACES} decimal places")
        return NUMBER, number
    if isinstance(raw, numbers.Integral):
        return NUMBER, _in_range(operator.index(raw))
    if isinstance(raw, Fraction):
        return NUMBER, _in_range(Fraction(raw))
    if isinstance(raw, datetime):
        return DATETIME, _in_utc(raw)
    if isinstance(raw, os.PathLike):
        return typed(os.fsdecode(raw))
    if is_uuid(raw) or type(raw).__module__.startswith(("pydantic.networks", "ipaddress")):
        return STRING, str(raw)
    if (fields := fields_of(raw)) is None:
        raise Unfit(f"is of type {type(raw).__name__}, which Cedar cannot represent: convert it in a fact")
    if getattr(raw, "__pydantic_root_model__", False) is True:
        kind, root = typed(raw.root)
        return kind, RootAttributes(raw, root) if kind is RECORD else root
    return RECORD, fields if fields is raw else Attributes(raw, fields)


def _in_utc(moment: datetime) -> datetime:
    if moment.utcoffset() is None:
        raise Unfit("is a datetime without a time zone")
    try:
        utc = moment.astimezone(UTC)
    except OverflowError:
        raise Unfit("is outside the years 1 to 9999 in UTC") from None
    # A subclass, such as pandas', may compare by more than Cedar is given.
    if (plain := datetime.combine(utc.date(), utc.time(), UTC)) != utc:
        raise Unfit("is finer than a microsecond")
    return plain


def _unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeError:
        raise Unfit("is not valid Unicode") from None
    return text


def _finite(number: Decimal) -> exact.Number:
    if not number.is_finite():
        raise Unfit("is not a finite number")
    return _in_range(number)


def _in_range(number: exact.Number) -> exact.Number:
    if -_LONG <= number <= _LONG - 1:
        return number
    raise Unfit("is beyond Cedar's 64-bit range")


def field_name(name: Any) -> str:
    if not isinstance(name, str):
        raise Unfit("has a key that is not a string")
    if name in _ESCAPES:
        raise Unfit("has a key that Cedar reserves")
    return _unicode(str.__str__(name))


def as_json(value: Any) -> Any:
    """A converted value in Cedar's JSON form."""
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {field_name(name): as_json(field) for name, field in value.items()}
    if isinstance(value, list):
        return [as_json(element) for element in value]
    return exact.equal_form(value)
