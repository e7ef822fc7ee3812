"""A held call, as the application that made it sees it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from parapet.principal import Principal

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class HeldCall:
    """An entry of `session.held`. It holds content, which stays in memory and out of its `repr`."""

    review_id: str
    principal: Principal
    kind: str
    """`Tool`, `Model` or `Answer`."""
    name: str
    held_by: tuple[str, ...]
    args: Mapping[str, Any] = field(repr=False)
    """The exact arguments of a tool or model call, by name."""
    content: Any = field(repr=False)
    """The prompt or answer before any transform. For a tool, its arguments."""

    def repeat(self, function: Callable[..., T], /, **hidden: Any) -> T:
        """Call the governed `function` with `args`, each in the place that its signature gives it.

        `hidden` are those that `args` leaves out: what a framework injects, and a model's credentials.
        """
        signature, given = inspect.signature(function), {**self.args, **hidden}
        bound = signature.bind_partial()
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                bound.arguments[name], given = given, {}
            elif name in given:
                bound.arguments[name] = given.pop(name)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs, **given)
