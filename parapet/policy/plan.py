"""Deciding calls by one slice, and remembering Cedar's answer for each class of request."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeVar

from parapet.policy.node import UnfitValue
from parapet.policy.rule import Rule
from parapet.policy.slice import Slice
from parapet.policy.target import Target
from parapet.policy.verdict import Verdict
from parapet.principal import Principal

K = TypeVar("K")
V = TypeVar("V")

MAX_REMEMBERED = 30_000
"""Entries in each cache of one policy generation. A full cache starts again."""

UNKNOWN_GROUPS = "a policy depends on groups, and the user's groups are not known"


def remember(cache: dict[K, V], key: K, value: V) -> V:
    if len(cache) >= MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value


class Plan:
    """One way to decide a target's calls for principals that its policies cannot tell apart."""

    def __init__(
        self,
        target: Target,
        policies: Slice,
        verdicts: dict[Hashable, Verdict],
        *,
        shadows: Shadows | None = None,
        trial: Rule | None = None,
    ) -> None:
        """`trial` is the shadow policy that this plan tries out, beside the enforced ones."""
        self.target, self.slice, self._verdicts, self.shadows = target, policies, verdicts, shadows
        self.keys = policies.keys
        self.all_keys = self.keys.union(*shadows.by_keys) if shadows else self.keys
        self.alters = any(rule.transform for rule in policies.uses)
        self.size = len(policies.uses) + (len(shadows.rules) if shadows else 0)
        lacking = (denial for rule, denial in target.lacking.items() if not rule.is_shadow or rule is trial)
        self._denial = next(lacking, None)

    def decide(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None = None
    ) -> Verdict:
        if self._denial:
            return self._denial
        try:
            values, request_class = self.slice.reading.take(context, principal)
        except UnfitValue as unfit:
            return Verdict.failure(str(unfit), self.slice.rules[unfit.policy])
        if request_class is None:
            if requester and not requester.groups_known:
                for rule, uses in self.slice.uses.items():
                    if "requester" in uses.keys and rule.needs_groups(requester, as_requester=True):
                        return Verdict.failure(UNKNOWN_GROUPS, rule)
            return self.slice.evaluate(principal, values, requester)
        key = (self, request_class)
        return self._verdicts.get(key) or remember(
            self._verdicts, key, self.slice.evaluate(principal, values)
        )


class UnsurePlan(Plan):
    """For a user with unknown groups, and the policies that are `unsure` because they depend on them.

    An unsure permit grants nothing, so another permit may still allow. An unsure forbid or alter denies.
    """

    unsure: tuple[Rule, ...] = ()

    def decide(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None = None
    ) -> Verdict:
        for rule in self.unsure:
            if not rule.grants:
                return Verdict.failure(UNKNOWN_GROUPS, rule)
        verdict = super().decide(principal, context, requester)
        lacks_permit = verdict.effect == "deny" and all(rule.is_review for rule in verdict.rules)
        if self.unsure and lacks_permit and not verdict.errors:
            return Verdict.failure(UNKNOWN_GROUPS, self.unsure[0])
        return verdict


class Shadows:
    """A plan's shadow policies. Most calls match none, which one question to Cedar can tell."""

    def __init__(self, probe: Plan, doubtful: Collection[Rule], plan_with: Callable[[Rule], Plan]) -> None:
        """`doubtful` ones can deny without matching. `plan_with` enforces one beside the rest."""
        self._probe, self._doubtful = probe, frozenset(doubtful)
        self.plan_with = plan_with
        self.rules = tuple(rule for rule in probe.slice.uses if rule.is_shadow)
        self.by_keys: dict[frozenset[str], list[Rule]] = {}
        """The rules, by the context keys that they read."""
        for rule in self.rules:
            self.by_keys.setdefault(probe.slice.uses[rule].keys, []).append(rule)

    def worth_trying(
        self, principal: Principal, context: Mapping[str, Any], requester: Principal | None
    ) -> Collection[Rule]:
        """At least those that would change the decision."""
        found = self._probe.decide(principal, context, requester)
        return self.rules if found.errors else self._doubtful.union(found.rules)
