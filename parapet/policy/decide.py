"""Finding the few policies that apply to a call, and asking Cedar about them.

A `Target` is one resource at one gate. Its policies for one kind of principal are a `Slice`, which a
`Plan` puts to Cedar. The `Planner` finds that plan in a time that does not grow with the folder.
"""

from __future__ import annotations

import dataclasses
import json
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import cedarpy
from cedarpy import pst

from parapet.locks import ForkSafeLock
from parapet.policy.analysis import CallSite, Uses
from parapet.policy.classes import DecisionCache, PrincipalClass, RequestClasses, principal_class, remember
from parapet.policy.entities import Entities, as_json
from parapet.policy.request import RequestReader, UnfitValue, Values, absent_paths, entities_in
from parapet.policy.request import as_json as value_as_json
from parapet.policy.rule import PolicyRule, kinds_altered
from parapet.policy.vocabulary import RESULT, TEXT_KEYS, TOOL, GateKind, Resource, show_path
from parapet.principal import Principal, Uid, show_uid


@dataclass(frozen=True, slots=True)
class Verdict:
    """A decision before it has a time and a generation. It holds no content, so it can be remembered."""

    effect: str
    reason: str
    rules: tuple[PolicyRule, ...] = ()
    """The determining policies."""
    errors: tuple[str, ...] = ()
    failed: tuple[PolicyRule, ...] = ()
    """The policies that could not be evaluated."""
    if_approved: Verdict | None = None
    """For a review: the permits and alters that apply once a person has approved."""
    ids: tuple[str, ...] = field(init=False)
    names: tuple[str, ...] = field(init=False)
    """The `@id`s of the policies that determined it or failed."""
    annotations: Mapping[str, str] = field(init=False)
    transforms: tuple[str, ...] = field(init=False)
    alter_kinds: Mapping[str, frozenset[str]] = field(init=False)
    """The kinds of finding that `redact` and `mask` replace. One that is absent replaces all."""

    def __post_init__(self) -> None:
        merged: dict[str, str] = {}
        for rule in self.rules if self.effect != "deny" else ():
            merged |= {name: value for name, value in rule.annotations.items() if name not in merged}
        transforms = dict.fromkeys(rule.transform for rule in self.rules if rule.transform)
        object.__setattr__(self, "ids", tuple(rule.ref.id for rule in self.rules))
        named = dict.fromkeys(rule.ref.name for rule in (*self.rules, *self.failed) if rule.ref.name)
        object.__setattr__(self, "names", tuple(named))
        object.__setattr__(self, "annotations", merged)
        object.__setattr__(self, "transforms", tuple(transforms))
        kinds = {name: some for name in transforms if (some := kinds_altered(self.rules, name))}
        object.__setattr__(self, "alter_kinds", kinds)

    @classmethod
    def review(cls, holds: tuple[PolicyRule, ...], approved: Verdict) -> Verdict:
        reason = "review required: " + ", ".join(rule.label for rule in holds)
        return cls("review", reason, holds, if_approved=approved)

    @classmethod
    def failure(cls, cause: str, rule: PolicyRule | None = None) -> Verdict:
        """A fail-closed denial, with the policy that met the fault if there is one."""
        error = f"{rule.ref.id}: {cause}" if rule else cause
        return cls("deny", f"denied: {cause}", (), (error,), (rule,) if rule else ())


T = TypeVar("T")

_STACK_BYTES = 64 << 20  # Address space: only what is used becomes memory.
_starting = ForkSafeLock()


