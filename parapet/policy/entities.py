"""`entities.json`: role hierarchies, labels and attributes, with each mistake placed on its line."""

from __future__ import annotations

import difflib
import functools
import graphlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import cedarpy

from parapet.errors import PolicyError, Problem
from parapet.policy.vocabulary import (
    ENTITY_TYPES,
    MAX_VALUE_DEPTH,
    PRINCIPAL_ATTRIBUTES,
    Term,
    shape_of,
    suggest,
)
from parapet.principal import Uid, show_uid


def as_json(uid: Uid) -> dict[str, str]:
    return {"type": uid[0], "id": uid[1]}


def is_record(value: Any) -> bool:
    """Whether Cedar reads a value of the file as a record. Beside other keys, `__entity` is just a key."""
    return isinstance(value, dict) and list(value) not in (["__entity"], ["__extn"])


class Declaration(NamedTuple):
    attrs: dict[str, Any]
    tags: dict[str, Any]
    references: list[Uid]
    """The entities within its attributes and tags."""


_UNDECLARED = Declaration({}, {}, [])


class Entities:
    """Cedar is shown only those that a request can reach. An entity is among its own `ancestors`."""

    def __init__(self, declared: Mapping[Uid, Declaration], ancestors: Mapping[Uid, frozenset[Uid]]) -> None:
        self.declared, self._ancestors = declared, ancestors
        self.named = frozenset(ancestors)
        """Every entity that is declared, or given as a parent."""
        referred = (uid for entity in declared.values() for uid in entity.references)
        self.types = frozenset(ENTITY_TYPES).union(kind for kind, _ in (*self.named, *referred))
        """The built-in types, and those that the file uses."""
        self.places: Mapping[Uid, tuple[str, int]] = {}
        """The file and line at which each entity is declared, or else referred to."""
        self.has_bare_uids = False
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


MAX_LEVELS = 64
MAX_ANCESTORS = 5_000_000
"""Summed over all entities. A wide hierarchy needs the square of its file's size."""

_FIELDS = ("uid", "attrs", "parents", "tags")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TYPE = re.compile(r"[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*", re.ASCII)
_BEFORE_ENTRY = re.compile(r"\s*[\[,]\s*")
_SYNTAX_HINT = "JSON has double quotes, no comments, and no comma before ] or }"
_VALUES_HINT = 'Cedar has no null, and a fraction is {"__extn": {"fn": "decimal", "arg": "1.5"}}'


class _Mistake(Exception):
    """One entry's fault. `near` is the key or string in it that causes it."""

    def __init__(self, message: str, near: str = "", hint: str = "") -> None:
        self.message, self.near, self.hint = message, near, hint

    def placed(self, file: str, line: int, entry: str) -> Problem:
        at = entry.find(json.dumps(self.near, ensure_ascii=False)) if self.near else 0
        return Problem(file, line + entry.count("\n", 0, max(at, 0)), self.message, self.hint)


def read_entities(files: Mapping[str, str], *, reads_bare_uids: bool = True) -> Entities:
    """Raises `PolicyError` with the first mistake of each entry.

    With `reads_bare_uids`, a value such as `{"type": "User", "id": "alice"}` is an entity, and not a record.
    """
    declared: dict[Uid, Declaration] = {}
    parents: dict[Uid, list[Uid]] = {}
    places: dict[Uid, tuple[str, int]] = {}
    problems, has_bare_uids = [], False
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    entries = [(name, *each) for name in sorted(files) for each in _entries(name, files[name])]
    types = {*ENTITY_TYPES, *(_type_in(source) for *_, source in entries)}
    for file, line, source in entries:
        try:
            entry = decoder.decode(source)
            uid = _uid_of(entry)
            for part in ("attrs", "tags"):
                if reads_bare_uids and isinstance(written := entry.get(part), dict):
                    entry[part] = {name: _escaped(value, types) for name, value in written.items()}
                    has_bare_uids |= entry[part] != written
            found = _entity(uid, entry), _parents(uid, entry)
            if uid in places and (places[uid][0] == file or found != (declared[uid], parents[uid])):
                other, at = places[uid]
                hint = f"also at line {at}" if other == file else f"also at {other}:{at}"
                raise _Mistake(f"{show_uid(uid)} is declared twice", uid[1], hint)
            places[uid], (declared[uid], parents[uid]) = (file, line), found
        except _Mistake as mistake:
            problems.append(mistake.placed(file, line, source))
        except RecursionError:
            problems.append(Problem(file, line, "a value is nested too deeply"))
    if problems:
        raise PolicyError(*problems)
    entities = Entities(declared, _ancestors(parents, places))
    referred = {
        other: places[uid] for uid in declared for other in (*declared[uid].references, *parents[uid])
    }
    entities.places, entities.has_bare_uids = referred | places, has_bare_uids
    return entities


