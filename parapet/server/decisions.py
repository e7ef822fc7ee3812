"""Searching and charting the stored decisions, within what an operator may see."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import AfterValidator

from parapet.control.protocol import Effect, Text, WireMessage
from parapet.principal import Principal, show_uid
from parapet.server.errors import Rejected
from parapet.server.gaps import Gaps, gaps_within
from parapet.server.ingest import (
    EFFECTS,
    KEPT_BUCKETS,
    PASSED_RESULT,
    REVIEW_VIEW,
    SERVER,
    WINDOWS,
    Causes,
    Part,
    bucket_of,
    hash_of,
    marks_of,
)
from parapet.server.operators import Operator
from parapet.server.stores import Stores
from parapet.server.tables import agents, counts, decisions, series
from parapet.store import clock
from parapet.store.database import Transaction

MAX_PAGE = 1000
MAX_CHOICES = 200

_FEW = 2000
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{32})")
_DAY = 86_400 * clock.SECOND

Conditions = list[sa.ColumnElement[bool]]


def _in_utc(moment: datetime) -> datetime:
    if not 1971 <= moment.year < 3000:
        raise ValueError("the year must be from 1971 to 2999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]


class Filter(WireMessage):
    """Each field matches exactly. `principal` and `resource` are uids or names; `policy` is an `@id`.

    `part` is what that policy did. `audience` keeps the decisions of its agents, and the server's own.

    The period runs from `since`, or for the length of `window`, up to `until` or now.

    The actions `tool_result` and `review_view` are left out unless `action` names them. A time without a zone
    is in UTC.
    """

    window: Literal["1h", "24h", "7d", "30d", "1y"] = "24h"
    since: Moment | None = None
    until: Moment | None = None
    effect: Effect | None = None
    action: Text | None = None
    agent: Text | None = None
    tenant: str | None = None
    principal: Text | None = None
    resource: Text | None = None
    policy: Text | None = None
    part: Part | None = None
    audience: Text | None = None


@dataclass(frozen=True, slots=True)
class Stored:
    """A record, and what it is filed under."""

    agent: str
    tenant: str
    at: datetime
    event: dict[str, Any]
    action: str
    effect: str
    policies: list[str]
    shadows: dict[str, str]


@dataclass(frozen=True, slots=True)
class DecisionPage:
    """Newest first. `next` is the `before` of the following page."""

    decisions: list[Stored]
    next: str | None


@dataclass(frozen=True, slots=True)
class Bucket:
    start: datetime
    allow: int = 0
    deny: int = 0
    review: int = 0


@dataclass(frozen=True, slots=True)
class Chart:
    """Oldest first, the empty buckets included. The first and last count only what is within the period."""

    width: timedelta
    buckets: list[Bucket]
    since: datetime
    until: datetime
    gaps: Gaps


class RuleCounts(NamedTuple):
    """For each policy's name, the number of decisions by effect."""

    caused: dict[str, Counter[str]]
    shadowed: dict[str, Counter[str]]


