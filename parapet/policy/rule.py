"""One policy, with its annotations read and the gates at which it applies worked out."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from datetime import tzinfo
from typing import Any

from cedarpy import pst

from parapet.errors import PolicyRef, Problem
from parapet.policy import exact, lists
from parapet.policy.analysis import CallSite, How, Uses, analyse, uid_of
from parapet.policy.entities import Entities
from parapet.policy.vocabulary import (
    ANSWER,
    APPROVE,
    EACH,
    GATES,
    RESULT,
    REVEAL,
    SELF_APPROVE,
    TEXT_KEYS,
    TOOL,
    GateKind,
)
from parapet.principal import Principal, Uid

FLAG = ("", "true")
"""The ways to write an annotation that takes no value."""
_APPROVE_ACTION = ("Action", "approve")


class PolicyRule:
    def __init__(
        self,
        policy: pst.Template,
        uses: Uses,
        ref: PolicyRef,
        text: str,
        entities: Entities,
        kinds_of: Callable[[str], frozenset[str]],
        zone: tzinfo | None,
    ) -> None:
        """`kinds_of` gives the kinds that the scanners can report under a context key."""
        self.zone = zone
        """The folder's `timezone`, if it sets one."""
        self.policy, self.ref, self.text, self._entities = policy, ref, text, entities
        self.position = int(ref.id.removeprefix("policy"))
        self.annotations = annotations = policy.annotations
        self.label = ref.name or ref.id
        self.forbids = policy.effect == "forbid"
        self.stage = annotations.get("stage")
        self.is_review = annotations.get("action") == "review"
        self.is_shadow = annotations.get("mode") == "shadow"
        self.transform = annotations.get("alter_with") if annotations.get("action") == "alter" else None
        self.kind = "review" if self.is_review else "alter" if self.transform else policy.effect
        self.grants = not self.forbids and self.transform is None
        self.message = (annotations.get("message", "").strip() or None) if self.forbids else None
        """What a model is told when this forbid stops its call."""
        self.alter_kinds = _kinds(annotations.get("alter_kinds"), kinds_of)
        """The kinds of finding that this alter replaces. None means all."""

        self.principal, self.resource = _named_by(policy.principal), _named_by(policy.resource)
        """The entities that the scope names, if any."""
        self.actions = _actions(policy.action)
        self.uses = uses
        """Every use, wherever it is reached."""
        self.entities = {
            *self.uses.entities,
            *(self.actions or ()),
            *filter(None, [self.principal, self.resource]),
        }
        self.gates = tuple(gate for gate in GATES if self._in_scope(gate) and self._applies_at(gate))
        self.retries = self.forbids and self.gates == (ANSWER,) and annotations.get("retry") in FLAG
        """Whether the model may write another answer when this forbid stops one."""

    def uses_at(self, place: CallSite) -> Uses:
        return analyse(self.policy, self._entities, place) if self.uses.varies_by_place else self.uses

    def admits(self, uid: Uid) -> bool:
        """Whether the scope admits a user or resource that is `in` the entity which it names."""
        scope = self.policy.principal if uid[0] == "User" else self.policy.resource
        return _named_by(scope) == uid if isinstance(scope, pst.ScopeEq) else _admits_type(scope, uid[0])

    def needs_groups(self, user: Principal, *, as_requester: bool = False) -> bool:
        """Whether a group that `user` is not known to be in could change what this policy says."""
        known = self._entities.expand(user.memberships)
        return any(
            container is None or (container not in known and self._entities.may_contain(container, "Group"))
            for is_principal, container in self.membership_tests
            if not (as_requester and is_principal)
        )

    @functools.cached_property
    def membership_tests(self) -> set[tuple[bool, Uid | None]]:
        """Each `in` that a user may meet: whether it names `principal`, and the container if spelt out."""
        tests: set[tuple[bool, Uid | None]] = {(True, self.principal)} if self.principal else set()
        for member, containers in _each_in([clause.expr for clause in self.policy.clauses]):
            if member not in (pst.Var("action"), pst.Var("resource")):
                for each in containers.elements if isinstance(containers, pst.Set) else [containers]:
                    container = uid_of(each.value) if isinstance(each, pst.EntityLit) else None
                    tests.add((member == pst.Var("principal"), container))
        return tests

    def problem(self, message: str, hint: str = "") -> Problem:
        return Problem(self.ref.file, self.ref.line, message, hint)

    @functools.cached_property
    def _guarded(self) -> tuple[tuple[Any, ...], list[lists.ListComparison]]:
        if not any(use.how is How.WHOLE or use.path[-1] is EACH for use in self.uses.values):
            return self.policy.clauses, []
        return lists.guard(self.policy.clauses, self.ref.id, self.grants)

    @property
    def list_comparisons(self) -> list[lists.ListComparison]:
        """Those in which a list in another order could help a call."""
        return self._guarded[1]

    @functools.cached_property
    def for_cedar(self) -> pst.Template:
        """The policy under its folder-wide id, with exact comparisons."""
        clauses = exact.rewrite(self._guarded[0])
        return dataclasses.replace(self.policy, id=self.ref.id, clauses=clauses, annotations=pst.FrozenMap())

    @functools.cached_property
    def only_tool(self) -> str | None:
        """The name of the one tool that this policy is about, by its scope or by its conditions."""
        if self.resource:
            return self.resource[1] if self.resource[0] == "Tool" else None
        named = [name for kind, name in self.uses.entities if kind == "Tool"]
        if len(named) != 1:
            return None
        other = ("Tool", named[0] + "'")
        return named[0] if self.uses_at(CallSite(TOOL, other, frozenset([other]))).truth is False else None

    def _in_scope(self, gate: GateKind) -> bool:
        return (
            (self.actions is None or ("Action", gate.action) in self.actions)
            and any(self._may_admit(self.policy.resource, kind) for kind in gate.resource_types)
            and self._may_admit(self.policy.principal, "User")
        )

    def _may_admit(self, scope: pst.PrincipalOrResourceConstraint, kind: str) -> bool:
        if not _admits_type(scope, kind):
            return False
        if (named := _named_by(scope)) is None:
            return True
        return named[0] == kind if isinstance(scope, pst.ScopeEq) else self._entities.may_contain(named, kind)

    def _applies_at(self, gate: GateKind) -> bool:
        hard_forbid = self.forbids and not self.is_review
        if self.stage is not None:
            return gate.stage == self.stage and not (gate is TOOL and self.transform is not None)
        if gate is RESULT:
            return hard_forbid and not TEXT_KEYS.isdisjoint(self.uses_at(CallSite(RESULT)).keys)
        if gate is REVEAL:
            return ("Action", "reveal") in self.entities
        if gate is SELF_APPROVE and not self.forbids and "self_approve" not in self.annotations:
            return False
        if gate in (APPROVE, SELF_APPROVE):
            unscoped = self.actions is None and isinstance(self.policy.resource, pst.ScopeAny)
            about_principal = unscoped and self.uses.variables <= {"principal"}
            return _APPROVE_ACTION in self.entities or (hard_forbid and about_principal)
        return True


