"""Counting decision events. Memory grows with the distinct names, not with the events."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from parapet.authoring.events import EFFECTS, NO_PERMIT, AuditLine, Filing, outcome_of

REVIEWER, NO_ID, NO_POLICY = "(a reviewer)", "(no @id)", "(no policy)"

Table = defaultdict[str, Counter[str]]


class _Matched(NamedTuple):
    """The policies that a decision lists, by position and by `@id`, under one version of the folder."""

    digest: str
    ids: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, event: AuditLine) -> _Matched:
        return cls(event.digest, tuple(event.determining), tuple(event.names))


class Report:
    def __init__(self) -> None:
        self._total: Counter[str] = Counter()
        self._resources: Table = defaultdict(Counter)
        self._principals: Table = defaultdict(Counter)
        self._policies: Table = defaultdict(Counter)
        self._shadows: dict[str, Table] = defaultdict(lambda: defaultdict(Counter))
        self._digests: set[str] = set()
        self._first = self._last = ""
        # A review rule may match a denied call, but is never its cause. An agent's own log shows that a
        # policy is one only by a call that it held, which may come later. So those causes are counted last.
        self._holds: set[_Matched] = set()
        self._denials: Counter[_Matched] = Counter()

    def add(self, event: AuditLine) -> None:
        principal = event.principal or "(no principal)"
        outcome = event.outcome or outcome_of(event, {})
        rows = [self._total, self._resources[event.resource], self._principals[principal]]
        if event.effect == "review":
            self._holds.add(_Matched.of(event))
        if event.is_hard_denial and not (event.outcome or event.errors):
            self._denials[_Matched.of(event)] += 1
        else:
            rows += [self._policies[name] for name in _causes(event, outcome)]
        for counts in rows:
            counts[outcome.effect] += 1
            if event.errors:
                counts["errors"] += 1
        for policy, effect in outcome.shadow.items():
            shadow = self._shadows[policy]
            shadow["changes"][f"{outcome.effect} -> {effect}"] += 1
            shadow["resources"][event.resource] += 1
            shadow["principals"][principal] += 1
        self._digests.add(event.digest)
        if event.timestamp:
            self._first = min(self._first or event.timestamp, event.timestamp)
            self._last = max(self._last, event.timestamp)

    def summary(self) -> dict[str, Any]:
        """Within each table, the rows with the most refusals come first."""
        shadows = sorted(self._shadows.items(), key=lambda item: (-item[1]["changes"].total(), item[0]))
        return {
            "decisions": sum(self._total[effect] for effect in EFFECTS),
            "total": _row(self._total),
            "first": self._first,
            "last": self._last,
            "policy_digests": sorted(self._digests - {""}),
            "policies": _rows(self._by_policy()),
            "resources": _rows(self._resources),
            "principals": _rows(self._principals),
            "shadow": {
                policy: {name: dict(counts.most_common()) for name, counts in tables.items()}
                for policy, tables in shadows
            },
        }

    def _by_policy(self) -> Table:
        review_ids = {(held.digest, id) for held in self._holds for id in held.ids}
        review_names = {(held.digest, name) for held in self._holds for name in held.names}
        table = copy.deepcopy(self._policies)
        for (digest, ids, names), number in self._denials.items():
            ids = tuple(id for id in ids if (digest, id) not in review_ids)
            names = tuple(name for name in names if (digest, name) not in review_names)
            for name in _named(names, ids) or [NO_PERMIT]:
                table[name]["deny"] += number
        return table


def _causes(event: AuditLine, outcome: Filing) -> list[str]:
    """Every decision gets a row, also where the outcome has no name for its cause."""
    if event.is_rejection:
        return [REVIEWER]
    if event.outcome or not event.unnamed:
        return outcome.policies or [NO_POLICY]
    return _named(event.names, {*event.determining, *event.failed})


def _named(names: Collection[str], ids: Collection[str]) -> list[str]:
    """An event does not say which of its positions an @id belongs to."""
    return [*names, *[NO_ID] * (len(ids) > len(names))] if names else [*ids]


def _row(counts: Counter[str]) -> dict[str, int]:
    return {column: counts[column] for column in (*EFFECTS, "errors")}


def _rows(table: Mapping[str, Counter[str]]) -> dict[str, dict[str, int]]:
    order = sorted(
        table, key=lambda name: (-table[name]["deny"] - table[name]["review"], -table[name]["allow"], name)
    )
    return {name: _row(table[name]) for name in order}
