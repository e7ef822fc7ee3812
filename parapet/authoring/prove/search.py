"""Looking for a call: where to look, asking the solver within a time limit, and asking the real gate."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pydantic
import z3

from parapet.authoring.app import App
from parapet.authoring.prove.example import ExampleReader
from parapet.authoring.prove.expressions import Hierarchy
from parapet.authoring.prove.outcomes import Encoding, meaning_of
from parapet.authoring.prove.unknowns import (
    Formula,
    Site,
    UnknownCall,
    Unmodelled,
    Wish,
    both,
    either,
    implies,
    string,
)
from parapet.authoring.rehearsal import BadScenario, Rehearsal, Rehearsed
from parapet.authoring.scenario import Scenario
from parapet.authoring.signatures import ToolSignature
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import BOOL, FINDING_KEYS, GATES, NUMBER, RECORD, SET, GateKind, Resource
from parapet.principal import Uid

SECONDS = 30.0
_SECONDS_A_WISH = 2.0
_MANY = 30
_OTHER = {"Tool": "another_tool", "Model": "model", "Answer": "answer"}
_FILLERS: dict[str, Any] = {NUMBER: 1, BOOL: False, SET: [], RECORD: {}}


class TimeLimit:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds

    def left(self) -> float:
        """Raises `Unmodelled` once there is none."""
        if (left := self._end - time.monotonic()) <= 0:
            raise Unmodelled(f"the time limit of {self._seconds:g} s was reached")
        return left


class Rulebook:
    """One folder's enforced policies, by where they apply."""

    def __init__(self, policies: Policies, beside: Rulebook | None = None) -> None:
        self.policies, self.hierarchy = policies, Hierarchy(policies.entities)
        if beside and beside.hierarchy.is_like(self.hierarchy):
            self.hierarchy = beside.hierarchy  # So that a condition in both folders is one formula.
        self._index: dict[tuple[GateKind, Uid | None], list[PolicyRule]] = defaultdict(list)
        for rule in (rule for rule in policies.rules if not rule.is_shadow):
            for gate in rule.gates:
                self._index[gate, rule.resource].append(rule)

    def rules_at(self, site: Site) -> list[PolicyRule]:
        labels = (("Label", label) for label in site.resource.labels)
        containers = self.policies.entities.expand(site.free_labels.union(labels, [site.uid]))
        found = (rule for uid in (None, *containers) for rule in self._index.get((site.gate, uid), ()))
        return sorted((rule for rule in found if rule.admits(site.uid)), key=lambda rule: rule.position)

    def has_twin_of(self, rule: PolicyRule, site: Site) -> bool:
        """Whether a policy here reads as `rule` does at that gate, whatever the hierarchy makes of it."""
        meaning = meaning_of(rule)
        return any(meaning_of(each) == meaning for each in self._index.get((site.gate, rule.resource), ()))

    def encode(self, call: UnknownCall, deadline: TimeLimit) -> Encoding:
        rules = (rule for rule in self.rules_at(call.site) if deadline.left())
        return Encoding(call, self.policies, self.hierarchy, rules)


def sites(books: Sequence[Rulebook], app: App | None) -> Iterator[Site]:
    """Each resource that a folder names, and one for all the rest. With an `app`, its tools are the rest."""
    named: set[Uid] = set()
    for policies in (book.policies for book in books):
        named.update(policies.entities.named, *(rule.entities for rule in policies.rules))
        named.update(*(each.references for each in policies.entities.declared.values()))
    labels = frozenset(uid for uid in named if uid[0] == "Label")
    found: dict[str, list[tuple[Resource, frozenset[Uid], bool]]] = {}
    for kind, other in _OTHER.items():
        names = {name for each, name in named if each == kind}
        own = [each for each in app.resources if each.type == kind] if app and kind == "Tool" else []
        other = next(name for n in itertools.count() if (name := other + "_" * n) not in names)
        rest = [other] * (not (app and kind == "Tool")) + sorted(names - {each.name for each in own})
        free = labels if kind == "Tool" else frozenset()
        found[kind] = [(each, frozenset(), False) for each in sorted(own, key=lambda each: each.name)]
        found[kind] += [(Resource(kind, name), free, name == other) for name in rest]
    for gate in GATES:
        yield from (Site(gate, *each) for kind in gate.resource_types for each in found[kind])


