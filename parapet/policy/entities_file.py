"""Reading `entities.json`, and placing each of its mistakes on a line."""

from __future__ import annotations

import graphlib
import json
import re
from collections.abc import Iterator
from typing import Any

import cedarpy

from parapet.errors import PolicyError, Problem
from parapet.policy.entities import Entities, Entity, as_json
from parapet.policy.folder import ENTITIES
from parapet.policy.values import MAX_VALUE_DEPTH
from parapet.policy.vocabulary import ENTITY_TYPES, PRINCIPAL_ATTRIBUTES, suggest
from parapet.principal import Uid, show_uid

MAX_LEVELS = 64
MAX_ANCESTORS = 5_000_000
"""Summed over all entities. A wide hierarchy needs the square of its file's size."""

_FIELDS = ("uid", "attrs", "parents", "tags")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_BEFORE_ENTRY = re.compile(r"\s*[\[,]\s*")
_SYNTAX_HINT = "JSON has double quotes, no comments, and no comma before ] or }"
_VALUES_HINT = 'Cedar has no null, and a fraction is {"__extn": {"fn": "decimal", "arg": "1.5"}}'


class _Mistake(Exception):
    """One entry's fault. `near` is the key or string in it that causes it."""

    def __init__(self, message: str, near: str = "", hint: str = "") -> None:
        self.message, self.near, self.hint = message, near, hint

    def placed(self, line: int, entry: str) -> Problem:
        at = entry.find(json.dumps(self.near, ensure_ascii=False)) if self.near else 0
        return Problem(ENTITIES, line + entry.count("\n", 0, max(at, 0)), self.message, self.hint)


def read_entities(text: str) -> Entities:
    """Raises `PolicyError` with the first mistake of each entry."""
    declared: dict[Uid, Entity] = {}
    parents: dict[Uid, list[Uid]] = {}
    lines: dict[Uid, int] = {}
    problems = []
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for line, source in _entries(text):
        try:
            entry = decoder.decode(source)
            uid = _uid_of(entry)
            if uid in lines:
                raise _Mistake(f"{show_uid(uid)} is declared twice", uid[1], f"also at line {lines[uid]}")
            lines[uid], declared[uid], parents[uid] = line, _entity(uid, entry), _parents(uid, entry)
        except _Mistake as mistake:
            problems.append(mistake.placed(line, source))
        except RecursionError:
            problems.append(Problem(ENTITIES, line, "a value is nested too deeply"))
    if problems:
        raise PolicyError(*problems)
    return Entities(declared, _ancestors(parents, lines))


def _entries(text: str) -> Iterator[tuple[int, str]]:
    """The line and the text of each entry."""
    decoder, end, line, counted = json.JSONDecoder(), 0, 1, 0
    try:
        if not isinstance(entries := decoder.decode(text), list):
            raise PolicyError(
                Problem(ENTITIES, 1, 'expected a list of {"uid": …, "parents": […], "attrs": {…}}')
            )
        while entries and (before := _BEFORE_ENTRY.match(text, end)):
            start = before.end()
            _, end = decoder.raw_decode(text, start)
            line, counted = line + text.count("\n", counted, start), start
            yield line, text[start:end]
    except json.JSONDecodeError as error:
        raise PolicyError(
            Problem(ENTITIES, error.lineno, f"syntax error: {error.msg}", _SYNTAX_HINT)
        ) from None
    except (RecursionError, ValueError):
        message = "a value is nested too deeply, or a number is too long"
        raise PolicyError(Problem(ENTITIES, 0, message)) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise _Mistake(f'the key "{key}" is repeated in one object', key)
        record[key] = value
    return record


def _uid_of(entry: Any) -> Uid:
    if not isinstance(entry, dict):
        raise _Mistake('expected {"uid": …, "parents": […], "attrs": {…}}')
    for field in entry:
        if field not in _FIELDS:
            raise _Mistake(f'unknown field "{field}"', field, suggest(field, _FIELDS))
    return _uid(entry.get("uid"))


def _uid(value: Any) -> Uid:
    match value:
        case {"__entity": {"type": str(kind), "id": str(name)}} | {"type": str(kind), "id": str(name)}:
            if kind not in ENTITY_TYPES:
                raise _Mistake(f'unknown entity type "{kind}"', kind, suggest(kind, ENTITY_TYPES))
            if _SURROGATE.search(name):  # Cedar would meet a parent's id only in a request.
                raise _Mistake(f"the id {json.dumps(name)} is not valid Unicode")
            return kind, name
    raise _Mistake('an entity is written as {"type": "Role", "id": "admin"}')


def _parents(uid: Uid, entry: dict[str, Any]) -> list[Uid]:
    if not isinstance(parents := entry.get("parents", []), list):
        raise _Mistake(f"{show_uid(uid)} needs a list as parents", "parents")
    return [_uid(parent) for parent in parents]


def _entity(uid: Uid, entry: dict[str, Any]) -> Entity:
    attrs, tags = entry.get("attrs", {}), entry.get("tags", {})
    if not (isinstance(attrs, dict) and isinstance(tags, dict)):
        raise _Mistake(f"{show_uid(uid)} needs objects as attrs and tags")
    for name in PRINCIPAL_ATTRIBUTES:
        if uid[0] == "User" and name in attrs:
            raise _Mistake(f'a user\'s "{name}" comes from the Principal, not from this file', "attrs")
    references = list(_references([*attrs.values(), *tags.values()], uid))
    if (attrs or tags) and not _cedar_takes(attrs, tags):
        values = [*attrs.items(), *tags.items()]
        name = next((name for name, value in values if not _cedar_takes({name: value}, {})), "")
        raise _Mistake(f'Cedar refuses the value of "{name}" in {show_uid(uid)}', name, _VALUES_HINT)
    return Entity(attrs, tags, references)


def _cedar_takes(attrs: dict[str, Any], tags: dict[str, Any]) -> bool:
    entity = {"uid": as_json(("User", "")), "attrs": attrs, "tags": tags, "parents": []}
    try:
        cedarpy.Entities.from_json_str(json.dumps([entity]))
    except ValueError:
        return False
    return True


def _references(value: Any, owner: Uid, depth: int = 0) -> Iterator[Uid]:
    if depth > MAX_VALUE_DEPTH:
        raise _Mistake(f"{show_uid(owner)} has a value over {MAX_VALUE_DEPTH} levels deep")
    if isinstance(value, dict) and "__entity" in value:
        yield _uid(value)
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _references(child, owner, depth + 1)


def _ancestors(parents: dict[Uid, list[Uid]], lines: dict[Uid, int]) -> dict[Uid, frozenset[Uid]]:
    def refusal(uid: Uid, message: str) -> PolicyError:
        return PolicyError(Problem(ENTITIES, lines[uid], message))

    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        uid = error.args[1][0]
        raise refusal(uid, f"{show_uid(uid)} is its own ancestor") from None
    ancestors: dict[Uid, frozenset[Uid]] = {}
    levels: dict[Uid, int] = {}
    total = 0
    for uid in order:
        above = parents.get(uid, ())
        levels[uid] = 1 + max((levels[parent] for parent in above), default=0)
        if levels[uid] > MAX_LEVELS:
            raise refusal(uid, f"{show_uid(uid)} is more than {MAX_LEVELS} levels down a hierarchy")
        ancestors[uid] = frozenset([uid]).union(*[ancestors[parent] for parent in above])
        if (total := total + len(ancestors[uid]) - 1) > MAX_ANCESTORS:
            raise refusal(uid, f"the entities have more than {MAX_ANCESTORS:,} ancestors in all")
    return ancestors
