"""Seeing models and dataclasses as the mappings that they stand for."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self

from parapet.errors import Refusal


def is_model(value: object) -> bool:
    # No model can exist before pydantic is imported, and importing it is slow.
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


class Row(tuple[Any, ...]):
    """Stands in for a database row, which cannot be built outside its driver."""

    _mapping: dict[str, Any]

    def __new__(cls, fields: dict[str, Any]) -> Self:
        row = super().__new__(cls, fields.values())
        row._mapping = fields
        return row

    def __getitem__(self, key: Any) -> Any:
        return self._mapping[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name != "_mapping" and name in self._mapping:
            return self._mapping[name]
        raise AttributeError(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Row, (self._mapping,)

    def keys(self) -> list[str]:
        return list(self._mapping)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, pydantic model, dataclass, namespace or database row; else None."""
    if isinstance(value, Mapping):
        return value
    if is_model(value):
        extra = value.__pydantic_extra__
        extras = {key: extra[name] for name, key in _extra_keys(value).items()} if extra else {}
        return {**vars(value), **extras, **_computed(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        added = {name: field for name, field in getattr(value, "__dict__", {}).items() if name[:1] != "_"}
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)} | added
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Sequence) and (hasattr(value, "_mapping") or hasattr(value, "keys")):
        row: Any = value
        columns = dict(zip(getattr(row, "_mapping", row).keys(), row, strict=True))
        return columns if len(columns) == len(row) else None  # A join can repeat a column's name.
    return None


def cached_names(record: Any) -> frozenset[str]:
    """A record's cached properties, which stand among its fields once they have been read."""
    kind: type = type(record)
    return _cached_names_of_type(kind)


@functools.lru_cache(maxsize=1024)
def _cached_names_of_type(kind: Any) -> frozenset[str]:
    cached = inspect.getmembers_static(kind, lambda member: isinstance(member, functools.cached_property))
    declared = [getattr(kind, each, ()) for each in ("__pydantic_fields__", "__dataclass_fields__")]
    return frozenset(name for name, _ in cached).difference(*declared)


class Extra(str):
    """The key of an extra that had to be renamed. Its type tells it from a key that was written so."""


def _extra_keys(model: Any) -> dict[str, str]:
    """The key of each of a model's extras. One with a field's name must not hide that field."""
    extra = model.__pydantic_extra__ or {}
    taken = {*vars(model), *computed_names(model), *(model.__pydantic_private__ or ())}
    keys = {name: name for name in extra}
    for name in sorted(taken.intersection(extra)):
        while keys[name] in taken or keys[name] in extra:
            keys[name] = Extra(f"extra_{keys[name]}")
        taken.add(keys[name])
    return keys


def unset_fields(record: Any) -> set[str]:
    """The fields that a model left at their defaults, which `exclude_unset` leaves out."""
    return type(record).__pydantic_fields__.keys() - record.model_fields_set if is_model(record) else set()


def computed_names(record: Any) -> Collection[str]:
    return getattr(type(record), "__pydantic_computed_fields__", ())


def _computed(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in computed_names(model)}


def _stale_names(record: Any, fields: Mapping[Any, Any]) -> set[str]:
    """What `record` cached from its old fields. A value that has been altered itself is not stale."""
    kept = getattr(record, "__dict__", {})
    stale = {
        name for name in cached_names(record) & kept.keys() if fields.get(name, kept[name]) is kept[name]
    }
    # A computed field that comes out differently each time, such as an id, must keep its value.
    return stale - {
        name
        for name in stale.intersection(computed_names(record))
        if getattr(type(record), name).func(record) != kept[name]
    }


def with_fields(record: Any, fields: dict[Any, Any]) -> Any:
    """A copy of `record`, of its type where that can be built, that holds `fields`."""
    if isinstance(record, dict):
        clone = copy.copy(record)
        clone.clear()
        for name, value in fields.items():
            clone[name] = value
        return clone
    if isinstance(record, Mapping | Sequence):
        return fields if isinstance(record, Mapping) else Row(fields)
    if hasattr(record, "_sa_instance_state"):  # A copy would share its place in SQLAlchemy's session.
        return SimpleNamespace(**fields)
    clone, stale = copy.copy(record), _stale_names(record, fields)
    for name in stale:
        vars(clone).pop(name, None)
    if not is_model(record):
        for name, value in fields.items():
            if name not in stale:
                object.__setattr__(clone, name, value)
        return clone
    # Written in place, so that the model's idea of which fields were set stays as it was.
    vars(clone).update({name: fields[name] for name in vars(clone)})
    for name, key in _extra_keys(record).items():
        clone.__pydantic_extra__[name] = fields[key]
    before = _computed(record)
    try:
        if not any(value == before[name] != fields[name] for name, value in _computed(clone).items()):
            return clone
        fault = "cannot be altered"
    except Exception as error:  # noqa: BLE001 - its message may quote content
        fault = f"raised {type(error).__name__} on the altered text"
    raise Refusal(f"a computed field of {type(record).__name__} {fault}")


def is_uuid(value: object) -> bool:
    uuid = sys.modules.get("uuid")
    return uuid is not None and isinstance(value, uuid.UUID)
