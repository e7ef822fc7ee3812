"""Numbered pages of a list that is already in memory."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from parapet.server.errors import Rejected


@dataclass(frozen=True, slots=True)
class Sheet:
    rows: Sequence[object]
    total: int
    number: int
    last: int


def sheet(rows: Sequence[object], page: str, size: int) -> Sheet:
    """A page past the end is the last one, since a list can shrink between two clicks."""
    if not re.fullmatch("[1-9][0-9]{0,8}", page):
        raise Rejected("page must be a number from 1")
    last = max(math.ceil(len(rows) / size), 1)
    number = min(int(page), last)
    return Sheet(rows[(number - 1) * size : number * size], len(rows), number, last)
