"""What a call is, and what the gate works out about it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from time import perf_counter_ns
from typing import Any, Final, NamedTuple

from parapet.errors import Refusal
from parapet.gate.block import Block, current
from parapet.gate.conversation import Entries, Entry
from parapet.gate.lookups import FactsOption, ToolFacts, lookups
from parapet.gate.prompts import each_source
from parapet.gate.spending import Meter, TokenCount
from parapet.policy.chain import Chain
from parapet.policy.decide import Plan, Verdict
from parapet.policy.load import Policies
from parapet.policy.load.checks import Budget
from parapet.policy.vocabulary import ANSWER, MODEL, TOOL, GateKind, Resource
from parapet.principal import Principal, as_principal, names
from parapet.scorers import Grounding
from parapet.values.masks import Masks
from parapet.values.messages import model_of
from parapet.values.objects import fields_of
from parapet.values.text import Text
from parapet.values.transport import left_out, without_addresses, without_credentials


class _Empty(dict[str, Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]  # So that it can be a dataclass's default.


_NOTHING: Mapping[str, Any] = _Empty()


class Envelope(NamedTuple):
    """What a request sends beside its payload. An approval binds both parts."""

    unread: list[Any]
    """Content that the payload does not show. A rejection binds this too."""
    address: list[Any]


@dataclasses.dataclass(slots=True, eq=False, repr=False)
class Call:
    """What a surface hands to the gate. It never changes. It holds content: never log it."""

    gate: Final[GateKind]
    resource: Final[Resource]
    block: Final[Block | None]
    principal: Final[Principal | None]
    payload: Final[Any]
    """What is to cross the gate."""
    args: Final[Mapping[str, Any]] = _NOTHING
    """A tool's arguments, as policies see them."""
    refusal: Final[Refusal | None] = None
    """A fault that the surface met before the gate."""
    facts: Final[ToolFacts | None] = None
    reports_return: Final[bool] = False
    """True for a surface that tells the gate when the tool has returned."""
    entry: Final[Entry | None] = None
    """For a result: its call, as a part of the conversation."""
    can_alter: Final[bool] = True
    """False for a surface that cannot hand altered text back."""
    raises: Final[bool] = True
    model: Final[Any] = None
    """What the request names, or a `Refusal` if that cannot be told."""
    unscanned: Final[Mapping[str, Any]] = _NOTHING
    """A model call's arguments that `scan=` keeps out of the payload. An approval binds them too."""
    envelope: Final[Callable[[], Envelope] | None] = None
    """For a client's request. It is slow to make, so only a hold asks for it."""
    sources: Final[Sequence[Any]] = ()
    """An answer's sources, beside the block's."""
    requester: Final[Principal | None] = None
    given: Final[Mapping[str, Any]] = _NOTHING
    """Context keys that are not to be gathered. With `session` or `usage`, nothing is counted for it."""
    noted: Final[Mapping[str, Any]] = _NOTHING
    """For the audit record's context."""
    revealed: Final[Mapping[str, Any]] = _NOTHING
    """The tool's arguments in which masks have become values. The surface passes these on."""
    generates: Final[bool] = True
    """False for a model call that has no output tokens, such as an embedding."""
    starts_loop: Final[bool] = False
    """True for a model call after which the SDK sends more requests, past the gate."""

    @property
    def model_name(self) -> Any:
        """A function that takes no model stands for one itself."""
        return self.resource.name if self.model is None else self.model

    def plan(self, policies: Policies, principal: Principal) -> Plan:
        """How the call is decided: for `principal`, and in a delegation for all its parties too."""
        planner, block = policies.planner, self.block
        if block is None or not block.via or self.requester:  # An approver acts for nobody.
            return planner.plan(self.gate, self.resource, principal)
        parties = [*[principal] * (principal != block.principal), block.principal, *block.via]
        return Chain([(who, planner.plan(self.gate, self.resource, who)) for who in parties])

    def but(self, **changes: Any) -> Call:
        return dataclasses.replace(self, **changes)


