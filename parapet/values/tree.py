"""A payload as one plain tree: dicts, lists, strings, bytes and numbers. All that reads text reads this.

Plain data is its own tree. A node that stands for anything else knows its `origin`, so that an edited tree
can be rebuilt into objects again.
"""

from __future__ import annotations

import enum
import json
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from parapet.errors import Refusal, ignoring_faults
from parapet.values import objects, streams

MAX_DEPTH = 100
MAX_PARTS = 2_000_000
SCALARS = frozenset({str, int, float, bool, type(None)})
CONTAINERS = frozenset({dict, list})
TOO_MANY = f"the payload has more than {MAX_PARTS:,} parts"


class Node:
    origin: Any
    written: Sequence[Any] = ()
    """The trees of what the origin's own serializers write."""
    was: Any = None
    """If this is an edited copy, the node as it was read."""
    has_iterator = is_used_up = False


class Record(Node, dict[Any, Any]):
    pass


class Items(Node, list[Any]):
    pass


class Spelt(Node, str):
    """A date, id, enum or the like, as text."""


class _Key(Spelt):
    """A key that is no string. It equals no other, so it hides none that is spelt the same."""

    __hash__, __eq__, __ne__ = object.__hash__, object.__eq__, object.__ne__


class Blank(Node):
    """Something without words, or with `refusal`, something that cannot be read."""

    def __init__(self, origin: Any, refusal: Refusal | None = None) -> None:
        self.origin, self.refusal = origin, refusal

    def __bool__(self) -> bool:
        return False


_AS_IT_IS = (str, Node, *objects.BYTES)


class Use(enum.IntEnum):
    """Which iterators may be used up. Only a reader that passes `Tree.value` on can allow any."""

    NONE = 0
    VALIDATED = 1
    """A tool's arguments are the caller's, but for the wrapper that pydantic puts around an `Iterable`."""
    GENERATED = 2
    """A prompt is there to be used up. A cursor beside it is not."""
    ALL = 3


