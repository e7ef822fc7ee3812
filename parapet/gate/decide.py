"""The gate: every surface ends here, and so does every fault."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from parapet import audit
from parapet.decision import Decision, Snapshot
from parapet.errors import GovernanceReviewRequired, Refusal, ignoring_faults, pass_on
from parapet.gate import workers
from parapet.gate.block import Block, process
from parapet.gate.call import Call, CallState
from parapet.gate.context import READS_TEXT, Gatherer, refuse_bare_marks
from parapet.gate.conversation import Entry, is_flat
from parapet.gate.definitions import name_definition
from parapet.gate.holding import REJECTED
from parapet.gate.ledger import Ledger, Settlement, amount_of, is_counted, is_recorded
from parapet.gate.outcome import decision_of, event_of, exception_of, feedback_on, messages_of
from parapet.gate.reveal import Revealer
from parapet.gate.witness import UNREAD, Witness
from parapet.parts import Author, Outcome
from parapet.policy.decide import Plan, Shadows, Verdict
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import ANSWER, CONVERSATION_KEYS, MODEL, RECORDED_KEYS, RESULT, TOOL
from parapet.principal import Principal
from parapet.values.pin import Pin
from parapet.values.streams import Replay, drain, is_cursor, is_stream, peek
from parapet.values.text import is_small

OnDecision = Callable[[Decision, str, Snapshot, str, Mapping[str, Any]], object]
Sink = Callable[[dict[str, Any]], object]

NO_GOVERNOR = "no policies are configured: call parapet.configure() first"
NO_PRINCIPAL = "no principal: open governance(), and carry it into a thread with session.bind()"
TOO_OLD = "the policies are too old: the control plane has not confirmed them within max_age, or they expired"
UNSEEN_LOOP = (
    "Google's SDK would run these tools and send their results past the gate: put governed_model on the "
    "client as docs/stacks.md shows, or turn automatic_function_calling off"
)

CHANGED = "the call's content was changed by another task while it was being decided"
INTERRUPTED = "the call was interrupted while it was being decided"

_ARGS = frozenset({"args"})
_FEW_POLICIES = 50
"""Handing Cedar this many takes a few milliseconds. More are handed over off the event loop."""
_UNFINISHED = Verdict.failure("the call was not decided")
"""From a thread that may not wait for the store, or an event loop that may not alter."""


class Gatekeeper:
    def __init__(
        self, policies: Policies | None, ledger: Ledger, on_decision: OnDecision | None = None
    ) -> None:
        self.install(policies)
        self.ledger, self.gatherer, self.on_decision = ledger, ledger.gatherer, on_decision
        self._witness = Witness(ledger)
        self.sinks: tuple[Sink, ...] = ()
        self.logs_decisions = True
        self.valid_until: float | None = None
        """The time, in seconds since 1970, after which every call is denied."""

    def install(self, policies: Policies | None) -> None:
        keys = policies.keys if policies else frozenset()
        self.reads_conversation = not keys.isdisjoint({"groundedness", "sources", *CONVERSATION_KEYS})
        self._is_witnessed = not keys.isdisjoint(CONVERSATION_KEYS)
        rules = policies.rules if policies else ()
        self._alters = any(rule.transform and not rule.is_shadow for rule in rules)
        self.policies = policies
        """Swapped whole by a reload. A call reads it once, so it meets one generation."""

    def enforce(self, call: Call) -> CallState:
        """Decide and audit `call`. Raises for anything but an allow, unless the call says not to."""
        state = CallState(call, policies := self.policies)
        if policies and policies.masks:
            state = self.revealed(state)
        try:
            verdict = self.judge(state)
        except BaseException:  # Only an interruption gets out, and the store may have counted the call.
            with ignoring_faults():
                self._report(state, Verdict.failure(INTERRUPTED))
            raise
        return self._conclude(state, verdict)

    async def enforce_async(self, call: Call) -> CallState:
        state = CallState(call, policies := self.policies)
        if policies and policies.masks:
            state = await self._revealed_async(state)
        return self._conclude(state, await self._judge_async(state))

    # Revealing comes first, so that what is judged is what the tool or the reader gets.

    def revealed(self, state: CallState) -> CallState:
        """A new state for the call, with values in the place of the masks that policies let it see."""
        if not (policies := _revealing(state)):
            return state

        def decide(question: Call) -> Verdict:
            verdict = self.judge(asked := CallState(question, policies))
            if not state.is_preview:
                self._report(asked, verdict)
            return verdict

        return CallState(
            Revealer(state.call, policies, self.gatherer, decide).revealed(), policies, state.is_preview
        )

    async def _revealed_async(self, state: CallState) -> CallState:
        if not (policies := _revealing(state)):
            return state
        call, masks = state.call, state.masks()
        is_quick = len(policies.rules) <= _FEW_POLICIES and not (masks and masks.unread)
        if is_quick and is_small(call.args if call.gate is TOOL else call.payload):
            return self.revealed(state)
        return await workers.gates.run_async(lambda: self.revealed(state))

    # Deciding.

    def judge(
        self, state: CallState, may_hold: bool = True, may_wait: bool = True, may_alter: bool = True
    ) -> Verdict:
        """The verdict, which is not audited, so it must not lead to an action. A fault is a denial.

        Without `may_hold`, a review is not put to the store, and without `may_wait` nothing is. Without
        `may_alter`, no text is. The call must be judged again for that.
        """
        call, policies, principal = state.call, state.policies, state.call.principal
        try:
            if policies is None:
                raise Refusal(NO_GOVERNOR)
            if principal is None:
                raise Refusal(NO_PRINCIPAL)
            plan = state.plan = state.plan or call.plan(policies, principal)
            if call.refusal:
                raise call.refusal
            if self.valid_until is not None and time.time() > self.valid_until:
                raise Refusal(TOO_OLD)
            if self._alters and call.gate is TOOL:
                refuse_bare_marks(call.args)
            if call.gate is MODEL:
                _meet_model(call, policies, plan)
            if self._is_witnessed:
                self._witness.provide(state, policies, plan.all_keys)
            may_record = policies.remembers or (call.block and call.block.history)
            if may_record and is_recorded(state, policies, plan):
                self.gatherer.gather(state, policies, plan.keys - RECORDED_KEYS)
                if not may_wait:
                    return _UNFINISHED
                verdict = self._settle(state, policies, plan, principal, may_hold)
            else:
                if plan.keys == _ARGS:  # Most calls, which are spared a step.
                    state.context["args"] = call.args
                elif plan.keys:
                    self.gatherer.gather(state, policies, plan.keys)
                verdict = state.decide(plan, principal)
                if verdict.if_approved and call.raises:
                    verdict = self._settle(state, policies, plan, principal, may_hold)
                elif verdict.transforms and not may_alter:
                    return _UNFINISHED
                else:
                    if plan.shadows:
                        _try_shadows(state, plan.shadows, policies, principal, self.gatherer)
                    if verdict.transforms and not state.is_preview:
                        self.gatherer.alter(state, policies, verdict.transforms, verdict.alter_kinds)
            if self.reads_conversation:
                _note_judged(state, verdict, self._witness)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            pass_on(error)
            verdict = Verdict.failure(_cause(error))
            if self.reads_conversation:
                _note_judged(state, verdict, self._witness)
        if call.gate is ANSWER and verdict.effect == "deny":
            state.feedback = feedback_on(state, verdict, self.gatherer)
        elif call.gate is MODEL and verdict.effect != "allow":
            name_definition(state, verdict, self.gatherer)
        return verdict

    def _settle(
        self, state: CallState, policies: Policies, plan: Plan, principal: Principal, may_hold: bool
    ) -> Verdict:
        settlement = Settlement(self.ledger, state, policies, plan, principal)
        verdict = settlement.settle(may_hold)
        if plan.shadows:
            _try_shadows(state, plan.shadows, policies, principal, self.gatherer)
        settlement.release(verdict)
        return verdict

    def conclude(self, state: CallState, verdict: Verdict) -> None:
        """The second half of `enforce`, for a caller that has used `judge`."""
        self._conclude(state, verdict)

    def _conclude(self, state: CallState, verdict: Verdict) -> CallState:
        call, state.verdict = state.call, verdict
        self._report(state, verdict)
        if call.gate is ANSWER and call.block:
            call.block.feedback.set(state.feedback)
        if verdict.effect != "allow":
            if state.entry:
                _note_stopped(state.entry, call, verdict)
            if call.raises:
                raise exception_of(state, verdict)
        return state

    def _report(self, state: CallState, verdict: Verdict) -> None:
        event = event_of(state, verdict)
        on_decision = self.on_decision
        if on_decision:  # Taken first, since a log's processors may change the event.
            who, what, context = event["principal"], event["resource"], {**event["context"]}
        if self.logs_decisions:
            audit.log("info", "decision", event)
        for sink in self.sinks:
            try:
                sink(event)
            except Exception as error:  # noqa: BLE001 - a sink changes no outcome
                pass_on(error)
                audit.log("error", "sink_failed", {"error": type(error).__name__})
        if on_decision:
            snapshot = Snapshot(state.call.gate.action, state.call.gate.stage, state.call.resource.name)
            try:
                on_decision(decision_of(state, verdict), who, snapshot, what, context)
            except Exception as error:  # noqa: BLE001 - a callback changes no outcome
                pass_on(error)
                audit.log("error", "on_decision_failed", {"error": type(error).__name__})

    # The same, without holding up the event loop. Other tasks run meanwhile, and may change the call's
    # objects. So threads read a copy, and after the last wait an allow is confirmed against the real ones.

    async def _judge_async(self, state: CallState) -> Verdict:
        call, policies, principal = state.call, state.policies, state.call.principal
        if policies is None or principal is None:
            return self.judge(state)
        try:
            planner, gate, resource = policies.planner, call.gate, call.resource
            if len(policies.rules) > _FEW_POLICIES and not planner.is_prepared(gate, resource, principal):
                await workers.gates.run_async(functools.partial(planner.prepare, gate, resource, principal))
            plan = state.plan = call.plan(policies, principal)
            if call.facts and "facts" in plan.all_keys:
                await call.facts.prepare(self.gatherer.seconds, call.args)
                if _has_stale_facts(call, plan):
                    raise Refusal(CHANGED)
            may_record = policies.remembers or (call.block and call.block.history)
            waits = self.ledger.waits_for(state, policies, plan, principal) if may_record else None
            # Most calls match no alter. One that is counted cannot first be tried without.
            is_slow = bool(plan.alters and may_record) or self._is_slow(state, policies, plan)
            if not (is_slow or waits):
                verdict = self.judge(state, may_hold=False, may_alter=False)
                if verdict is not _UNFINISHED and (verdict.effect != "review" or not call.raises):
                    return verdict
                is_slow = verdict is _UNFINISHED
            pin, payload = _pin(state, plan), state.payload
            verdict = await self._judge_in_threads(state, plan, is_slow, waits)
            is_rewritten, state.call = state.payload is not payload, call
            if pin:
                state.payload = pin.restored(state.payload)
            if verdict.effect != "allow" or self._still_holds(
                state, policies, principal, plan, pin, is_rewritten
            ):
                return verdict
            raise Refusal(CHANGED)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            pass_on(error)
            state.call = call.but(refusal=Refusal(_cause(error)))
        return self.judge(state)  # Which denies, as for any other fault.

    async def _judge_in_threads(
        self, state: CallState, plan: Plan, is_slow: bool, waits: str | None
    ) -> Verdict:
        """Computing and waiting for the store have threads apart, so that neither holds up the other."""

        def is_final(verdict: Verdict) -> bool:
            return verdict is not _UNFINISHED and not (verdict.effect == "review" and state.call.raises)

        if is_slow:
            verdict = await workers.gates.run_async(
                lambda: self.judge(state, may_hold=False, may_wait=not waits),
                orphaned=lambda verdict: self._report_orphan(state, verdict) if is_final(verdict) else None,
            )
            if is_final(verdict):
                return verdict
        return await self.ledger.storage.run_async(
            lambda: self.judge(state),
            orphaned=functools.partial(self._report_orphan, state),
            in_memory=waits == "block" and not _may_hold(plan),
        )

    def _is_slow(self, state: CallState, policies: Policies, plan: Plan) -> bool:
        """Whether there is more to compute than the event loop should."""
        if plan.size > _FEW_POLICIES and (plan.shadows or not plan.slice.is_built):
            return True
        if plan.all_keys != _ARGS and self.gatherer.is_slow(state, policies, plan.all_keys):
            return True
        if self._is_witnessed and self._witness.is_slow(state, plan.all_keys):
            return True
        if (call := state.call).gate is TOOL:
            return (self.reads_conversation or self._alters) and not (
                is_flat(call.args) or is_small(call.args)
            )
        return self.reads_conversation and call.gate is MODEL and not (state.text or is_small(state.payload))

    def _still_holds(
        self,
        state: CallState,
        policies: Policies,
        principal: Principal,
        plan: Plan,
        pin: Pin | None,
        is_rewritten: bool,
    ) -> bool:
        """Whether what was judged is what would run now. Nothing may be awaited between this and the call."""
        call, judged, stale = state.call, state.judged, {"args"} if state.call.gate is TOOL else set()
        if _has_stale_facts(call, plan):
            return False
        if any(amount_of(budget, call.args) != amount for budget, amount in state.amounts):
            return False
        if pin and pin.has_changed():
            if is_rewritten or judged.effect == "review":
                return False
            stale |= READS_TEXT
        if not (keys := plan.keys & stale):
            return True
        # A harmless change, such as to a shared client, passes if the call can be judged again at once.
        again = CallState(call, policies, is_preview=True)
        again.payload = state.payload
        again.context = {key: value for key, value in state.context.items() if key not in keys}
        if self.gatherer.is_slow(again, policies, keys):
            return False
        self.gatherer.gather(again, policies, keys)
        now = again.decide(plan, principal)
        return (now.effect, now.ids, now.transforms) == (judged.effect, judged.ids, judged.transforms)

    def _report_orphan(self, state: CallState, verdict: Verdict) -> None:
        """The task was cancelled, but the decision was made, and may have been counted."""
        if not state.is_preview:
            state.call = state.call.but(raises=False)
            self._conclude(state, verdict)

    # Asking ahead of a call.

    async def held_async(self, call: Call) -> GovernanceReviewRequired | None:
        """Ask whether `call` waits for a person, and queue its review if it is new.

        Nothing is spent or counted, and only a hold is audited. None is no permission: the call must
        still pass `enforce`.
        """
        preview = await self._revealed_async(self._preview(call))
        return self._hold_of(preview, await self._judge_async(preview))

    def check_ahead(self, calls: Iterable[Call]) -> None:
        """For calls that pass together or not at all: raise if one cannot, before any approval is spent."""
        if not (self.policies and any(rule.is_review for rule in self.policies.rules)):
            return
        waiting = []
        for position, preview in enumerate(map(self._preview, calls)):
            verdict = self.judge(preview, may_hold=False)
            may_change = position and preview.plan and "session" in preview.plan.keys  # By the calls before.
            if verdict.effect == "deny" and not may_change:
                self._conclude(preview, verdict)
            elif verdict.effect == "review":
                waiting.append(preview)
        answers = [(preview, self.judge(preview)) for preview in waiting]
        holds = [held for answer in answers if (held := self._hold_of(*answer))]
        for preview, verdict in answers:
            # A queue that these holds have filled makes room for the rest once they are answered.
            if verdict.effect == "deny" and (verdict.reason == REJECTED or not holds):
                self._conclude(preview, verdict)
        if holds:
            raise holds[0]

    def _hold_of(self, preview: CallState, verdict: Verdict) -> GovernanceReviewRequired | None:
        try:
            if verdict.effect == "review":
                self._conclude(preview, verdict)
        except GovernanceReviewRequired as held:
            return held
        return None

    def _preview(self, call: Call) -> CallState:
        return CallState(call.but(raises=True), self.policies, is_preview=True)

    # After a tool has run.

    def gates_result(self, opening: Call, *, streamed: bool) -> bool:
        """Whether any policy applies to what this tool returns. No stream is held back for a shadow."""
        policies = self.policies
        if policies is None or opening.principal is None or RESULT not in policies.planner.gates:
            return False
        plan = Call(RESULT, opening.resource, opening.block, None, None).plan(policies, opening.principal)
        return bool(plan.slice.rules or (plan.shadows and not streamed))

    def returned(self, opening: CallState, result: Any = UNREAD) -> None:
        """Note that the tool which `opening` allowed has returned, or withhold its result."""
        try:
            self._witness.returned(opening, result)
            return self.ledger.returned(opening)
        except Exception as error:  # noqa: BLE001 - failing closed is the point
            pass_on(error)
            verdict = Verdict.failure(_cause(error))
        return self.withhold(opening, verdict)

    def return_is_slow(self, opening: CallState, result: Any) -> bool:
        return self.ledger.stores_return(opening) or self._witness.return_is_slow(opening, result)

    async def returned_async(self, opening: CallState, result: Any = UNREAD) -> None:
        if self.return_is_slow(opening, result):
            return await self.ledger.storage.run_async(functools.partial(self.returned, opening, result))
        return self.returned(opening, result)

    def withhold(self, opening: CallState, verdict: Verdict) -> None:
        call = opening.call
        closing = Call(RESULT, call.resource, call.block, call.principal, None, entry=opening.entry)
        self._conclude(CallState(closing, opening.policies), verdict)


def _meet_model(call: Call, policies: Policies, plan: Plan) -> None:
    if policies.planner.on_model:
        policies.planner.on_model(call.model_name)
    if call.starts_loop:
        budgets = (policies.checks.budgets[name] for name in policies.enforced.budgets)
        is_read = plan.alters or not READS_TEXT.isdisjoint(plan.keys)
        if is_read or any(is_counted(budget, call, plan) for budget in budgets):
            raise Refusal(UNSEEN_LOOP)


def _has_stale_facts(call: Call, plan: Plan) -> bool:
    return call.gate is TOOL and "facts" in plan.keys and call.facts is not None and call.facts.has_changed()


def _revealing(state: CallState) -> Policies | None:
    """The call's policies, if it may hold masks to reveal."""
    call, policies = state.call, state.policies
    return (
        policies if policies and policies.masks and call.gate in (TOOL, ANSWER) and not call.refusal else None
    )


