"""Finding, among very many reviews, those that one approver is looking for and may see."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from parapet.gate.decide import Gatekeeper
from parapet.gate.reviews import ask, may_answer
from parapet.principal import Principal
from parapet.server.ingest import hash_of
from parapet.server.tables import review_owners as owners
from parapet.store.database import Database, Transaction
from parapet.store.review import Review, Subject, pages
from parapet.store.schema import arguments, key_of, reviews
from parapet.store.sql_reviews import PAGE_REVIEWS, SqlReviews

MAX_EXAMINED = 500
"""For one page. Most reviews that are not wanted are left out by the database, and do not count."""


@dataclass(frozen=True, slots=True)
class FleetReview:
    agent: str
    audience: str
    review: Review


Met = Iterator[tuple[FleetReview, bool]]
"""Each review that was examined, and whether it is wanted."""


class ReviewSearch(NamedTuple):
    """`text` is found in names, reasons, notes and arguments. The others match exactly."""

    text: str = ""
    agent: str = ""
    tool: str = ""
    rule: str = ""


class Listing(NamedTuple):
    reviews: list[FleetReview]
    next: str | None
    """The `after` of the following page."""

    @classmethod
    def of(cls, met: Met, size: int) -> Listing:
        found: list[FleetReview] = []
        for number, (held, is_wanted) in enumerate(met, 1):
            if is_wanted and len(found) == size:
                return cls(found, found[-1].review.id)
            if is_wanted:
                found.append(held)
            if number == MAX_EXAMINED:
                return cls(found, held.review.id)
        return cls(found, None)


def shape_of(audience: str, subject: Subject) -> int:
    rules = [rule.name for rule in subject.rules]
    return hash_of(json.dumps([audience, subject.kind, subject.name, subject.labels, rules]))


def owned(tx: Transaction, found: Sequence[Review]) -> list[FleetReview]:
    query = owners.select().where(owners.c.review.in_([review.id for review in found]))
    known = {row.review: (row.agent, row.audience) for row in tx.connection.execute(query)}
    return [FleetReview(*known[review.id], review) for review in found if review.id in known]


class Sieve:
    """The gate decides on each review that is shown. What it refuses for a whole shape is not read again."""

    def __init__(
        self,
        database: Database,
        by: Principal,
        wanted: ReviewSearch,
        keeper_of: Callable[[str], Gatekeeper | None],
    ) -> None:
        self._database, self._sql = database, SqlReviews(database)
        self._by, self._wanted, self._keeper_of = by, wanted, keeper_of
        self._is_closed: dict[int, bool] = {}

    def pending(self, after: str | None) -> Met:
        def read(last: str | None) -> list[Review]:
            of_owner = self._of_owner()
            is_owned = [sa.exists().where(owners.c.review == reviews.c.id, *of_owner)] if of_owner else []
            return self._sql.pending(
                self._by.tenant, last, only=[*is_owned, *self._of_review(arguments.c.shown)]
            )

        return self._sift(pages(read, after), lambda review: review.waiting_for)

    def answered(self, after: str | None) -> Met:
        order = owners.c["answered_at", "review"]

        def read(tx: Transaction, last: str | None) -> list[Review]:
            is_own = (reviews.c.id == owners.c.review, reviews.c.tenant == key_of(self._by.tenant))
            query = sa.select(owners.c.review).where(owners.c.answered_at > 0, *self._of_owner())
            query = query.where(sa.exists().where(*is_own, *self._of_review()))
            if last is not None:
                place = tx.connection.execute(sa.select(*order).where(owners.c.review == last)).first()
                query = query.where(sa.tuple_(*order) < tuple(place or (0, "")))
            ids = tx.connection.scalars(query.order_by(*map(sa.desc, order)).limit(PAGE_REVIEWS)).all()
            return sorted(self._sql.each(ids), key=lambda review: ids.index(review.id))

        def each_page(last: str | None) -> Iterator[list[Review]]:
            while page := self._database.run(functools.partial(read, last=last)):
                yield page
                last = page[-1].id

        return self._sift(each_page(after), lambda review: review.held_by)

    def _sift(self, found: Iterable[list[Review]], rules_of: Callable[[Review], tuple[str, ...]]) -> Met:
        for page in found:
            for held in self._database.run(functools.partial(owned, found=page)):
                keeper, review = self._keeper_of(held.audience), held.review
                is_permitted = bool(keeper and may_answer(keeper, review, self._by, rules_of(review)))
                if (
                    not is_permitted
                    and (shape := shape_of(held.audience, review.subject)) not in self._is_closed
                ):
                    self._is_closed[shape] = not keeper or self._refuses_every_requester(keeper, review)
                yield held, is_permitted and self._matches(review)

    def _refuses_every_requester(self, keeper: Gatekeeper, review: Review) -> bool:
        """The requester matters only by being the approver or not, unless a policy reads it."""
        asked = (
            ask(keeper, _requested_by(review, who), self._by, "list", rule)
            for who in (self._by, Principal(f"not {self._by.id}", tenant=self._by.tenant))
            for rule in review.held_by
        )
        return all(
            state.verdict.effect != "allow" and state.plan and "requester" not in state.plan.keys
            for state in asked
        )

    def _of_owner(self) -> list[sa.ColumnElement[bool]]:
        found = [owners.c.agent == self._wanted.agent] if self._wanted.agent else []
        if closed := [shape for shape, is_closed in self._is_closed.items() if is_closed]:
            found.append(owners.c.shape.is_(None) | owners.c.shape.not_in(closed))
        return found

    def _of_review(self, *more: sa.ColumnElement[Any]) -> list[sa.ColumnElement[bool]]:
        """A first, rough test of the stored JSON. `_matches` has the last word."""
        wanted, subject = self._wanted, sa.cast(reviews.c.subject, sa.Text)
        found = [
            subject.contains(json.dumps(each), autoescape=True) for each in (wanted.tool, wanted.rule) if each
        ]
        if wanted.text:
            columns, text = (reviews.c.subject, reviews.c.answers, *more), json.dumps(wanted.text)[1:-1]
            found.append(
                sa.or_(*(sa.cast(each, sa.Text).icontains(text, autoescape=True) for each in columns))
            )
        return found

    def _matches(self, review: Review) -> bool:
        wanted, subject = self._wanted, review.subject
        texts = [subject.requester.id, subject.name, *(review.arguments or {}).values()]
        texts += [text for rule in subject.rules for text in (rule.name, rule.reason)]
        texts += [text for answer in review.answers for text in (answer.by, answer.note or "")]
        return (
            wanted.tool in ("", subject.name)
            and wanted.rule in ("", *review.held_by)
            and any(wanted.text.lower() in text.lower() for text in texts)
        )


def _requested_by(review: Review, who: Principal) -> Review:
    return dataclasses.replace(review, subject=dataclasses.replace(review.subject, requester=who))