class Tree:
    def __init__(
        self, value: Any, use: Use = Use.NONE, *, max_parts: int = MAX_PARTS, only_data: bool = False
    ) -> None:
        """With `only_data`, what may be a client or a connection stays unread, and so does a `Kept` list."""
        self._use, self._left, self._only_data = use, max_parts, only_data
        self._is_small = max_parts < MAX_PARTS
        self._open: dict[int, Any] = {}
        self._loops = self._used_up = 0
        self.chars = len(value) if type(value) is str else 0
        """Roughly the length of its strings and bytes."""
        self.has_objects = self.has_plain_objects = False
        self.has_odd_text = False
        """Whether a leaf or a key is bytes, or of a subclass of `str`."""
        self.unreadable: Refusal | None = None
        """Set rather than raised, so that iterators which have been used up can still be handed back."""
        self.root = self._read(value, 0)
        self.value = rebuilt(self.root) if self._used_up else value
        """The payload, with a replay in the place of each iterator that was used up."""

    def _read(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise Refusal(f"the payload is nested more than {MAX_DEPTH} levels deep, or contains itself")
        if (kind := type(value)) is dict:
            return self._record(value, value, depth)
        if kind is list:
            return self._items(value, value, depth)
        if kind in SCALARS:
            return value
        if issubclass(kind, _AS_IT_IS):
            self.has_odd_text = True
            self.chars += 0 if isinstance(value, Node) else len(value)
            return value
        if kind in objects.OFTEN_SPELT:
            return _node(Spelt(objects.spelling(value)), value)
        if id(value) in self._open:  # Objects that refer to each other are each read once.
            self._loops, self.has_objects = self._loops + 1, True
            return Blank(value)
        loops = self._loops
        self._open[id(value)] = value
        node = self._object(value, depth)
        if loops == self._loops:
            del self._open[id(value)]
        return node

    def _record(self, origin: Any, fields: Mapping[Any, Any], depth: int) -> Any:
        self._left -= len(fields)
        if self._left < 0:
            raise Refusal(TOO_MANY)
        node: Any = None if type(origin) is dict else _node(Record(fields), origin)
        has_odd_key = False
        for name, field in fields.items():
            if type(field) is str:
                self.chars += len(field)
            elif type(field) in SCALARS or (type(field) in CONTAINERS and not field):
                pass
            elif (read := self._read(field, depth + 1)) is not field:
                node = node or _node(Record(fields), origin)
                _adopt(node, name, read)
            if type(name) is not str and type(name) not in SCALARS:
                if isinstance(name, str):
                    self.has_odd_text = True
                else:
                    has_odd_key = True
        if has_odd_key:
            node = node or _node(Record(fields), origin)
            pairs = [(self._key(name, depth), field) for name, field in node.items()]
            node.clear()
            node.update(pairs)
        return origin if node is None else node

    def _items(self, origin: Any, items: list[Any], depth: int) -> Any:
        self._left -= len(items)
        node: Any = None if type(origin) is list else _node(Items(items), origin)
        chars = 0
        for position, item in enumerate(items if self._left >= 0 else ()):
            if type(item) is str:
                chars += len(item)
                continue
            if type(item) is dict:  # Messages and rows are many, so they are spared a call.
                for name, field in item.items():
                    if type(name) is not str:
                        break
                    if type(field) is str:
                        chars += len(field)
                    elif type(field) not in SCALARS:
                        break
                else:
                    self._left -= len(item)
                    continue
            if type(item) not in SCALARS and (read := self._read(item, depth + 1)) is not item:
                node = node or _node(Items(items), origin)
                _adopt(node, position, read)
        if self._left < 0:
            raise Refusal(TOO_MANY)
        self.chars += chars
        return origin if node is None else node

    def _named(self, rows: list[Any], columns: Sequence[str], depth: int) -> list[Any]:
        """A cursor's bare rows as records, since a column's name says what its values are."""
        if not columns:
            return rows
        return [
            self._record(row, objects.by_column(columns, row), depth + 1)
            if type(row) in (tuple, list) and len(row) == len(columns)
            else row
            for row in rows
        ]

    def _key(self, name: Any, depth: int) -> Any:
        return (
            name if type(name) in SCALARS or isinstance(name, str) else self._spelt(_Key, name, name, depth)
        )

    def _spelt(self, kind: type[Spelt], origin: Any, value: Any, depth: int) -> Any:
        read = self._read(value, depth + 1)
        text = read if isinstance(read, str) else json.dumps(read, ensure_ascii=False, default=_as_text)
        return _node(kind(text), origin)

    def _expect(self, parts: int) -> None:
        """Refuse a range or an array before it is listed."""
        if parts > self._left:
            raise Refusal(TOO_MANY)

    def _object(self, value: Any, depth: int) -> Any:
        if issubclass(kind := type(value), objects.Kept):
            items = [] if self._only_data else value
            return self._items(value, self._named(items, getattr(value, "columns", ()), depth), depth)
        if issubclass(kind, enum.Enum):
            return self._spelt(Spelt, value, value.value, depth)
        if kind is tuple:
            return self._items(value, list(value), depth)
        if (fields := objects.said_fields(value)) is not None:
            return self._serialized(self._record(value, fields, depth), depth)
        if isinstance(value, objects.COLLECTIONS):
            self._expect(len(value))
            return self._items(value, list(value), depth)
        if (text := objects.spelling(value)) is not None:
            return _node(Spelt(text), value)
        if objects.is_wordless(value) or streams.is_idle_cursor(value):
            return Blank(value)
        if streams.is_stream(value):
            return self._stream(value, depth)
        if objects.is_array(value):
            self._expect(value.size)
            if not isinstance(contents := objects.array_contents(value), dict | list):
                return self._spelt(Spelt, value, contents, depth)
            read: Any = self._record if isinstance(contents, dict) else self._items
            return self._serialized(read(value, contents, depth), depth)
        if not self._only_data and (fields := objects.plain_fields(value)) is not None:
            self.has_plain_objects = True
            use, self._use = self._use, Use.NONE  # Its iterators are its own.
            node = self._record(value, fields, depth)
            self._use = use
            return self._serialized(node, depth)
        self.unreadable = Refusal(f"a value of type {type(value).__name__} cannot be read as text")
        return Blank(value, self.unreadable)

    def _serialized(self, node: Record | Items, depth: int) -> Any:
        kind: type = type(node.origin)
        self.has_objects |= not issubclass(kind, dict)
        if not (serializers := objects.serializers(kind)):
            return node
        if self._is_small:
            raise Refusal("a serializer may be slow")
        node.written = written = []
        use, self._use, used_up = self._use, Use.ALL, self._used_up
        for serialize in serializers:
            spare, output = rebuilt(node, is_spare=True), None
            with ignoring_faults():  # What cannot be written this way does not go out this way.
                output = serialize(spare)
            written.append(self._read(output, depth + 1))
        self._use, self._used_up = use, used_up
        return node

    def _stream(self, stream: Iterator[Any], depth: int) -> Any:
        if (items := streams.peek(stream)) is None:
            is_validated = type(stream).__name__ == "ValidatorIterator"
            if self._use < (
                Use.VALIDATED if is_validated else Use.ALL if streams.is_cursor(stream) else Use.GENERATED
            ):
                refusal = Refusal(
                    "reading an iterator would use it up: pass a list, or leave it out of scan="
                )
                if self._only_data:
                    return Blank(stream, refusal)
                raise refusal
        if (held := streams.drain(items or stream)).refusal:
            raise held.refusal
        node = self._items(
            stream, self._named(held, held.columns or streams.column_names(stream), depth), depth
        )
        node.has_iterator = True
        if items is None:
            node.is_used_up, self._used_up = True, self._used_up + 1
        return node


def _node(node: Any, origin: Any) -> Any:
    node.origin = origin
    return node


def _adopt(node: Any, place: Any, member: Node) -> None:
    node[place] = member
    if member.has_iterator:
        node.has_iterator, node.is_used_up = True, node.is_used_up or member.is_used_up


def _as_text(leaf: Any) -> str | None:
    return None if isinstance(leaf, Blank) else str(leaf, "utf-8", "replace")


def edited(node: Any, contents: Any) -> Any:
    """A copy of a dict or list of the tree, with other contents."""
    if not isinstance(node, Node):
        return contents
    copy: Any = Record(contents) if isinstance(node, Record) else Items(contents)
    vars(copy).update(vars(node), was=node if node.was is None else node.was)
    return copy


def mapped(node: Any, change: Callable[[Any], Any]) -> Any:
    """The tree with each dict and list passed through `change`, innermost first."""
    if not isinstance(node, dict | list):
        return node
    before = list(node.values()) if isinstance(node, dict) else node
    after = [mapped(member, change) for member in before]
    if any(map(operator.is_not, before, after)):
        node = edited(node, dict(zip(node, after, strict=True)) if isinstance(node, dict) else after)
    return change(node)


def rebuilt(node: Any, *, is_spare: bool = False) -> Any:
    """The objects that a tree stands for: the originals, and copies of those that were edited.

    A spare has iterators of its own, so it can be used up.
    """
    if not isinstance(node, Node):
        return node
    if node.was is None and not (node.has_iterator if is_spare else node.is_used_up):
        return node.origin
    if isinstance(node, Items):
        items = [rebuilt(item, is_spare=is_spare) for item in node]
        is_stream = streams.is_stream(node.origin)
        return streams.replay(items, node.origin) if is_stream else objects.with_items(node.origin, items)
    record: Any = node
    was = record if node.was is None else node.was
    fields = {rebuilt(name): rebuilt(field, is_spare=is_spare) for name, field in record.items()}
    changes = {
        rebuilt(name): fields[rebuilt(name)]
        for name, field in record.items()
        if name not in was or was[name] is not field or getattr(field, "has_iterator", False)
    }
    return objects.with_fields(node.origin, fields, changes, was.keys() - record.keys())
