"""Calls that can never go through: a tool that nothing permits, and a review that nobody may approve."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cedarpy import pst

from parapet.authoring.app import App
from parapet.authoring.check.conditions import Assumption, Trace
from parapet.errors import Problem
from parapet.policy import exact
from parapet.policy.load import Policies
from parapet.policy.load.names import Alike, Coverage, Group
from parapet.policy.rule import PolicyRule, kinds_altered
from parapet.policy.vocabulary import (
    ANSWER,
    APPROVE,
    EACH,
    MODEL,
    RESOURCE_TYPES,
    REVEAL,
    TOOL,
    GateKind,
    Resource,
    labels_by_name,
)
from parapet.principal import Uid, show_uid

_GATES = (MODEL, TOOL, ANSWER)
_HELD_BY = ("context", "held_by")


def gaps(policies: Policies, app: App | None, origin: str) -> Iterator[Problem]:
    """Without the application, its decorators may add any label to a tool, so less can be said."""
    named = {
        uid: rule for rule in reversed(policies.rules) for uid in rule.entities if uid[0] in RESOURCE_TYPES
    }
    declared = {uid for uid in policies.entities.named if uid[0] in RESOURCE_TYPES}
    if app:
        decorated = {(each.type, each.name) for each in app.resources}
        resources = {*app.resources, *map(_undecorated, declared - decorated)}
    else:
        resources = set(map(_undecorated, (*named, *declared)))
    permits = list(filter(grants, policies.rules))
    coverage = Coverage(policies, resources)
    if app or not any(_by_label(rule) for rule in permits if TOOL in rule.gates):
        for resource in _unpermitted(coverage, permits):
            uid = (resource.type, resource.name)
            message, hint = f"nothing permits {show_uid(uid)}", "every call of it is denied"
            yield named[uid].problem(message, hint) if uid in named else Problem(origin, 0, message, hint)
    yield from _never_masked(policies, [rule for rule in permits if REVEAL in rule.gates])
    yield from _unapprovable(policies, coverage, [rule for rule in permits if APPROVE in rule.gates], app)


def _undecorated(uid: Uid) -> Resource:
    return Resource(*uid, frozenset(labels_by_name(uid[1])))


def grants(rule: PolicyRule) -> bool:
    return rule.grants and not rule.is_shadow


def _by_label(rule: PolicyRule) -> bool:
    return any(kind == "Label" for kind, _ in rule.entities)


def _groups(coverage: Coverage, rule: PolicyRule, *gates: GateKind) -> list[Group]:
    return [group for group in coverage.groups(rule, gates) if group.uses.truth is not False]


def _unpermitted(coverage: Coverage, permits: list[PolicyRule]) -> list[Resource]:
    permitted = _Scopes().of(group for rule in permits for group in _groups(coverage, rule, *_GATES))
    return [resource for resource in coverage.containers if resource not in permitted]


def _never_masked(policies: Policies, permits: list[PolicyRule]) -> Iterator[Problem]:
    masked = kinds_altered(policies.rules, "mask")
    for rule in permits if masked is not None else ():
        if not masked:
            yield rule.problem("nothing is masked, so nothing can be revealed", 'add an @alter_with("mask")')
        else:
            for kind in sorted({*rule.uses.literals(("context", "kind"))} - masked):
                yield rule.problem(f'"{kind}" is never masked', "add it to the @alter_kinds of a mask")


def _unapprovable(
    policies: Policies, coverage: Coverage, approvers: list[PolicyRule], app: App | None
) -> Iterator[Problem]:
    reviews = [rule for rule in policies.rules if rule.is_review]
    hint = 'add a permit that names Action::"approve"'
    if not approvers:
        yield from (rule.problem("nobody may approve this review", hint) for rule in reviews)
        return
    if not reviews or (not app and any(map(_by_label, approvers))):
        return

    def approved(permits: Iterable[PolicyRule], label: str) -> Iterator[Group]:
        for permit in permits:
            for group in _groups(coverage, permit, APPROVE):
                if Trace(permit, policies.entities, group.place, _held_by(label)).truth is not False:
                    yield group

    naming: dict[str, list[PolicyRule]] = defaultdict(list)
    for permit in approvers:
        for label in permit.uses.literals((*_HELD_BY, EACH)):
            naming[label].append(permit)
    # For a review that they do not name, permits all come to the same.
    general = {permit for permit in approvers if any(approved([permit], ""))}
    scopes = _Scopes()
    usually = scopes.of(approved(general, ""))
    for rule in reviews:
        own, is_open = naming.get(rule.label, []), usually
        if not general.isdisjoint(own):
            is_open = scopes.of(approved(general, rule.label))
        held = scopes.of(_groups(coverage, rule, *_GATES))
        if resource := scopes.first_outside(held, is_open, scopes.of(approved(own, rule.label))):
            uid = show_uid((resource.type, resource.name))
            yield rule.problem(f"nobody may approve this review of {uid}", hint)


class _Scopes:
    """Sets of resources. Many policies share each one, so it is built and compared once."""

    def __init__(self) -> None:
        self._sets: dict[frozenset[Alike], frozenset[Resource]] = {}
        self.first_outside = functools.cache(self._first_outside)

    def of(self, groups: Iterable[Group]) -> frozenset[Resource]:
        if (key := frozenset(group.alike for group in groups)) not in self._sets:
            self._sets[key] = frozenset(each for alike in key for each in alike.resources)
        return self._sets[key]

    @staticmethod
    def _first_outside(some: frozenset[Resource], *others: frozenset[Resource]) -> Resource | None:
        return min((each for each in some if not any(each in other for other in others)), default=None)


def _held_by(label: str) -> Assumption:
    """That this one policy holds the call."""

    def assume(test: pst.Expr) -> bool | None:
        if not isinstance(test, pst.BinaryOp):
            return None
        sides = [_names(side, label) for side in (test.left, test.right)]
        if _HELD_BY not in map(exact.path_of, (test.left, test.right)) or None in sides:
            return None
        left, right = (side or set() for side in sides)
        return {
            "contains": right <= left,
            "contains_all": right <= left,
            "contains_any": bool(left & right),
            "eq": left == right,
        }.get(test.op)

    return assume


def _names(expr: pst.Expr, label: str) -> set[str] | None:
    if exact.path_of(expr) == _HELD_BY:
        return {label}
    elements = expr.elements if isinstance(expr, pst.Set) else (expr,)
    names = [each.value for each in elements if isinstance(each, pst.StringLit)]
    return set(names) if len(names) == len(elements) else None
