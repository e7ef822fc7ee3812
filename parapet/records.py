"""Seeing models and dataclasses as the mappings that they stand for."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any


def _is_model(value: object) -> bool:
    # No model can exist before pydantic is imported, and importing it is slow.
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, pydantic model, dataclass or namespace; None for anything else."""
    if isinstance(value, Mapping):
        return value
    if _is_model(value):
        computed = {name: getattr(value, name) for name in type(value).__pydantic_computed_fields__}
        return {**vars(value), **(value.__pydantic_extra__ or {}), **computed}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return None


def with_fields(record: Any, fields: dict[Any, Any]) -> Any:
    """A copy of `record`, of its type where that can be built, that holds `fields`."""
    if isinstance(record, dict):
        clone = copy.copy(record)
        clone.clear()
        for name, value in fields.items():
            clone[name] = value
        return clone
    if isinstance(record, Mapping):
        return fields
    clone = copy.copy(record)
    if _is_model(record):
        # Written in place, so that the model's idea of which fields were set stays as it was.
        for stored in (vars(clone), clone.__pydantic_extra__ or {}):
            stored.update({name: fields[name] for name in stored})
    else:
        for name, value in fields.items():
            object.__setattr__(clone, name, value)
    return clone


def is_uuid(value: object) -> bool:
    uuid = sys.modules.get("uuid")
    return uuid is not None and isinstance(value, uuid.UUID)
