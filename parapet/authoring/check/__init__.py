"""Everything that can be said of a policy folder before any call is made."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from parapet.authoring.app import App, import_app
from parapet.authoring.check import validator
from parapet.authoring.check.arguments import Arguments
from parapet.authoring.check.gaps import gaps
from parapet.authoring.check.remarks import ERROR, WARNING, Remark, place
from parapet.authoring.check.served import served_problems
from parapet.authoring.inventory import Served
from parapet.errors import MissingExtra, ParapetError, PolicyError, Problem
from parapet.policy.load import Backends, Policies, load
from parapet.policy.load.folder import Files, survey, unused_files
from parapet.policy.load.lint import advice
from parapet.policy.load.names import Coverage, unknown_names, unknown_roles
from parapet.policy.vocabulary import CHECKS, CONSTRUCTORS, ENTITIES

# The refusals that would be false if this file were left out.
_RESTS_ON = {
    CHECKS: re.compile(r"budget|context\.(patterns|judge|usage|seen)|unknown kind|\[pins\]"),
    ENTITIES: re.compile("has no attribute|no gate can reach|unknown entity type"),
}


class Checked(NamedTuple):
    policies: int
    """How many there are, or 0 if the folder does not load."""
    findings: list[Remark]

    def count_of(self, severity: str) -> int:
        return sum(finding.severity == severity for finding in self.findings)


def check(folder: Path, modules: Sequence[str] = (), transforms: Collection[str] = ()) -> Checked:
    """`modules` are the application's. `transforms` names those that it will supply."""
    try:
        files, refusals = survey(folder)
    except PolicyError as error:
        return Checked(0, place(((ERROR, problem) for problem in error.problems), {}))
    app, failure = None, None
    try:
        app = import_app(modules) if modules else None
    except ParapetError as error:
        failure = error
    backends = app.backends if app else Backends()
    backends = dataclasses.replace(backends, transforms={*backends.transforms, *transforms})
    policies = _load(files, backends, str(folder), refusals)
    if isinstance(failure, PolicyError) and (shared := set(failure.problems).intersection(refusals)):
        # The application loads this very folder, and knows better which transforms and kinds exist.
        refusals = [*failure.problems] if len(shared) == len(failure.problems) else refusals
    elif failure:
        refusals.append(Problem("--app", 0, str(failure)))
    problems = [(ERROR, problem) for problem in refusals]
    problems += [(WARNING, problem) for problem in unused_files(folder)]
    if policies:
        problems += _advice(policies, app, str(folder))
        if all(severity != ERROR for severity, _ in problems):  # An error would explain these.
            problems += [(WARNING, problem) for problem in _idle(policies)]
    return Checked(len(policies.rules) if policies else 0, place(problems, files))


def _load(files: Files, backends: Backends, origin: str, refusals: list[Problem]) -> Policies | None:
    """Adds to `refusals`. A broken settings file is set aside, so that it hides no other mistake."""
    broken = {problem.file for problem in refusals} & _RESTS_ON.keys()
    try:
        policies = load({name: files[name] for name in files if name not in broken}, backends, origin=origin)
    except PolicyError as error:
        unsure = [_RESTS_ON[name] for name in broken]
        found = [each for each in error.problems if not any(rests.search(each.message) for rests in unsure)]
        refusals += [each for each in found if each.file != origin or not refusals]
        if ({problem.file for problem in found} - broken) & _RESTS_ON.keys():
            _load(files, backends, origin, refusals)
        return None
    return None if refusals else policies


def _advice(policies: Policies, app: App | None, origin: str) -> Iterator[tuple[str, Problem]]:
    served = app.served if app else Served()
    if app:
        coverage = Coverage(policies, app.resources)
        unknown = unknown_names(policies, app.resources, coverage, served.prefixes)
        yield from ((ERROR, problem) for problem in unknown)
        yield from Arguments(policies, app, coverage).problems()
    else:
        yield from ((WARNING, problem) for problem in unknown_roles(policies))
    decorated = {each.name for each in app.resources} if app else ()
    yield from ((ERROR, problem) for problem in served_problems(policies, served, decorated))
    yield from ((ERROR, problem) for problem in _literals(policies))
    yield from ((WARNING, problem) for rule in policies.rules for problem in advice(rule))
    yield from ((WARNING, problem) for problem in gaps(policies, app, origin))


def _idle(policies: Policies) -> Iterator[Problem]:
    try:
        from parapet.authoring.prove.idle import idle_policies
    except MissingExtra:
        return iter(())
    return idle_policies(policies)


def _literals(policies: Policies) -> Iterator[Problem]:
    written = [
        (rule, text, test)
        for rule in policies.rules
        if any(constructor in rule.text for constructor in CONSTRUCTORS)
        for clause in rule.policy.clauses
        for text, test in validator.constructed(clause.expr)
    ]
    complaints = validator.validate(test for _, _, test in written)
    for rule, text, test in written:
        if test in complaints:
            yield rule.problem(f'"{text}" is not valid here', f"Cedar: {complaints[test].split(': ', 1)[-1]}")