def on_big_stack(work: Callable[[], T]) -> T:
    """Run `work` on a thread whose stack fits every policy within the limits, and wait for it."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:  # noqa: BLE001 - raised again in the caller
            outcome.set_exception(error)

    with _starting:  # The size is a setting of the whole process.
        previous = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="parapet-cedar", daemon=True).start()
        finally:
            threading.stack_size(previous)
    return outcome.result()


MAX_POLICIES = 30_000
"""Over all slices. Cedar needs about 3 KB for each, and a user whom the folder names has their own slices."""

Sets = Mapping[str, cedarpy.PolicySet]


class BuiltSets:
    """The Cedar policy sets of one generation. The oldest go first, and are built again when needed."""

    def __init__(self) -> None:
        self._sets: dict[Hashable, tuple[Sets, int]] = {}
        self._policies = 0
        self._lock = ForkSafeLock()

    def get(self, owner: Hashable) -> Sets | None:
        found = self._sets.get(owner)
        return found[0] if found else None

    def keep(self, owner: Hashable, sets: Sets, policies: int) -> Sets:
        with self._lock:
            self._policies += policies
            while self._sets and self._policies > MAX_POLICIES:
                self._policies -= self._sets.pop(next(iter(self._sets)))[1]
            self._sets[owner] = sets, policies
        return sets


class Target:
    def __init__(
        self,
        gate: GateKind,
        resource: Resource,
        index: Mapping[Uid | None, list[PolicyRule]],
        entities: Entities,
    ):
        self.gate, self.resource = gate, resource
        uid = (resource.type, resource.name)
        self.uid = show_uid(uid)
        containers = entities.expand(frozenset([uid, *(("Label", label) for label in resource.labels)]))
        self.labels = frozenset(name for kind, name in containers if kind == "Label")
        """From the decorator and from `entities.json`."""
        self.place = CallSite(gate, uid, containers)
        self.rules: dict[PolicyRule, Uses] = {}
        self.by_principal: dict[Uid | None, list[PolicyRule]] = defaultdict(list)
        for rule in (rule for container in (None, *containers) for rule in index.get(container, ())):
            if rule.admits(uid) and self._applies(rule, uses := rule.uses_at(self.place)):
                self.rules[rule] = uses
                self.by_principal[rule.principal].append(rule)
        self.latest: tuple[frozenset[Uid], Plan | None] = (frozenset(), None)
        """The last caller's memberships, and their plan."""
        self.mentioned = frozenset(uid for rule in self.rules for uid in rule.entities)
        self.lacking = {} if resource.open else self._lacking()
        """Each policy on this one tool that reads an argument which its signature lacks, with the denial."""

    def _applies(self, rule: PolicyRule, uses: Uses) -> bool:
        if self.gate is not RESULT:
            return True
        return uses.truth is not False and (rule.stage is not None or not TEXT_KEYS.isdisjoint(uses.keys))

    def _lacking(self) -> dict[PolicyRule, Verdict]:
        return {
            rule: Verdict.failure(
                f"{show_path(('context', 'args', name))} is not a parameter of this tool", rule
            )
            for rule, uses in self.rules.items()
            for name in sorted(uses.fields("args").difference(self.resource.parameters))
            if rule.only_tool == self.resource.name
        }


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
    "error while evaluating `datetime`": (
        "datetime() takes only Cedar's formats, like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00.000+0200: "
        "pass a Python datetime, and compare it without datetime()"
    ),
    "error while evaluating `": "invalid extension value",
    "recursion limit": "recursion limit",
}


Ask = Callable[[str], tuple[bool, list[PolicyRule], list[str]]]
"""Asks about one group of a slice's policies: whether they allow, which decide that, and Cedar's errors."""


