"""Masks: writing `[email:3f9a1c0b]` in the place of a finding, and putting its value back."""

from __future__ import annotations

import bisect
import functools
import json
import re
from collections.abc import Callable, Collection, Container, Iterable
from typing import Any

from parapet.errors import Refusal
from parapet.locks import ForkSafeLock
from parapet.scanners import MAX_CHARS, Scanners
from parapet.scanners.redaction import MASK, MASK_DIGITS
from parapet.values import messages, streams
from parapet.values.alter import Alter, Redact
from parapet.values.text import MESSAGE, PLAIN, Steps, Text
from parapet.values.tree import Tree, rebuilt

_VOCABULARY = messages.KNOWN | {"messages", "system", "user", "assistant", "tool", "tool_calls", "function"}
"""What most prompts hold beside their words."""
_SHORTEST_REPEAT = 5
_WORD = re.compile(r"\w+")
_FEW_VALUES = 32
_MANY_VALUES = 400  # To search a text for this many takes as long as to slice it at every character.
_MARKUP = "_*~`'\""
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
# A URL runs from its first sign to the next white space, or to the end of the markup that holds it.
_URL = re.compile(
    r"(?:\]\(\s*+<[^>]*+|(?:\]|\burl)\([^)]*+|<\s*+\w*+:?//[^>]*+"
    r"""|\b(?:src|srcset|href|action|formaction|poster|background)\s*+=\s*+(?:"[^"]*+|'[^']*+)?"""
    r"""|"(?:\w++:)?//[^"]*+"""
    r"|:[/\\]{2}|//|\bwww\.|\b(?:mailto|tel|sms|https?):(?!\s)|\w\.(?-i:[a-z]{2,24})(?::\d++)?[/?#]"
    r"|[?&][\w.-]++=|&#?\w++;)\S*+",
    re.IGNORECASE,
)
_REST_OF_A_HOST = re.compile(r"(?:[\w@-]|\.(?=[\w-])){0,253}?\.[a-z]{2}")
_STARTS_AS_URL = re.compile(r"\s*+(?:[a-zA-Z][\w+.-]*+:)?//")
_ASIDE = re.compile(r"arguments|partial_json|reasoning|thinking|instructions|logprobs|tool|_call|Call")
_CALLS = re.compile(r"\w*tool_use|(invalid_)?tool_call(s|_chunks)?|function_call|functionCall|toolUse")

ValueOf = Callable[[str, str], str | None]
"""The value to put in the place of a mask, given the mask and its kind."""


class Masks:
    """The values behind one principal's masks, as far as a block has met them. They stay in memory."""

    def __init__(self) -> None:
        self._values: dict[str, str | None] = {}
        """None where two values have met under one mask."""
        self._repeated: dict[str, str] = {}
        """The mask of each value that is unlike ordinary words and numbers."""
        self._chars = 0
        self.unread: list[Any] = []
        """Earlier messages, to learn from if a mask turns up that is not known."""
        self.lock = ForkSafeLock()

    def __bool__(self) -> bool:
        return bool(self._values or self.unread)

    def learn(self, kind: str, value: str, digest: str) -> str:
        """What to write for `value`: its mask, or that of a known value to which it only adds markup."""
        mask = f"[{kind}:{digest[:MASK_DIGITS]}]"
        if mask not in self._values:
            if marked_up := self._marked_up(value):
                return marked_up
            self._chars += len(value) + len(mask)
            if self._chars > MAX_CHARS:
                raise Refusal(f"the block's masked values are longer than {MAX_CHARS:,} characters")
        if self._values.setdefault(mask, value) != value:
            self._values[mask] = None  # About one pair in four billion shares a mask. Neither is revealed.
        if len(value) >= _SHORTEST_REPEAT and not value.isalpha():
            for spelling in (value, json.dumps(value, ensure_ascii=False)[1:-1]):  # As a reveal writes it.
                self._repeated.setdefault(spelling, mask)
        return mask

    def _marked_up(self, value: str) -> str | None:
        if value.strip(_MARKUP) == value:
            return None
        masked = self.masked(value)
        return masked if MASK.fullmatch(masked.strip(_MARKUP)) else None

    def value(self, mask: str) -> str | None:
        return self._values.get(mask)

    def knows_all(self, text: str) -> bool:
        return all(mask[0] in self._values for mask in MASK.finditer(text))

    def plain(self, text: str) -> str:
        """`text` with every known mask undone, whatever the policies say: only a check may read it."""
        return _unmasked(text, lambda mask, _: self.value(mask), in_urls=True) if self._values else text

    def masked(self, text: str) -> str:
        """`text` with the known values masked again."""
        return mask(text) if (mask := self.masker([text])) else text

    def masker(self, texts: Iterable[str]) -> Callable[[str], str] | None:
        """What masks the known values in `texts`, whatever adjoins them. None if there are none."""
        if not (masks := self._repeated.copy()):
            return None
        text, values = "\n".join(texts), list(masks)
        if len(values) > _FEW_VALUES:  # One pass over the text, in place of one for each.
            words = set(_WORD.findall(text))
            values = [value for value in values if words.issuperset(_WORD.findall(value)[1:-1])]
            values = _begun_in(text, values)
        if not (present := sorted((value for value in values if value in text), key=len, reverse=True)):
            return None
        # A mask is matched too, so that no value is found within one.
        known = "|".join(map(re.escape, present))
        pattern = re.compile(rf"\[[\w-]+:[0-9a-f]{{{MASK_DIGITS}}}\]|{known}")
        return lambda text: pattern.sub(lambda found: masks.get(found[0], found[0]), text)


def _begun_in(text: str, values: list[str]) -> list[str]:
    """`values`, less many that `text` lacks even the start of. Searching for each would be quadratic."""
    by_size: dict[int, list[str]] = {}
    for value in values:
        by_size.setdefault(min(1 << (len(value).bit_length() - 1), 32), []).append(value)
    for size, alike in by_size.items():
        if len(alike) > _MANY_VALUES:
            slices = (text[at : at + size] for at in range(len(text)))
            starts = {value[:size] for value in alike}.intersection(slices)
            alike[:] = [value for value in alike if value[:size] in starts]
    return [value for alike in by_size.values() for value in alike]


class Mask(Redact):
    """A redaction that `masks` can undo. `digest` is a keyed hash, in hexadecimal."""

    def __init__(
        self,
        scanners: Scanners,
        text: Text | None,
        kinds: frozenset[str] | None,
        masks: Masks,
        digest: Callable[[str], str],
        *,
        recurs: bool = True,
    ) -> None:
        super().__init__(
            scanners, text, kinds, lambda kind, value: masks.learn(kind, value, digest(value)), recurs=recurs
        )
        self._masks = masks
        self._written: set[str] = set()
        self._is_editing = False
        self._changing: set[str] | None = None
        """All the texts of a prompt that change, if they are known before the walk."""

    def change(self, text: str, label: str) -> str:
        self._written.add(changed := super().change(text, label))
        return changed

    def breaks_json(self, text: str, changed: str) -> bool:
        """A value in JSON text is what its escapes spell."""
        return changed.count("\\") < text.count("\\") or super().breaks_json(text, changed)

    def sift(self, items: list[Any], steps: Steps) -> Iterable[tuple[int, Any]]:
        if (changing := self._changing) is None:
            return super().sift(items, steps)
        return [(position, item) for position, item in enumerate(items) if _may_hold(item, changing)]

    def edit(self, root: Any, is_answer: bool) -> Any:
        if self._is_editing:  # JSON within a string, whose texts the prompt's do not list.
            changing, self._changing = self._changing, None
            changed = super().edit(root, is_answer)
            self._changing = changing
            return changed
        history, self._is_editing = self._history, True
        if history and root is history.tree.root and not history.media:  # Most of a history stays as it is.
            self._clean |= _clean_vocabulary(self._scanners, self._kinds)
            # In order, so that a value is known before a reply that repeats it is read.
            pieces = [text for text in history.pieces if text not in self._clean]
            self._changing = {text for text in pieces if self.change(text, "") != text}
            self._changing.update(
                text for label, text in history.labelled if self.change(text, label) != text
            )
        changed = super().edit(root, is_answer)
        self._changing, self._is_editing = None, False
        # A scanner may know a value by the words around it, which a model's sentence need not repeat.
        if masker := self._masks.masker([*self._clean, *self._written]):
            return Alter(masker, is_request=self._history is not None).edit(changed, is_answer)
        return changed


class Reveal(Alter):
    """Puts values in the place of their masks in an answer, but for a model's tool calls and thinking."""

    def __init__(self, value_of: ValueOf) -> None:
        super().__init__(lambda text: _unmasked(text, value_of))

    def of(self, tree: Tree, *, is_answer: bool = False) -> Any:
        """What cannot be read keeps its masks."""
        changed = self.edit(tree.root, is_answer)
        return tree.value if changed is tree.root else rebuilt(changed)

    def enter(self, fields: dict[Any, Any], steps: Steps, scope: int) -> Steps:
        super().enter(fields, steps, scope)
        kind = "thinking" if messages.is_thinking(fields) else fields.get("type")
        return (*steps, kind) if scope == MESSAGE and isinstance(kind, str) else steps

    def skips(self, steps: Steps, scope: int) -> bool:
        """A tool's own gate decides what it is shown, and a provider has signed the thinking."""
        names = [step for step in steps if isinstance(step, str)]
        return super().skips(steps, scope) or any(
            map(_CALLS.fullmatch if scope == PLAIN else _ASIDE.search, names)
        )

    def joined(self, text: str, channel: Steps, scope: int) -> str:
        return self.text(text, channel, scope)


class RevealArgument(Reveal):
    """The same in a tool's argument, where a text that is nothing but a mask must be revealed."""

    def __init__(self, value_of: ValueOf, kinds: Container[str]) -> None:
        Alter.__init__(self, lambda text: _unmasked(text, value_of, check=self._check))
        self._kinds = kinds
        self.left: set[str] = set()
        """The masks that stayed, and stand in the place of a whole value."""

    def skips(self, steps: Steps, scope: int) -> bool:
        return False

    def key(self, name: str) -> str:
        return self.change(name, "")

    def edit(self, root: Any, is_answer: bool) -> Any:
        return self.over(root)

    def mend(self, before: list[Any], after: list[Any]) -> list[Any]:
        return after

    def _check(self, masks: Collection[re.Match[str]]) -> None:
        self.left.update(mask[0] for mask in masks if mask[1] in self._kinds)


@functools.lru_cache(4)
def _clean_vocabulary(scanners: Scanners, kinds: frozenset[str] | None) -> frozenset[str]:
    return frozenset(word for word in _VOCABULARY if scanners.redact(word, kinds=kinds) == word)


def ends_in_url(text: str) -> bool:
    """Whether a mask that follows `text` could be inside a URL that `text` has opened."""
    return any(url.end() == len(text) for url in _URL.finditer(text))


def _may_hold(node: Any, texts: set[str]) -> bool:
    """False only for plain data that has none of `texts`."""
    if (kind := type(node)) is dict:
        for name, field in node.items():
            if type(name) is not str or name in texts:
                return True
            if (field in texts or ";base64," in field) if type(field) is str else _may_hold(field, texts):
                return True
        return False
    if kind is list:
        return any(_may_hold(item, texts) for item in node)
    return not (node is None or kind is bool or (kind is int and str(node) not in texts))


def _unmasked(
    text: str,
    value_of: ValueOf,
    *,
    in_urls: bool = False,
    check: Callable[[Collection[re.Match[str]]], None] | None = None,
) -> str:
    """`check` is shown the masks of each text that is left with nothing else."""
    if "[" not in text or not MASK.search(text):
        return text
    if streams.parsed(text) is not None:  # Each string apart, so that no value can break out of its own.

        def string(literal: re.Match[str]) -> str:
            before = json.loads(literal[0]) if "[" in literal[0] else ""
            after = _unmasked(before, value_of, in_urls=in_urls, check=check)
            return literal[0] if after == before else json.dumps(after, ensure_ascii=False)

        return _JSON_STRING.sub(string, text)
    if check and _STARTS_AS_URL.match(text):  # An HTTP client takes white space for a part of it.
        return text
    edges = [] if in_urls else [edge for url in _URL.finditer(text) for edge in url.span()]

    def value(mask: re.Match[str]) -> str:
        is_in_url = bisect.bisect(edges, mask.start()) % 2 or _REST_OF_A_HOST.match(text, mask.end())
        found = None if is_in_url and not in_urls else value_of(mask[0], mask[1])
        return mask[0] if found is None else found

    changed = MASK.sub(value, text)
    if check and not MASK.sub("", text).strip(" \t\r\n,;"):
        check(list(MASK.finditer(changed)))
    return changed
