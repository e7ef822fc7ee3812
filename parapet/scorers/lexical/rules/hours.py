"""A rule on days and times, against a weekly timetable, such as opening hours."""

from __future__ import annotations

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.matcher import Match
from parapet.scorers.lexical.reading.index import Index
from parapet.scorers.lexical.reading.values import Kind
from parapet.scorers.lexical.reading.vocabulary import WEEKDAYS, stem, words

_DAYS = {day: [day] for day in WEEKDAYS}
_DAYS |= {stem("weekday"): WEEKDAYS[:5], stem("weekend"): WEEKDAYS[5:], stem("everyday"): WEEKDAYS}
_THROUGH = words("to through thru until")


def wrong_hours(claim: Comparison) -> bool:
    """The claim gives a day the wrong time, or opens on a day that the timetable leaves out."""
    index, matches = claim.index, claim.matches
    if sum(day in index.by_name for day in WEEKDAYS) < 2:
        return False
    said = {match.term.word for match in matches}
    has_exception = "closed" in said or any(match.term.negated for match in matches)
    for days, times in _days_with_times(matches):
        stated = [_times_on(index, day) for day in days]
        if not has_exception and (times or "open" in said) and any(day not in index.by_name for day in days):
            return True
        stated = [found for found in stated if found]
        if times and stated and not times <= set().union(*stated):
            return True
        if times and not has_exception and any(map(times.isdisjoint, stated)):
            return True
    return False


def _times_on(index: Index, day: str) -> set[str]:
    terms = (term for field in index.named(day) for term in field.terms)
    return {term.key for term in terms if term.value.kind is Kind.TIME}


def _days_with_times(matches: list[Match]) -> list[tuple[set[str], set[str]]]:
    """Each group of days in a claim with the times that go with it, whichever of the two comes first."""
    groups: list[tuple[set[str], set[str]]] = [(set(), set())]
    last, days_first = None, False
    for match in matches:
        term, (days, times) = match.term, groups[-1]
        is_day = term.key in _DAYS
        if term.negated or not (is_day or term.value.kind is Kind.TIME):
            continue
        is_new_phrase = last is not None and last.phrase != term.phrase and (last.key in _DAYS) == is_day
        starts_again = is_day == days_first or (is_new_phrase and term.before in ("on", "from"))
        if days and times and starts_again:
            days, times = set(), set()
            groups.append((days, times))
        if not days and not times:
            days_first = is_day
        if not is_day:
            times.add(match.key)
        elif last and {last.key, term.key} <= set(WEEKDAYS) and term.before in {*_THROUGH, last.word}:
            week = WEEKDAYS[WEEKDAYS.index(last.key) :] + WEEKDAYS
            days.update(week[: week.index(term.key) + 1])
        else:
            days.update(_DAYS[term.key])
        last = term
    return groups
