"""What has happened in a session, as `context.session` shows it."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from parapet.locks import ForkSafeLock
from parapet.principal import Principal, names

NO_HISTORY = 'a policy reads context.session: open governance() with session=True or session="<id>"'


class Past(NamedTuple):
    """A session's history, or what one call adds to it."""

    labels: Collection[str] = ()
    called: Collection[str] = ()
    tool_calls: int = 0
    model_calls: int = 0

    def then(self, more: Past) -> Past:
        return Past(
            sorted({*self.labels, *more.labels}),
            sorted({*self.called, *more.called}),
            self.tool_calls + more.tool_calls,
            self.model_calls + more.model_calls,
        )

    @property
    def filled(self) -> set[str]:
        """The names of the fields that are not empty."""
        return {name for name, value in zip(self._fields, self, strict=True) if value}


class MemoryHistory:
    """`session=True`."""

    def __init__(self) -> None:
        self.past = Past()
        self.deciding = ForkSafeLock()
        """Held from reading the history until the call has been added. Adding alone need not wait for it."""
        self._adding = ForkSafeLock()

    def add(self, more: Past) -> None:
        with self._adding:
            self.past = self.past.then(more)


class StoredHistory:
    """`session="<id>"`: a name for a row in the store."""

    def __init__(self, owner: Principal, id: str) -> None:
        self.owner, self.id = owner, id
        self.store: str | None = None
        """The URL of the store that it was first used with."""


History = MemoryHistory | StoredHistory


def checked_session(session: Any) -> bool | str:
    if session is None or isinstance(session, bool):
        return bool(session)
    (id,) = names([session], "a session's id")
    if not id:
        raise ValueError("a session's id must not be empty")
    return id


def history_for(session: bool | str, principal: Principal, outer: History | None) -> History | None:
    """A nested block shares its opener's history, unless it names another session."""
    if isinstance(session, str):
        is_same = isinstance(outer, StoredHistory) and outer.id == session
        return outer if is_same else StoredHistory(principal, session)
    return outer or (MemoryHistory() if session else None)
