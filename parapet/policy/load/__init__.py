"""From a folder's texts to a checked set of policies, or to every mistake in them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from cedarpy import pst

from parapet.errors import MissingExtra, PolicyError, PolicyRef, Problem
from parapet.lazy import require_extra
from parapet.policy import exact, summaries
from parapet.policy.analysis import CallSite, Uses, analyse
from parapet.policy.decide import Planner, on_big_stack
from parapet.policy.entities import Entities, read_entities
from parapet.policy.load.checks import Budget, Checks, KeyLines, read_checks
from parapet.policy.load.folder import Files, digest_of, is_entities_file, is_json_policy_file, is_policy_file
from parapet.policy.load.lint import Declared, lint
from parapet.policy.load.parse import Statement, parse_file, parse_json_file
from parapet.policy.load.pins import Pins, read_pins
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import (
    CHECKS,
    FINDING_KEYS,
    RECORDED_KEYS,
    SCANNER_KEYS,
    SCORER_KEYS,
    SUMMARIES,
    WEEKDAYS,
    Path,
)
from parapet.scanners import BadPattern, Scanner, Scanners
from parapet.scorers import Scorers

T = TypeVar("T")

_REQUESTER = pst.GetAttr(pst.Var("context"), "requester")


@dataclass(frozen=True, slots=True)
class Backends:
    """What the application supplies in Python, and policies may rely on."""

    scorers: Scorers = field(default_factory=Scorers)
    injection: str | Scanner = "rules"
    scanners: Sequence[Scanner] = ()
    transforms: Collection[str] = ()
    prices_calls: bool = True
    """False where no model call is decided, so that no list of prices is needed."""


class StoreReads(NamedTuple):
    """The fields of `context.session` and `context.usage` that some policies read."""

    session: frozenset[str]
    budgets: frozenset[str]


@dataclass(frozen=True, slots=True)
class Policies:
    """One generation of a policy folder. It never changes: a reload makes another."""

    generation: int
    digest: str
    rules: tuple[PolicyRule, ...]
    entities: Entities
    checks: Checks
    scanners: Scanners
    keys: frozenset[str]
    """Every context key that some policy reads."""
    planner: Planner
    remembers: bool
    """Whether any policy reads history or a budget."""
    budgeted_tools: frozenset[str]
    wide_budgets: tuple[Budget, ...]
    """Those of a label or a model."""
    read: StoreReads
    enforced: StoreReads
    """The same, without the shadow policies."""
    masks: bool
    """Whether an enforced alter writes masks."""
    pins: Pins | None


def load(files: Files, backends: Backends, *, origin: str, generation: int = 1) -> Policies:
    """Raises `PolicyError` with every problem. `origin` names the folder in messages."""
    return on_big_stack(lambda: _load(files, backends, origin, generation))


def _load(files: Files, backends: Backends, origin: str, generation: int) -> Policies:
    problems: list[Problem] = []

    def attempt(read: Callable[[], T], fallback: Callable[[], T]) -> T:
        try:
            return read()
        except PolicyError as error:
            problems.extend(error.problems)
            return fallback()

    entities = attempt(lambda: _entities(files), lambda: Entities({}, {}))
    checks = attempt(lambda: read_checks(files.get(CHECKS)), Checks)
    scanners = attempt(lambda: scanners_of(checks, backends, files), Scanners)
    settings_are_whole = not problems  # Without them, a policy's right names would seem wrong.
    pins = attempt(lambda: read_pins(files, checks), lambda: None) if settings_are_whole else None
    rules = tuple(_parse(files, entities, scanners, checks, problems))
    if not rules and not problems:
        problems.append(Problem(origin, 0, "holds no policy", "policies go in files that end in .cedar"))
    problems += _repeated_ids(rules)
    built_in = {"redact"} if "mask" in backends.transforms else {"redact", "mask"}
    if settings_are_whole:
        members = _members(rules, checks, scanners)
        known = Declared(
            {*built_in, *backends.transforms}, checks.budgets, members, built_in, checks.seen, entities.types
        )
        problems += [problem for rule in rules for problem in lint(rule, known)]
        problems += _missing_backends(rules, checks, scanners, backends.scorers)
        problems += _missing_prices(checks) if backends.prices_calls else ()
    if problems:
        raise PolicyError(*sorted(problems, key=lambda problem: (problem.file, problem.line)))
    keys = frozenset(key for rule in rules for key in rule.uses.keys)
    masking = [rule for rule in rules if rule.transform == "mask" and not rule.is_shadow]
    scanners.skips_masks = masks = "mask" in built_in and bool(masking)
    remembering = [rule for rule in rules if not rule.uses.keys.isdisjoint(RECORDED_KEYS)]
    return Policies(
        generation,
        digest_of(files),
        rules,
        entities,
        checks,
        scanners,
        keys,
        Planner(rules, entities),
        remembers=bool(remembering),
        budgeted_tools=frozenset(tool for budget in checks.budgets.values() for tool in budget.tools),
        wide_budgets=tuple(budget for budget in checks.budgets.values() if not budget.tools),
        read=_recorded(remembering),
        enforced=_recorded([rule for rule in remembering if not rule.is_shadow]),
        masks=masks,
        pins=pins,
    )


def _recorded(rules: Sequence[PolicyRule]) -> StoreReads:
    return StoreReads(
        *(frozenset(name for rule in rules for name in rule.uses.fields(key)) for key in ("session", "usage"))
    )


def scanners_of(checks: Checks, backends: Backends, files: Files) -> Scanners:
    try:
        return Scanners(
            allow=checks.allow,
            patterns=checks.patterns,
            injection=backends.injection,
            extra=backends.scanners,
        )
    except BadPattern as bad:
        line = KeyLines(files[CHECKS]).of("patterns", bad.name)
        raise PolicyError(Problem(CHECKS, line, str(bad))) from None


def _parse(
    files: Files, entities: Entities, scanners: Scanners, checks: Checks, problems: list[Problem]
) -> Iterator[PolicyRule]:
    shared = SharedParts(entities)
    for position, (file, statement, policy) in enumerate(_parsed(files, problems)):
        ref = PolicyRef(f"policy{position}", policy.annotations.get("id"), file, statement.line)
        yield PolicyRule(*shared.analysed(policy), ref, statement.text, entities, scanners.kinds, checks.zone)


def _parsed(files: Files, problems: list[Problem]) -> Iterator[tuple[str, Statement, pst.Template]]:
    for file in sorted(filter(is_policy_file, files)):
        yield from ((file, *each) for each in parse_file(file, files[file], problems))
    for file in sorted(filter(is_json_policy_file, files)):
        parsed = list(parse_json_file(file, files[file], problems))
        if (source := file[: -len(".json")]) not in files:
            yield from ((file, *each) for each in parsed)
        elif not _is_export([policy for _, policy in parsed], files[source]):
            problems.append(
                Problem(file, 0, f"has a policy that {source} lacks", "export it again, or rename it")
            )


def _is_export(policies: list[pst.Template], source: str) -> bool:
    """An editor writes `a.cedar.json` beside `a.cedar`. Loading a stale one would bring old permits back."""
    written = {dataclasses.replace(policy, id="") for _, policy in parse_file("", source, [])}
    return written.issuperset(dataclasses.replace(policy, id="") for policy in policies)


def _entities(files: Files) -> Entities:
    """A value with just a type and an id is an entity, unless the policies take such values for records."""
    texts = {name: text for name, text in files.items() if is_entities_file(name)}
    entities = read_entities(texts)
    if entities.has_bare_uids:
        conditions = (clause.expr for *_, policy in _parsed(files, []) for clause in policy.clauses)
        if any(map(_takes_uid_for_record, conditions)):
            return read_entities(texts, reads_bare_uids=False)
    return entities


def _takes_uid_for_record(expr: pst.Expr) -> bool:
    match expr:
        case pst.Record(fields) if fields.keys() == {"type", "id"}:
            return True
        case pst.GetAttr(base, "type" | "id") | pst.HasAttr(base, ("type" | "id",)):
            if not (isinstance(base, pst.Var) or exact.path_of(base) or base == _REQUESTER):
                return True
    return any(map(_takes_uid_for_record, exact.operands_of(expr)))


def _repeated_ids(rules: Sequence[PolicyRule]) -> Iterator[Problem]:
    # A policy without an @id goes by its position, so an @id must not take that name either.
    owners = {rule.ref.id: rule for rule in rules if not rule.ref.name}
    for rule in rules:
        if rule.ref.name and (first := owners.setdefault(rule.ref.name, rule)) is not rule:
            yield rule.problem(
                f'@id("{rule.ref.name}") is repeated', f"also at {first.ref.file}:{first.ref.line}"
            )


def _members(rules: Sequence[PolicyRule], checks: Checks, scanners: Scanners) -> dict[Path, Collection[str]]:
    return {
        **{("context", key): scanners.kinds(key) for key in FINDING_KEYS},
        ("context", "judge", "violations"): checks.violations,
        ("context", "now", "weekday"): WEEKDAYS,
        ("context", "held_by"): {rule.label for rule in rules if rule.is_review},
    }


def _missing_backends(
    rules: Sequence[PolicyRule], checks: Checks, scanners: Scanners, scorers: Scorers
) -> Iterator[Problem]:
    readers = {key: rule for rule in reversed(rules) for key in rule.uses.keys}
    for key, table, declared in (
        ("judge", "violations", checks.violations),
        ("patterns", "patterns", checks.patterns),
    ):
        if key in readers and not declared:
            yield readers[key].problem(f"context.{key} has nothing to find", f"add [{table}] to {CHECKS}")
    for key in sorted(readers.keys() & (SCANNER_KEYS | SCORER_KEYS)):
        try:
            (scanners if key in SCANNER_KEYS else scorers).require(frozenset([key]))
        except MissingExtra as missing:
            yield readers[key].problem(str(missing))


def _missing_prices(checks: Checks) -> Iterator[Problem]:
    """With `[prices]`, only a call can tell whether its model is listed."""
    for name, budget in checks.budgets.items():
        if budget.model and budget.sum == "cost" and not checks.prices:
            try:
                require_extra("prices", "genai_prices", needed_by=f"budgets.{name}")
            except MissingExtra as missing:
                yield Problem(CHECKS, budget.line, str(missing), "or list each model in [prices]")


_PARTS = ("principal", "action", "resource", "clauses", "annotations")


class SharedParts:
    def __init__(self, entities: Entities) -> None:
        self._entities = entities
        self._parts: dict[Hashable, Any] = {}
        self._uses: dict[Hashable, Uses] = {}

    def analysed(self, policy: pst.Template) -> tuple[pst.Template, Uses]:
        """An equal policy, and what its conditions use. Other policies may hold the same objects."""
        parts = {name: getattr(policy, name) for name in _PARTS}
        shared = {name: self._parts.setdefault(part, part) for name, part in parts.items()}
        policy = dataclasses.replace(policy, **shared)
        uses = self._uses_of(policy)
        if not any(len(path) > 1 and path[1] in SUMMARIES for path, *_ in uses.values):
            return policy, uses
        policy = dataclasses.replace(policy, clauses=summaries.joined(policy.clauses))
        return policy, self._uses_of(policy)

    def _uses_of(self, policy: pst.Template) -> Uses:
        if (uses := self._uses.get(policy.clauses)) is None:
            uses = self._uses[policy.clauses] = analyse(policy, self._entities, CallSite())
        return uses
