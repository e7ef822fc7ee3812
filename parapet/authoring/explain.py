"""Why a call was decided as it was."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

from parapet.authoring.check.gaps import grants
from parapet.authoring.events import AuditLine
from parapet.authoring.rehearsal import Rehearsal
from parapet.authoring.scenario import Scenario
from parapet.gate.call import CallState
from parapet.policy.chain import Chain
from parapet.policy.decide import BuiltSets, Slice, Target
from parapet.policy.load import Policies
from parapet.policy.request import RequestReader, UnfitValue
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import CONVERSATION_KEYS, GATES, RESULT
from parapet.principal import Principal

MATCHED, NOT_MATCHED, FAILED, NOT_ASKED = "matched", "not matched", "error", "not evaluated"
OTHERS, CANDIDATE = "other principal", "could permit"


class PolicyOutcome(NamedTuple):
    rule: PolicyRule
    status: str
    determining: bool = False
    detail: str = ""


class Explanation(NamedTuple):
    effect: str
    reason: str
    principal: str
    resource: str
    gate: str
    entries: list[PolicyOutcome]
    context: dict[str, Any]
    """What the checks found, or were taken to find."""
    notes: list[str]
    messages: list[str]
    """What the model is told beside the reason."""


def explain_call(rehearsal: Rehearsal, scenario: Scenario) -> Explanation:
    state, verdict, decision = rehearsal.run(scenario)
    policies, principal = rehearsal.policies, scenario.principal.principal()
    plan, notes = state.call.plan(policies, principal), []
    if isinstance(plan, Chain):
        effects = [each.decide(who, state.context).effect for who, each in plan.links]
        notes += [f"{effect} for {who.uid}" for (who, _), effect in zip(plan.links, effects, strict=True)]
        principal, plan = plan.links[effects.index(verdict.effect) if verdict.effect in effects else 0]
    applied = {*plan.slice.uses, *(plan.shadows.rules if plan.shadows else ())}
    changes, deciding = state.audit.get("shadow", {}), {*verdict.rules, *verdict.failed}
    entries = []
    for rule in sorted(applied, key=lambda rule: rule.position):
        status, detail = _ask_alone(rule, plan.target, policies, state, principal)
        entries.append(
            PolicyOutcome(rule, status, rule in deciding, detail or _would(changes.get(rule.label)))
        )
    if state.call.gate is not RESULT and not any(
        grants(each.rule) and each.status == MATCHED for each in entries
    ):
        notes.append("no permit matched")
        entries += [PolicyOutcome(rule, OTHERS) for rule in _permits(plan.target) if rule not in applied]
    if "judge" in plan.all_keys and not scenario.verdicts.has("violations"):
        notes.append("no judge ran: it is taken to find nothing, unless you give --violation")
    shown = sorted(plan.all_keys.intersection(state.context) - {"args", "facts", *CONVERSATION_KEYS})
    context = {key: state.context[key] for key in shown}
    context |= RequestReader.worked_out(
        {rule: plan.target.rules[rule] for rule in applied}, policies.entities, state.context
    )
    return Explanation(
        decision.effect,
        decision.reason,
        principal.uid,
        plan.target.uid,
        state.call.gate.name,
        entries,
        context,
        notes,
        _messages(entries),
    )


def _ask_alone(
    rule: PolicyRule, target: Target, policies: Policies, state: CallState, principal: Principal
) -> tuple[str, str]:
    """Cedar names only the policies that determine a decision, so it is asked about each one alone."""
    uses = target.rules[rule]
    if lacking := target.lacking.get(rule):
        return FAILED, lacking.reason.removeprefix("denied: ")
    if ungathered := uses.keys.difference(state.context):
        return NOT_ASKED, f"context.{min(ungathered)} could not be worked out"
    plain = copy.copy(rule)
    plain.transform = None  # Alone, an alter shows that it matches by permitting.
    alone = Slice(target, {plain: uses}, policies.entities, BuiltSets())
    try:
        values = alone.reader.take(state.context, principal)
    except UnfitValue as unfit:
        return FAILED, str(unfit)
    verdict = alone.evaluate(principal, values, state.call.requester)
    if verdict.errors:
        return FAILED, verdict.errors[0].removeprefix(f"{rule.ref.id}: ")
    return MATCHED if verdict.rules else NOT_MATCHED, ""


def explain_event(rehearsal: Rehearsal, event: AuditLine) -> Explanation:
    """An audit line holds no content, so the call is not decided again: its ids are looked up."""
    policies, notes = rehearsal.policies, []
    by_label = {rule.label: rule for rule in policies.rules}
    if event.digest == policies.digest:
        known = by_label | {rule.ref.id: rule for rule in policies.rules}
        ids = [*event.determining, *event.failed]
    else:
        known = {label: rule for label, rule in by_label.items() if rule.ref.name}
        ids = list(event.names)
        notes.append(
            "the line was written under other policies: these are found by @id, and may have changed"
        )
        if event.unnamed:
            notes.append("a policy without an @id took part, and only the folder of that time can name it")
    entries = {}
    for name in (name for name in ids if name in known):
        detail = event.failed.get(name, "")
        is_sure = name in event.determining or not event.errors
        entries[known[name]] = PolicyOutcome(known[name], MATCHED if is_sure else FAILED, True, detail)
    for name in (name for name in event.shadow if name in known):
        entries[known[name]] = PolicyOutcome(
            known[name], "would change it", False, _would(event.shadow[name])
        )
    notes += [f'no policy has the id "{name}" now' for name in (*ids, *event.shadow) if name not in known]
    gate = next((each for each in GATES if (each.action, each.stage) == (event.action, event.stage)), None)
    listed = list(entries.values())
    if event.is_default_deny:
        notes.append("no permit matched")
        if gate and (uid := event.resource_uid):
            target = policies.planner.target(gate, rehearsal.resource(*uid))
            listed += [PolicyOutcome(rule, CANDIDATE) for rule in _permits(target)]
    context = {key: value for key, value in event.context.items() if key not in ("stage", "shadow")}
    name = gate.name if gate else event.action
    return Explanation(
        event.effect,
        event.reason,
        event.principal,
        event.resource,
        name,
        listed,
        context,
        notes,
        _messages(listed),
    )


def _messages(entries: list[PolicyOutcome]) -> list[str]:
    deciding = (each.rule for each in entries if each.determining and each.status == MATCHED)
    return list(dict.fromkeys(rule.message for rule in deciding if rule.message))


def _permits(target: Target) -> list[PolicyRule]:
    possible = (rule for rule, uses in target.rules.items() if grants(rule) and uses.truth is not False)
    return sorted(possible, key=lambda rule: rule.position)


def _would(effect: str | None) -> str:
    return f"if enforced: {effect}" if effect else ""