def _may_hold(plan: Plan) -> bool:
    return any(rule.is_review for rule in plan.slice.uses)


def _pin(state: CallState, plan: Plan) -> Pin | None:
    """Give the state copies of what is to be scanned, altered or bound to an approval."""
    call = state.call
    if _may_hold(plan):
        pin = Pin([state.payload, call.args, call.unscanned])
        state.call = call.but(args=pin.copy[1], unscanned=pin.copy[2])
    elif plan.alters or not READS_TEXT.isdisjoint(plan.keys):
        pin = Pin([state.payload])
    else:
        return None
    state.payload, state.text = pin.copy[0], None
    return pin


def _cause(error: Exception) -> str:
    return error.cause if isinstance(error, Refusal) else f"the gate met {type(error).__name__}"


_UNGOVERNED = Gatekeeper(None, Ledger(Gatherer()))


def keeper_for(block: Block | None) -> Gatekeeper:
    """The gate of the block's governor, else of the default one, else one that denies everything."""
    governor = (block.governor if block else None) or process.governor
    keeper: Gatekeeper = governor.keeper if governor else _UNGOVERNED
    return keeper


# What each shadow policy would have changed, were it enforced. Nothing here changes an outcome.

_FAULT = Verdict.failure("a shadow policy could not be tried")


