"""What a computed operand comes to, for `classes.py` to sort requests by. This decides nothing: Cedar does.

Cedar's numbers, datetimes and durations are all 64-bit integers, the last two in milliseconds, and an IP
address is a place on one line: IPv4 first, then IPv6. A *measure* gives that integer for a request, or None
if a value that it needs is absent. Wherever Cedar might fail or differ, it raises `NoClass`: on an overflow,
a fraction, a range of addresses, or a text that is not in the plainest of Cedar's formats.
"""

from __future__ import annotations

import ipaddress
import itertools
import math
import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from cedarpy import pst

from parapet.policy import exact
from parapet.policy.request import LONG, Address, Values, as_datetime, as_duration, finder
from parapet.policy.vocabulary import Path

Measure = Callable[[Values], Any]

MAX_BRANCHES = 16
"""The ways in which the `if`s of one operand can come out."""

_DAY, _IPV6 = 86_400_000, 2**32
_CLOCK = r"(?:[01]\d|2[0-3]){}[0-5]\d".format
_DATETIME = re.compile(
    rf"\d{{4}}-\d\d-\d\d(?:T{_CLOCK(':')}:[0-5]\d(?:\.\d{{3}})?(?:Z|[+-]{_CLOCK('')}))?", re.ASCII
)
_ADDRESS = re.compile(r"([0-9.]+)(?:/32)?|([0-9a-fA-F:]+)(?:/128)?")
_RANGES = {
    "is_ipv4": ["0.0.0.0/0"],
    "is_ipv6": ["::/0"],
    "is_loopback": ["127.0.0.0/8", "::1"],
    "is_multicast": ["224.0.0.0/4", "ff00::/8"],
}


class NoClass(Exception):
    """Only Cedar can tell how this request's values compare."""


def _datetime(text: str) -> int:
    if not _DATETIME.fullmatch(text):
        raise NoClass
    return _whole(as_datetime(text))


def _duration(text: str) -> int:
    if not text.isascii():
        raise NoClass
    return _whole(as_duration(text))


def _address(text: str) -> int:
    if not (found := _ADDRESS.fullmatch(text)):
        raise NoClass
    return _place(ipaddress.ip_address(found[1] or found[2]))


def _place(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> int:
    return int(address) + (_IPV6 if address.version == 6 else 0)


def _in_units(milliseconds: int) -> Callable[[int], int]:
    """Cedar rounds a duration towards zero."""
    return lambda length: length // milliseconds if length >= 0 else -(-length // milliseconds)


_PARSERS = {"datetime": _datetime, "duration": _duration, "ip": _address}
_FUNCTIONS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(["add", "offset"], operator.add),
    **dict.fromkeys(["sub", "duration_since"], operator.sub),
    "mul": operator.mul,
    "neg": operator.neg,
    "to_date": lambda moment: moment - moment % _DAY,
    "to_time": lambda moment: moment % _DAY,
    "to_milliseconds": _in_units(1),
    "to_seconds": _in_units(1000),
    "to_minutes": _in_units(60_000),
    "to_hours": _in_units(3_600_000),
    "to_days": _in_units(_DAY),
}


def _whole(value: Any) -> int:
    """A converted value as Cedar computes with it."""
    if type(value) is int:
        return value
    if type(value) in (datetime, timedelta):
        return exact.odd_milliseconds(_length(value))
    if type(value) is Address:
        return _address(value.text)
    if type(value) in exact.NUMBER_TYPES and value == (whole := int(value)):
        return whole
    raise NoClass


def _exactly(value: Any) -> Any:
    """A converted value as the rewritten comparisons see it. A half stands for any part of a millisecond."""
    if type(value) in exact.NUMBER_TYPES:
        return value
    if type(value) not in (datetime, timedelta):
        return _whole(value)
    whole, rest = divmod(_length(value), exact.MILLISECOND)
    return exact.HALF + whole if rest else whole


def _length(value: datetime | timedelta) -> timedelta:
    return value - exact.EPOCH if isinstance(value, datetime) else value


class Measures:
    """Makes the measures of one test, and lists what else its outcome follows from."""

    def __init__(self) -> None:
        self.paths: list[Path] = []
        self.conditions: list[pst.Expr] = []

    def of_side(self, expr: pst.Expr) -> list[Measure]:
        """For a side of a comparison, one for each way that its `if`s can go. Raises `NoClass`."""
        return [self._read(path, _exactly)] if (path := exact.path_of(expr)) else self.of(expr)

    def of(self, expr: pst.Expr) -> list[Measure]:
        match expr:
            case pst.LongLit(number):
                return [lambda _: number]
            case pst.GetAttr() if path := exact.path_of(expr):
                return [self._read(path, _whole)]
            case pst.UnaryOp(op, pst.StringLit(text)) if op in _PARSERS:
                parsed = _parsed(_PARSERS[op], text)
                return [lambda _: parsed]
            case pst.UnaryOp(op, text) if op in _PARSERS and (path := exact.path_of(text)):
                return [self._read(path, lambda value: _parsed(_PARSERS[op], value))]
            case pst.IfThenElse(condition, then, otherwise):
                self.conditions.append(condition)
                return self.of(then) + self.of(otherwise)
            case pst.UnaryOp(op) | pst.BinaryOp(op) if op in _FUNCTIONS:
                operands = [self.of(each) for each in exact.operands_of(expr)]
                if math.prod(map(len, operands)) <= MAX_BRANCHES:
                    return [_applied(_FUNCTIONS[op], *each) for each in itertools.product(*operands)]
        raise NoClass

    def _read(self, path: Path, convert: Callable[[Any], Any]) -> Measure:
        self.paths.append(path)
        find = finder(path)
        return lambda values: convert(found[0]) if (found := find(values)) else None


def _parsed(parse: Callable[[str], int], text: Any) -> int:
    if type(text) is not str:
        raise NoClass
    try:
        return parse(text)
    except (ValueError, OverflowError):
        raise NoClass from None


def _applied(function: Callable[..., int], *operands: Measure) -> Measure:
    def measure(values: Values) -> int | None:
        # All are worked out, since Cedar may meet an overflow before it misses a value.
        if None in (numbers := [each(values) for each in operands]):
            return None
        if not -LONG <= (number := function(*numbers)) < LONG:
            raise NoClass
        return number

    return measure


def address_edges(test: pst.UnaryOp | pst.BinaryOp) -> list[int]:
    """The places at which a test of an address can change its outcome. Raises `NoClass` for other tests."""
    match test:
        case pst.BinaryOp("is_in_range", _, pst.UnaryOp("ip", pst.StringLit(text))):
            ranges = [text]
        case _ if test.op in _RANGES:
            ranges = _RANGES[test.op]
        case _:
            raise NoClass
    try:
        networks = [ipaddress.ip_network(each, strict=False) for each in ranges]
    except ValueError:
        raise NoClass from None
    return [edge for each in networks for edge in (_place(each[0]), _place(each[-1]) + 1)]