class Slice:
    def __init__(
        self, target: Target, rules: Mapping[PolicyRule, Uses], entities: Entities, shelf: BuiltSets
    ):
        self._gate, self._resource, self._place = target.gate, target.resource, target.place
        self._entities, self._shelf = entities, shelf
        self.uses = rules
        self.rules = {rule.ref.id: rule for rule in rules}
        self.keys = frozenset[str]().union(*(uses.keys for uses in rules.values()))
        """The context keys that must be gathered, and no others."""
        self.reader = RequestReader(
            rules, target.gate.action, (target.resource.type, target.resource.name), entities
        )
        self._classes = self._new_classes(None)
        self._named = {uid for uses in rules.values() for uid in uses.entities}
        self._building = ForkSafeLock()
        self._latest: tuple[frozenset[Uid], cedarpy.Entities] | None = None

    def classes_for(self, user: Uid) -> RequestClasses:
        is_own = self._classes.is_personal and user in self._entities.declared
        return self._new_classes(user) if is_own else self._classes

    def _new_classes(self, user: Uid | None) -> RequestClasses:
        tests = (test for uses in self.uses.values() for test in uses.tests)
        return RequestClasses(tests, self._entities, (self._resource.type, self._resource.name), user)

    def evaluate(self, principal: Principal, values: Values, requester: Principal | None = None) -> Verdict:
        """Cedar's verdict on `values`, which `reader` took from the request."""
        requester = requester if "requester" in self.keys else None
        request = self._request(principal, values, requester)
        facts = set(entities_in(values[0])) if "facts" in self.keys else set()
        entities = self._entities_for(principal, value_as_json(values[1]), requester, facts)
        sets = self.build()

        def ask(group: str) -> tuple[bool, list[PolicyRule], list[str]]:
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

    def _verdict(self, ask: Ask, values: Values) -> Verdict:
        allowed, matched, errors = ask("enforced")
        _, alters, alter_errors = ask("alters")
        if errors or alter_errors:  # Cedar skips a forbid that errs, and may still allow.
            return self._errors(errors + alter_errors, [] if allowed else matched, values)
        if allowed:
            return Verdict("allow", PERMITTED, tuple(_in_order(matched + alters)))
        if matched and all(rule.is_review for rule in matched) and (permits := ask("permits")[1]):
            approved = Verdict("allow", PERMITTED, tuple(_in_order(permits + alters)))
            return Verdict.review(tuple(matched), approved)
        return Verdict("deny", DENIED, tuple(matched))

    def _request(self, principal: Principal, values: Values, requester: Principal | None) -> dict[str, Any]:
        context = self.reader.context_json(values)
        if requester:
            context["requester"] = {"__entity": as_json(requester.entity)}
        return {
            "principal": as_json(principal.entity),
            "action": as_json(("Action", self._gate.action)),
            "resource": as_json((self._resource.type, self._resource.name)),
            "context": json.dumps(context),
        }

    def _entities_for(
        self, principal: Principal, attributes: dict[str, Any], requester: Principal | None, facts: set[Uid]
    ) -> cedarpy.Entities:
        is_kept = not (attributes or requester or facts)  # Claims are content, so they are never kept.
        if is_kept and (latest := self._latest) and latest[0] == principal.memberships:
            return latest[1]
        resource = (self._resource.type, self._resource.name)
        given: dict[Uid, tuple[frozenset[Uid], dict[str, Any]]] = {resource: (self._place.containers, {})}
        if requester:
            known = {"id": requester.id, "tenant": requester.tenant}
            given[requester.entity] = (self._entities.expand(requester.memberships), known)
            attributes |= known if requester.entity == principal.entity else {}
        given[principal.entity] = (self._entities.expand(principal.memberships), attributes)
        entities = cedarpy.Entities.from_json_str(self._entities.for_request(given, self._named | facts))
        if is_kept:
            self._latest = (principal.memberships, entities)
        return entities

    def _errors(self, messages: list[str], forbids: list[PolicyRule], values: Values) -> Verdict:
        kinds: dict[PolicyRule, str] = {}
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

    def _verdict(self, ask: Ask, values: Values) -> Verdict:
        _, matched, errors = ask("all")
        if errors and not (failure := self._errors(errors, [], values)).failed:
            return failure
        return Verdict("deny", DENIED, (*matched, *failure.failed) if errors else tuple(matched))


def _as_set(policies: Iterable[pst.Template]) -> cedarpy.PolicySet:
    by_id = pst.FrozenMap({policy.id: policy for policy in policies})
    return cedarpy.PolicySet.from_pst(pst.PolicySet(pst.FrozenMap(), by_id, ()))


def _in_order(rules: Iterable[PolicyRule]) -> list[PolicyRule]:
    return sorted(rules, key=lambda rule: rule.position)


UNKNOWN_GROUPS = "a policy depends on groups, and the user's groups are not known"


