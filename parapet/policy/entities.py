"""The entities of a policy folder: role hierarchies, labels and attributes."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from parapet.policy.terms import Term, shape_of
from parapet.principal import Uid


def as_json(uid: Uid) -> dict[str, str]:
    return {"type": uid[0], "id": uid[1]}


class Entity(NamedTuple):
    attrs: dict[str, Any]
    tags: dict[str, Any]
    references: list[Uid]
    """The entities within its attributes and tags."""


_UNDECLARED = Entity({}, {}, [])


class Entities:
    """Cedar is shown only those that a request can reach. An entity is among its own `ancestors`."""

    def __init__(self, declared: Mapping[Uid, Entity], ancestors: Mapping[Uid, frozenset[Uid]]) -> None:
        self.declared, self._ancestors = declared, ancestors
        self.named = frozenset(ancestors)
        """Every entity that is declared, or given as a parent."""
        self._member_types = {(above, uid[0]) for uid in ancestors for above in ancestors[uid]}
        self.tags = {shape_of(value) for entity in declared.values() for value in entity.tags.values()}
        self.attributes: dict[str, set[Term]] = defaultdict(set)
        """The shapes of the values that each attribute takes."""
        for entity in declared.values():
            for name, value in entity.attrs.items():
                self.attributes[name].add(shape_of(value))

    def expand(self, uids: frozenset[Uid]) -> frozenset[Uid]:
        """`uids` with all their ancestors."""
        return uids.union(*[self._ancestors[uid] for uid in uids & self.named])

    def may_contain(self, container: Uid, member_type: str) -> bool:
        """Whether an entity of `member_type` can be `in` the container."""
        return (
            container[0] == member_type
            or (container[0], member_type) in (("Label", "Tool"), ("Role", "User"), ("Group", "User"))
            or (container, member_type) in self._member_types
            or any(
                (container, given) in self._member_types
                for given in {"Tool": ("Label",), "User": ("Role", "Group")}.get(member_type, ())
            )
        )

    def for_request(
        self, given: dict[Uid, tuple[frozenset[Uid], dict[str, Any]]], named: Iterable[Uid]
    ) -> str:
        """JSON for the `given` entities (ancestors, attributes), the `named` ones, and all they refer to."""
        found: dict[Uid, dict[str, Any]] = {}
        waiting = [*given, *(uid for uid in named if uid in self.declared)]
        while waiting:
            if (uid := waiting.pop()) in found:
                continue
            entity = self.declared.get(uid, _UNDECLARED)
            ancestors, attributes = given.get(uid) or (self._ancestors[uid], {})
            found[uid] = {
                "uid": as_json(uid),
                "attrs": entity.attrs | attributes,
                "tags": entity.tags,
                "parents": [as_json(ancestor) for ancestor in ancestors if ancestor != uid],
            }
            waiting += [other for other in entity.references if other in self.declared]
        return json.dumps(list(found.values()))
