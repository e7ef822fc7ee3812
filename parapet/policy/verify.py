"""Checking the names that only the application knows."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from parapet.errors import Problem
from parapet.policy.coverage import Coverage
from parapet.policy.folder import CHECKS
from parapet.policy.load import Policies
from parapet.policy.rule import Rule
from parapet.policy.vocabulary import EACH, RESOURCE_TYPES, Resource, show_path, suggest
from parapet.principal import Uid, show_uid

# The checks without decorators have default names, which nothing has to declare.
_DEFAULTS = (("Model", "model"), ("Answer", "answer"))
_MAX_COMPARISONS = 100_000  # Past this many pairs of names, further mistakes come without a suggestion.


def unknown_names(
    policies: Policies, declared: Collection[Resource], coverage: Coverage | None = None
) -> list[Problem]:
    """`coverage` is that of `declared`, if the caller has it already."""
    known = known_names(policies, declared)
    tools = [resource for resource in declared if resource.type == "Tool"]
    return [
        *_entities(policies, known, (*RESOURCE_TYPES, "Label")),
        *unknown_roles(policies),
        *_arguments(policies, coverage or Coverage(policies, tools)),
        *_budgets(policies, tools, known["Tool"]),
    ]


def unknown_roles(policies: Policies) -> list[Problem]:
    """The roles and groups that `entities.json` lacks, if it declares any. This needs no application."""
    known = known_names(policies, ())
    return list(_entities(policies, known, [kind for kind in ("Role", "Group") if known[kind]]))


def known_names(policies: Policies, declared: Collection[Resource]) -> dict[str, set[str]]:
    """The names that decorators and `entities.json` declare, by entity type."""
    known: dict[str, set[str]] = defaultdict(set)
    for kind, name in policies.entities.named:
        known[kind].add(name)
    for resource in declared:
        known[resource.type].add(resource.name)
        known["Label"] |= resource.labels
    return known


def _entities(policies: Policies, known: dict[str, set[str]], kinds: Collection[str]) -> Iterator[Problem]:
    hint = _hinter(known)
    for rule in policies.rules if kinds else ():
        for uid in sorted(_named(rule)):
            if uid[0] in kinds and uid[1] not in known[uid[0]] and uid not in _DEFAULTS:
                is_role = uid[0] in ("Role", "Group")
                lack = "entities.json does not declare" if is_role else "no decorator or entity declares"
                yield rule.problem(f"{lack} {show_uid(uid)}", hint(uid))


def _named(rule: Rule) -> set[Uid]:
    named = set(rule.entities)
    for kind, field in (("Label", "labels"), ("Tool", "called")):
        named |= {(kind, name) for name in rule.uses.literals(("context", "session", field, EACH))}
    return named


def _hinter(known: dict[str, set[str]]) -> Callable[[Uid], str]:
    compared = 0

    @functools.cache
    def hint(uid: Uid) -> str:
        nonlocal compared
        compared += len(known[uid[0]])
        return suggest(uid[1], known[uid[0]]) if compared <= _MAX_COMPARISONS else ""

    return hint


def _arguments(policies: Policies, coverage: Coverage) -> Iterator[Problem]:
    for rule in policies.rules:
        if not (read := rule.uses.fields("args")):
            continue
        groups = [group for group in coverage.groups(rule) if group.uses.fields("args")]
        missing = {
            name
            for name in read
            if not any(tool.open or name in tool.parameters for group in groups for tool in group.resources)
        }
        for name in sorted(missing) if groups else ():
            parameters = {each for group in groups for tool in group.resources for each in tool.parameters}
            message = f"no tool that this policy covers has {show_path(('context', 'args', name))}"
            yield rule.problem(message, suggest(name, parameters))


def _budgets(policies: Policies, tools: list[Resource], names: set[str]) -> Iterator[Problem]:
    for name, budget in policies.checks.budgets.items():
        counted = [tool for tool in tools if tool.name == budget.tool]
        parameters = {parameter for tool in counted for parameter in tool.parameters}
        if budget.tool not in names:
            yield Problem(
                CHECKS,
                budget.line,
                f'the budget "{name}" counts an unknown tool',
                suggest(budget.tool, names),
            )
        elif (
            budget.sum and counted and budget.sum not in parameters and not any(tool.open for tool in counted)
        ):
            message = f'the budget "{name}" sums an unknown parameter'
            yield Problem(CHECKS, budget.line, message, suggest(budget.sum, parameters))