def kinds_altered(rules: Iterable[PolicyRule], transform: str) -> frozenset[str] | None:
    """The lists of the alters that use `transform`, added up. None means every kind."""
    listed = [rule.alter_kinds for rule in rules if rule.transform == transform]
    return None if None in listed else frozenset[str]().union(*filter(None, listed))


def _kinds(listed: str | None, kinds_of: Callable[[str], frozenset[str]]) -> frozenset[str] | None:
    if listed is None:
        return None
    names = frozenset(filter(None, map(str.strip, listed.split(","))))
    if "secrets" not in names:
        return names
    is_also_a_kind = "secrets" in kinds_of("patterns") | kinds_of("pii")
    return (names if is_also_a_kind else names - {"secrets"}) | kinds_of("secrets")


def _each_in(waiting: list[pst.Expr]) -> Iterator[tuple[pst.Expr, pst.Expr]]:
    """Both sides of every `in` within the conditions."""
    while waiting:
        match node := waiting.pop():
            case pst.BinaryOp(op="in"):
                yield node.left, node.right
            case pst.Is() if node.in_expr is not None:
                yield node.base, node.in_expr
        waiting += exact.operands_of(node)


def _admits_type(scope: pst.PrincipalOrResourceConstraint, kind: str) -> bool:
    return not isinstance(scope, pst.ScopeIs | pst.ScopeIsIn) or str(scope.entity_type) == kind


def _named_by(scope: pst.PrincipalOrResourceConstraint) -> Uid | None:
    entity = getattr(scope, "entity", None)
    return uid_of(entity) if isinstance(entity, pst.EntityUid) else None


def _actions(scope: pst.ActionConstraint) -> list[Uid] | None:
    if isinstance(scope, pst.ScopeAny):
        return None
    return [uid_of(scope.entity)] if isinstance(scope, pst.ActionEq) else list(map(uid_of, scope.entities))