class Decisions:
    def __init__(self, stores: Stores) -> None:
        self._run = stores.searches.run

    def search(
        self, operator: Operator, wanted: Filter, *, before: str | None = None, limit: int = 50
    ) -> DecisionPage:
        if not 1 <= limit <= MAX_PAGE:
            raise Rejected(f"limit must be from 1 to {MAX_PAGE}")
        return self._page(self._query(operator, wanted), before, limit)

    def each(self, operator: Operator, wanted: Filter) -> Iterator[list[Stored]]:
        """Every page. The first is read now, so that a fault shows before anything has been sent."""
        query = self._query(operator, wanted)

        def pages(page: DecisionPage) -> Iterator[list[Stored]]:
            yield page.decisions
            while page.next:
                yield (page := self._page(query, page.next, MAX_PAGE)).decisions

        return pages(self._page(query, None, MAX_PAGE))

    def chart(self, operator: Operator, wanted: Filter) -> Chart:
        query = self._query(operator, wanted)
        period, tenant = query.period, wanted.tenant if operator.all_tenants else operator.principal.tenant
        totals = self._run(query.totals)
        return Chart(
            timedelta(seconds=period.width),
            [Bucket(clock.moment(period.start_of(n)), *totals.get(n, ())) for n in period.buckets],
            clock.moment(period.since),
            clock.moment(period.until),
            self._run(
                lambda tx: gaps_within(tx, period.since, period.until, tenant=tenant, agent=wanted.agent)
            ),
        )

    def by_rule(self, operator: Operator, wanted: Filter) -> RuleCounts:
        query = self._query(operator, wanted, every_rule=True)
        found = RuleCounts(defaultdict(Counter), defaultdict(Counter))
        for text, effect, number in self._run(query.by_causes):
            causes = Causes.from_text(text)
            for name in causes.names:
                found.caused[name][effect] += int(number)
            for name, would in causes.shadows.items():
                found.shadowed[name][would] += int(number)
        return found

    def choices(self, operator: Operator) -> dict[str, list[str]]:
        """The agents, tenants and resources most recently seen: one more than `MAX_CHOICES` at most."""

        def latest(tx: Transaction, column: sa.Column[str]) -> list[str]:
            query = sa.select(column).where(*_visible(operator)).group_by(column)
            recent = query.order_by(sa.func.max(series.c.last_at).desc()).limit(MAX_CHOICES + 1)
            values = tx.connection.scalars(recent)
            return sorted(map(json.loads, values) if column is series.c.tenant else values)

        return self._run(
            lambda tx: {name: latest(tx, series.c[name]) for name in ("agent", "tenant", "resource")}
        )

    def _query(self, operator: Operator, wanted: Filter, *, every_rule: bool = False) -> _Query:
        def is_known(hash: int) -> bool:
            exists = sa.select(sa.exists().where(decisions.c.principal_hash == hash))
            return bool(self._run(lambda tx: tx.connection.scalar(exists)))

        hashes = None
        if wanted.principal:  # Mostly one is left, and then the index gives the order.
            tenant = operator.principal.tenant if wanted.tenant is None else wanted.tenant
            hashes = [*filter(is_known, map(hash_of, _spellings(wanted.principal, tenant)))]
        return _Query(operator, wanted, hashes, every_rule)

    def _page(self, query: _Query, before: str | None, limit: int) -> DecisionPage:
        rows = self._run(lambda tx: query.newest(tx, _older_than(before), limit + 1))
        last = rows[limit - 1] if len(rows) > limit else None
        return DecisionPage(
            [*map(_stored, rows[:limit])], f"{last.at}-{last.event_id.hex()}" if last else None
        )


class _Period:
    """A span of time, cut into buckets. Those that it covers whole are mostly counted already."""

    def __init__(self, wanted: Filter) -> None:
        now, (width, number) = clock.now(), WINDOWS[wanted.window]
        end = clock.ticks(wanted.until) if wanted.until else now
        self.since = clock.ticks(wanted.since) if wanted.since else end - width * number * clock.SECOND
        if not 0 < end - self.since <= 366 * _DAY:
            raise Rejected("the period must end after it begins, and last at most 366 days")
        self.width = _width_for(self.since, end, now) if wanted.since or wanted.until else width
        self.until = end if wanted.until else self.start_of(bucket_of(now, self.width) + 1)
        self.buckets = range(bucket_of(self.since, self.width), bucket_of(self.until - 1, self.width) + 1)
        first = max(bucket_of(self.since - 1, self.width) + 1, _first_counted(self.width, now))
        self.counted = range(first, bucket_of(self.until, self.width))

    def start_of(self, bucket: int) -> int:
        return bucket * self.width * clock.SECOND

    def covering(self, first: int, last: int) -> Conditions:
        start, end = max(self.start_of(first), self.since), min(self.start_of(last + 1), self.until)
        return [decisions.c.at >= start, decisions.c.at < end]

    def in_counts(self) -> Conditions:
        bucket = counts.c.bucket
        return [counts.c.width == self.width, bucket >= self.counted.start, bucket < self.counted.stop]


def _first_counted(width: int, now: int) -> int:
    return bucket_of(now, width) - KEPT_BUCKETS[width] + 1


def _width_for(since: int, until: int, now: int) -> int:
    """The finest that makes few bars, and leaves at most a day to count row by row."""
    fitting = (
        width
        for width, number in sorted(WINDOWS.values())
        if until - since <= width * number * clock.SECOND
        and (until - since <= _DAY or bucket_of(since, width) + 1 >= _first_counted(width, now))
    )
    return next(fitting, max(KEPT_BUCKETS))


