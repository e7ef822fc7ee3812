"""The calls that two policy folders decide differently.

What is only said about an outcome, such as `@id`, `@message` and `@retry`, is not compared.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import z3

from parapet.authoring.prove.outcomes import MAX_LABELS, Encoding, meaning_of
from parapet.authoring.prove.search import SECONDS, Rulebook, Solver, TimeLimit, case_of, rehearse, sites
from parapet.authoring.prove.unknowns import Formula, Site, UnknownCall, Unmodelled, Wish, both, either, no
from parapet.authoring.rehearsal import Rehearsal
from parapet.policy.analysis import How
from parapet.policy.decide import Verdict
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import (
    CHECKS,
    ENTITIES,
    ENTITY,
    PINS,
    RECORD,
    RESULT,
    TOOL,
    Resource,
    show_path,
    source_of,
)

_LOOSER = list(itertools.combinations(("deny", "review", "allow"), 2))
UNCONFIRMED = "the solver's example was not confirmed by the gate, so a policy uses what is not modelled"


class Change(NamedTuple):
    sites: list[Site]
    """The first is that of `case`. The same policies make the same change at the others."""
    old: Verdict
    new: Verdict
    causes: tuple[tuple[str, PolicyRule], ...]
    """The policies that make the difference, each with "old" or "new"."""
    case: dict[str, Any]
    by_entities: bool
    """A policy that is in both folders acts otherwise, so `entities.json` is a cause."""


class Doubt(NamedTuple):
    reason: str
    sites: list[Site]


class Comparison(NamedTuple):
    changes: list[Change]
    unknown: list[Doubt]


def compare(old: Rehearsal, new: Rehearsal, *, grants: bool = False, seconds: float = SECONDS) -> Comparison:
    """With `grants`, only looser outcomes are looked for."""
    deadline, before = TimeLimit(seconds), Rulebook(old.policies)
    books = (before, after := Rulebook(new.policies, before))
    numbers: dict[Hashable, int] = {}
    meanings = {
        rule: numbers.setdefault(meaning_of(rule), len(numbers))
        for book in books
        for rule in book.policies.rules
    }
    pairs = _LOOSER if grants else [*_LOOSER, *(pair[::-1] for pair in _LOOSER)]
    changes: dict[Hashable, Change] = {}
    doubts: dict[str, list[Site]] = {reason: [] for reason in _unproved(before, after)}
    for site in sites(books, new.app):
        ones, others = ({meanings[rule] for rule in book.rules_at(site)} for book in books)
        if ones == others and (before.hierarchy is after.hierarchy or not ones) and _lack_alike(site, books):
            continue
        try:
            for found in _changes_at(site, books, (old, new), pairs, deadline):
                if isinstance(found, str):
                    doubts.setdefault(found, []).append(site)
                    continue
                key = (site.gate, found.old.effect, found.new.effect, found.causes, bool(found.new.errors))
                if (first := changes.setdefault(key, found)) is not found and site not in first.sites:
                    first.sites.append(site)
        except Unmodelled as why:
            doubts.setdefault(str(why), []).append(site)
    changed = {site for change in changes.values() for site in change.sites}
    declared = new.app.resources if new.app else ()
    for site in sites(books, new.app):
        if site.gate is TOOL and site not in changed and site.resource not in declared:
            for reason in _unshared_arguments(site, books, grants):
                doubts.setdefault(reason, []).append(site)
    unknown = [Doubt(reason, list(dict.fromkeys(where))) for reason, where in doubts.items()]
    return Comparison(list(changes.values()), unknown)


def _lack_alike(site: Site, books: tuple[Rulebook, Rulebook]) -> bool:
    """A policy on a tool's result can deny its call, by reading an argument that it lacks."""
    if site.resource.open:
        return True
    targets = (book.policies.planner.target(site.gate, site.resource) for book in books)
    return len({any(not rule.is_shadow for rule in target.lacking) for target in targets}) == 1


