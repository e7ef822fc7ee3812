"""Keeping one copy of what policies have in common, as those of a large folder mostly do.

Python's garbage collector stops every thread while it walks the loaded policies, so fewer objects
make its pauses shorter.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from typing import Any

from cedarpy import pst

from parapet.policy.analysis import analyse
from parapet.policy.entities import Entities
from parapet.policy.place import Place
from parapet.policy.uses import Uses

_PARTS = ("principal", "action", "resource", "clauses", "annotations")


class SharedParts:
    def __init__(self, entities: Entities) -> None:
        self._entities = entities
        self._parts: dict[Hashable, Any] = {}
        self._uses: dict[Hashable, Uses] = {}

    def analysed(self, policy: pst.Template) -> tuple[pst.Template, Uses]:
        """An equal policy, and what its conditions use. Other policies may hold the same objects."""
        parts = {name: getattr(policy, name) for name in _PARTS}
        shared = {name: self._parts.setdefault(part, part) for name, part in parts.items()}
        policy = dataclasses.replace(policy, **shared)
        if (uses := self._uses.get(policy.clauses)) is None:
            uses = self._uses[policy.clauses] = analyse(policy, self._entities, Place())
        return policy, uses
