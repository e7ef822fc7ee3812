"""Copying a mapping, model or dataclass with some of its fields changed, and nothing of the old ones left."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from parapet.errors import Refusal
from parapet.records import Row, cached_properties, computed_fields, computed_values, extra_keys, is_model


def changed_copy(record: Any, fields: Mapping[Any, Any], changes: Mapping[Any, tuple[Any, Any]]) -> Any:
    """A copy of `record`, of its type where that can be built.

    `changes` has the new name and value of each field that differs.
    """
    after: dict[Any, Any] = {}
    renamed = {}
    for name, field in fields.items():
        new_name, new_field = changes.get(name, (name, field))
        if new_name is not name and new_name != name:
            while new_name in after or new_name in fields:  # Two keys redacted alike must both survive.
                new_name = f"{new_name} ({len(after) + 1})"
            renamed[name] = new_name
        after[new_name] = new_field
    if isinstance(record, dict):
        clone = copy.copy(record)
        clone.clear()
        for name, value in after.items():
            clone[name] = value
        return clone
    if isinstance(record, Mapping):
        return after
    if renamed and not (is_model(record) and renamed.keys() <= {*extra_keys(record).values()}):
        if hasattr(type(record), "__pydantic_fields__"):  # A dict would show what its dump leaves out.
            raise Refusal(f"the name of a field of {type(record).__name__} cannot be altered")
        return after
    if isinstance(record, Sequence):
        return Row(after)
    if hasattr(record, "_sa_instance_state"):  # A copy would share its place in SQLAlchemy's session.
        return SimpleNamespace(**after)
    return _copy_of_object(record, after, renamed)


def _copy_of_object(record: Any, fields: Mapping[Any, Any], renamed: Mapping[str, str]) -> Any:
    kind: type = type(record)
    clone, stale = copy.copy(record), _stale_names(record, fields)
    for name in stale:
        vars(clone).pop(name, None)
    if is_model(record):
        # Written in place, so that the model's idea of which fields were set stays as it was.
        vars(clone).update({name: fields[name] for name in vars(clone)})
        _write_extras(clone, extra_keys(record), fields, renamed)
    else:
        worked_out = stale | computed_fields(kind).keys() - cached_properties(kind).keys()
        for name, value in fields.items():
            if name not in worked_out:
                object.__setattr__(clone, name, value)
    before = computed_values(record)
    try:
        if not any(value == before[name] != fields[name] for name, value in computed_values(clone).items()):
            return clone
        fault = "cannot be altered"
    except Exception as error:  # noqa: BLE001 - its message may quote content
        fault = f"raised {type(error).__name__} on the altered text"
    raise Refusal(f"a computed field of {kind.__name__} {fault}")


def _write_extras(
    model: Any, keys: Mapping[str, str], fields: Mapping[Any, Any], renamed: Mapping[str, str]
) -> None:
    for name, key in keys.items():
        del model.__pydantic_extra__[name]
        model.__pydantic_extra__[renamed.get(key, name)] = fields[renamed.get(key, key)]
        if key in renamed:
            model.model_fields_set.discard(name)
            model.model_fields_set.add(renamed[key])


def _stale_names(record: Any, fields: Mapping[Any, Any]) -> set[str]:
    """What `record` cached from its old fields. A value that has been altered itself is not stale."""
    kind: type = type(record)
    kept, cached = getattr(record, "__dict__", {}), cached_properties(kind)
    stale = {name for name in cached.keys() & kept.keys() if fields.get(name, kept[name]) is kept[name]}
    # A computed field that comes out differently each time, such as an id, must keep its value.
    return stale - {
        name
        for name in stale.intersection(computed_fields(kind))
        if kept[name] != cached[name].func(record) != cached[name].func(record)
    }