class _Query:
    def __init__(
        self, operator: Operator, wanted: Filter, principals: list[int] | None, every_rule: bool
    ) -> None:
        self.period = _Period(wanted)
        self._conditions = _visible(operator) + _of_series(wanted, every_rule)
        self._of_principal: Conditions = []
        if principals is not None:  # The index holds the tenant and the effect, which are quick to test.
            self._of_principal.append(decisions.c.principal_hash.in_(principals))
            for tenant in {None if operator.all_tenants else operator.principal.tenant, wanted.tenant} - {
                None
            }:
                self._of_principal.append(decisions.c.tenant_hash == hash_of(json.dumps(tenant)))
            if wanted.effect is not None:
                self._of_principal.append(decisions.c.effect == EFFECTS.index(wanted.effect))
        self._totals: dict[int, tuple[int, ...]] | None = None

    def totals(self, tx: Transaction) -> dict[int, tuple[int, ...]]:
        """The count by effect of each bucket that has decisions."""
        if self._totals is None:
            found = self._count_principals(tx) if self._of_principal else self._count_series(tx)
            self._totals = {n: tuple(map(int, each)) for n, each in found if any(each)}
        return self._totals

    def by_causes(self, tx: Transaction) -> list[Any]:
        period, found = self.period, []
        total = sa.func.sum(counts.c.allow + counts.c.deny + counts.c.review).label("number")
        counted = sa.select(counts.c.series, total).where(
            *period.in_counts(), *self._matches(counts.c.series)
        )
        if self._of_principal:
            parts = [self._by_series(period.buckets[0], period.buckets[-1])]
        else:
            parts = [counted.group_by(counts.c.series), *(self._by_series(n, n) for n in self._uncounted(tx))]
        for part in parts:
            found += self._summed(tx, part, series.c.policies, series.c.effect)
        return found

    def newest(self, tx: Transaction, older: Conditions, limit: int) -> list[Any]:
        first, last, is_few = self.period.buckets[0], self.period.buckets[-1], False
        if not self._of_principal:
            if not (totals := self.totals(tx)):
                return []
            first, last = min(totals), max(totals)
            # A few matches are fetched by series and sorted. Many are soon met by walking back in time.
            is_few = sum(map(sum, totals.values())) <= _FEW
        order = decisions.c.at + 0 if is_few else decisions.c.at  # With 0 added, no index gives the order.
        keys = (
            sa.select(decisions.c.at, decisions.c.event_id, decisions.c.series)
            .where(*older, *self.period.covering(first, last), *self._of_principal)
            .where(*self._matches(decisions.c.series, seek=is_few))
            .order_by(order.desc(), decisions.c.event_id.desc())
            .limit(limit)
            .subquery()
        )
        record = sa.select(decisions.c.record).where(*(decisions.c[key.name] == key for key in keys.c))
        filed = series.c["agent", "tenant", "action", "effect", "policies"]
        query = (
            sa.select(keys, record.scalar_subquery().label("record"), *filed)
            .join_from(keys, series, series.c.id == keys.c.series)
            .order_by(keys.c.at.desc(), keys.c.event_id.desc())
        )
        return list(tx.connection.execute(query))

    def _count_series(self, tx: Transaction) -> Iterator[tuple[int, Any]]:
        query = (
            sa.select(counts.c.bucket, *(sa.func.sum(counts.c[effect]) for effect in EFFECTS))
            .where(*self.period.in_counts(), *self._matches(counts.c.series))
            .group_by(counts.c.bucket)
        )
        yield from ((bucket, each) for bucket, *each in tx.connection.execute(query).all())
        for n in self._uncounted(tx):
            by_effect = dict(self._summed(tx, self._by_series(n, n), series.c.effect))
            yield n, [by_effect.get(effect, 0) for effect in EFFECTS]

    def _count_principals(self, tx: Transaction) -> Iterator[tuple[int, Any]]:
        """Counted from the index. A query for each bucket needs no sort."""
        by_effect = (sa.func.count().filter(decisions.c.effect == n) for n in range(len(EFFECTS)))
        # The series that do not match are listed where they are the fewer, since each query lists them again.
        matching = sa.select(sa.func.count().filter(sa.and_(sa.true(), *self._conditions)), sa.func.count())
        some, every = tx.connection.execute(matching.select_from(series)).one()
        others = sa.select(series.c.id).where(sa.not_(sa.and_(sa.true(), *self._conditions)))
        only = self._matches(decisions.c.series) if some < every / 2 else [decisions.c.series.not_in(others)]
        query = sa.select(*by_effect).where(*self._of_principal, *(only if some < every else ()))
        for n in self._filled(tx) if some else ():
            yield n, tx.connection.execute(query.where(*self.period.covering(n, n))).one()

    def _filled(self, tx: Transaction) -> list[int]:
        oldest = tx.connection.scalar(sa.select(sa.func.min(decisions.c.at))) or 0
        return [n for n in self.period.buckets if n >= bucket_of(oldest, self.period.width)]

    def _uncounted(self, tx: Transaction) -> list[int]:
        return [n for n in self._filled(tx) if n not in self.period.counted]

    def _by_series(self, first: int, last: int) -> sa.Select[Any, int]:
        key = (decisions.c.series + 0).label("series")  # Or the whole index by series might be read.
        query = sa.select(key, sa.func.count().label("number")).group_by(key)
        return query.where(*self.period.covering(first, last), *self._of_principal)

    def _summed(self, tx: Transaction, part: sa.Select[Any, Any], *keys: Any) -> list[Any]:
        each = part.subquery()
        query = sa.select(*keys, sa.func.sum(each.c.number)).join_from(
            each, series, series.c.id == each.c.series
        )
        rows = tx.connection.execute(query.where(*self._conditions).group_by(*keys))
        return [tuple(row) for row in rows]

    def _matches(self, column: sa.ColumnElement[int], *, seek: bool = False) -> Conditions:
        """`IS TRUE` makes either database test each row against a set, whatever its statistics say."""
        is_wanted = column.in_(sa.select(series.c.id).where(*self._conditions))
        return [is_wanted if seek else is_wanted.is_(sa.true())]


