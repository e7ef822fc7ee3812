"""Storing each decision once, under what it can be searched by, with the counts for charts; and pruning."""

from __future__ import annotations

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple, get_args

import sqlalchemy as sa
from pydantic import TypeAdapter

from parapet.authoring.events import AuditLine, outcome_of
from parapet.control.protocol import MAX_EVENT_BYTES, DecisionEvent, Effect, Receipt
from parapet.control.signing import CLOCK_SKEW
from parapet.policy.vocabulary import RESULT
from parapet.server import gaps
from parapet.server.bundles import Editions, Rules
from parapet.server.stores import Stores, insert_many
from parapet.server.tables import counts, decisions, review_owners, series
from parapet.store import clock
from parapet.store.database import Transaction
from parapet.store.review import is_review_id

PASSED_RESULT, REVIEW_VIEW = "tool_result", "review_view"
"""Actions that are no call and no answer, and so are shown only to whoever asks for them."""

Part = Literal["decided", "shadow", "would-allow", "would-review", "would-deny", "would-alter"]
"""What a policy did in a decision."""

EFFECTS: tuple[str, ...] = get_args(Effect)
_DAY = 86_400
WINDOWS = {"1h": (60, 60), "24h": (3600, 24), "7d": (6 * 3600, 28), "30d": (_DAY, 30), "1y": (_DAY, 366)}
"""The width in seconds of each window's buckets, and how many of them make its length."""

KEPT_BUCKETS = dict(sorted(WINDOWS.values()))
"""For each width, the number in its longest window."""
SERVER = "(control plane)"
"""The agent under which the server's own decisions are filed. No agent can have this name."""

_PRUNE_ROWS = 2000
_EVENT = TypeAdapter(DecisionEvent)


class Causes(NamedTuple):
    names: list[str]
    shadows: dict[str, str]
    """The effect that each shadow policy would have had."""

    def as_text(self) -> str:
        return "".join(f"\n{json.dumps(each)}\n" for each in (*self.names, *self.shadows.items()))

    @classmethod
    def from_text(cls, text: str) -> Causes:
        lines = [json.loads(line) for line in text.split("\n") if line]
        names = [each for each in lines if isinstance(each, str)]
        return cls(names, dict(each for each in lines if isinstance(each, list)))


def marks_of(policy: str, part: Part | None) -> list[str]:
    """JSON has no raw line break, so `Causes.as_text` holds these only where it has this whole name."""
    marks = {"decided": f"\n{json.dumps(policy)}\n", "shadow": f"\n[{json.dumps(policy)},"}
    if part is None:
        return [*marks.values()]
    return [marks.get(part) or Causes([], {policy: part.removeprefix("would-")}).as_text()]


def action_of(event: DecisionEvent, answered_here: Container[str]) -> str:
    """The server records the answers to its own reviews, so an agent's account of one is only a view."""
    context, is_allowed = event["context"], event["decision"] == "allow"
    if event["action"] == "tool_call" and is_allowed and context.get("stage") == RESULT.stage:
        return PASSED_RESULT
    if context.get("review_step") == "show":
        return REVIEW_VIEW
    if event["action"] == "approve" and is_allowed and context.get("review_id") in answered_here:
        return REVIEW_VIEW
    return event["action"]


class _Valid(NamedTuple):
    event: DecisionEvent
    at: int
    record: str


class _Checked(NamedTuple):
    row: dict[str, Any]
    series: dict[str, Any]


class Ingest:
    def __init__(self, stores: Stores, editions: Editions) -> None:
        self._stores, self._editions = stores, editions

    def add(self, events: Sequence[object], *, agent: str, tenant: str = "") -> Receipt:
        """An event that is not exactly an audit record is refused alone, so that it blocks no other."""
        latest = clock.now() + 2 * clock.ticks(CLOCK_SKEW)
        valid = [each for event in events if (each := _check(event, latest))]
        own_reviews = set() if agent == SERVER else self._own_reviews(each.event for each in valid)
        known = _Series(agent, tenant, functools.cache(self._editions.rules), own_reviews)
        checked = [_file(each, known) for each in valid]
        stored = self._stores.writes.run(lambda tx: _store(tx, checked), locks=[f"ingest {agent}"])
        return Receipt(stored=stored, repeated=len(checked) - stored, refused=len(events) - len(checked))

    def prune(self, keep: timedelta) -> int:
        """Delete the whole days (UTC) older than `keep`, a little at a time, and count the decisions."""
        now, day = clock.now(), _DAY * clock.SECOND
        cutoff = (now - clock.ticks(keep)) // day * day
        if self._stores.rows(sa.select(decisions.c.at).where(decisions.c.at < cutoff).limit(1)):
            self._stores.writes.run(lambda tx: gaps.note_pruned(tx, cutoff), locks=["prune decisions"])
        deleted = self._delete(decisions, decisions.c.at, cutoff)
        for width, kept in KEPT_BUCKETS.items():
            first = max(bucket_of(now, width) - kept, bucket_of(cutoff, width))
            self._delete(counts, counts.c.bucket, first, counts.c.width == width)
        self._delete(series, series.c.last_at, cutoff)
        return deleted

    def _own_reviews(self, events: Iterable[DecisionEvent]) -> set[str]:
        named = (each["context"].get("review_id", "") for each in events if each["action"] == "approve")
        ids = set(filter(is_review_id, named))
        query = sa.select(review_owners.c.review).where(review_owners.c.review.in_(ids))
        return {row.review for row in self._stores.rows(query)} if ids else set()

    def _delete(self, table: sa.Table, time: sa.Column[Any], end: int, *only: sa.ColumnElement[bool]) -> int:
        oldest = sa.select(time).where(time < end, *only).order_by(time).limit(_PRUNE_ROWS).subquery()
        last = sa.select(sa.func.max(oldest.c[time.name])).scalar_subquery()
        total = 0
        while deleted := self._stores.change(table.delete().where(time <= last, *only), "prune decisions"):
            total += deleted
        return total


