"""Asking Cedar about the few policies whose scope matches one gate, resource and kind of principal."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import cedarpy
from cedarpy import pst

from parapet.locks import ForkSafeLock
from parapet.policy.entities import Entities, as_json
from parapet.policy.reading import Reading, absent_paths
from parapet.policy.rule import Rule
from parapet.policy.shelf import Sets, Shelf
from parapet.policy.stack import on_big_stack
from parapet.policy.target import Target
from parapet.policy.uses import Uses
from parapet.policy.values import as_json as value_as_json
from parapet.policy.verdict import Verdict
from parapet.policy.vocabulary import RESULT
from parapet.principal import Principal, Uid

PERMITTED = "permitted"
DENIED = "denied: no permit matched or forbid applied"

_ANYONE = pst.Template("", "permit", pst.ScopeAny(), pst.ScopeAny(), pst.ScopeAny(), (), pst.FrozenMap())
_ERROR = re.compile(r"error while evaluating policy `(policy\d+)`: (.*)", re.DOTALL)
# Cedar's messages quote values, so only these kinds are passed on. Each is matched at the message's start.
_ERROR_KINDS = {
    "type error": "type error",
    "record does not have": "missing attribute",
    "`": "missing attribute",
    "entity ": "missing attribute",
    "integer overflow": "integer overflow",
    "error while evaluating `": "invalid extension value",
    "recursion limit": "recursion limit",
}


Ask = Callable[[str], tuple[bool, list[Rule], list[str]]]
"""Asks about one group of a slice's policies: whether they allow, which decide that, and Cedar's errors."""


class Slice:
    def __init__(self, target: Target, rules: Mapping[Rule, Uses], entities: Entities, shelf: Shelf):
        self._gate, self._resource, self._place = target.gate, target.resource, target.place
        self._entities, self._shelf = entities, shelf
        self.uses = rules
        self.rules = {rule.ref.id: rule for rule in rules}
        self.keys = frozenset[str]().union(*(uses.keys for uses in rules.values()))
        """The context keys that must be gathered, and no others."""
        self.reading = Reading({rule.ref.id: uses for rule, uses in rules.items()})
        self._named = {uid for uses in rules.values() for uid in uses.entities}
        self._building = ForkSafeLock()
        self._latest: tuple[frozenset[Uid], cedarpy.Entities] | None = None

    def evaluate(
        self, principal: Principal, values: dict[str, Any], requester: Principal | None = None
    ) -> Verdict:
        """Cedar's verdict on `values`, which `reading` took from the request."""
        requester = requester if "requester" in self.keys else None
        request = self._request(principal, values, requester)
        entities = self._entities_for(principal, value_as_json(values["principal"]), requester)
        sets = self.build()

        def ask(group: str) -> tuple[bool, list[Rule], list[str]]:
            if (policies := sets.get(group)) is None:
                return False, [], []
            answer = cedarpy.is_authorized(request, policies, entities)
            if any("recursion limit" in error for error in answer.diagnostics.errors):
                answer = on_big_stack(lambda: cedarpy.is_authorized(request, policies, entities))
            matched = [self.rules[id] for id in answer.diagnostics.reasons if id in self.rules]
            return answer.allowed, _in_order(matched), answer.diagnostics.errors

        return self._verdict(ask, values)

    @property
    def is_built(self) -> bool:
        return self._shelf.get(self) is not None

    def build(self) -> Sets:
        """Hand the policies to Cedar. This is slow for many, so it waits until one is needed."""
        if sets := self._shelf.get(self):
            return sets
        with self._building:
            return self._shelf.get(self) or self._shelf.keep(self, *on_big_stack(self._new_sets))

    def _new_sets(self) -> tuple[Sets, int]:
        groups = self._groups()
        size = sum(len(each) + 1 for each in groups.values())  # An empty set takes room too.
        return {name: _as_set(each) for name, each in groups.items()}, size

    def _groups(self) -> dict[str, list[pst.Template]]:
        # An alter grants nothing, so Cedar is asked about those apart.
        enforced = [rule.for_cedar for rule in self.uses if rule.transform is None]
        groups = {"enforced": [*enforced, _ANYONE] if self._gate is RESULT else enforced}
        if alters := [rule.for_cedar for rule in self.uses if rule.transform is not None]:
            groups["alters"] = alters
        if any(rule.is_review for rule in self.uses):
            groups["permits"] = [policy for policy in enforced if policy.effect == "permit"]
        return groups

    def _verdict(self, ask: Ask, values: dict[str, Any]) -> Verdict:
        allowed, matched, errors = ask("enforced")
        _, alters, alter_errors = ask("alters")
        if errors or alter_errors:  # Cedar skips a forbid that errs, and may still allow.
            return self._errors(errors + alter_errors, [] if allowed else matched, values)
        if allowed:
            return Verdict("allow", PERMITTED, tuple(_in_order(matched + alters)))
        if matched and all(rule.is_review for rule in matched) and (permits := ask("permits")[1]):
            reason = "review required: " + ", ".join(rule.label for rule in matched)
            approved = Verdict("allow", PERMITTED, tuple(_in_order(permits + alters)))
            return Verdict("review", reason, tuple(matched), if_approved=approved)
        return Verdict("deny", DENIED, tuple(matched))

    def _request(
        self, principal: Principal, values: dict[str, Any], requester: Principal | None
    ) -> dict[str, Any]:
        context = self.reading.context_json(values)
        if requester:
            context["requester"] = {"__entity": as_json(requester._entity)}
        return {
            "principal": as_json(principal._entity),
            "action": as_json(("Action", self._gate.action)),
            "resource": as_json((self._resource.type, self._resource.name)),
            "context": json.dumps(context),
        }

    def _entities_for(
        self, principal: Principal, attributes: dict[str, Any], requester: Principal | None
    ) -> cedarpy.Entities:
        is_kept = not attributes and not requester  # Claims are content, so they are never kept.
        if is_kept and (latest := self._latest) and latest[0] == principal._memberships:
            return latest[1]
        resource = (self._resource.type, self._resource.name)
        given: dict[Uid, tuple[frozenset[Uid], dict[str, Any]]] = {resource: (self._place.containers, {})}
        if requester:
            known = {"id": requester.id, "tenant": requester.tenant}
            given[requester._entity] = (self._entities.expand(requester._memberships), known)
            attributes |= known if requester._entity == principal._entity else {}
        given[principal._entity] = (self._entities.expand(principal._memberships), attributes)
        entities = cedarpy.Entities.from_json_str(self._entities.for_request(given, self._named))
        if is_kept:
            self._latest = (principal._memberships, entities)
        return entities

    def _errors(self, messages: list[str], forbids: list[Rule], values: dict[str, Any]) -> Verdict:
        kinds: dict[Rule, str] = {}
        for message in messages:
            if not (match := _ERROR.match(message)):
                return Verdict.failure("Cedar refused the request")
            found = (kind for start, kind in _ERROR_KINDS.items() if match[2].startswith(start))
            rule, kind = self.rules[match[1]], next(found, "evaluation error")
            absent = absent_paths(self.uses[rule], values) if match[2].startswith("record does not") else []
            kinds[rule] = f"{kind} {' or '.join(absent)}".strip()
        failed = _in_order(kinds)
        errors = tuple(f"{rule.ref.id}: {kinds[rule]}" for rule in failed)
        reason = f"denied: a policy could not be evaluated ({kinds[failed[0]]})"
        return Verdict("deny", reason, tuple(forbids), errors, tuple(failed))


class Probe(Slice):
    """Asks only which of its shadow policies match or fail. Its verdict lists them, and never allows.

    Any enforced ones only take part in reading the request.
    """

    def _groups(self) -> dict[str, list[pst.Template]]:
        # Cedar names every permit that matches, but only if no forbid does.
        shadows = (rule.for_cedar for rule in self.uses if rule.is_shadow)
        return {"all": [dataclasses.replace(policy, effect="permit") for policy in shadows]}

    def _verdict(self, ask: Ask, values: dict[str, Any]) -> Verdict:
        _, matched, errors = ask("all")
        if errors and not (failure := self._errors(errors, [], values)).failed:
            return failure
        return Verdict("deny", DENIED, (*matched, *failure.failed) if errors else tuple(matched))


def _as_set(policies: Iterable[pst.Template]) -> cedarpy.PolicySet:
    by_id = pst.FrozenMap({policy.id: policy for policy in policies})
    return cedarpy.PolicySet.from_pst(pst.PolicySet(pst.FrozenMap(), by_id, ()))


def _in_order(rules: Iterable[Rule]) -> list[Rule]:
    return sorted(rules, key=lambda rule: rule.position)
