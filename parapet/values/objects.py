"""What a user's object holds, what it writes when it is serialized, and how to copy it with other contents.

Nothing else knows any library's types, and none is imported: no object of a library exists before it is.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import datetime
import decimal
import functools
import hashlib
import inspect
import ipaddress
import numbers
import os
import sys
import types
import typing
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, ValuesView
from typing import Any, Self

from parapet.errors import Refusal, ignoring_faults

BYTES = (bytes, bytearray, memoryview)
COLLECTIONS = (list, tuple, Sequence, Set, ValuesView)
OFTEN_SPELT = frozenset({datetime.date, datetime.datetime, decimal.Decimal})
"""Tables are full of these, so a reader may ask for their `spelling` before anything else."""
SDK_PACKAGES = frozenset({"openai", "anthropic", "litellm"})
_GOOGLES = "google.genai.types"

_WORDLESS = (type, types.FunctionType, types.MethodType)
_SPELT = (numbers.Number, datetime.time, datetime.timedelta, ipaddress.IPv4Address, ipaddress.IPv6Address)
_SPELT_NAMES = (
    *("bson.ObjectId", "bson.Decimal128", "uuid.UUID", "ipaddress.IPv4Network", "ipaddress.IPv6Network"),
    *("httpx.URL", "httpx2.URL", "starlette.URL", "yarl.URL", "pydantic_core.Url"),
    *("pydantic.Secret", "pydantic.SecretStr", "pydantic.SecretBytes", "pydantic_core.PydanticUndefinedType"),
    *("pandas.NAType", "pandas.Period", "pandas.Interval", "pydantic_core.MultiHostUrl"),
)
_TOLD = (str, bytes, int, float, dict, list, tuple)
_YIELDS_LATER = ("__iter__", "__aiter__", "__await__", "__call__", "read")
"""An object with one of these has more to give than its attributes show."""
_REWRITES = frozenset({"serialization", "serialization_alias", "serialization_exclude"})


class Kept(list[Any]):
    """A list of Parapet's own, which keeps its type when it is altered."""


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


class Extra(str):
    """The key of a model's extra that has a field's name. Its type tells it from a key written so."""


# What an object is.


@functools.lru_cache(maxsize=1024)
def _names(kind: Any) -> frozenset[str]:
    """A class and its bases, each as `package.Name`."""
    return frozenset(f"{str(each.__module__).partition('.')[0]}.{each.__name__}" for each in kind.__mro__)


def _is_a(value: Any, *names: str) -> bool:
    kind: type = type(value)
    return not _names(kind).isdisjoint(names)


def is_model(value: object) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


def is_from_sdk(value: object) -> bool:
    return _is_sdk_class(type(value))


def _is_sdk_class(kind: type) -> bool:
    return kind.__module__ == _GOOGLES or kind.__module__.partition(".")[0] in SDK_PACKAGES


@functools.lru_cache(maxsize=1024)
def is_googles(kind: Any) -> bool:
    """Whether this is a model of Google's SDK. It takes no extras, so `__dict__` is all that it stores."""
    return kind.__module__ == _GOOGLES and hasattr(kind, "__pydantic_fields__")


def is_event_stream(value: object) -> bool:
    """Whether this is boto3's stream, which can be iterated once and is no iterator."""
    return _is_a(value, "botocore.EventStream") and not hasattr(value, "__aiter__")


def is_picture(value: object) -> bool:
    return _is_a(value, "PIL.Image")


def is_sentinel(value: object) -> bool:
    """Whether this is an SDK's marker for an argument that was left out."""
    return is_from_sdk(value) and type(value).__name__ in ("NotGiven", "Omit")


def is_wordless(value: object) -> bool:
    """Such as a function, or a type that describes an answer."""
    return isinstance(value, _WORDLESS) or typing.get_origin(value) is not None or is_sentinel(value)


@functools.lru_cache(maxsize=1024)
def _is_entity(kind: Any) -> bool:
    return hasattr(kind, "_sa_class_manager")


def is_array(value: object) -> bool:
    kinds = ("numpy.ndarray", "numpy.generic", "pandas.NDFrame", "pandas.Index", "pandas.ExtensionArray")
    return _is_a(value, *kinds)


# What it holds.


