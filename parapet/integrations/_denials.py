"""What becomes of a tool call that is not allowed: the model is told, or the run pauses for a review."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar

from parapet.errors import GovernanceDenied, GovernanceReviewRequired
from parapet.gate.block import current
from parapet.gate.decorators import instance_of
from parapet.gate.guard import Invocation
from parapet.gate.signature import Args, Kwargs
from parapet.integrations._tools import Function, decorator_of

_pauses: ContextVar[list[str] | None] = ContextVar("parapet_pauses", default=None)


def denial_in(error: BaseException | None, link: str = "__cause__") -> GovernanceDenied | None:
    """The denial that a framework has wrapped in errors of its own, if there is one."""
    for _ in range(10):  # Causes can form a ring.
        if error is None or isinstance(error, GovernanceDenied):
            return error
        error = getattr(error, link)
    return None


def hold_of(denied: GovernanceDenied, function: Function) -> dict[str, str] | None:
    """What to pause with, if it was `function` itself that was held.

    A hold from inside a tool cannot pause the run: resuming would run the tool's first half again.
    """
    guard, block = decorator_of(function)[0], current.get()
    if not (isinstance(denied, GovernanceReviewRequired) and guard and block):
        return None
    name = guard.resource.name
    if not any((held.review_id, held.name) == (denied.review_id, name) for held in block.held.values()):
        return None
    if (pauses := _pauses.get()) is not None:
        pauses.append(str(denied))
    return {"review_id": denied.review_id, "tool": name, "reason": str(denied)}


@contextlib.contextmanager
def sub_agent_pauses() -> Iterator[list[str]]:
    """The reasons for which agents paused inside one tool call. Some frameworks drop such a pause."""
    reasons: list[str] = []
    token = _pauses.set(reasons)
    try:
        yield reasons
    finally:
        _pauses.reset(token)


async def is_held(function: Function, args: Args, kwargs: Kwargs) -> bool:
    """For a framework that asks before the call. Only a hold leaves a trace: it is queued and audited."""
    if isinstance(function, functools.partial):
        return await is_held(function.func, (*function.args, *args), function.keywords | kwargs)
    guard, _ = decorator_of(function)
    if guard is None:
        return False
    instance = instance_of(function)
    receiver = (instance,) if guard.binder.receiver and instance is not None else ()
    return await Invocation(guard, function, receiver, args, kwargs).held_async() is not None
