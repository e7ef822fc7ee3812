"""The policies that provably do nothing.

Each is proved alone, so both copies of a repeated policy are named, though only one may go.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from parapet.authoring.prove.search import Rulebook, Solver, TimeLimit, sites
from parapet.authoring.prove.unknowns import Formula, Site, UnknownCall, Unmodelled, both, either, no
from parapet.errors import Problem
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule

SECONDS = 2.0
MAX_POLICIES = 200
"""`check` runs on every save, so a larger folder is passed over."""

_NEVER = "this policy can never match", "its conditions contradict each other or its scope"
_BEATEN = (
    "this review never holds a call: a hard forbid always beats it",
    "narrow that forbid, or remove this",
)
_IDLE = "this policy changes no outcome", "without it, the others decide every call in the same way"


def idle_policies(policies: Policies) -> Iterator[Problem]:
    """Only what is proved within the time limit, for any tools and labels."""
    if len(policies.rules) > MAX_POLICIES:
        return
    book, deadline = Rulebook(policies), TimeLimit(SECONDS)
    waiting: dict[PolicyRule, set[Site]] = defaultdict(set)
    rules_at = {site: book.rules_at(site) for site in sites([book], None)}
    for site, rules in rules_at.items():
        for rule in rules:
            waiting[rule].add(site)
    suspected = {rule: _suspicions(rule) for rule in waiting}
    try:
        for site, rules in rules_at.items():
            if not (rules := [rule for rule in rules if suspected[rule]]):
                continue
            encoding = book.encode(call := UnknownCall(site), deadline)
            search, parts = Solver(call, [book], deadline), encoding.parts
            stopped = either(*(parts[rule].matches for rule in parts if rule.forbids and not rule.is_review))
            for rule in rules:
                signs: dict[tuple[str, str], Formula] = {_NEVER: parts[rule].matches}
                signs[_BEATEN] = both(parts[rule].matches, no(either(stopped, encoding.fails)))
                if _IDLE in suspected[rule]:
                    without = encoding.without(rule)
                    signs[_IDLE] = either(
                        *(both(it, no(without[name])) for name, it in encoding.effects.items())
                    )
                suspected[rule] = [each for each in suspected[rule] if not search.is_possible(signs[each])]
                waiting[rule].remove(site)
    except Unmodelled:
        pass  # What was settled before still stands.
    yield from (rule.problem(*found[0]) for rule, found in suspected.items() if found and not waiting[rule])


def _suspicions(rule: PolicyRule) -> list[tuple[str, str]]:
    """An alter changes no effect, and a second review asks for a second approval."""
    return [_NEVER] if rule.transform else [_NEVER, _BEATEN] if rule.is_review else [_NEVER, _IDLE]