def _try_shadows(
    state: CallState, shadows: Shadows, policies: Policies, principal: Principal, gatherer: Gatherer
) -> None:
    """Tell the audit record each policy's label, and the effect that it would have had."""
    tried: dict[PolicyRule, Verdict] = {}
    can_alter, state.can_alter = state.can_alter, False  # A shadow must not use an iterator up.
    for keys, rules in shadows.by_keys.items():
        try:
            gatherer.gather(state, policies, keys)
        except Exception as error:  # noqa: BLE001 - enforced, they would have denied
            pass_on(error)
            tried |= dict.fromkeys(rules, _FAULT)
    state.can_alter = can_alter
    try:
        candidates = shadows.worth_trying(principal, state.context, state.call.requester)
    except Exception as error:  # noqa: BLE001 - trying each tells whose fault it was
        pass_on(error)
        candidates = shadows.rules
    for rule in candidates:
        try:
            if rule not in tried:
                tried[rule] = shadows.plan_with(rule).decide(principal, state.context, state.call.requester)
        except Exception as error:  # noqa: BLE001 - enforced, it would have denied
            pass_on(error)
            tried[rule] = _FAULT
    found, enforced = {}, state.judged
    for rule in sorted(tried, key=lambda rule: rule.position):
        if tried[rule].effect != enforced.effect:
            found[rule.label] = tried[rule].effect
        elif set(tried[rule].transforms) != set(enforced.transforms):
            found[rule.label] = "alter"
    if found:
        state.audit["shadow"] = found


