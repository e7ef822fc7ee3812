"""Keeping a value still while the gate awaits, since another task may change it meanwhile."""

from __future__ import annotations

import copy
import enum
import operator
from collections import deque
from collections.abc import Callable, Container, Sequence
from typing import Any

from parapet.errors import pass_on
from parapet.values import objects
from parapet.values.reads import attributes_read
from parapet.values.tree import CONTAINERS, MAX_DEPTH, SCALARS

_FIXED = SCALARS | {bytes}
_LISTED = (list, set, deque)


class Pin:
    """A private `copy` of a value, for the gate to read, and a way to tell whether the value still equals it.

    A change that is undone in between is not seen, and does no harm: the copy never had it. Nothing is
    serialized or used up. What cannot be copied, such as an iterator or a connection, is shared.
    """

    def __init__(
        self, value: Any, *, only: Container[Any] | None = None, readers: Sequence[Callable[..., Any]] = ()
    ) -> None:
        """`only` names the keys of a mapping to pin.

        If the copy is for `readers`, what may be a client is shared, and watched where they read it.
        """
        self._readers = readers
        self._attributes: list[tuple[Any, str, Any]] = []
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._members: list[tuple[Any, list[Any]]] = []
        self._buffers: list[tuple[Any, Any]] = []
        if only is None:
            self.copy = self._pinned(value, 0)
        else:
            self._members.append((value, _members(value)))
            self.copy = {
                name: self._pinned(each, 0) if name in only else each for name, each in value.items()
            }

    def has_changed(self) -> bool:
        for value, before in self._members:
            now = _members(value)
            if len(now) != len(before) or not (
                all(map(operator.is_, now, before)) or all(map(_is_same, now, before))
            ):
                return True
        if not all(_is_same(objects.state(value).get(name), was) for value, name, was in self._attributes):
            return True
        return not all(_has_same_cells(*pair) for pair in self._buffers)

    def restored(self, value: Any, depth: int = 0) -> Any:
        """The copy, or what an alter made of it, with the originals back wherever it is untouched."""
        if id(value) in self._originals:
            return self._originals[id(value)]
        if isinstance(value, dict | list) and id(value) not in self._copies and depth <= MAX_DEPTH:
            for place, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if type(each) not in _FIXED and (original := self.restored(each, depth + 1)) is not each:
                    value[place] = original
        return value

    def _pinned(self, value: Any, depth: int) -> Any:
        if type(value) in _FIXED or depth > MAX_DEPTH + 1:  # The gate refuses what lies deeper.
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value
            try:
                if type(value) in CONTAINERS:
                    self._copy_members(value, type(value), depth + 1)
                elif type(value) not in objects.OFTEN_SPELT:
                    self._copy(value, depth + 1)
            except Exception as error:  # noqa: BLE001 - what cannot be copied is shared
                pass_on(error)
        return self._copies[id(value)]

    def _copy_members(self, value: Any, shallow_copy: Callable[[Any], Any], depth: int) -> None:
        self._members.append((value, members := _members(value)))
        twin = self._keep(value, shallow_copy(value))
        if not (_FIXED.issuperset(map(type, members)) or isinstance(value, set)):
            for place, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if type(each) not in _FIXED:
                    twin[place] = self._pinned(each, depth)

    def _copy(self, value: Any, depth: int) -> None:
        kind: type = type(value)
        if objects.is_googles(kind):  # A long history is made of these.
            self._members.append((value, _members(fields := vars(value))))
            twin = vars(self._keep(value, copy.copy(value)))
            twin.update(
                {name: self._pinned(each, depth) for name, each in fields.items() if each is not None}
            )
        elif isinstance(value, tuple):
            items = [self._pinned(item, depth) for item in value]
            if any(map(operator.is_not, items, value)):
                self._keep(value, tuple.__new__(type(value), items))
        elif isinstance(value, bytearray) or (objects.is_array(value) and value.shape):
            self._buffers.append((value, self._keep(value, value.copy())))
        elif isinstance(value, dict | list | set | deque):
            self._copy_members(value, copy.copy, depth)
        elif objects.is_picture(value) or (
            not objects.is_model(value)
            and (
                isinstance(value, enum.Enum)
                or objects.is_wordless(value)
                or objects.spelling(value) is not None
            )
        ):  # Copying would load it, which changes it.
            return
        elif self._readers and not objects.is_record(value):
            stored = objects.state(value)
            for name in attributes_read(self._readers, value):
                self._attributes.append((value, name, stored[name]))
                self._pinned(stored[name], depth)
        elif objects.is_record(value) or objects.plain_fields(value) is not None:
            self._members.append((value, _members(stored := objects.state(value))))
            twin = self._keep(value, copy.copy(value)) if objects.is_copyable(value) else value
            copied = getattr(twin, "__dict__", {})
            for name, each in stored.items():
                if type(each) not in _FIXED:
                    each = self._pinned(each, depth)
                if twin is not value and copied.get(name, self) is not each:
                    objects.set_state(twin, name, each)

    def _keep(self, value: Any, twin: Any) -> Any:
        self._copies[id(value)], self._originals[id(twin)] = twin, value
        return twin


def _members(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        if isinstance(value, _LISTED):
            return list(value)
        value = objects.state(value)
    return [*value, *value.values()]


def _is_same(one: Any, other: Any) -> bool:
    """An equal string or number may have been put in the place of another. `1` is not `True`."""
    return one is other or (type(one) is type(other) and type(one) in _FIXED and repr(one) == repr(other))


def _has_same_cells(value: Any, twin: Any) -> bool:
    if isinstance(value, bytearray):
        return bool(value == twin)
    if hasattr(value, "equals"):
        return bool(value.equals(twin))
    return bool((value.shape, value.tobytes()) == (twin.shape, twin.tobytes()))