def spelling(value: Any) -> str | None:
    """How a number, date, id, path or address reads as text; None for anything else."""
    if isinstance(value, float):
        return str(int(value) if value.is_integer() and abs(value) < 1e20 else value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    is_spelt = isinstance(value, (int, *_SPELT)) or type(value).__module__ == "pydantic.networks"
    return str(value) if is_spelt or _is_a(value, *_SPELT_NAMES) else None


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a mapping, pydantic model, dataclass, namespace or database row; else None."""
    if isinstance(value, Mapping):
        return value
    if is_model(value):
        return _model_fields(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        declared = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        return declared | {
            name: each for name, each in getattr(value, "__dict__", {}).items() if name[:1] != "_"
        }
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if (names := _column_names(value)) is not None:
        columns = dict(zip(names, value, strict=True))
        return columns if len(columns) == len(value) else None  # A join can repeat a column's name.
    return None


def _column_names(value: Any) -> Iterable[Any] | None:
    row: Any = value
    is_row = isinstance(value, Sequence) and (hasattr(value, "_mapping") or hasattr(value, "keys"))
    return getattr(row, "_mapping", row).keys() if is_row else None


def by_column(names: Iterable[Any], row: Iterable[Any]) -> dict[Any, Any]:
    """A row's values by name. A name that comes again gets a prefix, since its end says what a value is."""
    fields: dict[Any, Any] = {}
    for name, field in zip(names, row, strict=True):
        while name in fields:
            name = f"{len(fields) + 1}.{name}"
        fields[name] = field
    return fields


def _model_fields(model: Any) -> Mapping[str, Any]:
    kind: type = type(model)
    fields, extra = model.__dict__, model.__pydantic_extra__
    if cached := _cached(kind):
        fields = {name: field for name, field in fields.items() if name[:1] != "_" or name not in cached}
    if extra:
        fields = {**fields, **{key: extra[name] for name, key in _extra_keys(model).items()}}
    return (
        {**fields, **{name: getattr(model, name) for name in _computed(kind)}}
        if _computed(kind)
        else {**fields}
    )


def record_fields(value: Any) -> Mapping[Any, Any] | None:
    """All that an object which is declared to be data holds, by name. No lazy load is set off."""
    kind: type = type(value)
    if _is_entity(kind):
        state = value._sa_instance_state
        if state.session is not None and not state.expired_attributes.isdisjoint(state.mapper.columns.keys()):
            raise Refusal(f"a {kind.__name__} has expired, so its columns cannot be read: refresh it first")
        return {name: field for name, field in vars(value).items() if not name.startswith("_sa_")}
    if is_model(value):
        return _model_fields(value)
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return by_column(kind._fields, value)  # type: ignore[attr-defined]
    if (names := _column_names(value)) is not None:
        return by_column(names, value)
    if (fields := fields_of(value)) is not None:
        if hasattr(kind, "__dataclass_fields__"):
            return {**fields, **{name: getattr(value, name) for name in _computed(kind)}}
        return fields
    if hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__struct_fields__"):
        return attributes(value)
    if isinstance(value, BaseException):  # It may also hold the request or the object that it is about.
        told = {name: each for name, each in attributes(value).items() if isinstance(each, _TOLD)}
        return {"args": value.args, **told}
    if _is_a(value, "mcp.Image", "mcp.Audio", "fastmcp.Image", "fastmcp.Audio", "fastmcp.File"):
        return {"type": "file", "file_id": None, "mime_type": value._mime_type, **vars(value)}
    if is_picture(value):  # An approval binds these.
        pixels = value.tobytes() + bytes(value.getpalette() or ())
        return {"mode": value.mode, "size": value.size, "sha256": hashlib.sha256(pixels).hexdigest()}
    return None


def said_fields(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a record that say anything. Most of Google's are empty, and headers are not its words."""
    kind: type = type(value)
    if not is_googles(kind):
        return {"type": "image", "file_id": None} if is_picture(value) else record_fields(value)
    unread = "headers" if kind.__name__ == "HttpResponse" else None
    return {name: field for name, field in vars(value).items() if field is not None and name != unread}


def plain_fields(value: Any) -> Mapping[str, Any] | None:
    """The attributes of an instance of a plain class, if they are all that it holds."""
    kind = type(value)
    is_native = any(
        isinstance(vars(each).get("__new__"), types.BuiltinMethodType) for each in kind.__mro__[:-1]
    )
    is_open = hasattr(value, "__dict__") or hasattr(kind, "__slots__")
    if is_native or not is_open or any(name in vars(each) for each in kind.__mro__ for name in _YIELDS_LATER):
        return None
    return attributes(value)


def attributes(value: Any) -> dict[str, Any]:
    """What is stored in an object's slots and `__dict__`. None of its own code runs."""
    kind: type = type(value)
    stored = {}
    for name, slot in _slots(kind).items():
        with contextlib.suppress(AttributeError):
            stored[name] = slot.__get__(value)
    return {**stored, **getattr(value, "__dict__", {})}


def is_record(value: Any) -> bool:
    """Whether an object is declared to be data. None of its own code runs."""
    kind: type = type(value)
    marks = ("__pydantic_fields__", "__dataclass_fields__", "__attrs_attrs__", "__struct_fields__")
    is_marked = _is_entity(kind) or any(hasattr(kind, mark) for mark in marks)
    return is_marked or isinstance(value, Mapping | types.SimpleNamespace)


def is_copyable(value: Any) -> bool:
    """Whether a copy can be made and dropped without a trace. An entity's would share its ORM state."""
    kind: type = type(value)
    return not (_is_entity(kind) or hasattr(kind, "__del__") or kind is types.MappingProxyType)


def state(value: Any) -> dict[Any, Any]:
    """All that an object stores, but for what it has only cached."""
    kind: type = type(value)
    if kind is types.MappingProxyType:
        return dict(value)
    if is_googles(kind):
        return {**vars(value)}
    stored = attributes(value)
    for name in _cached(kind):
        stored.pop(name, None)
    if is_model(value):
        for name in ("__pydantic_extra__", "__pydantic_private__"):
            stored[name] = getattr(value, name, None)
    return stored


def set_state(value: Any, name: str, member: Any) -> None:
    """Store `member`, past any setter, and in a frozen object too."""
    kind: type = type(value)
    if slot := _slot(kind, name):
        slot.__set__(value, member)
    else:
        vars(value)[name] = member


@functools.lru_cache(maxsize=4096)
def _slot(kind: Any, name: str) -> Any:
    return slot if inspect.ismemberdescriptor(slot := inspect.getattr_static(kind, name, None)) else None


def array_contents(array: Any) -> Any:
    """A table as its rows, a series by its labels, and an array as lists. Printed, they are cut short."""
    if _is_a(array, "pandas.Series"):
        return distinct(zip(array.index, array.tolist(), strict=True))
    if not _is_a(array, "pandas.DataFrame"):
        return array.tolist()
    has_labels = not _is_a(array.index, "pandas.RangeIndex")
    names = [*[array.index.name or "index"] * has_labels, *array.columns]
    names = list(distinct(zip(names, names, strict=True)))
    return [dict(zip(names, row, strict=True)) for row in array.itertuples(has_labels, name=None)]


def distinct(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict in which no value is lost: a name that comes again gets a suffix."""
    fields: dict[Any, Any] = {}
    for name, field in pairs:
        while name in fields:
            name = f"{name} ({len(fields) + 1})"
        fields[name] = field
    return fields


def unset_fields(record: Any) -> set[str]:
    """The fields that a model left at their defaults, which `exclude_unset` leaves out."""
    return type(record).__pydantic_fields__.keys() - record.model_fields_set if is_model(record) else set()


def _extra_keys(model: Any) -> dict[str, str]:
    """The key of each of a model's extras. One with a field's name must not hide that field."""
    extra = model.__pydantic_extra__ or {}
    kind: type = type(model)
    taken = {*vars(model), *_computed(kind), *(model.__pydantic_private__ or ())}
    keys = {name: name for name in extra}
    for name in sorted(taken.intersection(extra)):
        while keys[name] in taken or keys[name] in extra:
            keys[name] = Extra(f"extra_{keys[name]}")
        taken.add(keys[name])
    return keys


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> Mapping[str, Any]:
    members = inspect.getmembers_static(kind, inspect.ismemberdescriptor)
    return {name: slot for name, slot in members if not name.startswith("__")}


@functools.lru_cache(maxsize=1024)
def _cached(kind: Any) -> Mapping[str, functools.cached_property[Any]]:
    declared = {*getattr(kind, "__pydantic_fields__", ()), *getattr(kind, "__dataclass_fields__", ())}
    members = {name: m.wrapped if _is_wrapper(m) else m for name, m in inspect.getmembers_static(kind)}
    return {
        n: m for n, m in members.items() if isinstance(m, functools.cached_property) and n not in declared
    }


@functools.lru_cache(maxsize=1024)
def _computed(kind: Any) -> tuple[str, ...]:
    decorators = getattr(kind, "__pydantic_decorators__", None)
    wrappers = inspect.getmembers_static(kind, _is_wrapper)
    marked = [name for name, each in wrappers if hasattr(each.decorator_info, "wrapped_property")]
    return (*(decorators.computed_fields if decorators else ()), *marked)


def _is_wrapper(member: object) -> bool:
    """On a plain dataclass, pydantic leaves this around what it has decorated."""
    return type(member).__name__ == "PydanticDescriptorProxy"


# What it writes.


@functools.lru_cache(maxsize=1024)
def serializers(kind: Any) -> Sequence[Callable[[Any], Any]]:
    """A class's own ways to write an object out, where they can say what its fields do not."""
    names = _names(kind)
    if "fastmcp.File" in names:  # It may name a file, which is read only then.
        return [lambda file: file.to_resource_content() if file._mime_type.startswith("text/") else None]
    if "pandas.NDFrame" in names:
        return [
            lambda table: [
                [axis.names for axis in table.axes],
                [*table.keys()],
                table.attrs,
                vars(table).get("_name"),
            ]
        ]
    if _is_sdk_class(kind) or _is_entity(kind):
        return []
    is_dataclass = hasattr(kind, "__dataclass_fields__")
    if hasattr(kind, "__pydantic_core_schema__") and hasattr(kind, "__pydantic_serializer__"):
        return _dumps(kind.__pydantic_serializer__) if _rewrites(dict(kind.__pydantic_core_schema__)) else []
    if is_dataclass and (inspect.getmembers_static(kind, _is_wrapper) or _has_annotated_serializer(kind)):
        with contextlib.suppress(TypeError, RuntimeError):  # Pydantic cannot serialize it either.
            return _dumps(sys.modules["pydantic"].TypeAdapter(kind).serializer)
    if issubclass(kind, (Mapping, types.SimpleNamespace, *COLLECTIONS)) or "numpy.ndarray" in names:
        return []
    is_declared = is_dataclass or hasattr(kind, "__attrs_attrs__") or hasattr(kind, "__struct_fields__")
    prints = [(str, "__str__")] + [(repr, "__repr__")] * (not is_declared)
    return [write for write, name in prints if getattr(kind, name) is not getattr(object, name)]


def _has_annotated_serializer(kind: Any) -> bool:
    """Whether a field's type holds pydantic's `PlainSerializer` or `WrapSerializer`, at any depth."""
    if "pydantic.functional_serializers" not in sys.modules:
        return False
    hints = [field.type for field in dataclasses.fields(kind)]
    with ignoring_faults():  # An annotation in quotes may name what only a type checker imports.
        hints = list(typing.get_type_hints(kind, include_extras=True).values())
    return any(map(_holds_serializer, hints))


def _holds_serializer(hint: Any) -> bool:
    is_serializer = _is_a(hint, "pydantic.PlainSerializer", "pydantic.WrapSerializer")
    return is_serializer or any(map(_holds_serializer, typing.get_args(hint)))


def _dumps(serializer: Any) -> list[Callable[[Any], Any]]:
    dump = functools.partial(serializer.to_python, warnings=False)
    return [functools.partial(dump, mode="json", by_alias=True, fallback=lambda _: None), dump]


def _rewrites(schema: Any) -> bool:
    if type(schema) is dict:
        return not _REWRITES.isdisjoint(schema) or any(map(_rewrites, schema.values()))
    return type(schema) in (list, tuple) and any(map(_rewrites, schema))


# A copy with other contents.


def with_items(original: Any, items: list[Any]) -> Any:
    if isinstance(original, Kept):
        (kept := copy.copy(original))[:] = items
        return kept
    if _is_a(original, "numpy.ndarray"):
        return sys.modules["numpy"].array(items, dtype=str if original.dtype.kind == "U" else object)
    if _is_a(original, "pandas.DataFrame"):
        table = type(original)(items)
        if _is_a(original.index, "pandas.RangeIndex"):
            return table.set_axis(original.index)
        return table.set_index(table.columns[0]).rename_axis(original.index.name)
    return next((kind for kind in (tuple, frozenset, set, deque) if isinstance(original, kind)), list)(items)


def with_fields(original: Any, fields: dict[Any, Any], changes: Mapping[Any, Any], gone: Set[Any]) -> Any:
    """A copy that holds `fields`. Of those, `changes` are new, and the names in `gone` are no more."""
    kind: type = type(original)
    if isinstance(original, dict):
        (clone := copy.copy(original)).clear()
        for name, field in fields.items():
            clone[name] = field
        return clone
    if isinstance(original, Mapping):
        return fields
    if isinstance(original, Sequence):
        return _with_columns(original, fields)
    if _is_a(original, "pandas.Series"):
        return kind(fields, name=original.name)
    derived = {*_computed(kind), *_cached(kind)}
    if _is_entity(kind):  # A copy would share its place in SQLAlchemy's session.
        return types.SimpleNamespace(**{name: field for name, field in fields.items() if name not in derived})
    extras = {key: name for name, key in _extra_keys(original).items()} if is_model(original) else {}
    is_renamed = any(name not in extras and not hasattr(original, name) for name in changes)
    if is_renamed and gone - extras.keys() and not isinstance(original, types.SimpleNamespace):
        raise Refusal(f"the name of a field of {kind.__name__} cannot be altered")
    clone = copy.copy(original)
    if clone is original:
        raise Refusal(f"a {kind.__name__} cannot be altered, since it cannot be copied")
    for name, cached in _cached(kind).items():
        # What was worked out from the old text is worked out again. An id would come out differently.
        if name in changes or name not in _computed(kind) or cached.func(original) == cached.func(original):
            getattr(clone, "__dict__", {}).pop(name, None)
    if is_model(original):
        _write_model(clone, fields, gone, extras, derived)
    else:
        for name in gone:
            object.__delattr__(clone, name)
        for name in changes.keys() - derived:
            slot = _slots(kind).get(name)
            slot.__set__(clone, changes[name]) if slot else object.__setattr__(clone, name, changes[name])
    for name in changes.keys() & derived:
        getattr(clone, name)  # Cached anew, so that reading the copy shows what it has become.
    return clone


def _with_columns(row: Any, fields: dict[Any, Any]) -> Any:
    if type(row) in (tuple, list):
        return type(row)(fields.values())
    if hasattr(type(row), "_make"):
        return row._make(fields.values())
    if _is_a(row, "sqlalchemy.Row"):
        return sys.modules["sqlalchemy"].result_tuple(row._fields)(tuple(fields.values()))
    return Row(fields)


def is_sqlalchemy_result(value: object) -> bool:
    return _is_a(value, "sqlalchemy.Result", "sqlalchemy.ScalarResult", "sqlalchemy.MappingResult")


def sqlalchemy_result(drained: Any, rows: Iterable[Any]) -> Any:
    """A result of the same kind as `drained`, which takes its rows from `rows` as they are asked for."""
    results = sys.modules["sqlalchemy.engine.result"]
    if isinstance(drained, results.Result):
        return results.IteratorResult(drained.freeze().metadata, map(tuple, rows))
    if isinstance(drained, results.ScalarResult):
        return results.IteratorResult(results.SimpleResultMetaData(["value"]), zip(rows)).scalars()
    columns = results.SimpleResultMetaData(list(drained.keys()))
    return results.IteratorResult(columns, (tuple(row.values()) for row in rows)).mappings()


def _write_model(
    model: Any, fields: dict[str, Any], gone: Set[str], extras: Mapping[str, str], derived: Set[str]
) -> None:
    """In place, so that nothing is validated again, and the fields that were set stay the same."""
    stored = vars(model)
    stored.update({name: fields.get(name) for name in stored.keys() - derived})
    model.model_fields_set.difference_update(extras.get(name, name) for name in gone)
    if extra := model.__pydantic_extra__:
        new = {
            extras.get(key, key): fields[key] for key in fields if key not in stored and key not in derived
        }
        model.model_fields_set.update(new.keys() - extra.keys())
        extra.clear()
        extra.update(new)