class Plan:
    """One way to decide a target's calls for principals that its policies cannot tell apart."""

    def __init__(
        self,
        target: Target,
        policies: Slice,
        user: Uid,
        verdicts: dict[Hashable, Verdict],
        *,
        shadows: Shadows | None = None,
        trial: PolicyRule | None = None,
    ) -> None:
        """`trial` is the shadow policy that this plan tries out, beside the enforced ones."""
        self.target, self.slice, self.shadows = target, policies, shadows
        self._take = policies.reader.take
        self._answer = DecisionCache(policies.classes_for(user), policies.evaluate, verdicts).answer
        self.keys = policies.keys
        self.all_keys = self.keys.union(*shadows.by_keys) if shadows else self.keys
        self.alters = any(rule.transform for rule in policies.uses)
        self.size = len(policies.uses) + (len(shadows.rules) if shadows else 0)
        lacking = (denial for rule, denial in target.lacking.items() if not rule.is_shadow or rule is trial)
        self._denial = next(lacking, None)

    def decide(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None = None
    ) -> Verdict:
        if self._denial:
            return self._denial
        try:
            values = self._take(context, principal)
        except UnfitValue as unfit:
            return Verdict.failure(str(unfit), unfit.rule)
        if requester and not requester.groups_known:
            for rule, uses in self.slice.uses.items():
                if "requester" in uses.keys and rule.needs_groups(requester, as_requester=True):
                    return Verdict.failure(UNKNOWN_GROUPS, rule)
        return self._answer(principal, values, requester)


class UnsurePlan(Plan):
    """For a user with unknown groups, and the policies that are `unsure` because they depend on them.

    An unsure permit grants nothing, so another permit may still allow. An unsure forbid or alter denies.
    """

    unsure: tuple[PolicyRule, ...] = ()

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


class Shadows:
    """A plan's shadow policies. Most calls match none, which one question to Cedar can tell."""

    def __init__(
        self, probe: Plan, doubtful: Collection[PolicyRule], plan_with: Callable[[PolicyRule], Plan]
    ) -> None:
        """`doubtful` ones can deny without matching. `plan_with` enforces one beside the rest."""
        self._probe, self._doubtful = probe, frozenset(doubtful)
        self.plan_with = plan_with
        self.rules = tuple(rule for rule in probe.slice.uses if rule.is_shadow)
        self.by_keys: dict[frozenset[str], list[PolicyRule]] = {}
        """The rules, by the context keys that they read."""
        for rule in self.rules:
            self.by_keys.setdefault(probe.slice.uses[rule].keys, []).append(rule)

    def worth_trying(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None
    ) -> Collection[PolicyRule]:
        """At least those that would change the decision."""
        found = self._probe.decide(principal, context, requester)
        return self.rules if found.errors else self._doubtful.union(found.rules)


MAX_NAME_CHARS = 5_000_000
"""Of all the names that the caches hold. A model can make up a tool's name, as long as it likes."""

_PlanKey = tuple[Target, PrincipalClass]


