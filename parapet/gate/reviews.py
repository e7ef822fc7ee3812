"""`governor.reviews`: listing, answering and waiting for held calls."""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from parapet import audit
from parapet.errors import GovernanceDenied, Refusal, ReviewError, StoreError
from parapet.gate import workers
from parapet.gate.call import Call, CallState
from parapet.gate.decide import Gatekeeper
from parapet.gate.steps import step_of
from parapet.policy.vocabulary import APPROVE, SELF_APPROVE, Resource
from parapet.principal import Principal, as_principal, names
from parapet.store.review import MAX_NOTE_CHARS, Outcome, Review, ReviewStore, Status, pages

T = TypeVar("T")

OUTAGE_SECONDS = 60
"""How long a store that has answered before may fail, as it does while it restarts."""

STEPS = {"approved": "approve", "rejected": "reject"}

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5

_OWN_CALL = "this is the approver's own call: only an approve permit with @self_approve lets them answer it"


class Reviews:
    """Whatever takes `by` passes the `approve` gate, and raises `GovernanceDenied` if it is refused.

    An unknown or already answered review raises `ReviewError`, and a store that fails `StoreError`.

    A note has at most 1,000 characters, and is stored but not logged.
    """

    def __init__(self, keeper: Gatekeeper) -> None:
        self._keeper, self._storage, self._steps = keeper, keeper.ledger.storage, keeper.ledger.steps

    def pending(
        self, *, by: Principal | str, limit: int | None = None, after: str | None = None
    ) -> list[Review]:
        """The reviews that `by` may answer, oldest first: all, or up to `limit` behind the id `after`."""
        who = as_principal(by)
        if limit is not None and (type(limit) is not int or limit < 1):
            raise ValueError("limit must be a positive whole number")
        self._steps.notice_expired()

        def read(last: str | None) -> list[Review]:
            return self._ask(
                lambda store: store.pending(who.tenant, last) if last else store.pending(who.tenant)
            )

        waiting: Iterator[Review] = itertools.chain.from_iterable(pages(read, after))
        if after is not None:  # An older control plane lists from the start, whatever it is asked.
            start = self._find(after)
            waiting = (each for each in waiting if (each.created, each.id) > (start.created, start.id))
        return listed((review for review in waiting if may_answer(self._keeper, review, who)), who, limit)

    def get(self, review_id: str, *, by: Principal | str) -> Review:
        who, review = as_principal(by), self._find(review_id)
        view(self._keeper, review, who)
        return review

    def approve(self, review_id: str, *, by: Principal | str, note: str | None = None) -> Review:
        """Approve the rules that `by` may. Once none waits, the call may run once, when it is repeated."""
        return self._answer(review_id, as_principal(by), "approved", note)

    def reject(self, review_id: str, *, by: Principal | str, note: str | None = None) -> Review:
        """Deny the held call, and respellings of it, until the review expires. The model is told `note`."""
        return self._answer(review_id, as_principal(by), "rejected", note)

    def wait(self, review_id: str, timeout: float | None = None) -> Status:
        """The status once it is not `pending`, or after `timeout` seconds. With 0, the status now."""
        wait = Wait(timeout, lambda: self._find(review_id).status)
        for pause in wait.pauses():
            time.sleep(pause)
            wait.look()
        return wait.status

    async def pending_async(
        self, *, by: Principal | str, limit: int | None = None, after: str | None = None
    ) -> list[Review]:
        return await self._storage.run_async(functools.partial(self.pending, by=by, limit=limit, after=after))

    async def get_async(self, review_id: str, *, by: Principal | str) -> Review:
        return await self._storage.run_async(functools.partial(self.get, review_id, by=by))

    async def approve_async(self, review_id: str, *, by: Principal | str, note: str | None = None) -> Review:
        return await self._storage.run_async(functools.partial(self.approve, review_id, by=by, note=note))

    async def reject_async(self, review_id: str, *, by: Principal | str, note: str | None = None) -> Review:
        return await self._storage.run_async(functools.partial(self.reject, review_id, by=by, note=note))

    async def wait_async(self, review_id: str, timeout: float | None = None) -> Status:
        wait = Wait(timeout, lambda: self._find(review_id).status)
        for pause in wait.pauses():
            await workers.sleep(pause)
            await self._storage.run_async(wait.look)
        return wait.status

    def _answer(self, review_id: str, by: Principal, outcome: Outcome, note: str | None) -> Review:
        note, found = checked_note(note), self._find(review_id)
        rules, state = admit(self._keeper, found, by, STEPS[outcome])
        given: dict[str, Any] = {"note": note} if note else {}
        if rules != found.waiting_for:
            given["rules"] = rules
        if (review := self._ask(lambda store: store.answer(review_id, outcome, by, **given))) is None:
            raise too_late(self._find(review_id))
        self._keeper.conclude(state, state.verdict)  # Only now: an answer that changed nothing is none.
        self._steps.tell(step_of(outcome, review), review, by)
        return review

    def _find(self, review_id: str) -> Review:
        if not isinstance(review_id, str):
            raise TypeError("a review's id must be a string")
        if (review := self._ask(lambda store: store.get(review_id))) is None:
            raise ReviewError("there is no review with this id")
        if review.status == "expired":
            self._steps.notice_expired()
        return review

    def _ask(self, question: Callable[[ReviewStore], T]) -> T:
        try:
            return self._storage.within(functools.partial(question, self._keeper.ledger.reviews()))
        except Refusal as refusal:
            raise StoreError(*refusal.args) from None


