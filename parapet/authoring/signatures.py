"""What a tool's type annotations say about the values that policies will see."""

from __future__ import annotations

import collections.abc as abc
import dataclasses
import datetime
import enum
import functools
import inspect
import numbers
import os
import sys
import types
import typing
import uuid
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import pydantic

from parapet.gate.guard import Guard
from parapet.policy.vocabulary import (
    BOOL,
    DATETIME,
    DURATION,
    EACH,
    IP,
    MAX_VALUE_DEPTH,
    NUMBER,
    RECORD,
    SET,
    STRING,
    Path,
    Resource,
)
from parapet.values.paths import aliases

UNKNOWN, ABSENT, UNFIT = "anything", "absent", "of a type that Cedar cannot represent"

# The first match wins: a bool is a number, and a datetime is a date.
_SCALARS: tuple[tuple[Any, str], ...] = (
    (type(None), ABSENT),
    (bool, BOOL),
    (str | os.PathLike | uuid.UUID, STRING),
    (numbers.Real | Decimal, NUMBER),
    (datetime.datetime, DATETIME),
    (datetime.timedelta, DURATION),
    (datetime.time | bytes | bytearray, UNFIT),
    (pydantic.SecretStr, UNFIT),
)
_WRAPPERS = ("Annotated", "Required", "NotRequired", "ReadOnly", "Final")
_MAX_ALIASES = 20
_MAX_SHAPES = 10_000  # Recursive unions multiply at each step of a path.


class ValueShape(NamedTuple):
    """One thing that a value can be."""

    kind: str
    fields: Mapping[str, Any] = {}
    """A record's annotations, by name."""
    others: Any = None
    """The annotation of a set's elements, or of a record's other fields."""
    literal: str | None = None


class Possible(NamedTuple):
    """What can stand at one path."""

    kinds: frozenset[str]
    literals: frozenset[str] = frozenset()
    """All the strings that it can be, if the annotation lists them."""
    siblings: frozenset[str] = frozenset()
    """The fields of the record that it is in, if it is within an argument."""

    @property
    def is_missing(self) -> bool:
        return self.kinds <= {ABSENT}

    @property
    def is_optional(self) -> bool:
        return ABSENT in self.kinds and not self.is_missing


class ToolSignature:
    """One tool's `context.args`. Whatever its annotations leave unclear can be anything."""

    def __init__(self, resource: Resource, guard: Guard | None) -> None:
        self._resource, self._guard = resource, guard
        self._shapes: dict[Path, list[ValueShape]] = {}
        self._found: dict[Path, Possible] = {}

    @property
    def required(self) -> list[str]:
        """The arguments that every call must give."""
        parameters = self._guard.binder.signature.parameters if self._guard else {}
        return [
            name
            for name, each in parameters.items()
            if name in self._resource.parameters
            and each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]

    def find(self, path: Path) -> Possible:
        """`path` starts with `context.args`."""
        if path not in self._found:
            shapes = self._at(path[2:])
            strings = [shape.literal for shape in shapes if shape.kind in (STRING, UNKNOWN)]
            records = self._at(path[2:-1]) if len(path) > 3 else ()
            self._found[path] = Possible(
                frozenset(shape.kind for shape in shapes),
                frozenset() if None in strings else frozenset(map(str, strings)),
                frozenset(name for shape in records for name in shape.fields),
            )
        return self._found[path]

    def through_lists(self, path: Path) -> tuple[frozenset[str], frozenset[str]]:
        """The kinds of value that a summary of `path` meets, and the fields beside the last one."""
        ways: list[Path] = [path[:2]]
        siblings: set[str] = set()
        for step in path[2:]:
            ways = [(*way, step) for way in ways]
            siblings = {name for way in ways for name in self.find(way).siblings}
            for way in ways:  # It grows as it is read.
                if SET in self.find(way).kinds and len(way) <= MAX_VALUE_DEPTH:
                    ways.append((*way, EACH))
        return frozenset(kind for way in ways for kind in self.find(way).kinds), frozenset(siblings)

    def _at(self, steps: Path) -> list[ValueShape]:
        if steps not in self._shapes:
            *above, step = steps
            try:
                if above:
                    found = [each for shape in self._at(tuple(above)) for each in _step(shape, step)]
                else:
                    found = list(_shapes(self._annotation(step)))
            except NameError:  # A type alias names what only type checkers import.
                found = [ValueShape(UNKNOWN)]
            self._shapes[steps] = found if len(found) <= _MAX_SHAPES else [ValueShape(UNKNOWN)]
        return self._shapes[steps]

    def _annotation(self, name: str | None) -> Any:
        if name is None or name not in self._resource.parameters:
            return _Either(Any, None) if self._resource.open else None
        if not self._guard:
            return Any
        function = getattr(self._guard.function, "__func__", self._guard.function)
        function = function.func if isinstance(function, functools.partial) else function
        names = getattr(inspect.unwrap(function), "__globals__", {})
        parameter = self._guard.binder.signature.parameters[name]
        annotation = (
            Any if parameter.annotation is parameter.empty else _resolved(parameter.annotation, names)
        )
        if parameter.kind is parameter.VAR_POSITIONAL:
            return types.GenericAlias(list, annotation)
        return _or_none(annotation, parameter)


class _Either:
    """A union that takes any annotation, valid or not."""

    def __init__(self, *options: Any) -> None:
        self.options = options


