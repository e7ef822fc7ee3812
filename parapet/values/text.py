"""The text in a tree, as the scanners and scorers need it."""

from __future__ import annotations

import base64
import contextlib
import json
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

from parapet.errors import Refusal, pass_on
from parapet.scanners import MAX_CHARS
from parapet.values import blocks, messages, objects, streams
from parapet.values.tree import CONTAINERS, Blank, Items, Node, Record, Spelt, Tree, Use, edited

MAX_LABELLED = 200
TEXT_TOO_LONG = f"the text is longer than {MAX_CHARS:,} characters"
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
SPELLINGS: dict[type, Callable[[Any], Any]] = {
    str: str,
    int: str,
    float: objects.spelling,
    Spelt: str.__str__,
}
"""How each leaf of a tree reads, if it is a text or a number."""

Steps = tuple[Any, ...]
"""The keys and positions that lead to a text."""

# What a value is inside of.
PLAIN, MESSAGE, MEDIA = range(3)

_LONGEST_NAME = 64  # A longer key is text in its own right, and counts as such.
_LONG_LIST = 16  # From so many items on, a list is read column by column.
_HEAD = 512  # Of what passes for a file. A token that stands in a file's place shows within it.
_WITH_ASIDES = 32 * MAX_CHARS  # With files and ids, which count as no words.
_SMALL = 8_000  # Characters. The text that is slowest to scan takes about 5 ms at this length.
_SMALL_WITH_FILES = 32 * _SMALL
_MAY_HOLD_A_FILE = (";base64,", *(f'"{name}": "' for name in messages.MEDIA_BYTES))
_NAMING, _NAMED = ("name", "Name", "key", "Key"), ("value", "Value")
_ROLES = frozenset({"system", "developer", "user", "assistant", "tool"})
_NEVER_PROSE = blocks.spellings("parsed parsed_output tool_use toolResult function_call reasoning_content")
_RUNS_ON = messages.RUNNING | {"data", "message"}
dump_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def label_of(text: str, steps: Steps, scope: int) -> str:
    """The field name to scan a short value under: `password` says much of `hunter2`."""
    if len(text) <= MAX_LABELLED and (scope == PLAIN or steps[-1] not in messages.KNOWN):
        for step in reversed(steps):
            if isinstance(step, str) and not step.isdecimal():  # JSON spells a row's number as a string.
                return str.__str__(step) if len(step) <= MAX_LABELLED else ""
    return ""


def placed(node: Node, steps: Steps, scope: int) -> list[tuple[Any, Steps, int]]:
    """What a node's serializers write, each where it stands. A printed object is no field's value."""
    return [(tree, steps, scope) if isinstance(tree, dict) else (tree, (), PLAIN) for tree in node.written]


def _true_names(fields: dict[Any, Any], scope: int) -> dict[str, str]:
    """In `{"name": "DB_PASSWORD", "value": …}`, the value's real name is the other field."""
    if scope == MESSAGE:
        return {"data": "encrypted_content"} if fields.get("type") == "redacted_thinking" else {}
    names = [name for key in _NAMING if isinstance(name := fields.get(key), str)]
    return dict.fromkeys(_NAMED, names[0]) if names and scope == PLAIN else {}


def _grouped(nodes: Sequence[Any], key: Callable[[Any], Any]) -> Mapping[Any, Sequence[Any]]:
    if len(keys := set(map(key, nodes))) == 1:
        return {keys.pop(): nodes}
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return groups