class Admission(NamedTuple):
    rules: tuple[str, ...]
    """Those that the step is for."""
    state: CallState
    """An allowed decision, to be audited once the step has been taken."""


def admit(keeper: Gatekeeper, review: Review, by: Principal, step: str) -> Admission:
    """Ask the gate once for each rule. If it allows none, audit that and raise `GovernanceDenied`."""
    asked = {rule: ask(keeper, review, by, step, rule) for rule in review.held_by}
    if not (rules := tuple(rule for rule, state in asked.items() if state.verdict.effect == "allow")):
        state = asked[(review.waiting_for or review.held_by)[0]]
        try:
            keeper.conclude(state, state.verdict)
        except GovernanceDenied as denied:
            if state.call.gate is SELF_APPROVE and not (denied.policies or denied.decision.errors):
                denied.add_note(_OWN_CALL)
            raise
    if step == "approve":
        rules = tuple(rule for rule in rules if rule in review.waiting_for)
    if step != "show" and not (rules and review.waiting_for):
        raise too_late(review)
    return Admission(rules, asked[rules[0]])


def view(keeper: Gatekeeper, review: Review, by: Principal) -> None:
    state = admit(keeper, review, by, "show").state
    keeper.conclude(state, state.verdict)


def too_late(review: Review) -> ReviewError:
    if review.waiting_for:
        rest = ", ".join(review.waiting_for)
        return ReviewError(f"all that this approver may approve is already approved: it waits for {rest}")
    return ReviewError(f"the review is not pending: it is {review.status}")


def checked_note(note: str | None) -> str | None:
    if note is None:
        return None
    (note,) = names([note], "a note")
    if len(note := note.replace("\r\n", "\n").strip()) > MAX_NOTE_CHARS:
        raise ValueError(f"a note has at most {MAX_NOTE_CHARS:,} characters")
    return note or None


def ask(keeper: Gatekeeper, review: Review, by: Principal, step: str, rule: str) -> CallState:
    """Judged, but not audited."""
    state = CallState(approval_call(review, by, step, (rule,)), keeper.policies)
    state.verdict = keeper.judge(state)
    return state


def may_answer(keeper: Gatekeeper, review: Review, by: Principal, rules: Iterable[str] | None = None) -> bool:
    """Whether `by` may approve one of `rules`, or of those that wait."""
    rules = review.waiting_for if rules is None else rules
    return any(ask(keeper, review, by, "list", rule).verdict.effect == "allow" for rule in rules)


def listed(reviews: Iterable[T], by: Principal, limit: int | None) -> list[T]:
    """The first `limit` of `reviews`. The audit log is told how many `by` was shown."""
    shown = list(itertools.islice(reviews, limit))
    audit.log("info", "review", {"step": "listed", "by": by.uid, "count": len(shown)})
    return shown


def approval_call(review: Review, by: Principal, step: str, held_by: tuple[str, ...]) -> Call:
    subject, requester = review.subject, review.subject.requester
    gate = SELF_APPROVE if by.uid == requester.uid else APPROVE
    return Call(
        gate,
        Resource(subject.kind, subject.name, frozenset(subject.labels)),
        block=None,
        principal=by,
        payload=None,
        refusal=None if by.tenant == requester.tenant else Refusal("the review belongs to another tenant"),
        requester=requester,
        given={"requester": requester.uid, "held_by": held_by},
        noted={"review_id": review.id, "review_step": step},
    )


class Wait:
    """The caller sleeps for each of `pauses`, and then calls `look`."""

    def __init__(self, timeout: float | None, ask: Callable[[], Status]) -> None:
        if isinstance(timeout, bool) or not isinstance(timeout, int | float | None):
            raise TypeError(f"timeout must be a number of seconds or None, not {type(timeout).__name__}")
        if timeout is not None and not timeout >= 0:
            raise ValueError("timeout must be a number of seconds that is not negative, or None")
        self._ask, self._deadline = ask, time.monotonic() + (math.inf if timeout is None else timeout)
        self._patient_until = -math.inf
        self._failure: StoreError | None = None
        self.status: Status = "pending"

    def pauses(self) -> Iterator[float]:
        yield 0
        pause = _FIRST_PAUSE
        while self.status == "pending" and (left := self._deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 2, _LONGEST_PAUSE)
        if self._failure:
            raise self._failure

    def look(self) -> None:
        try:
            self.status, self._failure = self._ask(), None
            self._patient_until = time.monotonic() + OUTAGE_SECONDS
        except StoreError as error:
            if time.monotonic() >= self._patient_until:
                raise
            self._failure = error