class Planner:
    """Indexes rules by scope. Its caches are bounded, hold no content, and die with their generation."""

    def __init__(self, rules: Iterable[PolicyRule], entities: Entities) -> None:
        self._entities = entities
        self._index: dict[GateKind, dict[Uid | None, list[PolicyRule]]] = {}
        for rule in rules:
            for gate in rule.gates:
                self._index.setdefault(gate, {}).setdefault(rule.resource, []).append(rule)
        self.gates = frozenset(self._index)
        """The gates at which any policy applies."""
        self._planning = ForkSafeLock()  # After a reload every caller finds the caches empty at once.
        self.on_new_resource: Callable[[Resource], object] | None = None
        self.on_model: Callable[[object], object] | None = None
        self.on_new_principal: Callable[[Principal], object] | None = None
        self._start_again()

    def _start_again(self) -> None:
        self._targets: dict[tuple[GateKind, Resource], Target] = {}
        self._slices: dict[tuple[Target, tuple[PolicyRule, ...], type[Slice]], Slice] = {}
        self._plans: dict[_PlanKey, Plan] = {}
        self._trials: dict[tuple[Plan, PolicyRule], Plan] = {}
        self._shelf = BuiltSets()
        self._verdicts: dict[Hashable, Verdict] = {}
        self._name_chars = 0

    def target(self, gate: GateKind, resource: Resource) -> Target:
        return self._targets.get((gate, resource)) or self._new_target(gate, resource)

    def _new_target(self, gate: GateKind, resource: Resource) -> Target:
        if self.on_new_resource:
            self.on_new_resource(resource)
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

    def _has_result(self, gate: GateKind) -> bool:
        return gate is TOOL and RESULT in self.gates

    def plan(self, gate: GateKind, resource: Resource, principal: Principal) -> Plan:
        target = self._targets.get((gate, resource)) or self._new_target(gate, resource)
        asked, plan = target.latest
        if plan is None or asked is not principal.memberships:  # Each `Principal` has a set of its own.
            if self.on_new_principal:
                self.on_new_principal(principal)
            key = (target, principal_class(principal, target.mentioned, self._entities))
            if (plan := self._plans.get(key)) is None:
                with self._planning:
                    plan = self._plans.get(key) or remember(
                        self._plans, key, self._new_plan(target, key[1][0], principal)
                    )
            target.latest = (principal.memberships, plan)
        return plan

    def prepare(self, gate: GateKind, resource: Resource, principal: Principal) -> None:
        """Plan a first call, and its result."""
        self.plan(gate, resource, principal)
        if self._has_result(gate):
            self.plan(RESULT, resource, principal)

    def is_prepared(self, gate: GateKind, resource: Resource, principal: Principal) -> bool:
        if (target := self._targets.get((gate, resource))) is None:
            return False
        if target.latest[0] is not principal.memberships:
            key = (target, principal_class(principal, target.mentioned, self._entities))
            if key not in self._plans:
                return False
        return not self._has_result(gate) or self.is_prepared(RESULT, resource, principal)

    def _new_plan(self, target: Target, memberships: frozenset[Uid], principal: Principal) -> Plan:
        scoped = {rule for uid in (None, *memberships) for rule in target.by_principal.get(uid, ())}
        unsure = set() if principal.groups_known else self._unsure(target, scoped, principal)
        admitted = (rule for rule in scoped | unsure if rule.admits(principal.entity))
        rules = sorted(admitted, key=lambda rule: rule.position)

        def plan_of(rules: tuple[PolicyRule, ...], **options: Any) -> Plan:
            if unsure.isdisjoint(rules):
                return Plan(target, self._slice(target, rules), principal.entity, self._verdicts, **options)
            kept = tuple(rule for rule in rules if not (rule.grants and rule in unsure))
            plan = UnsurePlan(target, self._slice(target, kept), principal.entity, self._verdicts, **options)
            plan.unsure = tuple(rule for rule in rules if rule in unsure)
            return plan

        enforced = tuple(rule for rule in rules if not rule.is_shadow)
        if not (shadows := tuple(rule for rule in rules if rule.is_shadow)):
            return plan_of(enforced)
        probed = shadows
        if any(target.rules[rule].reads_file_paths for rule in shadows):
            # Two patterns together can find a path unfit. Without them, all users share one probe.
            probed += tuple(rule for rule in enforced if target.rules[rule].reads_file_paths)
        probe = Plan(target, self._slice(target, probed, Probe), principal.entity, self._verdicts)
        doubtful = [rule for rule in shadows if rule in unsure or rule in target.lacking]

        def plan_with(rule: PolicyRule) -> Plan:
            return self._trials.get(key := (probe, rule)) or remember(
                self._trials, key, plan_of((*enforced, rule), trial=rule)
            )

        return plan_of(enforced, shadows=Shadows(probe, doubtful, plan_with))

    def _unsure(self, target: Target, scoped: set[PolicyRule], principal: Principal) -> set[PolicyRule]:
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

    def _slice(self, target: Target, rules: tuple[PolicyRule, ...], kind: type[Slice] = Slice) -> Slice:
        if found := self._slices.get(key := (target, rules, kind)):
            return found
        uses = {rule: target.rules[rule] for rule in rules}
        return remember(self._slices, key, kind(target, uses, self._entities, self._shelf))