def bucket_of(at: int, width: int) -> int:
    return at // (width * clock.SECOND)


def hash_of(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


class _Series:
    """The series of one batch."""

    def __init__(
        self, agent: str, tenant: str, rules: Callable[[str], Rules], own_reviews: Container[str]
    ) -> None:
        self._agent, self._tenant, self._rules, self._own_reviews = agent, tenant, rules, own_reviews
        self._known: dict[tuple[Any, ...], dict[str, Any]] = {}

    def of(self, event: DecisionEvent) -> dict[str, Any]:
        tenant = json.dumps(self._tenant or event["context"].get("tenant", ""))
        action = action_of(event, self._own_reviews)
        effect, names, shadows = outcome_of(AuditLine.of(event), self._rules(event["policy_digest"]))
        causes = Causes(names, shadows)
        key = (tenant, action, event["resource"], effect, *causes.names, *causes.shadows.items())
        if key not in self._known:
            self._known[key] = {
                "id": hash_of(json.dumps([self._agent, *key])),
                "agent": self._agent,
                "tenant": tenant,
                "action": action,
                "resource": event["resource"],
                "effect": effect,
                "policies": causes.as_text(),
                "last_at": 0,
            }
        return self._known[key]


def _check(candidate: object, latest: int) -> _Valid | None:
    try:
        event = _EVENT.validate_python(candidate)
        record = _EVENT.dump_json(event)
        at = clock.ticks(datetime.fromisoformat(event["timestamp"]))
    except ValueError:
        return None
    if len(record) > MAX_EVENT_BYTES or not 0 < at <= latest:  # From the future, it would never be pruned.
        return None
    return _Valid(event, at, record.decode())


def _file(valid: _Valid, known: _Series) -> _Checked:
    event, at, record = valid
    own = known.of(event)
    own["last_at"] = max(own["last_at"], at)
    row = {
        "at": at,
        "event_id": bytes.fromhex(event["event_id"]),
        "series": own["id"],
        "principal_hash": hash_of(event["principal"]),
        "tenant_hash": hash_of(own["tenant"]),
        "effect": EFFECTS.index(own["effect"]),
        "record": record,
    }
    return _Checked(row, own)


def _store(tx: Transaction, checked: Sequence[_Checked]) -> int:
    if not checked:
        return 0
    statement, rows = insert_many(
        tx, series, list({each.series["id"]: each.series for each in checked}.values())
    )
    newer = statement.excluded.last_at
    tx.connection.execute(
        statement.on_conflict_do_update(
            index_elements=[series.c.id], set_={"last_at": newer}, where=newer > series.c.last_at
        ),
        rows,
    )
    statement, rows = insert_many(tx, decisions, [each.row for each in checked])
    counted = (decisions.c.at, decisions.c.series, decisions.c.effect)
    new = tx.connection.execute(statement.on_conflict_do_nothing().returning(*counted), rows).all()
    if totals := _count(new, tx.now):
        statement, rows = insert_many(tx, counts, totals)
        sums = {effect: counts.c[effect] + statement.excluded[effect] for effect in EFFECTS}
        tx.connection.execute(
            statement.on_conflict_do_update(index_elements=counts.primary_key, set_=sums), rows
        )
    return len(new)


def _count(new: Iterable[Sequence[int]], now: int) -> list[dict[str, int]]:
    totals: dict[tuple[int, int, int], list[int]] = defaultdict(lambda: [0] * len(EFFECTS))
    for width, kept in KEPT_BUCKETS.items():
        first = bucket_of(now, width) - kept
        for at, series_id, effect in new:
            if (bucket := bucket_of(at, width)) >= first:
                totals[width, bucket, series_id][effect] += 1
    names = ("width", "bucket", "series", *EFFECTS)
    return [dict(zip(names, (*key, *each), strict=True)) for key, each in totals.items()]
