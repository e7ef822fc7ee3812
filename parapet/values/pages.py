"""A long history in pages, so that what was found in a page can be remembered under its digest.

Applications send the same messages on every turn, and may have changed any of them in place. `marshal` writes
plain data out exactly, many times as fast as it can be walked, and refuses a tree's other nodes. A page is
read from those very bytes, which never leave the call, so what is remembered of a digest is true of it.

`marshal` would write anything that has a buffer as bytes, even a string such as NumPy's. So a tree has pages
only if all its text is of the type `str` itself.
"""

from __future__ import annotations

import marshal
from collections.abc import Iterable
from typing import Any, NamedTuple

from parapet.scanners import MAX_CHARS
from parapet.values.text import PLAIN, Steps, Text
from parapet.values.tree import Node, Tree

PAGE = 32
"""Messages."""
_FORMAT = 2  # Later ones also record which objects are shared, which differs from turn to turn.


class HistoryPage(NamedTuple):
    messages: list[Any]
    steps: Steps
    written: bytes

    def read(self, text: Text | None = None) -> Text:
        """Its text, alone or added to `text`."""
        text = text or Text(Tree(None))
        text.over(*marshal.loads(self.written))
        return text


class Paged(Text):
    """The text of a prompt, but for its full `pages`."""

    def __init__(self, tree: Tree) -> None:
        super().__init__(tree)
        self.pages: list[HistoryPage] = []
        self._may_page = tree.chars <= MAX_CHARS and not tree.has_odd_text
        self.over(tree.root)

    def with_pages(self, pages: Iterable[HistoryPage]) -> Text:
        """What there is to scan in some of its pages, and outside all of them."""
        text = Text(self.tree)
        for page in pages:
            page.read(text)
        text.pieces |= self.pieces
        text.labelled |= self.labelled
        text.media |= self.media
        return text

    def written(self, node: Node, steps: Steps, scope: int) -> bool:
        """What a serializer writes is not counted, and a page always is."""
        may_page, self._may_page = self._may_page, False
        must_change = super().written(node, steps, scope)
        self._may_page = may_page
        return must_change

    def _items(self, items: list[Any], steps: Steps, scope: int) -> Any:
        if len(items) < PAGE or scope != PLAIN or not self._may_page or self._is_data(items[0]):
            return super()._items(items, steps, scope)
        left, end = [], len(items) - len(items) % PAGE
        for start in range(0, end, PAGE):
            messages = items[start : start + PAGE]
            try:
                self.pages.append(HistoryPage(messages, steps, marshal.dumps((messages, steps), _FORMAT)))
            except ValueError:  # It holds an object.
                left += messages
        super()._items(left + items[end:], steps, scope)
        return items
