"""Finding the policies that apply to a call, and remembering Cedar's answer for each class of request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

from parapet.policy.analysis import Place
from parapet.policy.entities import Entities
from parapet.policy.reading import UnfitValue
from parapet.policy.rule import Rule
from parapet.policy.slice import Slice, Verdict
from parapet.policy.uses import Uses
from parapet.policy.vocabulary import RESULT, TEXT_KEYS, TOOL, Gate, Resource, show_path
from parapet.principal import Principal, Uid, show_uid

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 30_000
"""Entries in each cache of one policy generation. A full cache starts again."""

UNKNOWN_GROUPS = "a policy depends on groups, and the user's groups are not known"


def _remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value


class Target:
    """The policies whose scope admits one resource at one gate."""

    def __init__(
        self, gate: Gate, resource: Resource, index: Mapping[Uid | None, list[Rule]], entities: Entities
    ):
        self.gate, self.resource = gate, resource
        uid = (resource.type, resource.name)
        self.uid = show_uid(uid)
        containers = entities.expand(frozenset([uid, *(("Label", label) for label in resource.labels)]))
        self.labels = frozenset(name for kind, name in containers if kind == "Label")
        """From the decorator and from `entities.json`."""
        self.place = Place(gate, uid, containers)
        self.rules: dict[Rule, Uses] = {}
        self.by_principal: dict[Uid | None, list[Rule]] = defaultdict(list)
        for rule in (rule for container in (None, *containers) for rule in index.get(container, ())):
            if rule.admits(uid) and self._applies(rule, uses := rule.uses_at(self.place)):
                self.rules[rule] = uses
                self.by_principal[rule.principal].append(rule)
        self.mentioned = frozenset(uid for rule in self.rules for uid in rule.entities)
        self.lacking = {} if resource.open else self._lacking()
        """Each policy on this one tool that reads an argument which its signature lacks, with the denial."""

    def _applies(self, rule: Rule, uses: Uses) -> bool:
        if self.gate is not RESULT:
            return True
        return uses.truth is not False and (rule.stage is not None or not TEXT_KEYS.isdisjoint(uses.keys))

    def _lacking(self) -> dict[Rule, Verdict]:
        return {
            rule: Verdict.failure(
                f"{show_path(('context', 'args', name))} is not a parameter of this tool", rule
            )
            for rule, uses in self.rules.items()
            for name in sorted(uses.fields("args").difference(self.resource.parameters))
            if rule.only_tool == self.resource.name
        }


class Plan:
    """One way to decide a target's calls for principals that its policies cannot tell apart."""

    def __init__(
        self,
        target: Target,
        policies: Slice,
        verdicts: dict[Hashable, Verdict],
        *,
        shadows: tuple[Plan, ...] = (),
        trial: Rule | None = None,
    ) -> None:
        self.target, self.slice, self._verdicts = target, policies, verdicts
        self.keys = policies.keys
        self.trial = trial
        """The shadow policy that this plan tries out, beside the enforced ones."""
        self.shadows = shadows
        self.all_keys: frozenset[str] = self.keys.union(*(shadow.keys for shadow in shadows))
        self.alters = any(rule.transform for rule in policies.uses)
        lacking = (denial for rule, denial in target.lacking.items() if not rule.is_shadow or rule is trial)
        self._denial = next(lacking, None)

    def decide(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None = None
    ) -> Verdict:
        if self._denial:
            return self._denial
        try:
            values, request_class = self.slice.reading.take(context, principal)
        except UnfitValue as unfit:
            return Verdict.failure(str(unfit), self.slice.rules[unfit.policy])
        if request_class is None:
            if requester and not requester.groups_known:
                for rule, uses in self.slice.uses.items():
                    if "requester" in uses.keys and rule.needs_groups(requester, as_requester=True):
                        return Verdict.failure(UNKNOWN_GROUPS, rule)
            return self.slice.evaluate(principal, values, requester)
        key = (self, request_class)
        return self._verdicts.get(key) or _remember(
            self._verdicts, key, self.slice.evaluate(principal, values)
        )


