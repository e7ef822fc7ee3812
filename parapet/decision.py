"""What a gate answered, in a form that holds no content."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# All that an audit record's context may hold. The types keep content out under an honest key.
AUDIT_CONTEXT: Mapping[str, type] = {
    "stage": str,
    "tenant": str,
    "via": list,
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
    "released": int,
    "interrupted": bool,
    "shadow": dict,
    "kind": str,
    "definition": str,
    "review_id": str,
    "review_step": str,
    "approved_by": str,
}


@dataclass(frozen=True, slots=True)
class Decision:
    """One gate's verdict. `allowed` is true only where `effect` is `allow`.

    `determining_policies` are positional ids: `policy0`, `policy1`, … through the files, sorted by path, with
    the JSON files last. `annotations` are merged from those policies, the first winning.
    """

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
        record = {
            "principal": principal,
            "action": action,
            "resource": resource,
            "context": content_free(context),
            "decision": self.effect,
            "reason": self.reason,
            "determining_policies": [*self.determining_policies],
            "policy_generation": self.policy_generation,
            "evaluation_ms": round(self.evaluation_ms, 3),
        }
        if self.annotations:
            record["annotations"] = {**self.annotations}
        if self.errors:
            record["errors"] = [*self.errors]
        return record


def content_free(context: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in context.items() if type(value) is AUDIT_CONTEXT.get(key)}


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Which gate a decision was made at, for `on_decision`."""

    action: str
    stage: str
    name: str
