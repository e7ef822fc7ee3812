"""Checking the names that only the application knows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from parapet.errors import Problem
from parapet.policy.folder import CHECKS
from parapet.policy.load import Policies
from parapet.policy.rule import Rule
from parapet.policy.vocabulary import EACH, RESOURCE_TYPES, RESULT, TOOL, Resource, show_path, suggest
from parapet.principal import show_uid


def unknown_names(policies: Policies, declared: Collection[Resource]) -> list[Problem]:
    known: dict[str, set[str]] = defaultdict(set)
    for kind, name in policies.entities.named:
        known[kind].add(name)
    for resource in declared:
        known[resource.type].add(resource.name)
        known["Label"] |= resource.labels
    tools = [resource for resource in declared if resource.type == "Tool"]
    problems = [problem for rule in policies.rules for problem in _entities(rule, known)]
    return [*problems, *_arguments(policies, tools), *_budgets(policies, tools, known["Tool"])]


def _entities(rule: Rule, known: dict[str, set[str]]) -> Iterator[Problem]:
    named = set(rule.entities)
    for kind, field in (("Label", "labels"), ("Tool", "called")):
        named |= {(kind, name) for name in rule.uses.literals(("context", "session", field, EACH))}
    for kind, name in sorted(named):
        if name in known[kind]:
            continue
        # The checks without decorators have default names, which nothing has to declare.
        if kind in (*RESOURCE_TYPES, "Label") and (kind, name) not in (
            ("Model", "model"),
            ("Answer", "answer"),
        ):
            yield rule.problem(
                f"no decorator or entity declares {show_uid((kind, name))}", suggest(name, known[kind])
            )
        elif kind in ("Role", "Group") and known[kind]:
            yield rule.problem(
                f"entities.json does not declare {show_uid((kind, name))}", suggest(name, known[kind])
            )


def _arguments(policies: Policies, tools: list[Resource]) -> Iterator[Problem]:
    covered: dict[Rule, list[Resource]] = defaultdict(list)
    for tool in tools:
        for gate in (TOOL, RESULT):
            for rule, uses in policies.planner.target(gate, tool).rules.items():
                if uses.fields("args"):
                    covered[rule].append(tool)
    for rule, its_tools in covered.items():
        if not any(tool.open for tool in its_tools):
            parameters = {name for tool in its_tools for name in tool.parameters}
            for name in sorted(rule.uses.fields("args") - parameters):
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