class Walk:
    """Shows each text of a tree to a visitor, and copies only what the visitor changes."""

    is_message = staticmethod(messages.is_message)
    media = False

    def text(self, text: str, steps: Steps, scope: int) -> str:
        return text

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        """Visit the spelling of a number, date or the like."""
        return self.text(text, steps, scope)

    def key(self, name: str) -> str:
        return name

    def aside(self, text: str) -> str:
        """Visit a text that adds nothing to the payload's words, and that only a scanner needs."""
        return text

    def written(self, node: Node, steps: Steps, scope: int) -> bool:
        """Visit what an object's own serializers write. Returns whether that would have to change."""
        return False

    def enter(self, fields: dict[Any, Any], steps: Steps, scope: int) -> Steps:
        """The steps by which a record's fields are reached."""
        return steps

    def skim(self, fields: dict[Any, Any], scope: int) -> Iterable[tuple[Any, Any]]:
        """The fields of a record that are left to visit. Settling the simple ones here is quicker."""
        return fields.items()

    def sift(self, items: list[Any], steps: Steps) -> Iterable[tuple[int, Any]]:
        """The same, for the items of a list."""
        return enumerate(items)

    def mend(self, before: list[Any], after: list[Any]) -> list[Any]:
        """The items of a list, after some of them have changed."""
        return after

    def over(self, node: Any, steps: Steps = (), scope: int = PLAIN) -> Any:
        if type(node) is str:
            return self._string(node, steps, scope)
        if type(node) is dict:
            return self._record(node, steps, scope)
        if isinstance(node, dict):
            changed = self._record(node, steps, scope)
        elif isinstance(node, list):
            changed = self._items(node, steps, scope)
        elif isinstance(node, Spelt) or type(node) in (int, float):
            text = str.__str__(node) if isinstance(node, Spelt) else objects.spelling(node) or ""
            return node if (changed := self.scalar(text, steps, scope)) == text else changed
        elif isinstance(node, str):
            return self._string(node, steps, scope)
        elif isinstance(node, objects.BYTES):
            is_signature = scope == MESSAGE and steps[-1] in messages.SEALED
            return node if is_signature else self._bytes(node, steps, scope, is_text=scope != MEDIA)
        else:
            return node
        if isinstance(node, Node) and node.written and self.written(node, steps, scope):
            return edited(changed, changed)
        return changed

    def _string(self, text: str, steps: Steps, scope: int) -> str:
        is_signature = scope != PLAIN and len(text) >= messages.MIN_OPAQUE and steps[-1] in messages.OPAQUE
        if is_signature and messages.is_base64(text):
            return text
        if ";base64," not in text or len(parts := messages.DATA_URI.split(text)) == 1:
            changed = self.text(text if type(text) is str else str.__str__(text), steps, scope)
            return text if changed == text else changed
        parts[::2] = [part and self.text(part, steps, scope) for part in parts[::2]]
        for at in range(1, len(parts), 2):
            head, _, data = parts[at].partition(",")
            parts[at] = f"{head},{self.file(data, is_text=messages.is_text_type(head))}"
        return text if (changed := "".join(parts)) == text else changed

    def _bytes(self, data: Any, steps: Steps, scope: int, *, is_text: bool) -> Any:
        if not is_text or "\0" in (text := str(data, "utf-8", "surrogateescape")):
            self.media = True
            return data
        return data if (changed := self._string(text, steps, scope)) is text else streams.as_bytes(changed)

    def _text_file(self, data: Any, steps: Steps = ()) -> Any:
        """Bytes that are declared to be text are read even if they hold a NUL, as UTF-16 does."""
        if b"\0" not in (whole := bytes(data)):
            return self._bytes(data, steps, PLAIN, is_text=True)
        self.media = True
        codec = next((codec for codec in _WIDE if whole.startswith("\ufeff".encode(codec))), "utf-8")
        text = str(whole, codec, "replace").replace("\0", "")
        return (
            data
            if (changed := self._string(text, steps, PLAIN)) is text
            else changed.encode(codec, "replace")
        )

    def file(self, data: Any, *, is_text: bool) -> Any:
        """The bytes of a file, or what looks like their base64 and may be text all the same."""
        self.media = True
        if not isinstance(data, str):
            return self._text_file(data) if is_text else data
        read = messages.decoded(data) if is_text else None
        if read and (changed := self._text_file(read)) is not read:
            return base64.b64encode(changed).decode()
        head = str.__str__(data) if is_text else data[:_HEAD]
        return data if self.aside(head) == head else self.aside(str.__str__(data))

    def _items(self, items: list[Any], steps: Steps, scope: int) -> Any:
        after = None
        for position, item in self.sift(items, steps):
            if (changed := self.over(item, (*steps, position), scope)) is not item:
                after = after or list(items)
                after[position] = changed
        return items if after is None else edited(items, self.mend(items, after))

    def _record(self, fields: dict[Any, Any], steps: Steps, scope: int) -> Any:
        is_own = scope == MESSAGE and messages.is_own_data(fields, steps)
        if is_own or (scope == MEDIA and steps[-1] not in messages.MEDIA_CARRIERS):
            scope = PLAIN
        if messages.is_media(fields):
            scope, self.media = MEDIA, True
        elif scope == PLAIN and self.is_message(fields):
            scope = MESSAGE
        steps = self.enter(fields, steps, scope)
        named = (
            _true_names(fields, scope) if "value" in fields or "Value" in fields or "data" in fields else {}
        )
        changes = {}
        for name, field in fields.items() if named or scope == MEDIA else self.skim(fields, scope):
            new_name = self.key(name) if type(name) is str else self._odd_key(name, steps)
            if scope == MEDIA and name in messages.FILE_BYTES and messages.is_encoded(field):
                new_field = self.file(field, is_text=messages.is_text_file(fields))
            elif type(field) is str:
                new_field = self._string(field, (*steps, named.get(name, name)), scope)
            elif name == "content" and isinstance(field, bytes) and messages.is_text_file(fields):
                new_field = self._text_file(field, (*steps, name))  # An MCP resource, within its server.
            else:
                new_field = None if field is None else self.over(field, (*steps, name), scope)
            if new_field is not field or (new_name is not name and new_name != name):
                changes[name] = new_name, new_field
        if not changes:
            return fields
        return edited(fields, objects.distinct(changes.get(pair[0], pair) for pair in fields.items()))

    def _odd_key(self, name: Any, steps: Steps) -> Any:
        if not isinstance(name, str) or isinstance(name, Spelt):
            return self.over(name, steps)
        return name if (changed := self.key(text := str.__str__(name))) == text else changed


