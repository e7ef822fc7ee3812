"""Copying a mapping, model or dataclass with some of its fields changed, and nothing of the old ones left."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from parapet.errors import Refusal
from parapet.records import Row, cached_properties, computed_fields, computed_values, extra_keys, is_model

Clean = Callable[[dict[str, Any]], dict[str, Any]]
"""Redacts values that a copy has worked out. It returns the same dict if they hold nothing."""


def changed_copy(
    record: Any, fields: Mapping[Any, Any], changes: Mapping[Any, tuple[Any, Any]], clean: Clean | None
) -> Any:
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
    if isinstance(record, Sequence):
        return after if renamed else Row(after)
    kind: type = type(record)
    if renamed and not (is_model(record) and renamed.keys() <= {*extra_keys(record).values()}):
        if hasattr(kind, "__pydantic_fields__"):  # A dict would show what its dump leaves out.
            raise Refusal(f"the name of a field of {kind.__name__} cannot be altered")
        return _stored(kind, after)
    if hasattr(record, "_sa_instance_state"):  # A copy would share its place in SQLAlchemy's session.
        return SimpleNamespace(**_stored(kind, after))
    clone = _copy_of_object(record, after, renamed, redoes_altered=clean is not None)
    if clean:
        _redact_caches(clone, changes, clean)
    if computed_fields(kind):
        _check_computed(clone, fields, after, clean)
    return clone


def _stored(kind: type, fields: Mapping[Any, Any]) -> dict[Any, Any]:
    """Without what was worked out from the old fields."""
    derived = {*computed_fields(kind), *cached_properties(kind)}
    return {name: field for name, field in fields.items() if name not in derived}


def _copy_of_object(
    record: Any, fields: Mapping[Any, Any], renamed: Mapping[str, str], *, redoes_altered: bool
) -> Any:
    kind: type = type(record)
    clone, stale = copy.copy(record), _stale_names(record, fields, redoes_altered)
    for name in stale:
        vars(clone).pop(name, None)
    if is_model(record):
        # Written in place, so that the model's idea of which fields were set stays as it was.
        vars(clone).update({name: fields[name] for name in vars(clone)})
        _write_extras(clone, extra_keys(record), fields, renamed)
    else:
        worked_out = stale | (computed_fields(kind).keys() - cached_properties(kind).keys())
        for name, value in fields.items():
            if name not in worked_out:
                object.__setattr__(clone, name, value)
    return clone


def _redact_caches(clone: Any, altered: Collection[Any], clean: Clean) -> None:
    """Work out again each cached value that had a finding or is dumped, and redact what comes of it."""
    kind: type = type(clone)
    for name in cached_properties(kind):
        if (is_computed := name in computed_fields(kind)) or name in altered:
            with _blaming("a computed field" if is_computed else "a cached property", kind):
                vars(clone).update(clean({name: getattr(clone, name)}))


def _check_computed(
    clone: Any, before: Mapping[Any, Any], after: Mapping[Any, Any], clean: Clean | None
) -> None:
    """A computed field can put a finding together again, from parts that are harmless alone."""
    with _blaming("a computed field", type(clone)):
        computed = computed_values(clone)
        shows_original = any(value == before[name] != after[name] for name, value in computed.items())
    if shows_original or (clean and clean(computed) is not computed):
        raise Refusal(f"a computed field of {type(clone).__name__} cannot be altered")


@contextlib.contextmanager
def _blaming(what: str, kind: type) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - its message may quote content
        raise Refusal(
            f"{what} of {kind.__name__} raised {type(error).__name__} on the altered text"
        ) from None


def _write_extras(
    model: Any, keys: Mapping[str, str], fields: Mapping[Any, Any], renamed: Mapping[str, str]
) -> None:
    for name, key in keys.items():
        del model.__pydantic_extra__[name]
        model.__pydantic_extra__[renamed.get(key, name)] = fields[renamed.get(key, key)]
        if key in renamed:
            model.model_fields_set.discard(name)
            model.model_fields_set.add(renamed[key])


def _stale_names(record: Any, fields: Mapping[Any, Any], redoes_altered: bool) -> set[str]:
    """What `record` cached from its old fields, and its copy must work out again."""
    kind: type = type(record)
    kept, cached, stale = getattr(record, "__dict__", {}), cached_properties(kind), set()
    for name in cached.keys() & kept.keys():
        is_computed, work_out = name in computed_fields(kind), cached[name].func
        if fields.get(name, kept[name]) is not kept[name]:
            # Redaction may have found only a part of what went into it.
            is_stale = redoes_altered
        else:
            # A computed field that comes out differently each time, such as an id, must keep its value.
            is_stale = not (is_computed and kept[name] != work_out(record) != work_out(record))
        if is_stale:
            stale.add(name)
    return stale
