"""What a gate answered, in a form that holds no content."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# All that an audit record's context may hold. The types keep content out under an honest key.
AUDIT_CONTEXT: Mapping[str, type] = {
    "stage": str,
    "tenant": str,
    "parameters": list,
    "pii": list,
    "secrets": list,
    "patterns": list,
    "injection": bool,
    "media": bool,
    "chars": int,
    "groundedness_failed": bool,
    "judge_failed": bool,
    "violations": list,
    "sources": int,
    "shadow": dict,
    "review_id": str,
    "review_step": str,
    "approved_by": str,
}


@dataclass(frozen=True, slots=True)
class Decision:
    """One gate's verdict. `allowed` is true only where `effect` is `allow`."""

    allowed: bool
    effect: str
    reason: str
    policy_generation: int
    evaluation_ms: float
    determining_policies: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def requires_review(self) -> bool:
        return self.effect == "review"

    def to_audit_record(
        self, *, principal: str, action: str, resource: str, context: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The record that every sink emits. Keys of `context` that could hold content are dropped."""
        return audit_record(
            principal,
            action,
            resource,
            content_free(context),
            self.effect,
            self.reason,
            self.determining_policies,
            self.policy_generation,
            round(self.evaluation_ms, 3),
            self.annotations,
            self.errors,
        )


def content_free(context: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in context.items() if type(value) is AUDIT_CONTEXT.get(key)}


def audit_record(
    principal: str,
    action: str,
    resource: str,
    context: dict[str, Any],
    effect: str,
    reason: str,
    policies: Iterable[str],
    generation: int,
    evaluation_ms: float,
    annotations: Mapping[str, str],
    errors: Iterable[str],
) -> dict[str, Any]:
    """Apart from `Decision`, because an allowed call is audited without the cost of making one."""
    record = {
        "principal": principal,
        "action": action,
        "resource": resource,
        "context": context,
        "decision": effect,
        "reason": reason,
        "determining_policies": [*policies],
        "policy_generation": generation,
        "evaluation_ms": evaluation_ms,
    }
    if annotations:
        record["annotations"] = {**annotations}
    if errors:
        record["errors"] = [*errors]
    return record


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Which gate a decision was made at, for `on_decision`."""

    action: str
    stage: str
    name: str