class Text(Walk):
    """Collects every string, number and key. The same text is kept once, and counted each time."""

    def __init__(self, tree: Tree, max_chars: int = MAX_CHARS) -> None:
        self.tree, self._max_chars = tree, max_chars
        self.chars = self._aside = 0
        self.pieces: dict[str, None] = {}
        self.labelled: dict[tuple[str, str], None] = {}
        self.prose: str | None = None
        """What a person would read, if the payload is a string or a model's reply."""

    def text(self, text: str, steps: Steps, scope: int) -> str:
        self._count(len(text))
        return self.note(text, steps, scope)

    def note(self, text: str, steps: Steps, scope: int) -> str:
        """Have `text` scanned, without counting it."""
        if label := label_of(text, steps, scope):
            self.labelled[label, text] = None
        else:
            self.pieces[text] = None
        return text

    def aside(self, text: str, steps: Steps = (), scope: int = PLAIN) -> str:
        self._aside += len(text)
        if self._aside > (self._max_chars if self._max_chars < MAX_CHARS else _WITH_ASIDES):
            raise Refusal(TEXT_TOO_LONG)
        return self.note(text, steps, scope)

    def written(self, node: Node, steps: Steps, scope: int) -> bool:
        chars = self.chars
        for written in placed(node, steps, scope):
            self.chars = 0  # It says the same again, for the most part.
            self.over(*written)
        self.chars = chars
        return False

    def key(self, name: str) -> str:
        self.pieces[name] = None
        if len(name) > _LONGEST_NAME:
            self._count(len(name))
        return name

    def sift(self, items: list[Any], steps: Steps) -> Iterable[tuple[int, Any]]:
        pieces = self.pieces
        for position, item in enumerate(items):
            if type(item) is dict and len(item) == 2:  # A long conversation is made of these.
                tag, field, tags = (
                    ("role", "content", _ROLES) if "role" in item else ("type", "text", ("text",))
                )
                kind, text = item.get(tag), item.get(field)
                if type(kind) is str and type(text) is str and kind in tags and ";base64," not in text:
                    self.chars += len(kind) + len(text)
                    pieces[tag] = pieces[kind] = pieces[field] = pieces[text] = None
                    continue
            yield position, item
        self._count(0)

    def skim(self, fields: dict[Any, Any], scope: int) -> Iterable[tuple[Any, Any]]:
        rest, pieces, chars = [], self.pieces, 0
        simple = messages.SIMPLE if scope == MESSAGE else ()
        for name, field in fields.items():
            if type(field) is str and name in simple and ";base64," not in field:
                pieces[name] = pieces[field] = None
                chars += len(field)
            elif type(name) is not str or not 0 < len(name) <= _LONGEST_NAME:
                rest.append((name, field))
            elif field is None or type(field) is bool or (type(field) in CONTAINERS and not field):
                pieces[name] = None
            elif scope == PLAIN and (spell := SPELLINGS.get(type(field))) and not name.isdecimal():
                if len(text := spell(field)) <= MAX_LABELLED and ";base64," not in text:
                    pieces[name] = self.labelled[name, text] = None
                    chars += len(text)
                else:
                    rest.append((name, field))
            else:
                rest.append((name, field))
        self.chars += chars
        if self.chars > self._max_chars:
            self._count(0)
        return rest

    def _items(self, items: list[Any], steps: Steps, scope: int) -> Any:
        # Messages are read in order, so that the texts of a history begin with those of its last turn.
        if len(items) < _LONG_LIST or scope != PLAIN or not self._is_data(items[0]):
            return super()._items(items, steps, scope)
        self._column(items, (*steps, 0))
        return items

    def _is_data(self, node: Any) -> bool:
        return not (isinstance(node, dict) and (messages.is_media(node) or self.is_message(node)))

    def _column(self, nodes: Sequence[Any], steps: Steps) -> None:
        """Read nodes that stand at `steps`, but for their positions, just as `over` would read each."""
        for kind, alike in _grouped(nodes, type).items():
            if len(alike) < _LONG_LIST or (kind in (Record, Items) and any(each.written for each in alike)):
                left = alike
            elif kind in SPELLINGS:
                left = self._cells(alike if kind is str else list(map(SPELLINGS[kind], alike)), alike, steps)
            elif kind in (dict, Record):
                left = self._rows(alike, steps)
            elif kind in (list, Items):
                self._column(list(chain.from_iterable(alike)), (*steps, 0))
                continue
            else:
                left = () if kind in (bool, type(None)) else alike
            for node in left:
                self.over(node, steps)

    def _cells(self, texts: Sequence[str], nodes: Sequence[Any], steps: Steps) -> Sequence[Any]:
        """Returns the nodes that are left to read."""
        distinct = dict.fromkeys(texts)
        if any(map(operator.contains, distinct, repeat(";base64,"))):
            return nodes
        self._count(sum(map(len, texts)))
        if not (label := label_of("", steps, PLAIN)):
            self.pieces |= distinct
        elif max(map(len, distinct)) <= MAX_LABELLED:
            self.labelled.update(zip(zip(repeat(label), distinct), repeat(None)))
        else:
            for text in distinct:
                self.note(text, steps, PLAIN)
        return ()

    def _rows(self, rows: Sequence[Any], steps: Steps) -> Sequence[Any]:
        """Returns the rows that are left to read."""
        if set(map(type, chain.from_iterable(rows))) != {str}:
            return rows
        left: list[Any] = []
        for names, alike in _grouped(rows, tuple).items():
            is_table = len(alike) >= _LONG_LIST and max(map(len, names), default=0) <= _LONGEST_NAME
            is_renamed = not ({*names}.isdisjoint(_NAMING) or {*names}.isdisjoint(_NAMED))
            if is_table and not is_renamed and all(map(self._is_data, alike)):
                self.pieces |= dict.fromkeys(names)
                for name in names:
                    self._column(list(map(operator.itemgetter(name), alike)), (*steps, name))
            else:
                left += alike
        return left

    def _count(self, chars: int) -> None:
        self.chars += chars
        if self.chars > self._max_chars:
            raise Refusal(TEXT_TOO_LONG)

    def with_labels(self) -> list[str]:
        return [*self.pieces, *self.under_labels()]

    def under_labels(self) -> list[str]:
        return [f"{label}: {text}" for label, text in self.labelled]

    def bare(self) -> list[str]:
        return [*self.pieces, *[text for _, text in self.labelled]]


