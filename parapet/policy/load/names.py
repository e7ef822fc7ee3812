"""Checking the names that only the application knows, and which of its resources each policy covers."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from parapet.errors import Problem
from parapet.policy.analysis import CallSite, How, Uses
from parapet.policy.load import Policies
from parapet.policy.load.pins import spellings
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import (
    CHECKS,
    EACH,
    MCP_KINDS,
    MCP_READ,
    MCP_RESOURCE,
    RESOURCE_TYPES,
    RESULT,
    TOOL,
    GateKind,
    Resource,
    labels_by_name,
    show_path,
    suggest,
)
from parapet.principal import Uid, show_uid


@dataclass(frozen=True, eq=False)
class Alike:
    """Resources that a policy cannot tell apart. Policies that name the same entities share the object."""

    resources: tuple[Resource, ...]

    @functools.cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset(name for resource in self.resources for name in resource.parameters)

    @functools.cached_property
    def open(self) -> bool:
        return any(resource.open for resource in self.resources)


class Group(NamedTuple):
    """What one policy does at the `place` of the first of some alike resources."""

    alike: Alike
    place: CallSite
    uses: Uses


class Coverage:
    def __init__(self, policies: Policies, resources: Iterable[Resource]) -> None:
        self.containers: dict[Resource, frozenset[Uid]] = {}
        self._members: dict[Uid | None, list[Resource]] = defaultdict(list)
        self._partitions: dict[tuple[Uid | None, frozenset[Uid]], list[Alike]] = {}
        self._at = functools.cache(self._find)
        for resource in sorted(set(resources), key=lambda each: (each.type, each.name, each.parameters)):
            own = [(resource.type, resource.name), *(("Label", label) for label in resource.labels)]
            self.containers[resource] = policies.entities.expand(frozenset(own))
            for container in (None, *self.containers[resource]):
                self._members[container].append(resource)
        self._types = {resource.type for resource in self.containers}

    def groups(self, rule: PolicyRule, gates: Iterable[GateKind] = (TOOL, RESULT)) -> list[Group]:
        """The resources in the policy's scope, at those of `gates` where it applies."""
        met = (
            gate for gate in gates if gate in rule.gates and not self._types.isdisjoint(gate.resource_types)
        )
        return [group for gate in met for group in self._at(rule, gate)]

    def _find(self, rule: PolicyRule, gate: GateKind) -> list[Group]:
        found = []
        for alike in self._partition(rule, gate):
            first = alike.resources[0]
            if first.type in gate.resource_types and rule.admits(uid := (first.type, first.name)):
                place = CallSite(gate, uid, self.containers[first])
                found.append(Group(alike, place, rule.uses_at(place)))
        return found

    def _partition(self, rule: PolicyRule, gate: GateKind) -> list[Alike]:
        named = frozenset(uid for uid in (rule.resource, *rule.uses.entities) if uid and uid in self._members)
        if (key := (rule.resource, named)) in self._partitions:
            return self._partitions[key]
        # A policy that its conditions confine to the resources it names need not meet all the others.
        is_confined = (
            bool(named)
            and rule.resource is None
            and all(rule.uses_at(CallSite(gate, (kind, ""))).truth is False for kind in gate.resource_types)
        )
        scopes: Iterable[Uid | None] = sorted(named) if is_confined else [rule.resource]
        alike: dict[object, list[Resource]] = defaultdict(list)
        for resource in dict.fromkeys(each for scope in scopes for each in self._members.get(scope, ())):
            is_named = (resource.type, resource.name) in named
            traits = (resource.type, is_named and resource.name, self.containers[resource] & named)
            alike[traits].append(resource)
        partition = [Alike(tuple(resources)) for resources in alike.values()]
        if not is_confined:
            self._partitions[key] = partition
        return partition


# The checks without decorators have default names, which nothing has to declare.
_DEFAULTS = {("Model", "model"), ("Answer", "answer")}
_MAX_COMPARISONS = 100_000  # Past this many pairs of names, further mistakes come without a suggestion.
_READS = {("Tool", MCP_READ), ("Label", MCP_KINDS[MCP_RESOURCE])}
_URI = ("context", "args", "uri")
_ROLES = ("Role", "Group")
_ON_A_TOOL = "put @governed_tool on it, or list it in entities.json if it is remote or has no decorator"
_ON_A_MODEL = "this names a governed function, and the model that a call asks for is context.model"

Names = Mapping[str, frozenset[str]]
Hint = Callable[[str, frozenset[str]], str]


