"""Reviews, kept in the database."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from parapet.errors import StoreError
from parapet.principal import Principal
from parapet.store.clock import SECOND, moment, ticks
from parapet.store.database import Database, Transaction
from parapet.store.review import (
    FirstReviews,
    Outcome,
    Request,
    Review,
    ReviewAnswer,
    Status,
    Subject,
    is_review_id,
)
from parapet.store.schema import arguments, key_of, reviews

KEPT_AFTER_END = 7 * 86400 * SECOND
"""How long a review's status can still be asked for."""

PAGE_REVIEWS, PAGE_CHARS = 100, 2_000_000
"""A page ends at either, so that no listing keeps the store from a call for long."""

_OPEN = ("pending", "approved")
_WITH_ARGUMENTS = sa.select(reviews, arguments.c.shown).outerjoin(
    arguments, arguments.c.review == reviews.c.id
)


class SqlReviews:
    """A `ReviewStore`. A review is changed under its requester's lock, or by `expire`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, request: Request, *, spend: bool) -> tuple[Review, bool]:
        def submit(tx: Transaction) -> tuple[Review, bool]:
            review = _standing(tx, request, spend)
            return (review, False) if review else (_create(tx, request), True)

        return self._database.run(submit, locks=[requester_key(request.subject.requester)])

    def get(self, review_id: str) -> Review | None:
        if not is_review_id(review_id):
            return None
        return next(iter(self._database.run(lambda tx: _find(tx, reviews.c.id == review_id))), None)

    def pending(
        self, tenant: str, after: str | None = None, *, only: Sequence[sa.ColumnElement[bool]] = ()
    ) -> list[Review]:
        def read(tx: Transaction) -> list[Review]:
            query = _WITH_ARGUMENTS.where(reviews.c.tenant == key_of(tenant), is_pending(tx.now), *only)
            order = reviews.c["created", "id"]
            if after is not None:
                last = tx.connection.execute(sa.select(*order).where(reviews.c.id == after)).first()
                if last is None:
                    raise StoreError("the store no longer has the review that the list was to follow")
                query = query.where(sa.tuple_(*order) > tuple(last))
            page, chars = [], 0
            with tx.connection.execute(query.order_by(*order).limit(PAGE_REVIEWS)) as rows:
                for row in rows:
                    page.append(_review(row, tx.now))
                    chars += sum(map(len, (row.shown or {}).values()))
                    if len(page) == PAGE_REVIEWS or chars >= PAGE_CHARS:
                        return FirstReviews(page)
            return page

        return self._database.run(read)

    def each(self, ids: Sequence[str]) -> list[Review]:
        return self._database.run(lambda tx: _find(tx, reviews.c.id.in_(ids)))

    def answer(
        self,
        review_id: str,
        status: Outcome,
        by: Principal,
        *,
        rules: tuple[str, ...] | None = None,
        note: str | None = None,
    ) -> Review | None:
        def answer(tx: Transaction) -> Review | None:
            if not ((review := self.get(review_id)) and review.waiting_for):
                return None
            covered = review.waiting_for if rules is None else rules
            if status == "approved" and not (covered := tuple(r for r in review.waiting_for if r in covered)):
                return None
            given = (*review.answers, ReviewAnswer(by.uid, moment(tx.now), status, covered, note))
            is_settled = status == "rejected" or covered == review.waiting_for
            update = reviews.update().where(reviews.c.id == review_id, is_pending(tx.now))
            settled = {"status": status, "answered_by": by.uid} if is_settled else {}
            if not tx.connection.execute(update.values(answers=[*map(_as_json, given)], **settled)).rowcount:
                return None
            if is_settled:
                tx.connection.execute(arguments.delete().where(arguments.c.review == review_id))
                tx.scrub_later()
            return self.get(review_id)

        review = self.get(review_id)
        return review and self._database.run(answer, locks=[requester_key(review.subject.requester)])

    def has_expired(self) -> bool:
        """Whether `expire` would find any. This takes no lock."""
        return self._database.run(lambda tx: tx.connection.scalar(_run_out(tx)) is not None)

    def expire(self) -> list[Review]:
        def expire(tx: Transaction) -> list[Review]:
            ids = tx.connection.scalars(_run_out(tx).with_for_update(skip_locked=True)).all()
            tx.connection.execute(reviews.update().where(reviews.c.id.in_(ids)).values(status="expired"))
            return self.each(ids)

        return self._database.run(expire, locks=["expire reviews"]) if self.has_expired() else []


def requester_key(requester: Principal) -> str:
    return key_of("reviews", requester.tenant, requester.id)


def is_pending(now: int) -> sa.ColumnElement[bool]:
    return sa.and_(reviews.c.status == "pending", reviews.c.ends > now)


def _run_out(tx: Transaction) -> sa.Select[Any]:
    query = sa.select(reviews.c.id).where(reviews.c.status.in_(_OPEN), reviews.c.ends <= tx.now)
    return query.limit(PAGE_REVIEWS)


def _standing(tx: Transaction, request: Request, spend: bool) -> Review | None:
    alike = (
        reviews.c.loose == request.loose,
        reviews.c.requester == requester_key(request.subject.requester),
        reviews.c.ends > tx.now,
    )
    for review in _find(tx, *alike, reviews.c.status.in_(_OPEN), reviews.c.exact == request.exact):
        if review.status == "pending":
            return review
        if {rule.digest for rule in request.subject.rules} <= {rule.digest for rule in review.subject.rules}:
            if standing := _move(tx, review, "used") if spend else review:
                return standing
        else:
            _move(tx, review, "superseded")
    return next(iter(_find(tx, *alike, reviews.c.status == "rejected")), None)


def _create(tx: Transaction, request: Request) -> Review:
    requester = request.subject.requester
    waiting = sa.select(sa.func.count()).where(
        reviews.c.requester == requester_key(requester), is_pending(tx.now)
    )
    if tx.connection.execute(waiting).scalar_one() >= request.max_pending:
        raise request.one_too_many()
    id, ends = secrets.token_hex(16), tx.now + round(request.ttl * SECOND)
    row = {
        "id": id,
        "tenant": key_of(requester.tenant),
        "requester": requester_key(requester),
        "exact": request.exact,
        "loose": request.loose,
        "status": "pending",
        "subject": request.subject.to_json(),
        "created": tx.now,
        "ends": ends,
        "expires": ends + KEPT_AFTER_END,
        "session": request.session,
    }
    tx.connection.execute(reviews.insert(), row)
    if request.arguments is not None:
        shown = dict(request.arguments)
        tx.connection.execute(arguments.insert(), {"review": id, "shown": shown, "expires": ends})
    return Review(
        id,
        "pending",
        request.subject,
        moment(tx.now),
        moment(ends),
        None,
        request.arguments,
        session=request.session,
    )


def _move(tx: Transaction, review: Review, status: Status) -> Review | None:
    """None if it has been marked as expired meanwhile."""
    update = reviews.update().where(reviews.c.id == review.id, reviews.c.status == review.status)
    is_moved = tx.connection.execute(update.values(status=status)).rowcount
    return dataclasses.replace(review, status=status) if is_moved else None


def _find(tx: Transaction, *conditions: sa.ColumnElement[bool]) -> list[Review]:
    rows = tx.connection.execute(_WITH_ARGUMENTS.where(*conditions).order_by(reviews.c.created))
    return [_review(row, tx.now) for row in rows]


def _review(row: sa.Row[Any], now: int) -> Review:
    status: Status = "expired" if row.status in _OPEN and row.ends <= now else row.status
    subject = Subject.from_json(row.subject)
    return Review(
        row.id,
        status,
        subject,
        moment(row.created),
        moment(row.ends),
        row.answered_by,
        row.shown if status == "pending" else None,
        _answers(row, subject),
        row.session,
    )


def _answers(row: sa.Row[Any], subject: Subject) -> tuple[ReviewAnswer, ...]:
    if row.answers is None and row.answered_by:  # Format 1 kept only who gave the one answer.
        outcome: Outcome = "rejected" if row.status == "rejected" else "approved"
        return (ReviewAnswer(row.answered_by, None, outcome, tuple(rule.name for rule in subject.rules)),)
    return tuple(
        ReviewAnswer(each["by"], moment(each["at"]), each["outcome"], tuple(each["rules"]), each["note"])
        for each in row.answers or ()
    )


def _as_json(answer: ReviewAnswer) -> dict[str, Any]:
    return {**dataclasses.asdict(answer), "at": answer.at and ticks(answer.at)}