def _unshared_arguments(site: Site, books: tuple[Rulebook, Rulebook], grants: bool) -> Iterator[str]:
    """The solver lets an undeclared tool take any argument. A real one is denied if it lacks one."""
    ones, others = (
        {
            (gate, meaning_of(rule)): rule
            for gate in (TOOL, RESULT)
            for rule in book.rules_at(site._replace(gate=gate))
            if rule.only_tool == site.resource.name
        }
        for book in books
    )
    if ones.keys() == others.keys() and (books[0].hierarchy is books[1].hierarchy or not ones):
        return
    tested = {uid for rule in (*ones.values(), *others.values()) for uid in rule.uses.entities}
    within = (book.hierarchy.within(uid) for book in books for uid in tested)
    labels = [name for _, name in site.free_labels.intersection(itertools.chain(*within))]
    if len(labels) > MAX_LABELS:
        yield f"the arguments that are read may depend on more than {MAX_LABELS} labels: pass --app"
        return
    found: set[tuple[str, str]] = set()
    for chosen in itertools.product((True, False), repeat=len(labels)):
        labelled = site.resource._replace(labels=frozenset(itertools.compress(labels, chosen)))
        old, new = (_arguments_read(book.policies, labelled) for book in books)
        found.update(("old", name) for name in old - new)
        found.update(("new", name) for name in new - old if not grants)
    for side, name in sorted(found):
        yield (
            f"only the {side} folder reads {show_path(('context', 'args', name))}, "
            "and so denies a tool that lacks that parameter: pass --app"
        )


def _arguments_read(policies: Policies, tool: Resource) -> set[str]:
    return {
        name
        for gate in (TOOL, RESULT)
        for rule, uses in policies.planner.target(gate, tool).rules.items()
        if not rule.is_shadow and rule.only_tool == tool.name
        for name in uses.fields("args")
    }


def _changes_at(
    site: Site,
    books: tuple[Rulebook, Rulebook],
    gates: tuple[Rehearsal, Rehearsal],
    pairs: list[tuple[str, str]],
    deadline: TimeLimit,
) -> Iterator[Change | str]:
    """One example for each pair of effects and each policy that brings it about, or else a doubt."""
    deadline.left()
    call = UnknownCall(site)
    old, new = (book.encode(call, deadline) for book in books)
    if _may_read_entities(old, new) and not books[0].hierarchy.has_values_of(books[1].hierarchy):
        yield f"the types or attributes in {ENTITIES} changed, and a fact may be an entity"
    call.wish(Wish.ORDINARY, no(old.fails))
    call.wish(Wish.ORDINARY, no(new.fails))
    causes = {("old", rule): it for rule, it in _unmatched(old, new)}
    causes |= {("new", rule): it for rule, it in _unmatched(new, old)}
    search = Solver(call, books, deadline)
    for before, after in pairs:
        goal = both(old.effects[before], new.effects[after])
        while found := search.find(goal):
            blamed = tuple(key for key, it in causes.items() if found.is_true(it))
            search.rule_out(both(goal, either(*(causes[key] for key in blamed)) if blamed else True))
            try:
                case = case_of(found, site, gates[1].app)
                one, other = (rehearse(gate, case).verdict for gate in gates)
            except Unmodelled as why:
                yield f"the solver found a possible change, but {why}"
                continue
            is_real = (one.effect, other.effect) == (before, after)
            by_entities = books[0].hierarchy is not books[1].hierarchy and any(
                all(book.has_twin_of(rule, site) for book in books) for _, rule in blamed
            )
            yield Change([site], one, other, blamed, case, by_entities) if is_real else UNCONFIRMED
    if search.is_possible(_loses_a_review(old, new)):
        yield "a call that is still held may be held by fewer reviews, each of which needed an approval"


def _loses_a_review(old: Encoding, new: Encoding) -> Formula:
    """Counted, so that a review may be renamed or reworded. One that is in both folders cancels out."""
    ones, others = (
        Counter(part.matches for rule, part in each.parts.items() if rule.is_review) for each in (old, new)
    )
    if not ones - others:
        return False
    lost, gained = (
        z3.Sum(z3.IntVal(0), *(z3.If(holds, 1, 0) for holds in only.elements()))
        for only in (ones - others, others - ones)
    )
    return both(old.effects["review"], new.effects["review"], lost > gained)


