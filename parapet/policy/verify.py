"""Checking the names that only the application knows."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping

from parapet.errors import Problem
from parapet.policy.coverage import Alike, Coverage
from parapet.policy.folder import CHECKS
from parapet.policy.load import Policies
from parapet.policy.rule import Rule
from parapet.policy.vocabulary import EACH, ENTITY_TYPES, RESOURCE_TYPES, Resource, show_path, suggest
from parapet.principal import Uid, show_uid

# The checks without decorators have default names, which nothing has to declare.
_DEFAULTS = {("Model", "model"), ("Answer", "answer")}
_MAX_COMPARISONS = 100_000  # Past this many pairs of names, further mistakes come without a suggestion.
_ROLES = ("Role", "Group")

Names = Mapping[str, frozenset[str]]
Hint = Callable[[str, frozenset[str]], str]


def unknown_names(
    policies: Policies, declared: Collection[Resource], coverage: Coverage | None = None
) -> list[Problem]:
    """`coverage` is that of `declared`, if the caller has it already."""
    known = known_names(policies, declared)
    tools = [resource for resource in declared if resource.type == "Tool"]
    hint = _hinter()
    return [
        *_entities(policies, known, (*RESOURCE_TYPES, "Label"), hint),
        *unknown_roles(policies),
        *_arguments(policies, coverage or Coverage(policies, tools), hint),
        *_budgets(policies, tools, known["Tool"], hint),
    ]


def unknown_roles(policies: Policies) -> list[Problem]:
    """The roles and groups that `entities.json` lacks, if it declares any. This needs no application."""
    known = known_names(policies, ())
    return list(_entities(policies, known, [kind for kind in _ROLES if known[kind]], _hinter()))


def known_names(policies: Policies, declared: Collection[Resource]) -> Names:
    """The names that decorators and `entities.json` declare, by entity type."""
    known: dict[str, set[str]] = {kind: set() for kind in ENTITY_TYPES}
    for kind, name in policies.entities.named:
        known[kind].add(name)
    for resource in declared:
        known[resource.type].add(resource.name)
        known["Label"] |= resource.labels
    return {kind: frozenset(names) for kind, names in known.items()}


def _hinter() -> Hint:
    compared = 0

    @functools.cache
    def hint(word: str, known: frozenset[str]) -> str:
        nonlocal compared
        compared += len(known)
        return suggest(word, known) if compared <= _MAX_COMPARISONS else ""

    return hint


def _entities(policies: Policies, known: Names, kinds: Collection[str], hint: Hint) -> Iterator[Problem]:
    for rule in policies.rules if kinds else ():
        for kind, name in sorted(_named(rule) - _DEFAULTS):
            if kind in kinds and name not in known[kind]:
                lack = (
                    "entities.json does not declare" if kind in _ROLES else "no decorator or entity declares"
                )
                yield rule.problem(f"{lack} {show_uid((kind, name))}", hint(name, known[kind]))


def _named(rule: Rule) -> set[Uid]:
    named = set(rule.entities)
    if "session" in rule.uses.keys:
        for kind, field in (("Label", "labels"), ("Tool", "called")):
            named |= {(kind, name) for name in rule.uses.literals(("context", "session", field, EACH))}
    return named


def _arguments(policies: Policies, coverage: Coverage, hint: Hint) -> Iterator[Problem]:
    @functools.cache
    def parameters_of(*tools: Alike) -> frozenset[str]:
        return frozenset().union(*(alike.parameters for alike in tools))

    for rule in (rule for rule in policies.rules if "args" in rule.uses.keys):
        tools = [group.alike for group in coverage.groups(rule) if group.uses.fields("args")]
        if not tools or any(alike.open for alike in tools):
            continue
        for name in sorted(rule.uses.fields("args")):
            if not any(name in alike.parameters for alike in tools):
                message = f"no tool that this policy covers has {show_path(('context', 'args', name))}"
                yield rule.problem(message, hint(name, parameters_of(*tools)))


def _budgets(
    policies: Policies, tools: list[Resource], names: frozenset[str], hint: Hint
) -> Iterator[Problem]:
    by_name: dict[str, list[Resource]] = defaultdict(list)
    for tool in tools:
        by_name[tool.name].append(tool)
    for name, budget in policies.checks.budgets.items():
        counted = Alike(tuple(by_name[budget.tool]))
        if budget.tool not in names:
            message = f'the budget "{name}" counts an unknown tool'
            yield Problem(CHECKS, budget.line, message, hint(budget.tool, names))
        elif budget.sum and counted.resources and not (counted.open or budget.sum in counted.parameters):
            message = f'the budget "{name}" sums an unknown parameter'
            yield Problem(CHECKS, budget.line, message, hint(budget.sum, counted.parameters))
