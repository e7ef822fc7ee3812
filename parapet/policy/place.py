"""The gate and resource at which a policy is applied, and the conditions that those alone settle."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from parapet.policy.entities import Entities
from parapet.policy.terms import Party, SetOf, Terms, Value
from parapet.policy.vocabulary import ENTITY, Gate
from parapet.principal import Uid


class Place(NamedTuple):
    """Where a policy is applied, as far as that is known. Branches that the place rules out are skipped."""

    gate: Gate | None = None
    resource: Uid | None = None
    containers: frozenset[Uid] = frozenset()
    """All that the resource is `in`."""

    @property
    def resource_types(self) -> tuple[str, ...]:
        gate, resource, _ = self
        return (resource[0],) if resource else gate.resource_types if gate else ()

    def settle(self, subject: Terms, objects: Terms, entities: Entities, *, exactly: bool) -> bool | None:
        """Whether the action or resource is one of some entity literals (or `in` one), if the place tells."""
        gate, resource, containers = self
        if gate is None or len(objects) != 1:
            return None
        listed = objects[0].elements if isinstance(objects[0], SetOf) else objects
        uids = [
            term.literal
            for term in listed
            if isinstance(term, Value) and term.type == ENTITY and term.literal
        ]
        if len(uids) < len(listed):
            return None
        if subject == [Party("action")]:
            matches = [uid == ("Action", gate.action) for uid in uids]
        elif subject != [Party("resource")]:
            return None
        elif resource:
            matches = [uid == resource if exactly else uid in containers for uid in uids]
        else:
            pairs = itertools.product(uids, gate.resource_types)
            possible = any(
                uid[0] == kind if exactly else entities.may_contain(uid, kind) for uid, kind in pairs
            )
            return None if possible else False
        return any(matches)
