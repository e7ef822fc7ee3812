"""A review, and what any place that keeps reviews must do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol, Self

from parapet.errors import Refusal
from parapet.principal import Principal

Status = Literal["pending", "approved", "rejected", "used", "superseded", "expired"]
Outcome = Literal["approved", "rejected"]

MAX_NOTE_CHARS = 1000


def is_review_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", text) is not None


def _identity(who: Principal) -> dict[str, Any]:
    return {name: getattr(who, name) for name in ("id", "tenant", "roles", "groups", "groups_known")}


def as_requester(principal: Principal) -> Principal:
    """`principal` as a review keeps it: without scopes or claims."""
    return Principal(**_identity(principal))


class HoldingRule(NamedTuple):
    """A policy that held a call: its `@id`, its `@review_reason`, and a hash of its text."""

    name: str
    reason: str
    digest: str


@dataclass(frozen=True, slots=True)
class Subject:
    """Who was held, calling what, and by which rules. It holds no content, and no claims."""

    requester: Principal
    kind: str
    """`Tool`, `Model` or `Answer`."""
    name: str
    labels: tuple[str, ...]
    rules: tuple[HoldingRule, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "requester": _identity(self.requester),
            "kind": self.kind,
            "name": self.name,
            "labels": self.labels,
            "rules": [rule._asdict() for rule in self.rules],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        rules = tuple(HoldingRule(**rule) for rule in data["rules"])
        return cls(Principal(**data["requester"]), data["kind"], data["name"], tuple(data["labels"]), rules)


@dataclass(frozen=True, slots=True)
class Request:
    """A held call, as it is put to a `ReviewStore`."""

    subject: Subject
    exact: str
    """A keyed hash of the principal, delegates, resource and every argument. An approval is bound to it."""
    loose: str
    """The same, blind to spelling and to delegates. A rejection is bound to it."""
    arguments: Mapping[str, str] | None = field(repr=False)
    ttl: float
    max_pending: int
    session: str | None = None

    def one_too_many(self) -> Refusal:
        return Refusal(
            f"this principal already has {self.max_pending} calls waiting for review; "
            "do not retry until some are answered"
        )


@dataclass(frozen=True, slots=True)
class ReviewAnswer:
    by: str
    """The approver's uid."""
    at: datetime | None
    """None for an answer that was given under the store's format 1."""
    outcome: Outcome
    rules: tuple[str, ...]
    note: str | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Review:
    """A held call, as an approver sees it."""

    id: str
    status: Status
    subject: Subject
    created: datetime
    expires: datetime
    answered_by: str | None = None
    """The uid of whoever gave the answer that settled it."""
    arguments: Mapping[str, str] | None = field(default=None, repr=False)
    """A pending tool call's arguments, each whole, as a literal, with secrets redacted."""
    answers: tuple[ReviewAnswer, ...] = ()
    session: str | None = None

    @property
    def waiting_for(self) -> tuple[str, ...]:
        """The rules that still need an approval."""
        given = {rule for answer in self.answers for rule in answer.rules}
        return tuple(rule for rule in self.held_by if rule not in given) if self.status == "pending" else ()

    @property
    def held_by(self) -> tuple[str, ...]:
        return tuple(rule.name for rule in self.subject.rules)


class FirstReviews(list[Review]):
    """One page of pending reviews, which is not empty, and which more may follow."""


class ReviewStore(Protocol):
    """Each method is atomic, and raises `Refusal` with a content-free cause where it cannot answer.

    A store needs `after` only for paging, `note` for notes, and `rules` where a call's rules have different
    approvers.
    """

    def submit(self, request: Request, *, spend: bool) -> tuple[Review, bool]:
        """The review that settles this call, and whether it is new. The first of these that exists:

        1. A pending review of exactly this call.
        2. An approval of exactly this call that covers all its rules. With `spend` it comes back `used`,
           to one caller only. One that does not cover them becomes `superseded`.
        3. An unexpired rejection of loosely this call.
        4. A new review, unless the requester has `max_pending` already.
        """

    def get(self, review_id: str) -> Review | None: ...

    def pending(self, tenant: str, after: str | None = None) -> list[Review]:
        """One tenant's, by `created` and then `id`, from behind the review whose id is `after`.

        A store that has many returns `FirstReviews`, and is asked again. `after` is passed only if it is set.
        """

    def answer(
        self,
        review_id: str,
        status: Outcome,
        by: Principal,
        *,
        rules: tuple[str, ...] | None = None,
        note: str | None = None,
    ) -> Review | None:
        """Add an answer for `rules`, or for all that wait. Each keyword is passed only if it is set.

        A rejection, or the last approval, settles the review and erases its arguments. None, with nothing
        changed, if the review is not pending, or if an approval covers no rule that waits.
        """

    def expire(self) -> list[Review]:
        """Some of the reviews that ran out unanswered or unused, each to one caller only.

        Only a governor with `on_review` asks, until it gets none.
        """


def pages(read: Callable[[str | None], list[Review]], after: str | None) -> Iterator[list[Review]]:
    """Each is read only once the one before it has been used."""
    while isinstance(page := read(after), FirstReviews):
        yield page
        after = page[-1].id
    yield page
