"""`entities.json`: role hierarchies, labels and attributes."""

from __future__ import annotations

import graphlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import cedarpy

from parapet.errors import PolicyError, Problem
from parapet.policy.folder import ENTITIES, line_of
from parapet.policy.terms import Term, shape_of
from parapet.policy.values import MAX_VALUE_DEPTH
from parapet.policy.vocabulary import ENTITY_TYPES, PRINCIPAL_ATTRIBUTES, suggest
from parapet.principal import Uid, show_uid

MAX_LEVELS = 64
MAX_ANCESTORS = 5_000_000
"""Summed over all entities. A wide hierarchy needs the square of its file's size."""
_FIELDS = ("uid", "attrs", "parents", "tags")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def as_json(uid: Uid) -> dict[str, str]:
    return {"type": uid[0], "id": uid[1]}


class Entities:
    """The declared entities. Cedar is shown only those that a request can reach."""

    def __init__(self, text: str = "[]") -> None:
        self._text = text
        self.declared: dict[Uid, dict[str, Any]] = {}
        self.attributes: dict[str, set[Term]] = defaultdict(set)
        """The shapes of the values that each attribute takes."""
        self.tags: set[Term] = set()
        self._parents: dict[Uid, list[Uid]] = {}
        self._references: dict[Uid, list[Uid]] = {}
        for entry in self._entries():
            self._declare(entry)
        self._ancestors = self._close_hierarchy()
        self.named = frozenset(self._ancestors)
        """Every entity that is declared, or given as a parent."""
        self._member_types = {
            (above, uid[0]) for uid, ancestors in self._ancestors.items() for above in ancestors
        }
        try:
            cedarpy.Entities.from_json_str(json.dumps(list(self.declared.values())))
        except ValueError as error:
            raise self._mistake(f"Cedar refuses it: {error}") from None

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
            entry = self.declared.get(uid, {})
            ancestors, attributes = given.get(uid) or (self._ancestors[uid], {})
            found[uid] = {
                "uid": as_json(uid),
                "attrs": entry.get("attrs", {}) | attributes,
                "tags": entry.get("tags", {}),
                "parents": [as_json(ancestor) for ancestor in ancestors if ancestor != uid],
            }
            waiting += [other for other in self._references.get(uid, ()) if other in self.declared]
        return json.dumps(list(found.values()))

    def _entries(self) -> list[Any]:
        try:
            entries = json.loads(self._text, object_pairs_hook=self._without_repeats)
        except json.JSONDecodeError as error:
            raise PolicyError(Problem(ENTITIES, error.lineno, f"syntax error: {error.msg}")) from None
        except (RecursionError, ValueError):
            raise self._mistake("a value is nested too deeply, or a number is too long") from None
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise self._mistake('expected a list of {"uid": …, "parents": […], "attrs": {…}}')
        return entries

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for key, value in pairs:
            if key in record:
                raise self._mistake(f'the key "{key}" is repeated in one object', key)
            record[key] = value
        return record

    def _declare(self, entry: dict[str, Any]) -> None:
        for field in entry.keys() - _FIELDS:
            raise self._mistake(f'unknown field "{field}"', field, suggest(field, _FIELDS))
        uid = self._uid(entry.get("uid"))
        attrs, tags, parents = entry.get("attrs", {}), entry.get("tags", {}), entry.get("parents", [])
        if uid in self.declared:
            raise self._mistake(f"{show_uid(uid)} is declared twice", uid[1])
        if not (isinstance(attrs, dict) and isinstance(tags, dict) and isinstance(parents, list)):
            raise self._mistake(
                f"{show_uid(uid)} needs objects as attrs and tags, and a list as parents", uid[1]
            )
        for name in attrs.keys() & PRINCIPAL_ATTRIBUTES if uid[0] == "User" else ():
            raise self._mistake(f'a user\'s "{name}" comes from the Principal, not from this file', uid[1])
        self._parents[uid] = [self._uid(parent) for parent in parents]
        self._references[uid] = list(self._referred([*attrs.values(), *tags.values()], uid, 0))
        self.declared[uid] = {"uid": as_json(uid), "attrs": attrs, "tags": tags, "parents": []}
        self.tags.update(map(shape_of, tags.values()))
        for name, value in attrs.items():
            self.attributes[name].add(shape_of(value))

    def _referred(self, value: Any, owner: Uid, depth: int) -> Iterator[Uid]:
        if depth > MAX_VALUE_DEPTH:
            raise self._mistake(f"{show_uid(owner)} has a value over {MAX_VALUE_DEPTH} levels deep", owner[1])
        if isinstance(value, dict) and "__entity" in value:
            yield self._uid(value)
        if isinstance(value, dict | list):
            for child in value.values() if isinstance(value, dict) else value:
                yield from self._referred(child, owner, depth + 1)

    def _uid(self, value: Any) -> Uid:
        match value:
            case {"__entity": {"type": str(kind), "id": str(name)}} | {"type": str(kind), "id": str(name)}:
                if kind not in ENTITY_TYPES:
                    raise self._mistake(f'unknown entity type "{kind}"', kind, suggest(kind, ENTITY_TYPES))
                if _SURROGATE.search(name):  # Cedar would meet a parent's id only in a request.
                    raise self._mistake(f"the id {json.dumps(name)} is not valid Unicode")
                return kind, name
        raise self._mistake('an entity is written as {"type": "Role", "id": "admin"}')

    def _close_hierarchy(self) -> dict[Uid, frozenset[Uid]]:
        try:
            order = list(graphlib.TopologicalSorter(self._parents).static_order())
        except graphlib.CycleError as error:
            uid = error.args[1][0]
            raise self._mistake(f"{show_uid(uid)} is its own ancestor", uid[1]) from None
        ancestors: dict[Uid, frozenset[Uid]] = {}
        levels: dict[Uid, int] = {}
        total = 0
        for uid in order:
            parents = self._parents.get(uid, ())
            levels[uid] = 1 + max((levels[parent] for parent in parents), default=0)
            if levels[uid] > MAX_LEVELS:
                raise self._mistake(
                    f"{show_uid(uid)} is more than {MAX_LEVELS} levels down a hierarchy", uid[1]
                )
            ancestors[uid] = frozenset([uid]).union(*[ancestors[parent] for parent in parents])
            if (total := total + len(ancestors[uid]) - 1) > MAX_ANCESTORS:
                raise self._mistake(f"the entities have more than {MAX_ANCESTORS:,} ancestors in all")
        return ancestors

    def _mistake(self, message: str, near: str = "", hint: str = "") -> PolicyError:
        line = line_of(self._text, json.dumps(near, ensure_ascii=False)) if near else 0
        return PolicyError(Problem(ENTITIES, line, message, hint))