# Telling a block's conversation what has passed a gate, and what has not.


def _note_judged(state: CallState, verdict: Verdict, witness: Witness) -> None:
    """Keep the call's content as it is now, since applications go on changing it. A denial never raises."""
    if (block := state.call.block) is None:
        return
    plain = None if (masks := state.masks()) is None else masks.plain
    parts = None
    if state.call.gate is TOOL:
        args = {**state.call.args, **state.payload} if verdict.transforms else state.call.args
        state.entry = Entry(block.conversation.entries, Author.TOOL, state.call.resource.name, args)
        state.entry.plain = plain
    elif state.call.gate is MODEL and verdict.effect == "allow" and not state.is_preview:
        if state.text is None and state.can_alter and isinstance(state.payload, Mapping):
            _replace_iterators(state)
        parts = block.conversation.add_prompt(
            _prompt_of(state, is_masked=plain is not None and verdict.transforms == ("mask",)),
            process.distrusted,
            plain,
        )
    witness.judged(state, verdict, parts)


def _prompt_of(state: CallState, *, is_masked: bool) -> Any:
    """The gate's own tree, unless it is out of date or shows what may be a client. Masks would be undone."""
    tree = state.text.tree if state.text else None
    return (
        tree
        if tree and (is_masked or tree.value is state.payload) and not tree.has_plain_objects
        else state.payload
    )


def _replace_iterators(state: CallState) -> None:
    """Messages may come from a generator, which can be read only once."""
    replays: dict[str, Any] = {}
    for name, value in state.payload.items():
        if type(value) not in (str, list) and is_stream(value) and not (peek(value) or is_cursor(value)):
            if (held := drain(value)).refusal:
                raise held.refusal
            replays[name] = Replay(held, value)
    if replays:
        state.payload = {**state.payload, **replays}


def _note_stopped(entry: Entry, call: Call, verdict: Verdict) -> None:
    is_held = verdict.effect == "review"
    reasons = [verdict.annotations.get("review_reason", "")] if is_held else []
    outcome = Outcome.WITHHELD if call.gate is RESULT else Outcome.HELD if is_held else Outcome.DENIED
    entry.end(outcome, " ".join(filter(None, [*messages_of(verdict), *reasons])))
