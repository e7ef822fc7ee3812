"""Seeing models and dataclasses as the mappings that they stand for."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, Self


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
    kind: type = type(value)
    if is_model(value):
        extra = value.__pydantic_extra__
        extras = {key: extra[name] for name, key in extra_keys(value).items()} if extra else {}
        stored = vars(value)
        if cached := cached_properties(kind):
            stored = {name: field for name, field in stored.items() if name[:1] != "_" or name not in cached}
        return {**stored, **extras, **computed_values(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        declared = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        added = {name: field for name, field in getattr(value, "__dict__", {}).items() if name[:1] != "_"}
        return declared | added
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if isinstance(value, Sequence) and (hasattr(value, "_mapping") or hasattr(value, "keys")):
        row: Any = value
        columns = dict(zip(getattr(row, "_mapping", row).keys(), row, strict=True))
        return columns if len(columns) == len(row) else None  # A join can repeat a column's name.
    return None


def dumped_fields(value: Any) -> Mapping[Any, Any] | None:
    """`fields_of`, with a dataclass's computed fields: pydantic dumps those too, so they are text to scan."""
    fields, kind = fields_of(value), type(value)
    if fields is not None and hasattr(kind, "__dataclass_fields__"):
        return {**fields, **computed_values(value)}
    return fields


def members(kind: type) -> dict[str, Any]:
    """A class's attributes. On a plain dataclass, pydantic leaves its wrapper around a computed field."""
    return {
        name: member.wrapped if _is_wrapper(member) else member
        for name, member in inspect.getmembers_static(kind)
    }


def _is_wrapper(member: object) -> bool:
    return type(member).__name__ == "PydanticDescriptorProxy"


@functools.lru_cache(maxsize=1024)
def cached_properties(kind: Any) -> Mapping[str, functools.cached_property[Any]]:
    """These stand among a record's fields once they have been read."""
    declared = {*getattr(kind, "__pydantic_fields__", ()), *getattr(kind, "__dataclass_fields__", ())}
    return {
        name: member
        for name, member in members(kind).items()
        if isinstance(member, functools.cached_property) and name not in declared
    }


@functools.lru_cache(maxsize=1024)
def computed_fields(kind: Any) -> Mapping[str, Any]:
    """Pydantic's description of each `@computed_field` of a model or dataclass."""
    decorators = getattr(kind, "__pydantic_decorators__", None)
    found = {name: each.info for name, each in decorators.computed_fields.items()} if decorators else {}
    for name, wrapper in inspect.getmembers_static(kind, _is_wrapper):
        if hasattr(wrapper.decorator_info, "wrapped_property"):
            found[name] = wrapper.decorator_info
    return found


def computed_values(record: Any) -> dict[str, Any]:
    kind: type = type(record)
    return {name: getattr(record, name) for name in computed_fields(kind)}


class Extra(str):
    """The key of an extra that had to be renamed. Its type tells it from a key that was written so."""


def extra_keys(model: Any) -> dict[str, str]:
    """The key of each of a model's extras. One with a field's name must not hide that field."""
    extra = model.__pydantic_extra__ or {}
    kind: type = type(model)
    taken = {*vars(model), *computed_fields(kind), *(model.__pydantic_private__ or ())}
    keys = {name: name for name in extra}
    for name in sorted(taken.intersection(extra)):
        while keys[name] in taken or keys[name] in extra:
            keys[name] = Extra(f"extra_{keys[name]}")
        taken.add(keys[name])
    return keys


def unset_fields(record: Any) -> set[str]:
    """The fields that a model left at their defaults, which `exclude_unset` leaves out."""
    return type(record).__pydantic_fields__.keys() - record.model_fields_set if is_model(record) else set()


def revealed_secrets(record: Any, fields: Mapping[Any, Any]) -> Iterator[tuple[str, str]]:
    """The name and text of each `SecretStr` field whose own serializer writes it in place of its stars."""
    types = sys.modules.get("pydantic.types")
    if types and hasattr(type(record), "__pydantic_serializer__"):
        for name, field in fields.items():
            if isinstance(field, types.SecretStr) and _dumps(record, name, text := field.get_secret_value()):
                yield name, text


def _dumps(record: Any, name: str, text: str) -> bool:
    if record.__pydantic_decorators__.model_serializers:
        return False  # It would read the other fields too, and could use up an iterator.
    dumps = []
    for mode in ("python", "json"):
        with contextlib.suppress(ValueError):  # What cannot be dumped reveals nothing.
            dumps.append(record.__pydantic_serializer__.to_python(record, mode=mode, include={name}))
    return json.dumps(text)[1:-1] in json.dumps(dumps, default=repr)


def is_uuid(value: object) -> bool:
    uuid = sys.modules.get("uuid")
    return uuid is not None and isinstance(value, uuid.UUID)