class Channels(Walk):
    """Finds the texts that run on across the items of a stream, such as each choice's content.

    With `join_all`, any field of the application's own records may run on; else only the usual ones.
    """

    is_message = staticmethod(messages.is_reply)

    def __init__(self, reader: Walk, *, join_all: bool) -> None:
        """What does not run on goes to `reader`."""
        self._reader, self._join_all = reader, join_all

    def running(self, text: str, channel: Steps, scope: int) -> str:
        """Visit one item's share of a running text."""
        return text

    def whole(self, text: str, steps: Steps, scope: int) -> str:
        """Visit a text that stands alone."""
        return text

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        return self.whole(text, steps, scope)

    def key(self, name: str) -> str:
        return self._reader.key(name)

    def aside(self, text: str) -> str:
        return self._reader.aside(text)

    def written(self, node: Node, steps: Steps, scope: int) -> bool:
        return self._reader.written(node, steps, scope)

    def file(self, data: Any, *, is_text: bool) -> Any:
        return self._reader.file(data, is_text=is_text)

    def text(self, text: str, steps: Steps, scope: int) -> str:
        if messages.stands_alone(steps):
            return self.whole(text, steps, scope)
        if not steps or (scope == PLAIN and self._join_all and steps[-1] not in messages.STRUCTURE):
            return self.running(text, steps, scope)
        runs_on = steps[-1] in _RUNS_ON or steps[-2:] == ("toolUse", "input")
        if runs_on and "snapshot" not in steps and "logprobs" not in steps:
            return self.running(text, steps, scope)
        return self.whole(text, steps, scope)

    def enter(self, fields: dict[Any, Any], steps: Steps, scope: int) -> Steps:
        return steps if scope == PLAIN else messages.channel_of(fields, steps)


