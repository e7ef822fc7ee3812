"""A verdict in the forms that leave the gate: an audit event, a `Decision`, an exception and feedback."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from typing import Any

from parapet import audit
from parapet.decision import Decision, content_free
from parapet.errors import GovernanceDenied, GovernanceReviewRequired, pass_on
from parapet.gate.call import CallState
from parapet.gate.context import Gatherer
from parapet.gate.conversation import CLOSING, OPENING
from parapet.policy.chain import Chain
from parapet.policy.decide import Verdict
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import FINDING_KEYS
from parapet.principal import show_uid
from parapet.scanners import Scanners
from parapet.scorers import Grounding

_retries: weakref.WeakKeyDictionary[GovernanceDenied, str] = weakref.WeakKeyDictionary()


def event_of(state: CallState, verdict: Verdict) -> dict[str, Any]:
    """`Decision.to_audit_record` and four more fields, without the cost of making a `Decision`."""
    call, policies = state.call, state.policies
    gate, resource, principal = call.gate, call.resource, call.principal
    context = content_free(state.audit) if state.audit else {}
    context["stage"] = gate.stage
    if principal and principal.tenant:
        context["tenant"] = principal.tenant
    if call.block and call.block.via and not call.requester:
        context["via"] = [each.uid for each in call.block.via]
    if gate.action == "tool_call" and (parameters := resource.parameters):
        context["parameters"] = [*parameters]
    event_id, timestamp = audit.stamp()
    event = {
        "principal": principal.uid if principal else "",
        "action": gate.action,
        "resource": state.plan.target.uid if state.plan else show_uid((resource.type, resource.name)),
        "context": context,
        "decision": verdict.effect,
        "reason": verdict.reason + gate.suffix,
        "determining_policies": [*verdict.ids],
        "policy_generation": policies.generation if policies else 0,
        "evaluation_ms": state.evaluation_ms,
        "event_id": event_id,
        "timestamp": timestamp,
        "policy_digest": policies.digest if policies else "",
        "policy_ids": [*verdict.names],
    }
    if verdict.annotations:
        event["annotations"] = {**verdict.annotations}
    if verdict.errors:
        event["errors"] = [*verdict.errors]
    return event


def decision_of(state: CallState, verdict: Verdict) -> Decision:
    return Decision(
        verdict.effect == "allow",
        verdict.effect,
        verdict.reason + state.call.gate.suffix,
        state.policies.generation if state.policies else 0,
        state.evaluation_ms,
        verdict.ids,
        verdict.errors,
        {**verdict.annotations},
    )


def _deciding(verdict: Verdict) -> list[PolicyRule]:
    """A review rule may match a call that is denied, but then nothing waits for a person."""
    return [rule for rule in verdict.rules if rule.is_review == (verdict.effect == "review")]


def messages_of(verdict: Verdict) -> tuple[str, ...]:
    for rule in verdict.rules:
        if rule.message:
            return tuple(dict.fromkeys([rule.message for rule in _deciding(verdict) if rule.message]))
    return ()


def exception_of(state: CallState, verdict: Verdict) -> GovernanceDenied:
    decision, refs = decision_of(state, verdict), tuple([rule.ref for rule in verdict.rules])
    call, messages = state.call, (*messages_of(verdict), *state.reviewers_notes)
    if is_held := verdict.effect == "review":
        error: GovernanceDenied = GovernanceReviewRequired(decision, refs, state.audit["review_id"], messages)
    else:
        error = GovernanceDenied(decision, refs, messages)
        rules = _deciding(verdict) if state.feedback and not verdict.errors else []
        if state.feedback and rules and all(rule.retries for rule in rules):
            _retries[error] = state.feedback
    causes = _deciding(verdict) or verdict.rules
    notes = [f"{'held' if is_held else 'forbidden'} by {rule.ref}" for rule in causes]
    if verdict.failed:
        notes += [f"could not evaluate {rule.ref}" for rule in verdict.failed]
    if not refs and not verdict.errors and state.plan and call.principal:
        who = call.principal.uid
        if isinstance(state.plan, Chain):
            who = "each of " + ", ".join(party.uid for party, _ in state.plan.links)
        notes.append(f'no permit lets {who} do "{call.gate.action}" on {state.plan.target.uid}')
    if name := state.audit.get("definition"):
        notes.append(f"a scanner flags the definition of {show_uid(('Tool', name))}")
    if notes:
        error.__notes__ = notes
    return error


# What a model is told of its denied answer. It quotes that answer, so it is never logged or stored.


_MOST_CLAIMS = 20
_LONGEST_QUOTE = 400
_UNQUOTED = "A statement that cannot be repeated here."
_INJECTION = frozenset({"injection"})


def feedback_on(state: CallState, verdict: Verdict, gatherer: Gatherer) -> str:
    messages, grounding, policies = messages_of(verdict), state.grounding, state.policies
    read = {key for rule in verdict.rules if not rule.is_review for key in rule.uses.keys}
    if not (policies and grounding and grounding.failed and "groundedness" in read):
        return compose(messages)
    keys = frozenset({"secrets", *read.intersection(FINDING_KEYS)})
    try:
        answer, masked = gatherer.answer(state), masks.masked if (masks := state.masks()) else str
        return gatherer.scanning(
            policies,
            keys | _INJECTION,
            lambda: _with_claims(messages, grounding, answer, policies, keys, masked),
        )
    except Exception as error:  # noqa: BLE001 - what cannot be scanned is not quoted
        pass_on(error)
        return compose(messages, [_UNQUOTED])


def _with_claims(
    messages: tuple[str, ...],
    grounding: Grounding,
    answer: str,
    policies: Policies,
    keys: frozenset[str],
    masked: Callable[[str], str],
) -> str:
    scanners = policies.scanners
    # Cut out of its sentence, a part of a finding may be none. So it is looked for in the whole answer.
    found = {word for each in scanners.find(answer, keys) for word in answer[each.start : each.end].split()}
    lines = []
    for claim in grounding.unsupported[:_MOST_CLAIMS]:
        said = f'"{claim.text}" ({claim.fault})' if claim.fault else f'"{claim.text}"'
        said = " ".join(scanners.redact(masked(said), keys=keys).split())
        if _repeats(said, found):
            said = _UNQUOTED
        lines.append(said if len(said) <= _LONGEST_QUOTE else said[:_LONGEST_QUOTE] + "…")
    lines = lines or ["The answer as a whole."]
    # The feedback goes back to the model, so it has to pass the model gate.
    is_checked = "injection" in policies.keys or not scanners.is_slow(_INJECTION)
    if is_checked and _is_flagged(scanners, compose((), lines)):
        lines = [_UNQUOTED if _is_flagged(scanners, line) else line for line in lines]
        lines = [_UNQUOTED] if _is_flagged(scanners, compose((), lines)) else lines
    return compose(messages, dict.fromkeys(lines))


def _repeats(said: str, found: set[str]) -> bool:
    """Whether `said` holds some of a finding. A scorer may have dropped its punctuation."""
    plain = _letters(said)
    return any(len(word := _letters(each)) > 2 and word in plain for each in found)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _is_flagged(scanners: Scanners, text: str) -> bool:
    return bool(scanners.summarise([text], _INJECTION)["injection"])


def compose(messages: Iterable[str], claims: Iterable[str] = ()) -> str:
    listed = [f"- {claim}" for claim in claims]
    heading = ["The conversation and the tools' results do not support these statements:"] if listed else []
    lines = [*messages, *heading, *listed] or ["A policy does not allow it."]
    return "\n".join([OPENING, *lines, CLOSING])


def retry_text(denied: GovernanceDenied) -> str | None:
    """The feedback on the answer that `denied` stopped, if every deciding forbid has `@retry`."""
    return _retries.get(denied)
