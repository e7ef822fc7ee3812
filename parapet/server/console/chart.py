"""The geometry of the stacked bar chart, in hundredths of its height."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from parapet.server.bundles import Edition
from parapet.server.decisions import Bucket, Chart

# From the bottom, so that the rare effects share a baseline.
_STACK = ("deny", "review", "allow")
_THINNEST = 1.5
"""One denial among a million calls must still show."""


@dataclass(frozen=True, slots=True)
class Bar:
    label: str
    bucket: Bucket
    parts: list[tuple[str, float, float]]
    """Each effect, its distance from the top, and its height."""
    since: datetime
    until: datetime


@dataclass(frozen=True, slots=True)
class Drawing:
    bars: list[Bar]
    top: int
    totals: dict[str, int]
    counted: Chart
    publishes: list[tuple[float, Edition]]
    """Each with its distance from the left, in bars."""


def draw(chart: Chart, published: Iterable[Edition] = ()) -> Drawing:
    top = _round_up(max(bucket.allow + bucket.deny + bucket.review for bucket in chart.buckets))
    when = "%d %b %H:%M" if chart.width < timedelta(days=1) else "%d %b %Y"
    bars = []
    for each in chart.buckets:
        since, until = max(each.start, chart.since), min(each.start + chart.width, chart.until)
        bars.append(Bar(since.strftime(when).lstrip("0"), each, _parts(each, top), since, until))
    marks = [(round((each.published - chart.buckets[0].start) / chart.width, 3), each) for each in published]
    totals = {effect: sum(getattr(bucket, effect) for bucket in chart.buckets) for effect in _STACK}
    return Drawing(bars, top, totals, chart, marks)


def _parts(bucket: Bucket, top: int) -> list[tuple[str, float, float]]:
    parts, y = [], 100.0
    for effect in _STACK:
        if number := getattr(bucket, effect):
            height = max(100 * number / top, _THINNEST)
            y -= height
            parts.append((effect, round(y, 2), round(height, 2)))
    return parts


def _round_up(highest: int) -> int:
    """A round number whose half is whole, for the axis."""
    step = max(int(10 ** (len(str(highest)) - 1)) // 2, 1) * 2
    return max(math.ceil(highest / step), 1) * step
