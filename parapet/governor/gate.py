"""The gate: every surface ends here, and so does every fault."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

from parapet import audit
from parapet.decision import Decision, Snapshot
from parapet.errors import GovernanceDenied, GovernanceReviewRequired, Refusal
from parapet.governor import workers
from parapet.governor.call import Call
from parapet.governor.gather import Gatherer
from parapet.policy.load import Policies
from parapet.policy.plan import Plan
from parapet.policy.slice import Verdict
from parapet.policy.vocabulary import MODEL, RESULT, TOOL, Resource
from parapet.principal import Principal, show_uid

OnDecision = Callable[[Decision, str, Snapshot, str, Mapping[str, Any]], object]

NO_GOVERNOR = "no policies are configured: call parapet.configure() first"
NO_PRINCIPAL = "no principal: open governance(), and carry it into a thread with session.bind()"


class Gatekeeper:
    def __init__(
        self, policies: Policies | None, gatherer: Gatherer, on_decision: OnDecision | None = None
    ) -> None:
        self.policies = policies
        """Swapped whole by a reload. A call reads it once, so it meets one generation."""
        self.gatherer, self.on_decision = gatherer, on_decision

    def check(self, call: Call) -> Decision:
        """Decide and audit `call`. Raises for anything but an allow, unless the call says not to."""
        return self._conclude(call, self._judge(call))

    async def check_async(self, call: Call) -> Decision:
        if await self._is_slow(call):
            return self._conclude(call, await workers.gates.run_async(functools.partial(self._judge, call)))
        return self.check(call)

    def gates_result(self, resource: Resource, principal: Principal) -> bool:
        """Whether any policy applies to what this tool returns."""
        policies = self.policies
        if policies is None or RESULT not in policies.planner.gates:
            return False
        plan = policies.planner.plan(RESULT, resource, principal)
        return bool(plan.slice.rules or plan.shadows)

    @property
    def reads_sources(self) -> bool:
        return self.policies is not None and not self.policies.keys.isdisjoint(("groundedness", "sources"))

    def _plan(self, call: Call) -> tuple[Policies, Plan, Principal]:
        policies = call.policies = call.policies or self.policies
        if policies is None:
            raise Refusal(NO_GOVERNOR)
        if call.principal is None:
            raise Refusal(NO_PRINCIPAL)
        plan = call.plan = call.plan or policies.planner.plan(call.gate, call.resource, call.principal)
        return policies, plan, call.principal

    async def _is_slow(self, call: Call) -> bool:
        try:
            policies, plan, _ = self._plan(call)
        except Exception:  # noqa: BLE001 - judging meets the same fault, and denies
            return False
        return await self.gatherer.is_slow(call, policies, plan.all_keys) or plan.alters

    def _judge(self, call: Call) -> Verdict:
        try:
            policies, plan, principal = self._plan(call)
            if call.refusal:
                raise call.refusal
            if plan.keys:
                self.gatherer.gather(call, policies, plan.keys)
            started = perf_counter()
            verdict = plan.decide(principal, call.context, call.requester)
            call.evaluation_ms = (perf_counter() - started) * 1000
            if plan.shadows:
                self._try_shadows(call, verdict)
            if verdict.transforms:
                self.gatherer.alter(call, policies, verdict.transforms)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            return _failure(error)
        return verdict

    def _try_shadows(self, call: Call, enforced: Verdict) -> None:
        """Note what each shadow policy would have changed, were it enforced."""
        policies, plan, principal = self._plan(call)
        changes = {}
        for shadow in plan.shadows:
            try:
                self.gatherer.gather(call, policies, shadow.keys)
                verdict = shadow.decide(principal, call.context, call.requester)
            except Exception as error:  # noqa: BLE001 - a shadow policy's fault changes no outcome
                verdict = _failure(error)
            if shadow.trial and verdict.effect != enforced.effect:
                changes[shadow.trial.label] = verdict.effect
            elif shadow.trial and set(verdict.transforms) != set(enforced.transforms):
                changes[shadow.trial.label] = "alter"
        if changes:
            call.audit["shadow"] = changes

    def _conclude(self, call: Call, verdict: Verdict) -> Decision:
        policies, effect = call.policies, verdict.effect
        if effect == "review" and call.raises:
            call.audit["review_id"] = os.urandom(16).hex()
        decision = Decision(
            effect == "allow",
            effect,
            verdict.reason + " (the tool has run)" if call.gate is RESULT else verdict.reason,
            policies.generation if policies else 0,
            call.evaluation_ms,
            verdict.ids,
            verdict.errors,
            dict(verdict.annotations),
        )
        self._report(call, verdict, decision)
        if effect == "allow":
            return decision
        if call.session and call.gate in (MODEL, TOOL, RESULT) and self.reads_sources:
            because = verdict.annotations.get("review_reason", verdict.reason) if effect == "review" else None
            call.session._sources.add_refusal(call.resource.name, call.args, call.gate is RESULT, because)
        if call.raises:
            raise _exception(call, verdict, decision)
        return decision

    def _report(self, call: Call, verdict: Verdict, decision: Decision) -> None:
        gate, resource, principal, context = call.gate, call.resource, call.principal, call.audit
        context["stage"] = gate.stage
        if principal and principal.tenant:
            context["tenant"] = principal.tenant
        if resource.parameters and gate.action == "tool_call":
            context["parameters"] = list(resource.parameters)
        who = principal.uid if principal else ""
        what = call.plan.target.uid if call.plan else show_uid((resource.type, resource.name))
        record = decision.to_audit_record(principal=who, action=gate.action, resource=what, context=context)
        digest = call.policies.digest if call.policies else ""
        audit.log("info", "decision", audit.decision_event(record, digest, verdict.names))
        if self.on_decision:
            try:
                self.on_decision(
                    decision, who, Snapshot(gate.action, gate.stage, resource.name), what, dict(context)
                )
            except Exception as error:  # noqa: BLE001 - a callback changes no outcome
                audit.log("error", "on_decision_failed", {"error": type(error).__name__})


def _failure(error: Exception) -> Verdict:
    return Verdict.failure(
        str(error) if isinstance(error, Refusal) else f"the gate met {type(error).__name__}"
    )


def _exception(call: Call, verdict: Verdict, decision: Decision) -> GovernanceDenied:
    refs = tuple(rule.ref for rule in verdict.rules)
    if decision.requires_review:
        error: GovernanceDenied = GovernanceReviewRequired(decision, refs, call.audit["review_id"])
    else:
        error = GovernanceDenied(decision, refs)
    for ref in refs:
        error.add_note(f"{'held' if decision.requires_review else 'forbidden'} by {ref}")
    for rule in verdict.failed:
        error.add_note(f"could not evaluate {rule.ref}")
    if not refs and not verdict.errors and call.plan and call.principal:
        error.add_note(
            f'no permit lets {call.principal.uid} do "{call.gate.action}" on {call.plan.target.uid}'
        )
    return error