def _of_series(wanted: Filter, every_rule: bool) -> Conditions:
    found = [
        series.c[name] == value
        for name in ("effect", "action", "agent")
        if (value := getattr(wanted, name)) is not None
    ]
    if wanted.action is None:  # A rule on results causes nothing else, so it has to see those.
        aside = [REVIEW_VIEW] if wanted.policy or every_rule else [REVIEW_VIEW, PASSED_RESULT]
        found.append(series.c.action.not_in(aside))
    if (name := wanted.resource) is not None:
        uids = (show_uid((kind, name)) for kind in ("Tool", "Model", "Answer"))
        found.append(series.c.resource.in_([name, *uids]))
    if wanted.tenant is not None:
        found.append(series.c.tenant == json.dumps(wanted.tenant))
    if wanted.audience is not None:
        enrolled = sa.select(agents.c.name).where(agents.c.audience == wanted.audience)
        found.append(series.c.agent.in_(enrolled) | (series.c.agent == SERVER))
    if wanted.policy is not None:  # LIKE would ignore case on SQLite.
        without = (
            sa.func.replace(series.c.policies, mark, "") for mark in marks_of(wanted.policy, wanted.part)
        )
        found.append(sa.or_(*(each != series.c.policies for each in without)))
    return found


def _spellings(typed: str, tenant: str) -> set[str]:
    """The uids that a name may stand for. An agent that is enrolled for a tenant need not put it in them."""
    if typed.startswith('User::"'):
        return {typed}
    ids = {typed, typed.removeprefix(f"{tenant}/") if tenant else typed} - {""}
    users = {Principal(id, tenant=each).uid for id in ids for each in ("", tenant)}
    return {typed, show_uid(("User", typed)), f'User::"{typed}"', *users}


def _stored(row: Any) -> Stored:
    at, event = clock.moment(row.at), json.loads(row.record)
    causes = Causes.from_text(row.policies)
    return Stored(row.agent, json.loads(row.tenant), at, event, row.action, row.effect, *causes)


def _visible(operator: Operator) -> Conditions:
    return [] if operator.all_tenants else [series.c.tenant == json.dumps(operator.principal.tenant)]


def _older_than(cursor: str | None) -> Conditions:
    if cursor is None:
        return []
    if not (match := _CURSOR.fullmatch(cursor)):
        raise Rejected("before must be the `next` of a page")
    at, event_id = int(match[1]), bytes.fromhex(match[2])
    return [decisions.c.at <= at, (decisions.c.at < at) | (decisions.c.event_id < event_id)]
