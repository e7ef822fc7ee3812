"""Bounding the policies that Cedar holds. Each takes about 3 KB, again in every slice that has it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import cedarpy

from parapet.locks import ForkSafeLock

MAX_POLICIES = 30_000

Sets = Mapping[str, cedarpy.PolicySet]


class Shelf:
    """The Cedar policy sets of one generation. The oldest go first, and are built again when needed."""

    def __init__(self) -> None:
        self._sets: dict[Hashable, tuple[Sets, int]] = {}
        self._policies = 0
        self._lock = ForkSafeLock()

    def get(self, owner: Hashable) -> Sets | None:
        found = self._sets.get(owner)
        return found[0] if found else None

    def keep(self, owner: Hashable, sets: Sets, policies: int) -> Sets:
        with self._lock:
            self._policies += policies
            while self._sets and self._policies > MAX_POLICIES:
                self._policies -= self._sets.pop(next(iter(self._sets)))[1]
            self._sets[owner] = sets, policies
        return sets
