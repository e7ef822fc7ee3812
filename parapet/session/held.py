"""A held call, as the application that made it sees it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from parapet.principal import Principal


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
    """The exact arguments of a tool or model call, by name, to repeat it with."""
    content: Any = field(repr=False)
    """The prompt or answer before any transform. For a tool, its arguments."""