def _resolved(annotation: Any, names: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["it"]
    except Exception:  # noqa: BLE001 - such as a name that is imported for type checkers only
        return Any


def _step(shape: ValueShape, step: str | None) -> Iterator[ValueShape]:
    if shape.kind == UNKNOWN:
        yield shape
    elif step is EACH:
        yield from _shapes(shape.others) if shape.kind == SET else ()
    elif shape.kind == RECORD:
        yield from _shapes(shape.fields.get(step, _Either(shape.others, None)))


def _shapes(annotation: Any, depth: int = 0) -> Iterator[ValueShape]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if depth > _MAX_ALIASES:
        yield ValueShape(UNKNOWN)
    elif (options := _options(annotation, origin, arguments)) is not None:
        for option in options:
            yield from _shapes(option, depth + 1)
    elif origin is typing.Literal:
        yield from _of_values(arguments)
    elif isinstance(cls := origin or (type(None) if annotation is None else annotation), type):
        yield from _of_class(cls, arguments)
    else:
        yield ValueShape(UNKNOWN)


def _options(annotation: Any, origin: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """What a union, alias or wrapper stands for."""
    if isinstance(annotation, _Either):
        return annotation.options
    if origin in (typing.Union, types.UnionType):
        return arguments
    if (wrapper := getattr(origin, "__name__", "")) in _WRAPPERS:
        return (arguments[0], None) if wrapper == "NotRequired" else arguments[:1]
    if isinstance(annotation, typing.NewType):
        return (annotation.__supertype__,)
    if type(annotation).__name__ == "TypeAliasType":
        return (annotation.__value__,)
    if isinstance(annotation, type) and issubclass(annotation, pydantic.RootModel):
        return (annotation.model_fields["root"].annotation,)
    return None


def _of_values(values: abc.Iterable[Any]) -> Iterator[ValueShape]:
    for value in values:
        plain = value.value if isinstance(value, enum.Enum) else value
        yield from [ValueShape(STRING, literal=plain)] if isinstance(plain, str) else _shapes(type(plain))


def _of_class(cls: Any, arguments: tuple[Any, ...]) -> Iterator[ValueShape]:
    if issubclass(cls, enum.Enum):
        yield from _of_values(cls) if len(cls) else [ValueShape(UNKNOWN)]
    elif kind := next((kind for base, kind in _SCALARS if issubclass(cls, base)), None):
        yield ValueShape(kind)
    elif issubclass(cls, datetime.date):
        yield from (ValueShape(DATETIME), ValueShape(STRING))
    elif cls.__module__ == "ipaddress":
        yield from (ValueShape(IP), ValueShape(STRING))
    elif cls.__module__.startswith("pydantic.networks"):
        yield ValueShape(STRING)
    elif hasattr(cls, "__required_keys__"):  # A TypedDict, from typing or typing_extensions.
        optional = getattr(cls, "__optional_keys__", ())
        fields = {
            name: _Either(each, None) if name in optional else each for name, each in _hints(cls).items()
        }
        yield ValueShape(RECORD, fields)
    elif issubclass(cls, abc.Mapping):
        yield ValueShape(RECORD, others=arguments[1] if len(arguments) == 2 else Any)
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):  # It is what a policy uses it as.
        yield ValueShape(UNKNOWN)
    elif issubclass(cls, list | tuple | abc.Set) or cls in (abc.Sequence, abc.MutableSequence):
        yield ValueShape(SET, others=_Either(*(each for each in arguments or [Any] if each is not ...)))
    elif issubclass(cls, types.SimpleNamespace) or _is_row(cls):
        yield ValueShape(RECORD, others=Any)
    elif cls is not pydantic.BaseModel and (
        issubclass(cls, pydantic.BaseModel) or dataclasses.is_dataclass(cls)
    ):
        yield _of_record(cls)
        for subclass in type.__subclasses__(cls):  # An argument may be one, with more fields.
            yield from _of_class(subclass, ())
    else:
        yield ValueShape(UNKNOWN)


def _is_row(cls: type) -> bool:
    return issubclass(cls, abc.Sequence) and (hasattr(cls, "_mapping") or hasattr(cls, "keys"))


def _of_record(cls: Any) -> ValueShape:
    if issubclass(cls, pydantic.BaseModel):
        fields = {name: _or_none(each.annotation, each) for name, each in cls.model_fields.items()}
        fields |= dict.fromkeys(cls.model_computed_fields, Any)
        others = Any if cls.model_config.get("extra") == "allow" else None
    else:
        hints, others = _hints(cls), None
        fields = {each.name: _or_none(hints[each.name], each) for each in dataclasses.fields(cls)}
    for name in {*dir(cls), *_hints(cls)} - {*dir(pydantic.BaseModel), *fields}:
        if _getter(cls, name) or not (name.startswith("_") or inspect.isroutine(getattr(cls, name, None))):
            fields[name] = _of_property(cls, name)
    for alias, (field, *_) in aliases(cls).items():
        if field is not None:
            fields.setdefault(alias, fields.get(field, Any))
    if getattr(cls, "__getattr__", None) not in (None, getattr(pydantic.BaseModel, "__getattr__", None)):
        others = Any
    return ValueShape(RECORD, fields, Any if hasattr(cls, "__getitem__") else others)


def _getter(cls: type, name: str) -> Any:
    member = inspect.getattr_static(cls, name, None)
    return getattr(member, "fget", None) or getattr(member, "func", None)


def _of_property(cls: type, name: str) -> Any:
    getter = _getter(cls, name)
    annotation = getattr(getter, "__annotations__", {}).get("return", Any)
    return _resolved(annotation, getattr(getter, "__globals__", {}))


def _or_none(annotation: Any, field: Any) -> Any:
    return _Either(annotation, None) if field.default is None else annotation


@functools.cache
def _hints(cls: type) -> dict[str, Any]:
    """Each is resolved alone, so that one unknown name does not hide the rest."""
    return {
        name: _resolved(annotation, getattr(sys.modules.get(base.__module__), "__dict__", {}))
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }
