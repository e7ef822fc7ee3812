"""Passing a payload through a transform: edit its tree, rebuild it, and read the result again.

The result has the same shape, and the original is untouched.
"""

from __future__ import annotations

import functools
import itertools
import json
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, repeat
from typing import Any

from parapet.errors import Refusal, pass_on
from parapet.scanners import Scanners
from parapet.scanners.engine import joined as as_one
from parapet.scanners.redaction import Mark, redacted
from parapet.scanners.text import normalise
from parapet.values import blocks, messages, signed, streams
from parapet.values.pages import HistoryPage, Paged
from parapet.values.text import (
    MESSAGE,
    PLAIN,
    SPELLINGS,
    Channels,
    Joined,
    Steps,
    Text,
    Walk,
    is_held,
    label_of,
    placed,
)
from parapet.values.tree import Node, Tree, edited, mapped, rebuilt

_PATTERNS = frozenset({"patterns"})
_CARD_MARK = "[REDACTED:credit_card]"
_LOGPROBS = blocks.spellings("logprobs logprobs_result")


class Alter(Walk):
    """A transform of strings. Of a message it changes the words, and not the roles, ids and settings."""

    changes_everything = False
    """True for a transform that may see any text, and the same text twice."""

    def __init__(self, transform: Callable[[str], str], *, is_request: bool = False) -> None:
        self._transform, self._is_request = transform, is_request
        self._met_logprobs = False

    def change(self, text: str, label: str) -> str:
        changed = self._transform(text)
        if not isinstance(changed, str):
            raise Refusal("a transform did not return a string")
        return changed

    def skips(self, steps: Steps, scope: int) -> bool:
        is_setting = self._is_request and messages.is_setting(steps)
        return is_setting or (scope != PLAIN and steps[-1] in messages.STRUCTURE)

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        return text

    def enter(self, fields: dict[Any, Any], steps: Steps, scope: int) -> Steps:
        self._met_logprobs |= not _LOGPROBS.isdisjoint(fields)  # Looking for them takes another walk.
        return steps

    def text(self, text: str, steps: Steps, scope: int) -> str:
        if self.skips(steps, scope):
            return text
        changed = self.change(text, label_of(text, steps, scope))
        if (
            changed != text
            and (parsed := streams.parsed(text)) is not None
            and self.breaks_json(text, changed)
        ):
            # JSON in a string, such as a tool call's arguments, has to stay JSON.
            as_json = json.dumps(self.edit(Tree(parsed).root, is_answer=False), ensure_ascii=False)
            if not (self.changes_everything and _puts_back(as_json, text, changed)):
                return as_json
        return changed

    def breaks_json(self, text: str, changed: str) -> bool:
        """Whether `text`, which is JSON, must be changed value by value."""
        return streams.parsed(changed) is None

    def joined(self, text: str, channel: Steps, scope: int) -> str:
        """Change a text that ran on over the items of a stream."""
        return self.text(text, (), PLAIN)

    def mend(self, before: list[Any], after: list[Any]) -> list[Any]:
        return signed.mend(before, after)

    def apply(self, tree: Tree, *, is_answer: bool) -> Any:
        """The altered payload, which is `tree.value` itself if nothing has changed."""
        if tree.unreadable:
            raise tree.unreadable
        if (changed := self.edit(tree.root, is_answer)) is tree.root:
            return tree.value
        if not tree.has_objects:
            return rebuilt(changed)
        try:
            again = Tree(payload := rebuilt(changed))
        except Refusal:
            raise
        except Exception as error:  # noqa: BLE001 - its message may quote content
            pass_on(error)
            raise Refusal(f"altering an object raised {type(error).__name__}") from None
        if again.unreadable or self.is_undone(tree.root, changed, again.root, is_answer):
            raise Refusal(
                "an object cannot be altered: its serializer or a computed field still shows the text"
            )
        return payload

    def is_undone(self, before: Any, changed: Any, after: Any, is_answer: bool) -> bool:
        """Whether the rebuilt payload, `after`, shows what was taken out of `before` to make `changed`."""
        return not (_strings(before) - _strings(changed)).isdisjoint(_strings(after))

    def edit(self, root: Any, is_answer: bool) -> Any:
        if is_held(root):
            items = self._edit_stream(root, is_answer)
            return root if items is root else mapped(edited(root, items), without_logprobs)
        if is_answer and sum("text" in part for part in messages.gemini_parts(root)) > 1:
            (changed,) = self._edit_stream([root], False)  # A reader gets them as one text.
            return root if changed is root else mapped(changed, without_logprobs)
        if (changed := self.over(root)) is root:
            return root
        signed.check(root, changed)
        return mapped(changed, without_logprobs) if self._met_logprobs else changed

    def _edit_stream(self, items: list[Any], is_answer: bool) -> Any:
        if not (framed := streams.unframe(items)):
            if (changed := self._respread(items, is_answer)) is items:
                return items
            return [item for item in signed.mend_stream(items, changed) if item is not streams.DROPPED]
        changed = self._respread(carried := streams.carried(framed), is_answer)
        if changed is not carried:
            data = signed.mend_stream(carried, mapped(changed, without_logprobs))
            items = streams.reframe(items, framed, data)
        return self._respread(items, is_answer) if self.changes_everything else items

    def _respread(self, items: list[Any], is_answer: bool) -> Any:
        respread = _Respread(self, Joined(items, Text(Tree(None)), join_all=is_answer), is_answer)
        changed = [respread.over(item) for item in items]
        return items if all(new is old for new, old in zip(changed, items, strict=True)) else changed


class Redact(Alter):
    """Redaction reaches everything that the scanners read: numbers, keys and settings too."""

    changes_everything = True

    def __init__(
        self,
        scanners: Scanners,
        text: Text | None = None,
        kinds: frozenset[str] | None = None,
        mark: Mark = redacted,
        *,
        recurs: bool = True,
    ) -> None:
        """`text` is the payload's, to scan many strings at once. It `recurs` if later calls begin with it.

        With `kinds`, findings of any other kind stay.
        """
        super().__init__(scanners.redact)
        self._scanners, self._kinds, self._write = scanners, kinds, mark
        self._has_patterns = bool(scanners.kinds("patterns"))
        self._redacted = functools.cache(self._redact)
        self._text, self._history = text, text if recurs else None
        self._clean: set[str] = set()
        self._clean_fields: set[tuple[str, str]] = set()
        self._left_alone: dict[Steps, set[int]] = {}
        """The ids of messages, by their list. Under another field's name, one may read otherwise."""
        self._met_card = False

    def apply(self, tree: Tree, *, is_answer: bool) -> Any:
        if isinstance(paged := self._text, Paged):
            self._text = paged.with_pages([page for page in paged.pages if not self._leaves_alone(page)])
        if text := self._text:
            # Apart, since a new turn adds to the end of each.
            for texts in (list(text.pieces), lines := text.under_labels()):
                self._clean |= self._scanners.known_clean(texts, self._kinds)
            self._met_card |= _has_card_mark(self._clean)
            # A pattern is also tried without the label, and a data URI is read apart.
            if not (self._has_patterns or text.media):
                self._clean_fields = set(compress(text.labelled, map(self._clean.__contains__, lines)))
        return super().apply(tree, is_answer=is_answer)

    def _leaves_alone(self, page: HistoryPage) -> bool:
        """Whether nothing in it is redacted, or bears on what is. If so, the walk passes over it."""

        def is_quiet() -> bool:
            texts = (text := page.read()).with_labels()
            if text.media or not _LOGPROBS.isdisjoint(text.pieces) or _CardCodes(self._write).may_be_in(text):
                return False
            return not _has_card_mark(texts) and self._scanners.are_clean(texts + text.bare(), self._kinds)

        if is_left := self._scanners.remembered(page.written, ("redact", self._kinds), is_quiet):
            self._left_alone.setdefault(page.steps, set()).update(map(id, page.messages))
        return is_left

    def edit(self, root: Any, is_answer: bool) -> Any:
        changed = super().edit(root, is_answer)
        # The text tells nothing of JSON within a string, or of what an earlier transform wrote.
        text = self._text if self._text and root is self._text.tree.root else None
        if self._met_card and (codes := _CardCodes(self._write)).may_be_in(text):
            return codes.edit(changed, is_answer)
        return changed

    def is_undone(self, before: Any, changed: Any, after: Any, is_answer: bool) -> bool:
        return super().edit(after, is_answer) is not after

    def _redact(self, text: str, label: str) -> str:
        if (f"{label}: {text}" if label else text) not in self._clean:
            text = self._scanners.redact(
                text, label=label, kinds=self._kinds, mark=self._mark, recurs=self._history is not None
            )
            self._met_card |= _CARD_MARK in text
        # A pattern may be anchored to the start, where the label stood.
        if label and self._has_patterns and self._scanners.find(text, _PATTERNS):
            return self._scanners.redact(text, kinds=self._kinds, mark=self._mark)
        return text

    def _mark(self, kind: str, value: str) -> str:
        self._met_card |= kind == "credit_card"
        return self._write(kind, value)

    def change(self, text: str, label: str) -> str:
        return text if not label and text in self._clean else self._redacted(text, label)

    def sift(self, items: list[Any], steps: Steps) -> Iterable[tuple[int, Any]]:
        clean, left_alone = self._clean, self._left_alone.get(steps, ())
        for position, item in enumerate(items):
            if id(item) in left_alone and type(item) is dict and self.is_message(item):
                continue
            is_said = type(item) is dict and len(item) == 2 and "role" in item and "content" in item
            if not (is_said and clean and not self.skim(item, MESSAGE)):
                yield position, item

    def skim(self, fields: dict[Any, Any], scope: int) -> Iterable[tuple[Any, Any]]:
        if scope != MESSAGE:
            return self._skim_data(fields) if self._clean_fields else fields.items()
        rest, clean = [], self._clean
        for name, field in fields.items():
            is_simple = type(field) is str and name in messages.SIMPLE and ";base64," not in field
            if not (name in clean and (field is None or (is_simple and field in clean))):
                rest.append((name, field))
        return rest

    def _skim_data(self, fields: dict[Any, Any]) -> Iterable[tuple[Any, Any]]:
        rest, clean = [], self._clean_fields
        for name, field in fields.items():
            spell = SPELLINGS.get(type(field))
            is_clean = (name, spell(field)) in clean if spell else field is None or type(field) is bool
            if not (is_clean and type(name) is str and self.key(name) == name):
                rest.append((name, field))
        return rest

    def skips(self, steps: Steps, scope: int) -> bool:
        return False

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        return self.text(text, steps, scope)

    def key(self, name: str) -> str:
        return self.change(name, "")

    def aside(self, text: str) -> str:
        return self.change(text, "")

    def written(self, node: Node, steps: Steps, scope: int) -> bool:
        return any(self.over(*each) is not each[0] for each in placed(node, steps, scope))


class _CardCodes(Alter):
    """Redacts a card's security code where it stands apart from the number: in another message or field."""

    def __init__(self, mark: Mark) -> None:
        from parapet.scanners.pii import card_code  # The rules are imported on first need.

        super().__init__(card_code.redact)
        self._rules, self._mark, self._is_asked_for = card_code, mark, False

    def may_be_in(self, text: Text | None) -> bool:
        if text is None:
            return True
        return self._rules.is_named_in(data := as_one(text.with_labels())) or self._rules.is_in(data)

    def change(self, text: str, label: str) -> str:
        changed = self._rules.redact(text, label, is_asked_for=self._is_asked_for, mark=self._mark)
        if text and not label:
            self._is_asked_for = self._rules.is_named_in(as_one([text]))
        return changed

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        return self.text(text, steps, scope) if steps else text


class _Respread(Channels):
    """Changes each running text of a stream as a whole, and deals it out over the same items."""

    def __init__(self, alter: Alter, joined: Joined, join_all: bool) -> None:
        super().__init__(alter, join_all=join_all)
        self._alter = alter
        changed = {
            channel: alter.joined(text, channel, MESSAGE if channel in joined.in_messages else PLAIN)
            for channel, text in joined.texts.items()
        }
        self._changes = [(joined.texts[channel], text) for channel, text in changed.items()]
        self._shares = {
            channel: iter(shares)
            if changed[channel] == joined.texts[channel]
            else deal(shares, changed[channel])
            for channel, shares in joined.shares.items()
        }

    def running(self, text: str, channel: Steps, scope: int) -> str:
        share = next(self._shares[channel])
        # The items may be rows, each with findings of its own that joining hid.
        is_row = scope == PLAIN and self._alter.changes_everything
        return self._alter.text(share, channel, scope) if is_row else share

    def whole(self, text: str, steps: Steps, scope: int) -> str:
        if "snapshot" in steps and steps[-1] not in messages.STRUCTURE:
            for before, after in self._changes:  # Alone, half a card number would not be found.
                if before.startswith(text):
                    return after if text == before else after[: len(text)]
        return self._alter.text(text, steps, scope)

    def scalar(self, text: str, steps: Steps, scope: int) -> str:
        return self._alter.scalar(text, steps, scope)


def without_logprobs(node: Any) -> Any:
    """Log probabilities spell the original text out again, token by token. A number is a setting."""
    for name in _LOGPROBS if isinstance(node, dict) else ():
        if (found := node.get(name)) and not isinstance(found, int):
            node = edited(node, {**node, name: [] if isinstance(found, list) else None})
    return node


def _has_card_mark(texts: Iterable[str]) -> bool:
    return any(map(operator.contains, texts, repeat(_CARD_MARK)))


def _puts_back(other: str, text: str, changed: str) -> bool:
    """Whether `other` has a word that was taken out of `text`. A scan of it might not find that again."""
    now, before, kept = (Counter(re.findall(r"\w+", normalise(each))) for each in (other, text, changed))
    return any(now[word] > kept[word] for word in before - kept)


def _strings(node: Any) -> set[str]:
    if isinstance(node, dict | list):
        return set().union(*map(_strings, node.values() if isinstance(node, dict) else node))
    return {node} if type(node) is str else set()


def deal(shares: list[str], text: str) -> Iterator[str]:
    """`text` in as many shares. Those before the first change and after the last stay as they were."""
    before = "".join(shares)
    head = _shared_start(before, text)
    tail = _shared_start(before[head:][::-1], text[head:][::-1])
    start = end = 0
    for share in shares:
        end += len(share)
        cut = end if end <= head and end < len(before) else len(text) - min(tail, len(before) - end)
        yield text[start:cut]
        start = cut


def _shared_start(one: str, other: str) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
