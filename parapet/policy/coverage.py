"""Which of some known resources each policy covers, without trying every policy on every resource."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from parapet.policy.load import Policies
from parapet.policy.place import Place
from parapet.policy.rule import Rule
from parapet.policy.uses import Uses
from parapet.policy.vocabulary import RESULT, TOOL, Gate, Resource
from parapet.principal import Uid


@dataclass(frozen=True, eq=False)
class Alike:
    """Resources that a policy cannot tell apart. Policies that name the same entities share the object."""

    resources: tuple[Resource, ...]

    @functools.cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset(name for resource in self.resources for name in resource.parameters)

    @functools.cached_property
    def open(self) -> bool:
        return any(resource.open for resource in self.resources)


class Group(NamedTuple):
    """What one policy does at the `place` of the first of some alike resources."""

    alike: Alike
    place: Place
    uses: Uses


class Coverage:
    def __init__(self, policies: Policies, resources: Iterable[Resource]) -> None:
        self.containers: dict[Resource, frozenset[Uid]] = {}
        self._members: dict[Uid | None, list[Resource]] = defaultdict(list)
        self._partitions: dict[tuple[Uid | None, frozenset[Uid]], list[Alike]] = {}
        self._at = functools.cache(self._find)
        for resource in sorted(set(resources), key=lambda each: (each.type, each.name, each.parameters)):
            own = [(resource.type, resource.name), *(("Label", label) for label in resource.labels)]
            self.containers[resource] = policies.entities.expand(frozenset(own))
            for container in (None, *self.containers[resource]):
                self._members[container].append(resource)
        self._types = {resource.type for resource in self.containers}

    def groups(self, rule: Rule, gates: Iterable[Gate] = (TOOL, RESULT)) -> list[Group]:
        """The resources in the policy's scope, at those of `gates` where it applies."""
        met = (
            gate for gate in gates if gate in rule.gates and not self._types.isdisjoint(gate.resource_types)
        )
        return [group for gate in met for group in self._at(rule, gate)]

    def _find(self, rule: Rule, gate: Gate) -> list[Group]:
        found = []
        for alike in self._partition(rule, gate):
            first = alike.resources[0]
            if first.type in gate.resource_types and rule.admits(uid := (first.type, first.name)):
                place = Place(gate, uid, self.containers[first])
                found.append(Group(alike, place, rule.uses_at(place)))
        return found

    def _partition(self, rule: Rule, gate: Gate) -> list[Alike]:
        named = frozenset(uid for uid in (rule.resource, *rule.uses.entities) if uid and uid in self._members)
        if (key := (rule.resource, named)) in self._partitions:
            return self._partitions[key]
        # A policy that its conditions confine to the resources it names need not meet all the others.
        is_confined = (
            bool(named)
            and rule.resource is None
            and all(rule.uses_at(Place(gate, (kind, ""))).truth is False for kind in gate.resource_types)
        )
        scopes: Iterable[Uid | None] = sorted(named) if is_confined else [rule.resource]
        alike: dict[object, list[Resource]] = defaultdict(list)
        for resource in dict.fromkeys(each for scope in scopes for each in self._members.get(scope, ())):
            is_named = (resource.type, resource.name) in named
            traits = (resource.type, is_named and resource.name, self.containers[resource] & named)
            alike[traits].append(resource)
        partition = [Alike(tuple(resources)) for resources in alike.values()]
        if not is_confined:
            self._partitions[key] = partition
        return partition