def _unmatched(mine: Encoding, theirs: Encoding) -> Iterator[tuple[PolicyRule, Formula]]:
    """When each policy acts, and no twin of it does in the other folder."""
    twins = {meaning_of(rule): part for rule, part in theirs.parts.items()}
    for rule, part in mine.parts.items():
        if (twin := twins.get(meaning_of(rule))) is None:
            yield rule, either(part.matches, part.fails)
        elif twin is not part:
            yield rule, either(both(part.matches, no(twin.matches)), both(part.fails, no(twin.fails)))


def _may_read_entities(*encodings: Encoding) -> bool:
    uses = (use for encoding in encodings for rule in encoding.parts for use in rule.uses.values)
    return any(
        source_of(use.path)[1:2] == ("facts",)
        and len(use.path) > 2
        and (use.how is How.WHOLE or (use.how is How.TYPED and use.detail in (RECORD, ENTITY)))
        for use in uses
    )


def _unproved(before: Rulebook, after: Rulebook) -> Iterator[str]:
    """Changes to what the policies are told, or to the text that passes. The solver sees neither."""
    old, new = before.policies, after.policies
    ones, others = _settings(old), _settings(new)
    for name in sorted(ones.keys() | others.keys()):
        if ones.get(name) != others.get(name):
            yield f"{CHECKS}: {name} was {_verb(name in ones, name in others)}"
    pinned, repinned = _pinned(old), _pinned(new)
    for name in sorted(pinned.keys() | repinned.keys()):
        if pinned.get(name) != repinned.get(name):
            yield f"{PINS}: the pin of {name} was {_verb(name in pinned, name in repinned)}"
    moved = before.hierarchy is not after.hierarchy
    for name in sorted(old.enforced.budgets ^ new.enforced.budgets):
        yield f'the budget "{name}" is enforced in one folder only, and denies what it cannot count'
    if moved and old.enforced.budgets and _labels(old) != _labels(new):
        yield f"labels changed in {ENTITIES}, and a budget may count by them"
    alters = [
        {_text_meaning(rule): rule for rule in _enforced(each) if rule.transform} for each in (old, new)
    ]
    for side, (mine, theirs) in (("removed or changed", alters), ("added or changed", alters[::-1])):
        yield from (f"the alter {rule.ref} was {side}" for key, rule in mine.items() if key not in theirs)
    if alters[0].keys() == alters[1].keys() and len({tuple(key[0] for key in each) for each in alters}) > 1:
        yield "the alters are applied in another order"
    for rule in (rule for key, rule in alters[1].items() if moved and key in alters[0]):
        if rule.uses.variables - {"context", "action"} or any(uid[0] != "Action" for uid in rule.entities):
            yield f"{ENTITIES} changed, and the alter {rule.ref} depends on it"
    holds = [
        {(rule.label, meaning_of(rule)) for rule in _enforced(each) if rule.is_review} for each in (old, new)
    ]
    if "held_by" in old.keys | new.keys and (holds[0] != holds[1] or (moved and holds[0])):
        yield "a review policy may hold other calls, and who may approve depends on context.held_by"


def _enforced(policies: Policies) -> Iterator[PolicyRule]:
    return (rule for rule in policies.rules if not rule.is_shadow)


def _text_meaning(rule: PolicyRule) -> tuple[Any, ...]:
    return rule.transform, rule.alter_kinds, rule.gates, meaning_of(rule)


def _labels(policies: Policies) -> dict[Any, Any]:
    entities = policies.entities
    return {uid: entities.expand(frozenset([uid])) for uid in entities.named if uid[0] in ("Tool", "Label")}


def _pinned(policies: Policies) -> dict[str, Any]:
    servers = policies.pins.servers if policies.pins else {}
    return {f"{server}/{name}": body for server, tools in servers.items() for name, body in tools.items()}


_AS_WRITTEN = {
    "zone": "timezone",
    "release": "answers.release",
    "has_pins": "pins",
    "unpinned": "pins.except",
}


def _settings(policies: Policies) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field in dataclasses.fields(checks := policies.checks):
        name = _AS_WRITTEN.get(field.name, field.name)
        if isinstance(value := getattr(checks, field.name), Mapping):
            found |= {
                f"{name}.{key}": it._replace(line=0) if hasattr(it, "line") else it
                for key, it in value.items()
            }
        elif value:
            found[name] = value
    return found


def _verb(was: bool, is_now: bool) -> str:
    return "changed" if was and is_now else "removed" if was else "added"
