"""The gate: every surface ends here, and so does every fault."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

from parapet import audit
from parapet.decision import Decision, Snapshot
from parapet.errors import GovernanceDenied, GovernanceReviewRequired, Refusal
from parapet.governor import workers
from parapet.governor.call import Call
from parapet.governor.gather import Gatherer
from parapet.governor.holding import Holder
from parapet.governor.passage import Ledger, Passage, is_recorded
from parapet.governor.storage import Storage
from parapet.policy.load import Policies
from parapet.policy.plan import Plan
from parapet.policy.slice import Verdict
from parapet.policy.vocabulary import MODEL, RECORDED_KEYS, RESULT, TOOL, Resource
from parapet.principal import Principal, show_uid

OnDecision = Callable[[Decision, str, Snapshot, str, Mapping[str, Any]], object]
Sink = Callable[[dict[str, Any]], object]

NO_GOVERNOR = "no policies are configured: call parapet.configure() first"
NO_PRINCIPAL = "no principal: open governance(), and carry it into a thread with session.bind()"
TOO_OLD = "the policies are too old: the control plane has not confirmed them within max_age, or they expired"


class Gatekeeper:
    def __init__(
        self,
        policies: Policies | None,
        gatherer: Gatherer,
        on_decision: OnDecision | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self.policies = policies
        """Swapped whole by a reload. A call reads it once, so it meets one generation."""
        self.gatherer, self.on_decision = gatherer, on_decision
        self.sinks: tuple[Sink, ...] = ()
        self.valid_until: float | None = None
        """The time, in seconds since 1970, after which every call is denied."""
        self.ledger = ledger or Ledger(gatherer, Holder(Storage(), gatherer))

    def check(self, call: Call) -> Decision:
        """Decide and audit `call`. Raises for anything but an allow, unless the call says not to."""
        return self._conclude(call, self._judge(call))

    async def check_async(self, call: Call) -> Decision:
        return self._conclude(call, await self._judge_async(call))

    def held(self, call: Call) -> GovernanceReviewRequired | None:
        """Ask ahead whether `call` waits for a person, and queue its review if it is new.

        Nothing is spent or counted, and only a hold is audited. None is no permission: the call must
        still pass `check`.
        """
        call = call.preview()
        return self._hold_of(call, self._judge(call))

    async def held_async(self, call: Call) -> GovernanceReviewRequired | None:
        call = call.preview()
        return self._hold_of(call, await self._judge_async(call))

    def permits(self, call: Call) -> bool:
        """For filtering a list at the approve gate. It is not audited, so it must not lead to an action."""
        return self._judge(call).effect == "allow"

    def returned(self, opening: Call) -> None:
        """Note that the tool which `opening` allowed has returned, or withhold its result."""
        try:
            self.ledger.returned(opening)
            return
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            verdict = _failure(error)
        closing = Call(RESULT, opening.resource, opening.session, opening.principal, None)
        closing.policies = opening.policies
        self._conclude(closing, verdict)

    async def returned_async(self, opening: Call) -> None:
        if self.ledger.stores_return(opening):
            return await workers.gates.run_async(functools.partial(self.returned, opening))
        return self.returned(opening)

    def gates_result(self, resource: Resource, principal: Principal, *, streamed: bool) -> bool:
        """Whether any policy applies to what this tool returns. No stream is held back for a shadow."""
        policies = self.policies
        if policies is None or RESULT not in policies.planner.gates:
            return False
        plan = policies.planner.plan(RESULT, resource, principal)
        return bool(plan.slice.rules or (plan.shadows and not streamed))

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
            policies, plan, principal = self._plan(call)
            waits = self.ledger.is_slow(call, policies, plan, principal)
        except Exception:  # noqa: BLE001 - judging meets the same fault, and denies
            return False
        return await self.gatherer.is_slow(call, policies, plan.all_keys) or plan.alters or waits

    async def _judge_async(self, call: Call) -> Verdict:
        if not await self._is_slow(call):
            verdict = self._judge(call, may_hold=False)
            if verdict.effect != "review" or not call.raises:
                return verdict
        judge, orphaned = functools.partial(self._judge, call), functools.partial(self._report_orphan, call)
        return await workers.gates.run_async(judge, orphaned=orphaned)

    def _report_orphan(self, call: Call, verdict: Verdict) -> None:
        """The task was cancelled, but the decision was made, and may have been counted."""
        if not call.is_preview:
            call.raises = False
            self._conclude(call, verdict)

    def _judge(self, call: Call, *, may_hold: bool = True) -> Verdict:
        """Without `may_hold`, a review is not put to the store: the call must be judged again for that."""
        try:
            policies, plan, principal = self._plan(call)
            if call.refusal:
                raise call.refusal
            if self.valid_until is not None and time.time() > self.valid_until:
                raise Refusal(TOO_OLD)
            if is_recorded(call, policies, plan):
                self.gatherer.gather(call, policies, plan.keys - RECORDED_KEYS)
                return self._settle(call, may_hold)
            if plan.keys:
                self.gatherer.gather(call, policies, plan.keys)
            verdict = call.decide(plan, principal)
            if verdict.if_approved and call.raises:
                return self._settle(call, may_hold)
            if plan.shadows:
                self._try_shadows(call, verdict)
            if verdict.transforms and not call.is_preview:
                self.gatherer.alter(call, policies, verdict.transforms)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            return _failure(error)
        return verdict

    def _settle(self, call: Call, may_hold: bool) -> Verdict:
        passage = Passage(self.ledger, call, *self._plan(call))
        verdict = passage.settle(may_hold)
        self._try_shadows(call, passage.judged)
        passage.release(verdict)
        return verdict

    def _hold_of(self, call: Call, verdict: Verdict) -> GovernanceReviewRequired | None:
        try:
            if verdict.effect == "review":
                self._conclude(call, verdict)
        except GovernanceReviewRequired as held:
            return held
        return None

    def _try_shadows(self, call: Call, enforced: Verdict) -> None:
        """Note what each shadow policy would have changed, were it enforced."""
        policies, plan, principal = self._plan(call)
        changes = {}
        can_alter, call.can_alter = call.can_alter, False  # A shadow must not use an iterator up.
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
        call.can_alter = can_alter
        if changes:
            call.audit["shadow"] = changes

    def _conclude(self, call: Call, verdict: Verdict) -> Decision:
        policies, effect = call.policies, verdict.effect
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
        event = audit.decision_event(record, digest, verdict.names)
        audit.log("info", "decision", event)
        if self.sinks:
            self._emit(event)
        if self.on_decision:
            try:
                self.on_decision(
                    decision, who, Snapshot(gate.action, gate.stage, resource.name), what, dict(context)
                )
            except Exception as error:  # noqa: BLE001 - a callback changes no outcome
                audit.log("error", "on_decision_failed", {"error": type(error).__name__})

    def _emit(self, event: dict[str, Any]) -> None:
        for sink in self.sinks:
            try:
                sink(event)
            except Exception as error:  # noqa: BLE001 - a sink changes no outcome
                audit.log("error", "sink_failed", {"error": type(error).__name__})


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
