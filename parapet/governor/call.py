"""One passage through one gate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from parapet.errors import Refusal
from parapet.policy.vocabulary import Gate, Resource
from parapet.principal import Principal
from parapet.session.block import Session

if TYPE_CHECKING:
    from parapet.governor.tool_facts import ToolFacts
    from parapet.payload.text import Text
    from parapet.policy.load import Policies
    from parapet.policy.plan import Plan


class Call:
    """What a surface hands to the gate, and what the gate learns about it. It holds content: never log it."""

    # Set by the surface where they apply.
    args: Mapping[str, Any] = MappingProxyType({})
    """A tool's arguments, as policies see them."""
    facts: ToolFacts | None = None
    sources: Sequence[Any] = ()
    """An answer's sources, beside the block's."""
    model: Any = None
    requester: Principal | None = None
    refusal: Refusal | None = None
    """A fault that the surface met before the gate."""
    can_alter = True
    """False for a surface that cannot hand altered text back."""
    raises = True

    # Set by the gate.
    policies: Policies | None = None
    plan: Plan | None = None
    text: Text | None = None
    prose: str | None = None
    evaluation_ms = 0.0

    def __init__(
        self,
        gate: Gate,
        resource: Resource,
        session: Session | None,
        principal: Principal | None,
        payload: Any,
    ) -> None:
        self.gate, self.resource, self.session, self.principal = gate, resource, session, principal
        self.payload = payload
        """What crosses the gate. Afterwards, what may cross: altered, and with used-up iterators replaced."""
        self.context: dict[str, Any] = {}
        """The values of the context keys that have been gathered."""
        self.audit: dict[str, Any] = {}
        """What the audit record may say of them."""