class Joined(Channels):
    """Reads a stream, or one response, into `text`, with each running text put together."""

    def __init__(self, items: Iterable[Any], text: Text, *, join_all: bool) -> None:
        super().__init__(text, join_all=join_all)
        self._text = text
        self._snapshots: set[str] = set()
        self.shares: dict[Steps, list[str]] = defaultdict(list)
        self.in_messages: set[Steps] = set()
        for item in items:
            self.over(item)
        self.texts = {channel: as_one_text(shares) for channel, shares in self.shares.items()}
        for channel, joined in self.texts.items():
            text.text(joined, (), PLAIN)
            if channel not in self.in_messages:  # These may be rows, which joining would run together.
                for share in self.shares[channel]:
                    text.note(share, channel, PLAIN)
        for snapshot in self._snapshots:  # Each repeats all before it, which the running text covers.
            if not any(joined.startswith(snapshot) for joined in self.texts.values()):
                text.pieces[snapshot] = None
        text.media |= self.media

    def running(self, text: str, channel: Steps, scope: int) -> str:
        self.shares[channel].append(text)
        if scope != PLAIN:
            self.in_messages.add(channel)
        return text

    def skim(self, fields: dict[Any, Any], scope: int) -> Iterable[tuple[Any, Any]]:
        rest, pieces = [], self._text.pieces
        for name, field in fields.items():
            if field is None and type(name) is str and len(name) <= _LONGEST_NAME:
                pieces[name] = None  # Most fields of an SDK's chunk are empty.
            else:
                rest.append((name, field))
        return rest

    def whole(self, text: str, steps: Steps, scope: int) -> str:
        if scope == PLAIN:
            return self._text.text(text, steps, scope)
        if "snapshot" not in steps:
            return self._text.aside(text, steps, scope)
        self._snapshots.add(text)
        return text

    def prose(self) -> str:
        """What a person would read. Closing events repeat it, so equal texts count once."""
        return "\n".join(
            dict.fromkeys(text for channel, text in self.texts.items() if text and self._is_prose(channel))
        )

    def _is_prose(self, channel: Steps) -> bool:
        if channel not in self.in_messages:
            return _NEVER_PROSE.isdisjoint(channel)
        return channel[-1] in messages.PROSE and not any(messages.ASIDE.search(str(step)) for step in channel)


def as_one_text(shares: list[str]) -> str:
    text = "".join(shares)
    try:  # A stream of bytes can break in the middle of a character.
        return (
            text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="surrogateescape")
        )
    except UnicodeError:
        return text


