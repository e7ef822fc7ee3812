"""A framework's messages as plain records, without their ids, clocks and counts, and back again."""

from __future__ import annotations

import copy
import operator
from collections.abc import Mapping
from typing import Any

from parapet.payload.walk import MAX_DEPTH
from parapet.records import fields_of

_MEDIA_SIGNS = ("media_type", "mime_type", "url", "uri", "file_uri", "file_id")
MEDIA = {"type": "file", "file_id": None}
"""What the gate takes for a part that is not text."""


class _Shown(dict[str, Any]):
    """The fields of `original` that reach the model. A transform copies it, attributes and all."""

    original: Any
    fields: Mapping[str, Any]


class Shape:
    """Objects from `package` are seen as their `fields`. Anything else is the application's, seen whole."""

    def __init__(self, package: str, fields: str) -> None:
        self._package, self._fields = f"{package}.", fields.split()

    def show(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:  # The gate refuses it.
            return value
        if type(value) in (list, tuple):
            return _same_or(value, [self.show(item, depth + 1) for item in value])
        if not self._owns(value):
            return value
        fields = fields_of(value) or getattr(value, "__dict__", {})
        shown = _Shown(
            (name, self.show(fields[name], depth + 1))
            for name in self._fields
            if fields.get(name) is not None
        )
        shown.original, shown.fields = value, dict(shown)
        if any(fields.get(name) is not None for name in _MEDIA_SIGNS):
            shown.update(MEDIA)
        return shown

    def _owns(self, value: object) -> bool:
        return any(f"{kind.__module__}.".startswith(self._package) for kind in type(value).__mro__)


def restore(value: Any, depth: int = 0) -> Any:
    """What `Shape.show` was given, or a copy of it with the changes that a transform made."""
    if type(value) in (list, tuple) and depth <= MAX_DEPTH:
        return _same_or(value, [restore(item, depth + 1) for item in value])
    if not isinstance(value, _Shown):
        return value
    changed = [name for name, before in value.fields.items() if value[name] is not before]
    restored = copy.copy(value.original) if changed else value.original
    for name in changed:
        object.__setattr__(restored, name, restore(value[name], depth + 1))
    return restored


def _same_or(before: Any, items: list[Any]) -> Any:
    return before if all(map(operator.is_, before, items)) else type(before)(items)
