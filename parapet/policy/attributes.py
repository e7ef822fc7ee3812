"""What a name in a policy means on a model or dataclass: what the tool would read, or a denial."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from parapet.errors import Refusal
from parapet.records import cached_properties, computed_fields, is_model, members

NO_ONE_FIELD = ""
"""What an alias stands for if several fields share it, or if it only starts an `AliasPath`."""


class Attributes(dict[Any, Any]):
    """A record's fields. `get` also finds an alias or a property."""

    def __init__(self, record: Any, fields: Mapping[Any, Any]) -> None:
        kind: type = type(record)
        unread = cached_properties(kind).keys() - (computed_fields(kind) if is_model(record) else ())
        super().__init__({name: field for name, field in fields.items() if name not in unread})
        self._record, self._fields = record, fields
        self._names = {} if isinstance(record, Sequence) else other_names(kind)
        self._doubled = _doubled_by_extras(record, fields, self._names)

    def get(self, name: Any, default: Any = None, /) -> Any:
        attribute = self._names.get(name)
        # What is stored wins over an alias, but not over a dataclass's property.
        if name in self and (attribute != name or is_model(self._record)):
            attribute = None
        if (attribute or name) in self._doubled:
            raise Refusal(f'the field "{name}", which a policy reads, is also given as an extra')
        if attribute is None:
            return self._fields.get(name, default)
        return _read(self._record, name, attribute)


class RootAttributes(dict[Any, Any]):
    """The fields of a root model's root. `get` also finds the model's own properties."""

    def __init__(self, model: Any, root: Mapping[Any, Any]) -> None:
        kind: type = type(model)
        super().__init__(root.items())
        self._model, self._root, self._names = model, root, other_names(kind)

    def get(self, name: Any, default: Any = None, /) -> Any:
        if name not in self._names:
            return self._root.get(name, default)
        within = self._root.get(name)
        rivals = [within] if within is not None or name in self else []
        return _read(self._model, name, self._names[name], rivals)


def _read(record: Any, name: str, attribute: str, rivals: Sequence[Any] = ()) -> Any:
    """The attribute that `name` stands for. It must equal `rivals`, and each field with that alias."""
    if attribute == NO_ONE_FIELD:
        raise Refusal(f'the alias "{name}", which a policy reads, stands for no one field: use its name')
    kind: type = type(record)
    aliased = _aliases(kind).get(name, set()) - {attribute, NO_ONE_FIELD}
    try:
        value = getattr(record, attribute)
        if all(value == rival for rival in (*rivals, *(getattr(record, each) for each in aliased))):
            return value
        fault = "differs from the field or root entry that also has that name"
    except Exception as error:  # noqa: BLE001 - its message may quote content
        fault = f"raised {type(error).__name__}"
    raise Refusal(f'the property "{name}", which a policy reads, {fault}')


@functools.lru_cache(maxsize=1024)
def other_names(kind: Any) -> dict[str, str]:
    """The aliases and properties of a class, each with its attribute. No alias hides an attribute."""
    readable = (property, functools.cached_property)
    properties = [name for name, member in members(kind).items() if isinstance(member, readable)]
    aliases = {alias: NO_ONE_FIELD if rest else name for alias, (name, *rest) in _aliases(kind).items()}
    return aliases | {name: name for name in properties}


@functools.lru_cache(maxsize=1024)
def _aliases(kind: Any) -> dict[str, set[str]]:
    """Each alias of a pydantic class, with the fields that have it."""
    aliases: dict[str, set[str]] = {}
    fields = getattr(kind, "__pydantic_fields__", {})
    for name, field in fields.items():
        choices = getattr(field.validation_alias, "choices", [field.validation_alias])
        for alias in filter(None, (field.alias, field.serialization_alias, *choices)):
            first, *rest = getattr(alias, "path", [alias])
            aliases.setdefault(first, set()).add(NO_ONE_FIELD if rest else name)
    for name, computed in computed_fields(kind).items():
        aliases.setdefault(computed.alias or name, set()).add(name)
    return {alias: names for alias, names in aliases.items() if alias not in fields}


def _doubled_by_extras(record: Any, fields: Mapping[Any, Any], names: Mapping[str, str]) -> set[str]:
    """The names that a record's dump may fill with an extra's value."""
    kind: Any = type(record)
    if is_model(record) and (extra := record.__pydantic_extra__):
        doubled = {*kind.__pydantic_fields__, *names, *kind.__class_vars__}.intersection(extra)
    elif getattr(kind, "__pydantic_config__", {}).get("extra") == "allow":
        doubled = _aliases(kind).keys() & fields.keys()  # A dataclass keeps its extras among its fields.
    else:
        return set()
    return doubled.union(*(_aliases(kind).get(name, ()) for name in doubled))
