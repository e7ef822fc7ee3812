"""The governor that decides a call whose block names none."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from parapet.governor.governor import Governor

governor: Governor | None = None
"""Set by `configure()`."""
