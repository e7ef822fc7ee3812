"""The fleet's reviews. Each belongs to one agent, and is answered through the gate of that agent's bundle."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from parapet import audit
from parapet.control.protocol import Ruling, Submission
from parapet.errors import GovernanceDenied, Refusal, ReviewError, StoreError
from parapet.gate.context import Gatherer
from parapet.gate.decide import Gatekeeper
from parapet.gate.holding import holding_rule
from parapet.gate.ledger import Ledger
from parapet.gate.outcome import event_of
from parapet.gate.reviews import STEPS, admit, checked_note, listed, may_answer, too_late, view
from parapet.gate.steps import log_step, step_of
from parapet.principal import Principal
from parapet.server.agents import Agent, Agents
from parapet.server.bundles import Bundles
from parapet.server.errors import Conflict, Forbidden, NotFound, Rejected
from parapet.server.ingest import SERVER, Ingest
from parapet.server.operators import Operator
from parapet.server.review_search import FleetReview, Listing, ReviewSearch, Sieve, owned, shape_of
from parapet.server.stores import TIMEOUT, Stores
from parapet.server.tables import review_owners as owners
from parapet.server.webhooks import Deliveries
from parapet.store import clock
from parapet.store.database import Transaction
from parapet.store.review import Outcome, Request, Review
from parapet.store.schema import key_of, reviews
from parapet.store.sql_reviews import KEPT_AFTER_END, PAGE_REVIEWS, SqlReviews, is_pending, requester_key

_WITH_OWNERS = owners.join(reviews, reviews.c.id == owners.c.review)


class Inbox:
    """Operators' methods raise `NotFound`, `Forbidden` (the gate's reason) or `Conflict` (not pending)."""

    def __init__(
        self,
        stores: Stores,
        agents: Agents,
        bundles: Bundles,
        ingest: Ingest,
        outbox: Deliveries,
        keep: timedelta,
    ) -> None:
        self._stores, self._agents, self._bundles, self._ingest = stores, agents, bundles, ingest
        self._outbox, self._keep = outbox, clock.ticks(keep)
        self._sql, self._reading = SqlReviews(stores.writes), SqlReviews(stores.lookups)
        self._ledger = Ledger(Gatherer(seconds=TIMEOUT), review_store=self._reading)

    def pending(
        self, operator: Operator, *, limit: int | None = None, after: str | None = None
    ) -> list[FleetReview]:
        """The reviews that the operator may answer, oldest first: all, or up to `limit` behind `after`."""
        met = self._sieve(operator, ReviewSearch(), after).pending(after)
        return listed((held for held, is_wanted in met if is_wanted), operator.principal, limit)

    def page(
        self,
        operator: Operator,
        wanted: ReviewSearch,
        *,
        size: int,
        after: str | None = None,
        answered: bool = False,
    ) -> Listing:
        """Of `pending`, or of those with an answer, newest first. Its time is bounded, so it may be short."""
        sieve = self._sieve(operator, wanted, after)
        page = Listing.of(sieve.answered(after) if answered else sieve.pending(after), size)
        listed(page.reviews, operator.principal, None)
        return page

    def unanswerable(self, operator: Operator) -> dict[str, int]:
        """How many calls of the tenant wait where nobody can answer them, by the reason."""
        audiences = {agent.audience for agent in self._agents.all() if not agent.revoked}
        if not (faults := {each: fault for each in audiences if (fault := self._bundles.fault(each))}):
            return {}
        is_own = reviews.c.tenant == key_of(operator.principal.tenant)
        query = sa.select(owners.c.audience, sa.func.count()).select_from(_WITH_OWNERS)
        query = query.where(is_own, owners.c.audience.in_(faults), is_pending(clock.now()))
        return {
            faults[audience]: number
            for audience, number in self._stores.rows(query.group_by(owners.c.audience))
        }

    def get(self, operator: Operator, review_id: str) -> FleetReview:
        held = self._find(review_id, tenant=operator.principal.tenant)
        with _refusals():
            view(self._keeper(held.audience), held.review, operator.principal)
        return held

    def approvable(self, operator: Operator, held: FleetReview) -> list[str]:
        """The waiting rules that the operator's approval would cover."""
        keeper, review = self._keeper(held.audience), held.review
        return [rule for rule in review.waiting_for if may_answer(keeper, review, operator.principal, [rule])]

    def obstacles(self, found: list[FleetReview]) -> dict[str, str]:
        """By review: `revoked` or `changed`, where an approval would not be what lets its call run."""

        @functools.cache
        def digests(audience: str) -> set[str]:
            return {
                holding_rule(rule).digest for rule in self._bundles.policies(audience).rules if rule.is_review
            }

        live, obstacles = {agent.name for agent in self._agents.all() if not agent.revoked}, {}
        for held in (each for each in found if each.review.status in ("pending", "approved")):
            if held.agent not in live:
                obstacles[held.review.id] = "revoked"
            elif not {rule.digest for rule in held.review.subject.rules} <= digests(held.audience):
                obstacles[held.review.id] = "changed"
        return obstacles

    def answer(
        self, operator: Operator, review_id: str, outcome: Outcome, note: str | None = None
    ) -> FleetReview:
        held = self._find(review_id, tenant=operator.principal.tenant)
        return self._answer(held, outcome, operator.principal, note)

    def submit(self, agent: Agent, submission: Submission) -> tuple[Review, bool]:
        subject = submission.subject.value()
        if agent.tenant not in ("", subject.requester.tenant):
            raise Forbidden("this agent is enrolled for another tenant")
        # With its name in the digests, no agent can meet, or spend, another's review.
        exact, loose = (key_of(agent.name, each) for each in (submission.exact, submission.loose))
        requester = requester_key(subject.requester)

        def submit(tx: Transaction) -> tuple[Review, bool]:
            # The store caps all of a requester's reviews, and other agents' must not use up this one's share.
            others = sa.select(sa.func.count()).select_from(_WITH_OWNERS).where(owners.c.agent != agent.name)
            others = others.where(reviews.c.requester == requester, is_pending(tx.now))
            cap = submission.max_pending + tx.connection.execute(others).scalar_one()
            request = Request(
                subject, exact, loose, submission.arguments, submission.ttl, cap, submission.session
            )
            review, is_new = self._sql.submit(request, spend=submission.spend)
            if is_new:
                owner = {"review": review.id, "agent": agent.name, "audience": agent.audience}
                expires, shape = (
                    clock.ticks(review.expires) + KEPT_AFTER_END,
                    shape_of(agent.audience, subject),
                )
                tx.connection.execute(owners.insert(), {**owner, "expires": expires, "shape": shape})
            if is_new or review.status == "used":
                self._outbox.add(tx, "requested" if is_new else "used", review, agent.name)
            return review, is_new

        with _refusals():
            return self._stores.writes.run(submit, locks=[requester])

    def expire(self) -> None:
        """Mark some of the reviews that have run out, and tell of each once."""

        def expire(tx: Transaction) -> list[FleetReview]:
            for held in (expired := owned(tx, self._sql.expire())):
                self._outbox.add(tx, "expired", held.review, held.agent)
            return expired

        if self._reading.has_expired():
            for held in self._stores.writes.run(expire, locks=["expire reviews"]):
                log_step("expired", held.review, None)

    def own(self, agent: Agent, review_id: str) -> Review:
        return self._find(review_id, agent=agent.name).review

    def own_pending(self, agent: Agent, tenant: str, after: str | None) -> list[Review]:
        """One page."""
        if after is not None:
            self._find(after, agent=agent.name)
        is_own = sa.exists().where(owners.c.review == reviews.c.id, owners.c.agent == agent.name)
        return self._reading.pending(tenant, after, only=[is_own])

    def own_expired(self, agent: Agent) -> list[Review]:
        """Some of those that no process of the agent has been given yet."""
        self.expire()
        untold = sa.select(owners.c.review).select_from(_WITH_OWNERS).where(owners.c.expiry_told.is_(None))
        untold = untold.where(reviews.c.status == "expired", owners.c.agent == agent.name).limit(PAGE_REVIEWS)

        def take(tx: Transaction) -> list[Review]:
            ids = tx.connection.scalars(untold).all()
            tx.connection.execute(owners.update().where(owners.c.review.in_(ids)).values(expiry_told=True))
            return self._sql.each(ids)

        return self._stores.writes.run(take, locks=[f"expired {agent.name}"])

    def answer_own(self, agent: Agent, review_id: str, ruling: Ruling) -> Review:
        held = self._find(review_id, agent=agent.name)
        if not agent.answers:
            raise Forbidden("this agent was not enrolled with --answers")
        return self._answer(held, ruling.status, ruling.by.value(), ruling.note, ruling.rules).review

    def _answer(
        self,
        held: FleetReview,
        outcome: Outcome,
        by: Principal,
        note: str | None,
        only: tuple[str, ...] | None = None,
    ) -> FleetReview:
        try:
            note = checked_note(note)
        except ValueError as error:
            raise Rejected(str(error)) from None
        id, keeper = held.review.id, self._keeper(held.audience)

        def answer(tx: Transaction) -> Review | None:
            covered = tuple(rule for rule in rules if only is None or rule in only)
            if review := self._sql.answer(id, outcome, by, rules=covered, note=note):
                # The answer is evidence, so it is kept as long as its decision.
                expires = max(clock.ticks(review.expires) + KEPT_AFTER_END, tx.now + self._keep)
                tx.connection.execute(reviews.update().where(reviews.c.id == id).values(expires=expires))
                owner = owners.update().where(owners.c.review == id)
                tx.connection.execute(owner.values(expires=expires, answered_at=tx.now))
                self._record(event)
                self._outbox.add(tx, step_of(outcome, review), review, held.agent)
            return review

        with _refusals():
            rules, state = admit(keeper, held.review, by, STEPS[outcome])
            event, requester = event_of(state, state.verdict), requester_key(held.review.subject.requester)
            if (review := self._stores.writes.run(answer, locks=[requester])) is None:
                raise too_late(self._find(id).review)
        audit.log("info", "decision", event)
        log_step(step_of(outcome, review), review, by)
        return FleetReview(held.agent, held.audience, review)

    def _find(self, review_id: str, *, agent: str | None = None, tenant: str | None = None) -> FleetReview:
        if (review := self._reading.get(review_id)) and tenant in (None, review.subject.requester.tenant):
            for held in self._stores.lookups.run(lambda tx: owned(tx, [review])):
                if agent in (None, held.agent):
                    return held
        raise NotFound("there is no review with this id")

    def _sieve(self, operator: Operator, wanted: ReviewSearch, after: str | None) -> Sieve:
        if after is not None:
            self._find(after, tenant=operator.principal.tenant)

        @functools.cache
        def keeper_of(audience: str) -> Gatekeeper | None:
            try:
                return self._keeper(audience)
            except Rejected as why:  # One audience's bundle must not close the others' reviews.
                audit.log("error", "reviews_unanswerable", {"audience": audience, "error": str(why)})
                return None

        return Sieve(self._stores.searches, operator.principal, wanted, keeper_of)

    def _keeper(self, audience: str) -> Gatekeeper:
        keeper = Gatekeeper(self._bundles.policies(audience), self._ledger)
        keeper.sinks = (self._record,)
        return keeper

    def _record(self, event: dict[str, Any]) -> None:
        self._ingest.add([event], agent=SERVER)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except GovernanceDenied as denied:
        raise Forbidden("; ".join([str(denied), *getattr(denied, "__notes__", ())])) from None
    except (ReviewError, Refusal) as error:
        raise Conflict(str(error)) from None