def unknown_names(
    policies: Policies,
    declared: Collection[Resource],
    coverage: Coverage | None = None,
    prefixes: Collection[str] = (),
) -> list[Problem]:
    """`coverage` is that of `declared`, if the caller has it already."""
    known = known_names(policies, declared, prefixes)
    tools = [resource for resource in declared if resource.type == "Tool"]
    hint = _hinter()
    return [
        *_entities(policies, known, (*RESOURCE_TYPES, "Label"), hint),
        *unknown_roles(policies),
        *_arguments(policies, coverage or Coverage(policies, tools), hint),
        *_budgets(policies, tools, known["Tool"], known["Label"], hint),
        *_seen(policies, tools, known["Tool"], hint),
    ]


def unknown_roles(policies: Policies) -> list[Problem]:
    """The roles and groups that `entities.json` lacks, if it declares any. This needs no application."""
    known = known_names(policies, ())
    return list(_entities(policies, known, [kind for kind in _ROLES if known[kind]], _hinter()))


def known_names(policies: Policies, declared: Collection[Resource], prefixes: Collection[str] = ()) -> Names:
    """The names that decorators, `entities.json` and pins declare, by entity type.

    `prefixes` are those that the application puts before tools' names. One that names a pinned server
    settles what that server's tools are called.
    """
    known: dict[str, set[str]] = {kind: set() for kind in policies.entities.types}
    for kind, name in policies.entities.named:
        known[kind].add(name)
    for resource in declared:
        known[resource.type].add(resource.name)
        known["Label"] |= resource.labels
    for server, tools in policies.pins.servers.items() if policies.pins else ():
        usual = set(spellings(server, ""))
        starts = usual.intersection(prefixes) or usual.union(prefixes)
        known["Tool"] |= {start + name for start in starts for name in tools}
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
            if kind in kinds and name not in known[kind] and not is_served(kind, name):
                lack = (
                    "entities.json does not declare" if kind in _ROLES else "no decorator or entity declares"
                )
                prefixed = frozenset(each for each in known[kind] if each.endswith(f"_{name}"))
                meant = hint(name, prefixed or known[kind])
                on_a_tool = "" if meant.startswith("did you mean") else _ON_A_TOOL
                hints = [meant, {"Model": _ON_A_MODEL, "Tool": on_a_tool}.get(kind, "")]
                yield rule.problem(f"{lack} {show_uid((kind, name))}", "; ".join(filter(None, hints)))


def is_served(kind: str, name: str) -> bool:
    """Whether it is about MCP resources or prompts, which no decorator declares."""
    return bool(labels_by_name(name)) if kind == "Tool" else name in MCP_KINDS.values()


def uri_patterns(rule: PolicyRule) -> list[tuple[str, ...]]:
    """What a policy that names the reads of MCP resources compares their URI with."""
    if _READS.isdisjoint(rule.entities):
        return []
    patterns = {use.detail for use in rule.uses.values if use[:2] == (_URI, How.LIKE)}
    return sorted(patterns | {(each,) for each in rule.uses.literals(_URI) if isinstance(each, str)})


def _named(rule: PolicyRule) -> set[Uid]:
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
    policies: Policies, tools: list[Resource], names: frozenset[str], labels: frozenset[str], hint: Hint
) -> Iterator[Problem]:
    by_name: dict[str, list[Resource]] = defaultdict(list)
    for tool in tools:
        by_name[tool.name].append(tool)
    for name, budget in policies.checks.budgets.items():
        for unknown in (tool for tool in budget.tools if tool not in names):
            message = f'the budget "{name}" counts an unknown tool'
            yield Problem(CHECKS, budget.line, message, hint(unknown, names))
        if budget.label and budget.label not in labels:
            message = f'the budget "{name}" counts an unknown label'
            yield Problem(CHECKS, budget.line, message, hint(budget.label, labels))
        labelled = {tool.name for tool in tools if budget.label in tool.labels}
        for counted in (Alike(tuple(by_name[tool])) for tool in sorted({*budget.tools, *labelled})):
            if budget.sum and counted.resources and not (counted.open or budget.sum in counted.parameters):
                message = f'the budget "{name}" sums an unknown parameter'
                yield Problem(CHECKS, budget.line, message, hint(budget.sum, counted.parameters))


def _seen(policies: Policies, tools: list[Resource], names: frozenset[str], hint: Hint) -> Iterator[Problem]:
    for name, seen in policies.checks.seen.items():
        for unknown in sorted(seen.tools - names):
            yield Problem(
                CHECKS, seen.line, f'seen.{name} lists the unknown tool "{unknown}"', hint(unknown, names)
            )
        readers = {
            rule.only_tool
            for rule in policies.rules
            if "seen" in rule.uses.keys and name in rule.uses.fields("seen")
        }
        for tool in sorted(tools):
            if (
                seen.match
                and tool.name in seen.tools | readers
                and not (tool.open or seen.match in tool.parameters)
            ):
                message = (
                    f'seen.{name} matches on "{seen.match}", which {show_uid(("Tool", tool.name))} lacks'
                )
                yield Problem(CHECKS, seen.line, message, hint(seen.match, frozenset(tool.parameters)))
