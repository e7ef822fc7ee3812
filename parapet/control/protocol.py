"""What agents and the server send each other. No message has a field that is not listed here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints, with_config
from typing_extensions import TypedDict

from parapet.decision import AUDIT_CONTEXT
from parapet.principal import Principal
from parapet.store import review as values

MAX_BATCH_EVENTS = 1000
MAX_BATCH_BYTES = 1 << 20
MAX_EVENT_BYTES = 64 << 10
MAX_POLL_SECONDS = 86_400
MAX_ERROR_CHARS = 2000
MAX_REVIEW_BYTES = 8 << 20
MAX_TTL = 366 * 86_400
MAX_PENDING = 10_000

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
"""What every database can store."""
Id = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
Effect = Literal["allow", "deny", "review"]

_EXACT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
_CHECKED: dict[type, Any] = {str: str, bool: bool, int: Count, list: list[str], dict: dict[str, str]}

if TYPE_CHECKING:
    Context = dict[str, Any]
else:
    _FIELDS = {key: _CHECKED[kind] for key, kind in AUDIT_CONTEXT.items()}
    Context = with_config(_EXACT)(TypedDict("Context", _FIELDS, total=False))


@with_config(_EXACT)
class DecisionEvent(TypedDict):
    """One decision's audit record."""

    event_id: Id
    timestamp: Annotated[str, StringConstraints(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$")]
    principal: Text
    action: Literal["model_call", "tool_call", "approve", "reveal"]
    resource: Text
    context: Context
    decision: Effect
    reason: str
    determining_policies: list[str]
    policy_ids: list[str]
    policy_digest: Digest | Literal[""]
    policy_generation: Count
    evaluation_ms: Annotated[float, Field(ge=0)]
    annotations: NotRequired[dict[str, str]]
    errors: NotRequired[list[str]]


class WireMessage(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Answer(BaseModel, frozen=True):
    """Unknown fields are ignored, so that a newer server can add some."""


def later_field(**limits: Any) -> Any:
    """Left out unless it is set, so that a server from before it takes all the other messages."""
    return Field(default=None, exclude_if=lambda value: value is None, **limits)


class Batch(WireMessage):
    events: Annotated[list[DecisionEvent], Field(max_length=MAX_BATCH_EVENTS)]


class Receipt(Answer, frozen=True):
    """Each event was stored now, stored before, or refused for good."""

    stored: Count
    repeated: Count
    refused: Count


class Heartbeat(WireMessage):
    """One process of an agent. `dropped` counts the decisions that it could not deliver."""

    instance: Id
    digest: Digest | Literal[""]
    serial: Count
    failing: bool
    dropped: Count
    interval: Annotated[float, Field(gt=0, le=MAX_POLL_SECONDS)]
    host: Text | None = later_field(max_length=255)
    pid: Count | None = later_field()
    error: Text | None = later_field(max_length=MAX_ERROR_CHARS)
    """Why its latest poll failed, or it refused the bundle."""
    ended: Literal["exited", "failed"] | None = later_field()
    """In its last heartbeat: it has exited, or it failed to start for want of a bundle."""


def summary_of(error: str | None) -> str | None:
    """Printable, and short enough for a heartbeat. The process's own log has all of it."""
    if error is None:
        return None
    text, rest = (
        "".join(each if each.isprintable() or each == "\n" else "?" for each in error),
        "… (more in its log)",
    )
    return text if len(text) <= MAX_ERROR_CHARS else text[: MAX_ERROR_CHARS - len(rest)] + rest


class Done(Answer, frozen=True):
    ok: Literal[True]


# Reviews. A held call travels as keyed digests, and a principal without claims or scopes.


class WirePerson(WireMessage):
    id: Annotated[str, Field(min_length=1)]
    tenant: str
    roles: tuple[str, ...]
    groups: tuple[str, ...]
    groups_known: bool

    @classmethod
    def of(cls, principal: Principal) -> Self:
        return cls.model_validate(principal, from_attributes=True)

    def value(self) -> Principal:
        return Principal(**self.model_dump())


class WireRule(WireMessage):
    name: str
    reason: str
    digest: Digest


class WireSubject(WireMessage):
    requester: WirePerson
    kind: Literal["Tool", "Model", "Answer"]
    name: str
    labels: tuple[str, ...]
    rules: Annotated[tuple[WireRule, ...], Field(min_length=1)]

    def value(self) -> values.Subject:
        rules = tuple(values.HoldingRule(**rule.model_dump()) for rule in self.rules)
        return values.Subject(self.requester.value(), self.kind, self.name, self.labels, rules)


class Submission(WireMessage):
    """`arguments` is null unless the application shares them."""

    model_config = ConfigDict(allow_inf_nan=False)

    subject: WireSubject
    exact: Digest
    loose: Digest
    arguments: dict[str, str] | None
    ttl: Annotated[float, Field(gt=0, le=MAX_TTL)]
    max_pending: Annotated[int, Field(ge=1, le=MAX_PENDING)]
    spend: bool
    session: str | None = later_field()


class WireAnswer(Answer, frozen=True):
    by: Text
    at: AwareDatetime | None
    outcome: values.Outcome
    rules: tuple[str, ...]
    note: Annotated[str, Field(max_length=values.MAX_NOTE_CHARS)] | None


class WireReview(Answer, frozen=True):
    id: Id
    status: values.Status
    subject: WireSubject
    created: AwareDatetime
    expires: AwareDatetime
    answered_by: Text | None
    arguments: dict[str, str] | None
    answers: tuple[WireAnswer, ...] = ()
    waiting_for: tuple[str, ...] = ()
    session: str | None = None

    @classmethod
    def of(cls, review: values.Review) -> Self:
        return cls.model_validate(review, from_attributes=True)

    def value(self) -> values.Review:
        fields = {name: value for name, value in self if name != "waiting_for"}
        answers = tuple(values.ReviewAnswer(**dict(answer)) for answer in self.answers)
        return values.Review(**{**fields, "subject": self.subject.value(), "answers": answers})


class Submitted(Answer, frozen=True):
    review: WireReview
    is_new: bool


class Pending(Answer, frozen=True):
    reviews: list[WireReview]
    more: bool = False


class Tenant(WireMessage):
    tenant: str


class Note(WireMessage):
    note: str | None = later_field(max_length=values.MAX_NOTE_CHARS)


class Ruling(Note):
    """With `rules`, it answers for no others."""

    status: values.Outcome
    by: WirePerson
    rules: tuple[str, ...] | None = later_field()
