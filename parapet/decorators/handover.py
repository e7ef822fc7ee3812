"""One decision for a governed function that an adapter can reach only through someone else's wrapper.

The wrapper may be a cache, and never call the function, so the adapter gates the wrapper. The function's
own gate then lets through that very call, once, and decides any other as usual.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from parapet.session.block import current

if TYPE_CHECKING:
    from parapet.decorators.guard import Guard


class _Ticket:
    def __init__(self, guard: Guard, arguments: Mapping[str, Any], hidden: frozenset[str]) -> None:
        self.guard, self.session, self.arguments, self.hidden = guard, current.get(), arguments, hidden
        self.snapshot = copy.deepcopy(self._visible(arguments))
        self.unused = [True]

    def _visible(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in self.hidden}

    def take(self, guard: Guard, arguments: Mapping[str, Any]) -> bool:
        # Identity tells 1 from True, and the snapshot shows a list that the wrapper changed in place.
        return (
            guard is self.guard
            and current.get() is self.session
            and all(self.arguments.get(name, value) is value for name, value in arguments.items())
            and self._visible(arguments) == self.snapshot
            and self.unused.pop()
        )


_ticket: ContextVar[_Ticket | None] = ContextVar("parapet_ticket", default=None)


@contextlib.contextmanager
def handed_over(guard: Guard, arguments: Mapping[str, Any], hidden: frozenset[str]) -> Iterator[None]:
    """Within this block, `guard` does not decide again the call that has just been allowed."""
    ticket = None
    with contextlib.suppress(Exception):  # Arguments that cannot be copied are decided twice.
        ticket = _Ticket(guard, arguments, hidden | guard.hidden)
    guard.takes_tickets = True
    token = _ticket.set(ticket)
    try:
        yield
    finally:
        _ticket.reset(token)
        if ticket:
            ticket.unused.clear()  # A task that the wrapper started still sees it.


def is_handed_over(guard: Guard, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    with contextlib.suppress(Exception):  # A used ticket, or any doubt, means a new decision.
        ticket = _ticket.get()
        return ticket is not None and ticket.take(guard, guard.binder.bind(args, kwargs))
    return False