class UnsurePlan(Plan):
    """For a user with unknown groups, and the policies that are `unsure` because they depend on them.

    An unsure permit grants nothing, so another permit may still allow. An unsure forbid or alter denies.
    """

    unsure: tuple[Rule, ...] = ()

    def decide(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None = None
    ) -> Verdict:
        for rule in self.unsure:
            if not rule.grants:
                return Verdict.failure(UNKNOWN_GROUPS, rule)
        verdict = super().decide(principal, context, requester)
        lacks_permit = verdict.effect == "deny" and all(rule.is_review for rule in verdict.rules)
        if self.unsure and lacks_permit and not verdict.errors:
            return Verdict.failure(UNKNOWN_GROUPS, self.unsure[0])
        return verdict


class Planner:
    """Indexes rules by scope. Its caches are bounded, hold no content, and die with their generation."""

    def __init__(self, rules: Iterable[Rule], entities: Entities) -> None:
        self._entities = entities
        self._index: dict[Gate, dict[Uid | None, list[Rule]]] = {}
        for rule in rules:
            for gate in rule.gates:
                self._index.setdefault(gate, {}).setdefault(rule.resource, []).append(rule)
        self.gates = frozenset(self._index)
        """The gates at which any policy applies."""
        self._targets: dict[tuple[Gate, Resource], Target] = {}
        self._slices: dict[tuple[Target, tuple[Rule, ...]], Slice] = {}
        self._plans: dict[tuple[Target, frozenset[Uid], Uid | None, bool], Plan] = {}
        self._verdicts: dict[Hashable, Verdict] = {}

    def target(self, gate: Gate, resource: Resource) -> Target:
        return self._targets.get((gate, resource)) or self._new_target(gate, resource)

    def _new_target(self, gate: Gate, resource: Resource) -> Target:
        target = Target(gate, resource, self._index.get(gate, {}), self._entities)
        if gate is TOOL and RESULT in self.gates:  # A tool whose result is sure to be denied must not run.
            target.lacking |= self.target(RESULT, resource).lacking
        return _remember(self._targets, (gate, resource), target)

    def plan(self, gate: Gate, resource: Resource, principal: Principal) -> Plan:
        target = self.target(gate, resource)
        user, memberships = principal._entity, principal._memberships
        if self._entities.named:
            memberships = self._entities.expand(memberships)
        # The policies see which of their entities a user is in, and who it is only if they or the folder say.
        is_named = user in target.mentioned or user in self._entities.named
        key = (target, memberships & target.mentioned, user if is_named else None, principal.groups_known)
        return self._plans.get(key) or _remember(self._plans, key, self._new_plan(target, key[1], principal))

    def _new_plan(self, target: Target, memberships: frozenset[Uid], principal: Principal) -> Plan:
        scoped = {rule for uid in (None, *memberships) for rule in target.by_principal.get(uid, ())}
        unsure = set() if principal.groups_known else self._unsure(target, scoped, principal)
        admitted = (rule for rule in scoped | unsure if rule.admits(principal._entity))
        rules = sorted(admitted, key=lambda rule: rule.position)

        def plan_of(rules: tuple[Rule, ...], **options: Any) -> Plan:
            if unsure.isdisjoint(rules):
                return Plan(target, self._slice(target, rules), self._verdicts, **options)
            kept = tuple(rule for rule in rules if not (rule.grants and rule in unsure))
            plan = UnsurePlan(target, self._slice(target, kept), self._verdicts, **options)
            plan.unsure = tuple(rule for rule in rules if rule in unsure)
            return plan

        enforced = tuple(rule for rule in rules if not rule.is_shadow)
        shadows = tuple(plan_of((*enforced, rule), trial=rule) for rule in rules if rule.is_shadow)
        return plan_of(enforced, shadows=shadows)

    def _unsure(self, target: Target, scoped: set[Rule], principal: Principal) -> set[Rule]:
        """The policies whose scope or conditions could come out otherwise, were the user's groups known."""
        by_group = (
            rule
            for container, rules in target.by_principal.items()
            if container and self._entities.may_contain(container, "Group")
            for rule in rules
        )
        return {
            rule
            for rule in (*scoped, *by_group)
            if target.rules[rule].truth is not False and rule.needs_groups(principal)
        }

    def _slice(self, target: Target, rules: tuple[Rule, ...]) -> Slice:
        key = (target, rules)
        if found := self._slices.get(key):
            return found
        uses = {rule: target.rules[rule] for rule in rules}
        return _remember(
            self._slices, key, Slice(target.gate, target.resource, target.place, uses, self._entities)
        )
