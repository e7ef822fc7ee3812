"""What a name in a policy means on a model or dataclass: what the tool would read, or a denial."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from parapet.errors import Refusal
from parapet.records import cached_names, is_model

NO_ONE_FIELD = ""
"""What an alias stands for if several fields share it, or if it only starts an `AliasPath`."""


class Attributes(dict[Any, Any]):
    """A record's fields, or its root's. `get` also finds an alias or a property."""

    def __init__(self, record: Any, fields: Mapping[Any, Any]) -> None:
        kind: type = type(record)
        self._record, self._fields = record, fields
        self._names = {} if isinstance(record, Sequence) else other_names(kind)
        self._is_root = is_model(record) and record.__pydantic_root_model__
        unread = () if self._is_root else cached_names(record).difference(_computed_names(kind))
        super().__init__({name: field for name, field in fields.items() if name not in unread})
        self._doubled = _doubled_by_extras(record, fields, self._names)

    def get(self, name: Any, default: Any = None, /) -> Any:
        attribute = self._names.get(name)
        if attribute == NO_ONE_FIELD:
            raise Refusal(f'the alias "{name}", which a policy reads, stands for no one field: use its name')
        if (attribute or name) in self._doubled:
            raise Refusal(f'the field "{name}", which a policy reads, is also given as an extra')
        if attribute is None or (name in self and not self._is_root and is_model(self._record)):
            return self._fields.get(name, default)
        within = self._fields.get(name) if self._is_root else None
        is_within = within is not None or (self._is_root and name in self)
        try:
            value = getattr(self._record, attribute)
            if not is_within or value == within:
                return value
            fault = "differs from the root's value of that name"
        except Exception as error:  # noqa: BLE001 - its message may quote content
            fault = f"raised {type(error).__name__}"
        raise Refusal(f'the property "{name}", which a policy reads, {fault}')


@functools.lru_cache(maxsize=1024)
def other_names(kind: Any) -> dict[str, str]:
    """The aliases and properties of a class, each with its attribute. No alias hides an attribute."""
    fields = getattr(kind, "__pydantic_fields__", {})
    aliases: dict[str, str] = {}
    for name, field in fields.items():
        choices = getattr(field.validation_alias, "choices", [field.validation_alias])
        for alias in filter(None, (field.alias, field.serialization_alias, *choices)):
            first, *rest = getattr(alias, "path", [alias])
            if first not in fields:
                aliases[first] = name if not rest and aliases.get(first, name) == name else NO_ONE_FIELD
    properties = inspect.getmembers_static(
        kind, lambda member: isinstance(member, property | functools.cached_property)
    )
    return aliases | {name: name for name, _ in properties}


def _computed_names(kind: type) -> Any:
    return getattr(kind, "__pydantic_computed_fields__", ())


def _doubled_by_extras(record: Any, fields: Mapping[Any, Any], names: Mapping[str, str]) -> set[str]:
    """The attributes of a record for which its dump may give an extra's value."""
    if not is_model(record):  # A pydantic dataclass keeps its extras among its fields.
        return {attribute for name, attribute in names.items() if name != attribute and name in fields}
    if not (extra := record.__pydantic_extra__):
        return set()
    kind = type(record)
    declared = {*kind.__pydantic_fields__, *names, *kind.__class_vars__}
    return {names.get(name, name) for name in declared if name in extra}
