"""Finding the policies that apply to a call, in a time that does not grow with the folder."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from parapet.locks import ForkSafeLock
from parapet.policy.entities import Entities
from parapet.policy.plan import Plan, Shadows, UnsurePlan, remember
from parapet.policy.rule import Rule
from parapet.policy.shelf import Shelf
from parapet.policy.slice import Probe, Slice
from parapet.policy.target import Target
from parapet.policy.verdict import Verdict
from parapet.policy.vocabulary import RESULT, TOOL, Gate, Resource
from parapet.principal import Principal, Uid

MAX_NAME_CHARS = 5_000_000
"""Of all the names that the caches hold. A model can make up a tool's name, as long as it likes."""

_PlanKey = tuple[Target, frozenset[Uid], Uid | None, bool]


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
        self._planning = ForkSafeLock()  # After a reload every caller finds the caches empty at once.
        self._start_again()

    def _start_again(self) -> None:
        self._targets: dict[tuple[Gate, Resource], Target] = {}
        self._slices: dict[tuple[Target, tuple[Rule, ...], type[Slice]], Slice] = {}
        self._plans: dict[_PlanKey, Plan] = {}
        self._trials: dict[tuple[Plan, Rule], Plan] = {}
        self._shelf = Shelf()
        self._verdicts: dict[Hashable, Verdict] = {}
        self._name_chars = 0

    def target(self, gate: Gate, resource: Resource) -> Target:
        return self._targets.get((gate, resource)) or self._new_target(gate, resource)

    def _new_target(self, gate: Gate, resource: Resource) -> Target:
        with self._planning:
            if target := self._targets.get((gate, resource)):
                return target
            if self._name_chars > MAX_NAME_CHARS:
                self._start_again()
            self._name_chars += len(resource.name)
            target = Target(gate, resource, self._index.get(gate, {}), self._entities)
            if self._has_result(gate):  # A tool whose result is sure to be denied must not run.
                target.lacking |= self.target(RESULT, resource).lacking
            return remember(self._targets, (gate, resource), target)

    def _has_result(self, gate: Gate) -> bool:
        return gate is TOOL and RESULT in self.gates

    def plan(self, gate: Gate, resource: Resource, principal: Principal) -> Plan:
        target = self._targets.get((gate, resource)) or self._new_target(gate, resource)
        asked, plan = target.latest
        if plan is None or asked is not principal._memberships:  # Each `Principal` has a set of its own.
            key = self._key(target, principal)
            if (plan := self._plans.get(key)) is None:
                with self._planning:
                    plan = self._plans.get(key) or remember(
                        self._plans, key, self._new_plan(target, key[1], principal)
                    )
            target.latest = (principal._memberships, plan)
        return plan

    def prepare(self, gate: Gate, resource: Resource, principal: Principal) -> None:
        """Plan a first call, and its result."""
        self.plan(gate, resource, principal)
        if self._has_result(gate):
            self.plan(RESULT, resource, principal)

    def is_prepared(self, gate: Gate, resource: Resource, principal: Principal) -> bool:
        if (target := self._targets.get((gate, resource))) is None:
            return False
        if target.latest[0] is not principal._memberships and self._key(target, principal) not in self._plans:
            return False
        return not self._has_result(gate) or self.is_prepared(RESULT, resource, principal)

    def _key(self, target: Target, principal: Principal) -> _PlanKey:
        """The policies see which of their entities a user is in, and who it is only if the folder says."""
        user, memberships = principal._entity, principal._memberships
        if self._entities.named:
            memberships = self._entities.expand(memberships)
        is_named = user in target.mentioned or user in self._entities.named
        return target, memberships & target.mentioned, user if is_named else None, principal.groups_known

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
        if not (shadows := tuple(rule for rule in rules if rule.is_shadow)):
            return plan_of(enforced)
        probed = shadows
        if any(target.rules[rule].reads_file_paths for rule in shadows):
            # Two patterns together can find a path unfit. Without them, all users share one probe.
            probed += tuple(rule for rule in enforced if target.rules[rule].reads_file_paths)
        probe = Plan(target, self._slice(target, probed, Probe), self._verdicts)
        doubtful = [rule for rule in shadows if rule in unsure or rule in target.lacking]

        def plan_with(rule: Rule) -> Plan:
            return self._trials.get(key := (probe, rule)) or remember(
                self._trials, key, plan_of((*enforced, rule), trial=rule)
            )

        return plan_of(enforced, shadows=Shadows(probe, doubtful, plan_with))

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

    def _slice(self, target: Target, rules: tuple[Rule, ...], kind: type[Slice] = Slice) -> Slice:
        if found := self._slices.get(key := (target, rules, kind)):
            return found
        uses = {rule: target.rules[rule] for rule in rules}
        return remember(self._slices, key, kind(target, uses, self._entities, self._shelf))