def read_text(
    payload: Any,
    use: Use = Use.NONE,
    *,
    is_output: bool = False,
    is_answer: bool = False,
    is_small: bool = False,
) -> Text:
    """With `is_small`, give up on what is too slow for an event loop, having used nothing up."""
    text = Text(Tree(payload, max_parts=300), _SMALL) if is_small else Text(Tree(payload, use))
    if is_small and text.tree.chars > _SMALL_WITH_FILES:
        raise Refusal("a file may be slow to pass over")
    root = text.tree.root
    if is_output and is_held(root):
        joined = Joined(root, text, join_all=is_answer)
        if framed := streams.unframe(root):  # As they are too: a frame holds more than what it carries.
            text.chars = 0
            joined = Joined(Tree(streams.carried(framed)).root, text, join_all=is_answer)
        text.prose = joined.prose() if is_answer or (not framed and joined.shares.keys() == {()}) else None
    elif is_output and _is_reply(root):
        text.prose = Joined([root], text, join_all=False).prose()
    else:
        text.over(root)
        text.prose = payload if is_output and isinstance(payload, str) else None
    return text


def is_small(payload: Any) -> bool:
    try:
        read_text(payload, is_small=True)
    except Exception as error:  # noqa: BLE001 - reading it in full tells whether this was a fault
        pass_on(error)
        return False
    return True


def is_held(node: Any) -> bool:
    return isinstance(node, Items) and isinstance(node.origin, streams.Held)


def _is_reply(node: Any) -> bool:
    if not isinstance(node, list):
        return (
            isinstance(node, dict)
            and messages.is_reply(node)
            and node.get("role", "assistant") in ("assistant", "model")
        )
    # The content blocks of a reply.
    if node and all(isinstance(block, Record) and objects.is_from_sdk(block.origin) for block in node):
        return True
    # Dumped, they could be the application's own rows, but those hold no thinking.
    are_typed = all(isinstance(block, dict) and "type" in block for block in node)
    return are_typed and any(messages.is_thinking(block) and messages.is_reply(block) for block in node)


def source_text(tree: Tree) -> str:
    """What a result or a document says: a reply's prose, a string as it is, and anything else as JSON."""
    is_spoken = not tree.unreadable and (is_held(tree.root) or _is_reply(tree.root))
    if is_spoken and (prose := read_text(tree.root, is_output=True).prose) is not None:
        return prose
    if tree.chars > _WITH_ASIDES:
        raise Refusal(TEXT_TOO_LONG)
    return as_json(tree.root)


def as_json(node: Any) -> str:
    """A tree as JSON for a scorer, without the bytes of files. Raises if a part of it could not be read."""
    if type(node) in (dict, list):
        with contextlib.suppress(TypeError):  # Most results are JSON as they stand. Bytes are not.
            if not any(map((text := dump_json(node)).__contains__, _MAY_HOLD_A_FILE)):
                return text
    said = _said(node)
    return said if isinstance(said, str) else "" if said is None else dump_json(said)


def _said(node: Any) -> Any:
    if isinstance(node, Node):
        origin = node.origin
        if isinstance(node, Blank):
            if node.refusal:
                raise node.refusal
            return None
        if node.written and node.written[0] is not None and hasattr(origin, "__pydantic_serializer__"):
            return _said(node.written[0])
        if isinstance(origin, Decimal) and origin.is_finite() and Decimal(repr(float(origin))) == origin:
            return float(origin)
    if isinstance(node, str):
        return messages.DATA_URI.sub(lambda uri: _in_file(uri[0]), node) if ";base64," in node else node
    if isinstance(node, dict):
        said = {
            name if type(name) is str else str(name): field if type(field) is int else _said(field)
            for name, field in node.items()
        }
        if messages.is_media(node):
            for name in messages.MEDIA_BYTES.intersection(node):
                said[name] = _in_file(node[name]) if messages.is_text_file(node) else None
        return said
    if isinstance(node, list):
        return list(map(_said, node))
    if isinstance(node, objects.BYTES):
        return None if "\0" in (text := str(node, "utf-8", "replace")) else text
    return node


def _in_file(data: Any) -> str:
    """The words of a text file, given as bytes, base64 or a data URI."""
    if not isinstance(data, str):
        return _said(data) or ""
    head, _, encoded = data.rpartition(",")
    if head and not messages.is_text_type(head):
        return ""
    try:
        return (messages.decoded(encoded) or b"\xff").decode()
    except UnicodeError:
        return "" if head else data