class Solver:
    """Make it once every formula about `call` is built."""

    def __init__(self, call: UnknownCall, books: Sequence[Rulebook], deadline: TimeLimit) -> None:
        self._call, self._deadline, self._policies = call, deadline, books[-1].policies
        _wish_for_known_names(call, [book.policies for book in books])
        self._solver = z3.SimpleSolver()
        for fact in call.facts():
            deadline.left()
            self._solver.add(fact)
        self._wishes: dict[int, tuple[Formula, Formula]] = {}

    def rule_out(self, formula: Formula) -> None:
        self._solver.add(z3.Not(formula))

    def is_possible(self, goal: Formula) -> bool:
        """Raises `Unmodelled` if the solver cannot tell."""
        if goal is False:
            return False
        if (answer := self._check([self._switch(goal)], self._deadline.left())) == z3.unknown:
            self._deadline.left()
            raise Unmodelled("the solver gave up")
        return bool(answer == z3.sat)

    def find(self, goal: Formula) -> ExampleReader | None:
        """A call for which `goal` is true, and as many wishes as can be."""
        try:
            if not self.is_possible(goal):
                return None
        except Unmodelled:
            # Z3 can give up on patterns and still tell whether a given text will do. Failing proves nothing.
            if not self.is_possible(goal := both(goal, self._call.has_sample_texts())):
                raise
        model, wanted = self._solver.model(), self._switch(goal)
        for _, wish in () if self._wishes else sorted(self._call.wishes, key=lambda it: it[0]):
            switch = self._switch(wish)
            self._wishes[switch.get_id()] = switch, wish
        wishes = {key: switch for key, (switch, _) in self._wishes.items()}
        with contextlib.suppress(Unmodelled):  # Without time for wishes, the first answer will do.
            while wishes:
                answer = self._check([wanted, *wishes.values()], min(self._deadline.left(), _SECONDS_A_WISH))
                if answer == z3.sat:
                    model = self._solver.model()
                    break
                core = {each.get_id() for each in self._solver.unsat_core()} if answer == z3.unsat else set()
                clashing = [key for key in wishes if key in core]
                if len(clashing) > _MANY:  # Most are bystanders. The first answer tells which.
                    clashing = [
                        key for key in clashing if z3.is_false(model.eval(self._wishes[key][1], True))
                    ]
                if clashing:
                    del wishes[clashing[-1]]
                else:
                    wishes = dict(itertools.islice(wishes.items(), len(wishes) // 2))
        return ExampleReader(self._call, model, self._policies)

    def _switch(self, formula: Formula) -> Formula:
        self._solver.add(implies(switch := z3.FreshBool(), formula))
        return switch

    def _check(self, assumed: list[Formula], seconds: float) -> Any:
        self._solver.set(timeout=int(min(seconds, 86_400) * 1000) + 1)
        asts = (z3.Ast * len(assumed))(*(each.ast for each in assumed))
        solver = self._solver
        return z3.CheckSatResult(
            z3.Z3_solver_check_assumptions(solver.ctx.ref(), solver.solver, len(asts), asts)
        )


def _wish_for_known_names(call: UnknownCall, folders: list[Policies]) -> None:
    """A test case may name only the kinds, violations and reviews that its folder has."""

    def names(policies: Policies) -> dict[tuple[str, ...], Collection[str]]:
        return {
            **{("context", key): policies.scanners.kinds(key) for key in FINDING_KEYS},
            ("context", "judge", "violations"): policies.checks.violations,
            ("context", "held_by"): [rule.label for rule in policies.rules if rule.is_review],
            ("context", "kind"): policies.scanners.marker_kinds,
        }

    if call.values.keys().isdisjoint(first := names(folders[0])):
        return
    for path in first.keys() & call.values.keys():
        known = sorted(set(first[path]).intersection(names(folders[-1])[path]))
        if path[1] == "kind":
            call.wish(Wish.WRITABLE, either(*(call.values[path] == string(name) for name in known)))
        else:  # A few will do, beside those that policies name.
            named = {name for name in known if string(name).get_id() in call.elements}
            spare = [name for name in known if name not in named][:1]
            call.wish(Wish.WRITABLE, call.among(path, [*sorted(named), *spare]))


def case_of(found: ExampleReader, site: Site, app: App | None) -> dict[str, Any]:
    """With the arguments that the tool requires, and None for a default that must not apply."""
    try:
        case = found.case()
    except (OverflowError, TypeError, AttributeError):
        raise Unmodelled("its example cannot be written as a test case") from None
    if app and (guard := app.guards.get(site.resource)) and site.gate.action == "tool_call":
        args, signature = case.setdefault("args", {}), ToolSignature(site.resource, guard)
        for name in guard.binder.signature.parameters:
            if name in site.resource.parameters and name not in args:
                if found.reads(path := ("context", "args", name)):
                    args[name] = None
                elif name in signature.required:
                    kinds = signature.find(path).kinds
                    args[name] = next((_FILLERS[kind] for kind in _FILLERS if kind in kinds), "example")
    return case


def rehearse(rehearsal: Rehearsal, case: dict[str, Any]) -> Rehearsed:
    try:
        return rehearsal.run(Scenario.model_validate(case))
    except (BadScenario, pydantic.ValidationError):
        raise Unmodelled("its example cannot be written as a test case") from None
