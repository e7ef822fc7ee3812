"""Turning a `review` verdict into a queued review, or into the answer that a person has given."""

from __future__ import annotations

import copy
import hashlib
import hmac
import json
from collections.abc import Callable, Mapping
from typing import Any

from parapet.errors import pass_on
from parapet.gate.block import Block, HeldCall
from parapet.gate.call import CallState
from parapet.gate.context import Gatherer
from parapet.gate.steps import Steps
from parapet.gate.workers import guarded
from parapet.policy.decide import Verdict
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import TOOL
from parapet.principal import Principal
from parapet.store.review import HoldingRule, Request, Review, Subject, as_requester
from parapet.values.literal import MAX_CHARS, Exact, Loose, Shown

REJECTED = "denied: a reviewer rejected this call; do not retry it"
MAX_SHOWN = 1_000_000
"""Characters in a held tool call's arguments. An approver is shown all of them, or the call is denied."""

_SECRETS = frozenset({"secrets"})


class Holder:
    def __init__(
        self, gatherer: Gatherer, key: Callable[[], bytes], ttl: float, max_pending: int, steps: Steps
    ) -> None:
        if type(max_pending) is not int or max_pending < 1:
            raise ValueError("max_pending_reviews must be a positive whole number")
        self._gatherer, self._key, self._ttl, self._max_pending = gatherer, key, ttl, max_pending
        self._steps = steps

    def request(
        self, state: CallState, policies: Policies, principal: Principal, verdict: Verdict
    ) -> Request:
        """Describe `call` for the store. This is slow, so it is done while nothing is locked."""
        resource, content = state.call.resource, self._content(state)
        limit = MAX_SHOWN if state.call.gate is TOOL else MAX_CHARS

        def written() -> tuple[str, str]:
            if state.call.envelope is None:
                return Exact(limit).write(content), Loose().write(content)
            unread, address = state.call.envelope()
            loosely = [content, *unread] if unread else content
            return Exact(limit).write([content, unread, address]), Loose().write(loosely)

        exact, loose = guarded("reading a held call", written)
        scope = json.dumps([principal.tenant, principal.id, resource.type, resource.name])
        rules = tuple(map(holding_rule, verdict.rules))
        history = state.call.block.history if state.call.block else None
        labels = tuple(sorted(resource.labels))
        return Request(
            Subject(as_requester(principal), resource.type, resource.name, labels, rules),
            self._hash(f"exact {scope}{_delegation(state.call.block)} {json.dumps(labels)} {exact}"),
            self._hash(f"loose {scope} {loose}"),
            self._shown(state.call.args, policies, scope) if state.call.gate is TOOL else None,
            self._ttl,
            self._max_pending,
            history.stored[-1].name[-1] if history and history.stored else None,
        )

    def note(self, state: CallState, principal: Principal, review: Review, is_new: bool) -> None:
        """Tell the audit log and the block what the store answered."""
        state.audit["review_id"] = review.id
        if review.status == "used":
            approvers = dict.fromkeys(answer.by for answer in review.answers)
            state.audit["approved_by"] = ", ".join(approvers) or review.answered_by
        if review.status == "rejected":
            state.reviewers_notes = tuple(each.note for each in review.answers[-1:] if each.note)
        if is_new:
            self._steps.notice_expired()
        if is_new or review.status == "used":
            self._steps.tell("requested" if is_new else "used", review, principal)
        if review.status == "pending" and state.call.block:
            content = _snapshot(self._content(state))
            args = content if state.call.gate.stage == "pre" and isinstance(content, Mapping) else {}
            kind, name, via = review.subject.kind, review.subject.name, state.call.block.via
            held = HeldCall(review.id, principal, kind, name, review.held_by, args, content, via)
            state.call.block.held.setdefault(review.id, held)

    def _content(self, state: CallState) -> Any:
        """All that an approval is bound to, whether or not it is scanned."""
        if state.call.gate is TOOL:
            return dict(state.call.args)
        self._gatherer.read(state)  # Puts a replay in the place of each iterator.
        unscanned = state.call.unscanned  # An argument that is scanned only in part is whole here.
        return {**unscanned, **state.payload, **unscanned} if unscanned else state.payload

    def _shown(self, args: Mapping[str, Any], policies: Policies, scope: str) -> dict[str, str]:
        writer = Shown(
            lambda text, label: policies.scanners.redact(text, label=label, keys=_SECRETS),
            lambda secret: self._hash(f"secret {scope} {secret!a}")[:16],
        )
        self._gatherer.warm(policies, _SECRETS)
        return guarded(
            "redacting a held call",
            lambda: {writer.name(name): writer.write(value, str(name)) for name, value in args.items()},
        )

    def _hash(self, text: str) -> str:
        return hmac.digest(self._key(), text.encode(), "sha256").hex()


def answered(held: Verdict, review: Review, *, is_preview: bool) -> Verdict:
    """What becomes of a held call, given its review. A preview leaves its approval unspent."""
    if review.status == "pending":
        return held
    if review.status == "rejected":
        return Verdict("deny", REJECTED, held.rules)
    if review.status == ("approved" if is_preview else "used") and held.if_approved:
        return held.if_approved
    return Verdict.failure("the review's approval was not spent")


def holding_rule(rule: PolicyRule) -> HoldingRule:
    digest = hashlib.sha256(rule.text.replace("\r\n", "\n").strip().encode()).hexdigest()
    return HoldingRule(rule.label, rule.annotations.get("review_reason", ""), digest)


def _delegation(block: Block | None) -> str:
    """Each party's own alters apply to a call, so an approval must not pass to other delegates, or to none.

    A rejection does pass. Outside a delegation this is empty, as it is in the digests that stores hold.
    """
    if not (block and block.via):
        return ""
    return " via " + json.dumps([(who.tenant, who.id) for who in (block.principal, *block.via)])


def _snapshot(content: Any) -> Any:
    """Agents go on appending to the messages that they sent."""
    try:
        return copy.deepcopy(content)
    except Exception as error:  # noqa: BLE001 - if it changes later, it no longer matches its approval
        pass_on(error)
        return content