class CallState:
    """What the gate has worked out about one `Call`. It holds content too."""

    judged: Verdict
    """What the policies said, before any approval or rejection."""
    verdict: Verdict
    """Set once the call is concluded."""
    text: Text | None = None
    sources: Entries | None = None
    grounding: Grounding | None = None
    amounts: Sequence[tuple[Budget, Decimal]] = ()
    """What the call was taken to add to each enforced budget."""
    estimate: TokenCount | None = None
    meter: Meter | None = None
    """For a model call that has reserved its estimate. The surface shows it the response."""
    feedback: str | None = None
    """On a denied answer."""
    reviewers_notes: tuple[str, ...] = ()
    """On a call that a person has rejected."""

    def __init__(self, call: Call, policies: Policies | None, is_preview: bool = False) -> None:
        self.call, self.policies = call, policies
        self.is_preview = is_preview
        """A preview is judged ahead of the call, spending and counting nothing."""
        self.payload = call.payload
        """What may cross: altered, and with used-up iterators replaced."""
        self.can_alter = call.can_alter and not is_preview
        self.entry = call.entry
        """A tool call as a part of a conversation that a policy reads. The surface ends an allowed one."""
        self.plan: Plan | None = None
        self.evaluation_ms = 0.0
        self.context: dict[str, Any] = {**call.given} if call.given else {}
        """The values of the context keys that have been gathered."""
        self.audit: dict[str, Any] = {**call.noted} if call.noted else {}
        """What the audit record may say of them."""

    def masks(self) -> Masks | None:
        """The block's, if the folder writes any."""
        block = self.call.block
        return block.masks() if block and self.policies and self.policies.masks else None

    def decide(self, plan: Plan, principal: Principal) -> Verdict:
        """Ask the policies, and time them."""
        started = perf_counter_ns()
        verdict = self.judged = plan.decide(principal, self.context, self.call.requester)
        self.evaluation_ms = (perf_counter_ns() - started + 999) // 1000 / 1000  # Up to a whole µs.
        return verdict


# The calls of the checks that need no decorator.


def input_call(prompt: Any, name: str, principal: Principal | str | None = None, raises: bool = True) -> Call:
    model, unscanned = None, {}
    if isinstance(prompt, Mapping):
        model, visible = model_of(prompt), without_credentials(prompt)
        prompt = without_addresses(visible)
        unscanned = left_out(visible, prompt)
    block, who = _caller(name, principal)
    return Call(
        MODEL,
        Resource("Model", name),
        block,
        who,
        prompt,
        can_alter=False,
        raises=raises,
        model=model,
        unscanned=unscanned,
    )


def tool_call(
    name: str,
    args: Any,
    labels: str | Iterable[str] = (),
    facts: FactsOption | None = None,
    principal: Principal | str | None = None,
    raises: bool = True,
) -> Call:
    resource = (
        Resource("Tool", name, frozenset(names(labels, "labels"))) if labels else Resource("Tool", name)
    )
    block, who = _caller(name, principal)
    fields = args if type(args) is dict else {} if args is None else fields_of(args)
    if fields is None:  # A model's malformed arguments are a denial, not a programmer's mistake.
        refusal = Refusal("the tool's arguments are not a mapping")
        return Call(TOOL, resource, block, who, None, refusal=refusal, raises=raises)
    found = None if facts is None else ToolFacts(lookups(facts), fields)
    return Call(TOOL, resource, block, who, fields, fields, None, found, can_alter=False, raises=raises)


def output_call(
    answer: Any, sources: Any, name: str, principal: Principal | str | None = None, raises: bool = True
) -> Call:
    block, who = _caller(name, principal)
    resource, sources = Resource("Answer", name), each_source(sources)
    return Call(ANSWER, resource, block, who, answer, can_alter=False, raises=raises, sources=sources)


def _caller(name: str, principal: Principal | str | None) -> tuple[Block | None, Principal | None]:
    if not isinstance(name, str):
        raise TypeError("a name must be a string")
    block = current.get()
    return block, as_principal(principal) if principal is not None else block.principal if block else None
