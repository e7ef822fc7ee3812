"""Holding policies against the signatures of the tools that they cover."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from cedarpy import pst

from parapet.authoring.app import App
from parapet.authoring.check import validator
from parapet.authoring.check.conditions import Assumption, Trace, is_argument, paths_read, tested_path
from parapet.authoring.check.remarks import ERROR, WARNING
from parapet.authoring.signatures import ABSENT, UNFIT, UNKNOWN, Possible, ToolSignature
from parapet.errors import Problem
from parapet.policy.analysis import How, Uses
from parapet.policy.load import Policies
from parapet.policy.load.names import Alike, Coverage, Group
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import (
    CHECKS,
    DATETIME,
    DURATION,
    EACH,
    NUMBER,
    RECORD,
    SET,
    Path,
    Resource,
    show_path,
    source_of,
    suggest,
    summary_steps,
)
from parapet.principal import show_uid

ABSENT_OK = "may_be_absent"
"""The annotation that names the optional arguments whose absence a forbid means to let through."""

_SUMMED = {"sum": (NUMBER,), **dict.fromkeys(("min", "max"), (NUMBER, DATETIME, DURATION))}

Problems = Iterator[tuple[str, Problem]]


class Arguments:
    def __init__(self, policies: Policies, app: App, coverage: Coverage) -> None:
        self._policies, self._coverage = policies, coverage
        self._signatures = {each: ToolSignature(each, app.guards.get(each)) for each in app.resources}
        self._unlike = functools.cache(self._find_unlike)
        self._tests: list[tuple[validator.Readings, PolicyRule, pst.Expr, Resource]] = []

    def problems(self) -> Problems:
        yield from self._of_budgets()
        for rule in self._policies.rules:
            if "args" in rule.uses.keys:
                yield from self._of_rule(rule)
                yield from self._of_summaries(rule)
        complaints = validator.validate(readings for readings, *_ in self._tests)
        for readings, rule, test, tool in self._tests:
            if complaint := complaints.get(readings):
                find, paths = (
                    self._signatures[tool].find,
                    dict.fromkeys(filter(is_argument, paths_read(test))),
                )
                types = " and ".join(f"{show_path(path)} is {_kinds(find(path))}" for path in paths)
                message = f"{types or 'an argument has the wrong type'} in {_name(tool)}"
                yield ERROR, rule.problem(message, f"Cedar: {complaint}")

    def _of_budgets(self) -> Problems:
        by_uid = defaultdict(list)
        for tool in self._signatures:
            by_uid[tool.type, tool.name].append(tool)
        for name, budget in self._policies.checks.budgets.items():
            counted = [tool for name in budget.tools for tool in by_uid["Tool", name]]
            counted += (
                [tool for tool in self._signatures if budget.label in tool.labels] if budget.label else []
            )
            for tool in counted if budget.sum else ():
                found = self._signatures[tool].find(("context", "args", budget.sum))
                if not found.is_missing and found.kinds.isdisjoint((NUMBER, UNKNOWN)):
                    summed = f"{budget.sum}, which is {_kinds(found)} in {_name(tool)}"
                    message = f'the budget "{name}" sums {summed}'
                    yield ERROR, Problem(CHECKS, budget.line, message, "only a number can be summed")

    def _of_summaries(self, rule: PolicyRule) -> Problems:
        met: dict[Path, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for group in self._coverage.groups(rule):
            for path in {use.path[:3] for use in group.uses.values if summary_steps(use.path)}:
                for tool in group.alike.resources if is_argument(source_of(path)) else ():
                    kinds, siblings = self._signatures[tool].through_lists(source_of(path))
                    met[path][0].update(kinds)
                    met[path][1].update(siblings)
        for path, (found, beside) in sorted(met.items()):
            source, needed = source_of(path), _SUMMED.get(str(path[1]))
            is_used = any(use.path == path and use.how is not How.PRESENT for use in rule.uses.values)
            if found <= {ABSENT}:
                if len(source) > 3:  # verify() reports the arguments themselves.
                    message = f"no tool that this policy covers has {show_path(source)}"
                    yield ERROR, rule.problem(message, suggest(str(source[-1]), beside))
            elif needed and is_used and found.isdisjoint((*needed, UNKNOWN)):
                there = " or ".join(sorted(found - {ABSENT, SET}))
                yield ERROR, rule.problem(f"{show_path(path)} meets {there}, and needs {' or '.join(needed)}")

    def _of_rule(self, rule: PolicyRule) -> Problems:
        covered = [
            (group, tool, {path: self._signatures[tool].find(path) for path in paths})
            for group in self._coverage.groups(rule)
            if (paths := tuple(dict.fromkeys(use.path for use in group.uses.values if is_argument(use.path))))
            for tool in self._unlike(group.alike, paths)
        ]
        everywhere: dict[Path, list[Possible]] = defaultdict(list)
        for _, _, found in covered:
            for path, each in found.items():
                everywhere[path].append(each)
        nowhere = {path for path, found in everywhere.items() if all(each.is_missing for each in found)}
        for path, alternatives in everywhere.items():
            is_field = len(path) > 3 and path[-1] is not EACH  # verify() reports the arguments themselves.
            if path not in nowhere:
                yield from _values(rule, path, alternatives)
            elif is_field and path[:-1] not in nowhere:
                siblings = {name for each in alternatives for name in each.siblings}
                message = f"no tool that this policy covers has {show_path(path)}"
                yield ERROR, rule.problem(message, suggest(str(path[-1]), siblings))
        for group, tool, found in covered:
            yield from self._of_tool(rule, group, tool, found, nowhere)

    def _find_unlike(self, alike: Alike, paths: tuple[Path, ...]) -> list[Resource]:
        """One tool for each way in which the signatures answer `paths`."""
        tools = reversed(alike.resources)
        kinds = {tuple(self._signatures[tool].find(path)[:2] for path in paths): tool for tool in tools}
        return list(kinds.values())

    def _of_tool(
        self,
        rule: PolicyRule,
        group: Group,
        tool: Resource,
        found: Mapping[Path, Possible],
        nowhere: set[Path],
    ) -> Problems:
        signature = self._signatures[tool]

        def trace(absent: Path | None) -> Trace:
            return Trace(rule, self._policies.entities, group.place, _presence(signature, absent))

        usual, has_gaps = trace(None), any(each.is_missing for each in found.values())
        for test, always in usual.tests:
            self._tests.append((validator.readings(test, signature), rule, test, tool))
            for path in filter(is_argument, paths_read(test)) if has_gaps else ():
                if signature.find(path).is_missing and path not in nowhere:
                    message = f"{show_path(path)} is missing in {_name(tool)}, so reading it denies the call"
                    hint = f"narrow the scope, or test `{_has(path)}` first"
                    yield ERROR if always else WARNING, rule.problem(message, hint)
        for path, each in found.items():
            is_unfit = each.kinds - {ABSENT} == {UNFIT}
            if not (is_unfit or each.is_optional) or not _is_compared(path, group.uses):
                continue
            if is_unfit:
                hint = "pass a string, number or datetime, or derive a fact from it"
                yield ERROR, rule.problem(f"{show_path(path)} is {UNFIT} in {_name(tool)}", hint)
            elif EACH not in path and usual.truth is not False:
                yield from _absent(rule, path, tool, trace(path))


def _is_compared(path: Path, uses: Uses) -> bool:
    """Whether the value at `path`, or one within it, is used for more than its presence."""
    return any(
        use.path[: len(path)] == path and use.how is not How.PRESENT and use.detail is not RECORD
        for use in uses.values
    )


def _presence(signature: ToolSignature, absent: Path | None) -> Assumption:
    def assume(test: pst.Expr) -> bool | None:
        if not (path := tested_path(test)) or not is_argument(path):
            return None
        if signature.find(path).is_missing or (absent and path[: len(absent)] == absent):
            return False
        steps = [signature.find(path[:end]) for end in range(3, len(path) + 1)]
        return True if all(each.kinds.isdisjoint((ABSENT, UNKNOWN)) for each in steps) else None

    return assume


def _absent(rule: PolicyRule, path: Path, tool: Resource, without: Trace) -> Problems:
    name = ".".join(map(str, path[2:]))
    if name in rule.annotations.get(ABSENT_OK, "").replace(",", " ").split():
        return
    optional = f"{show_path(path)} is optional in {_name(tool)}"
    if any(read[: len(path)] == path for test, _ in without.tests for read in paths_read(test)):
        message = f"{optional}, and reading it denies a call without it"
        yield WARNING, rule.problem(message, f'test `{_has(path)}` first, or add @{ABSENT_OK}("{name}")')
    elif rule.forbids and without.truth is False:
        hint = f'forbid `!({_has(path)})` too, or add @{ABSENT_OK}("{name}")'
        yield WARNING, rule.problem(f"{optional}, and a call without it slips past this forbid", hint)


def _values(rule: PolicyRule, path: Path, alternatives: list[Possible]) -> Problems:
    """A misspelt value of an enum or a Literal. Python does not enforce those, so this only warns."""
    present = [each for each in alternatives if not each.is_missing]
    if all(each.literals for each in present):
        known = {literal for each in present for literal in each.literals}
        for literal in sorted(each for each in rule.uses.literals(path) - known if isinstance(each, str)):
            message = f'"{literal}" is not among the values of {show_path(path)}'
            yield WARNING, rule.problem(message, suggest(literal, known))


def _has(path: Path) -> str:
    return f"{show_path(path[:-1])} has {path[-1]}"


def _kinds(found: Possible) -> str:
    return " or ".join(sorted(found.kinds - {ABSENT}))


def _name(tool: Resource) -> str:
    return show_uid((tool.type, tool.name))
