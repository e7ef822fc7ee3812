"""Under an adapter, what a tool raises passes its result gate: frameworks show the text as its result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from parapet.errors import GovernanceDenied
from parapet.governor.call import Call

_SIGNALS = {
    "agent_framework": ("MiddlewareFailure", "MiddlewareTermination", "UserInputRequiredException"),
    "langgraph": ("GraphBubbleUp",),
    "mcp": ("UrlElicitationRequiredError",),
    "pydantic_ai": ("ApprovalRequired", "CallDeferred", "RunCancelled"),
}
"""Exceptions that pause or steer a run, by package. They are no result, and must arrive as they are."""


class Failure:
    def __init__(self, error: Exception, closing: Callable[[Any], Call]) -> None:
        self._error, text = error, str(error)
        # Some frameworks show the arguments or the repr, which may say more than the text.
        is_all = error.args in ((), (text,)) and type(error).__repr__ is BaseException.__repr__
        self._said = text if is_all else [text, repr(error)]
        self.call = closing(self._said)

    def allowed(self) -> Exception:
        """The error itself, or a new one with the altered text: of the same type, if that takes a text."""
        if (said := self.call.payload) == self._said:
            return self._error
        text = said[0] if isinstance(said, list) else said
        with contextlib.suppress(Exception):
            if (altered := type(self._error)(text)).args[:1] == (text,) and text in str(altered):
                return altered
        return RuntimeError(text)


def is_signal(error: Exception) -> bool:
    return isinstance(error, GovernanceDenied) or any(
        kind.__name__ in _SIGNALS.get(kind.__module__.partition(".")[0], ()) for kind in type(error).__mro__
    )