def _type_in(entry: str) -> str:
    match json.loads(entry):
        case {"uid": {"__entity": {"type": str(kind)}} | {"type": str(kind)}}:
            return kind
    return ENTITY_TYPES[0]  # The mistake is reported when the entry is read.


def _escaped(value: Any, types: Collection[str]) -> Any:
    """Cedar's files may leave out `__entity` where a schema gives the type."""
    match value:
        case {"__entity": _} | {"__extn": _}:
            return value
        case {"type": str(kind), "id": str(), **rest} if kind in types and not rest:
            return {"__entity": value}
        case dict():
            return {name: _escaped(field, types) for name, field in value.items()}
        case list():
            return [_escaped(each, types) for each in value]
    return value


def _entries(file: str, text: str) -> Iterator[tuple[int, str]]:
    """The line and the text of each entry."""
    decoder, end, line, counted = json.JSONDecoder(), 0, 1, 0
    try:
        if not isinstance(entries := decoder.decode(text), list):
            raise PolicyError(Problem(file, 1, 'expected a list of {"uid": …, "parents": […], "attrs": {…}}'))
        while entries and (before := _BEFORE_ENTRY.match(text, end)):
            start = before.end()
            _, end = decoder.raw_decode(text, start)
            line, counted = line + text.count("\n", counted, start), start
            yield line, text[start:end]
    except json.JSONDecodeError as error:
        raise PolicyError(Problem(file, error.lineno, f"syntax error: {error.msg}", _SYNTAX_HINT)) from None
    except (RecursionError, ValueError):
        message = "a value is nested too deeply, or a number is too long"
        raise PolicyError(Problem(file, 0, message)) from None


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
            if kind not in ENTITY_TYPES and (mistake := _mistake_in_type(kind)):
                raise _Mistake(mistake[0], kind, mistake[1])
            if _SURROGATE.search(name):  # Cedar would meet a parent's id only in a request.
                raise _Mistake(f"the id {json.dumps(name)} is not valid Unicode")
            return kind, name
    raise _Mistake('an entity is written as {"type": "Role", "id": "admin"}')


@functools.lru_cache(maxsize=256)
def _mistake_in_type(kind: str) -> tuple[str, str] | None:
    """What keeps `kind` from being a type of the user's own, with a hint."""
    lowered = kind.lower()
    for known in ENTITY_TYPES:  # Members of a `Rol` would silently lack their role.
        if sorted(known.lower()) == sorted(lowered) or difflib.get_close_matches(
            lowered, [known.lower()], 1, 0.8
        ):
            return (
                f'unknown entity type "{kind}"',
                f'did you mean "{known}"? If not, choose a name less like it',
            )
    if kind.rpartition("::")[2] == "Action":
        return "actions are built in, and cannot be declared", "to group tools, give them a Label as parent"
    if not (_TYPE.fullmatch(kind) and _cedar_takes({"it": {"__entity": as_json((kind, ""))}}, {})):
        return f"{json.dumps(kind)} is not a name that Cedar takes for a type", ""
    return None


def _parents(uid: Uid, entry: dict[str, Any]) -> list[Uid]:
    if not isinstance(parents := entry.get("parents", []), list):
        raise _Mistake(f"{show_uid(uid)} needs a list as parents", "parents")
    return [_uid(parent) for parent in parents]


def _entity(uid: Uid, entry: dict[str, Any]) -> Declaration:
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
    return Declaration(attrs, tags, references)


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


def _ancestors(
    parents: dict[Uid, list[Uid]], places: dict[Uid, tuple[str, int]]
) -> dict[Uid, frozenset[Uid]]:
    def refusal(uid: Uid, message: str) -> PolicyError:
        return PolicyError(Problem(*places[uid], message))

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
