"""What a model is told of its tools, put to the rules for prompts and to the folder's pins.

Each definition is decided alone, so one bad tool costs an agent only that tool. It is in no prompt's
payload, so it is never part of the conversation.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import re
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from parapet import audit
from parapet.errors import Refusal, ignoring_faults
from parapet.gate.call import Call, CallState
from parapet.gate.context import Gatherer
from parapet.gate.history import Past
from parapet.policy import excerpts
from parapet.policy.decide import DENIED, PERMITTED, Planner, Verdict
from parapet.policy.load import Policies
from parapet.policy.load.names import uri_patterns
from parapet.policy.load.pins import Remote
from parapet.policy.vocabulary import FINDING_KEYS, MODEL, SCANNER_KEYS, TOOL, Resource
from parapet.principal import Principal
from parapet.values import uris
from parapet.values.definitions import Body, keep_structure, shown_name, tools_in

_MAX_REMEMBERED_CHARS = 16_000_000
_MOST_FORMS = 4
"""Of one tool. A framework may word its schema in one way for a model, and in another for a call."""
_SEVERITY = ("allow", "review", "deny")
_BY_FINDINGS = ("redact", "mask")
_REDACTED = "permitted: what a rule for prompts stops was redacted from the definition"


class Definition(NamedTuple):
    """A tool, resource or prompt as it is listed, or a server's instructions."""

    name: str
    body: Body
    """All that a model may be shown."""
    remote: Remote | None = None
    """For a tool on an MCP server."""
    resource: Callable[[], Resource] | None = None
    """What its calls are decided as, if a gate here decides them."""
    fault: str | None = None
    """Why it is refused under any policies."""


class Screened(NamedTuple):
    """What was found in a definition."""

    body: Body
    remote: Remote | None
    findings: Mapping[str, Any]
    """Empty if the scanners found nothing."""
    fault: str | None


class Screen:
    """One generation's view of definitions. They come again with every turn, so it remembers them."""

    def __init__(self, policies: Policies) -> None:
        # Without its planner, by which this is kept and with which it is to die.
        self._policies = dataclasses.replace(policies, planner=Planner((), policies.entities))
        rules = [rule for rule in policies.rules if MODEL in rule.gates and not rule.is_shadow]
        keys = {key for rule in rules for key in rule.uses.keys}
        if any(rule.transform in _BY_FINDINGS for rule in rules):
            keys.update(FINDING_KEYS)
        self._keys = SCANNER_KEYS & keys
        self._readings: dict[tuple[str, str], list[Screened]] = {}
        self._chars = 0
        self._unmatched = {(rule, each): None for rule in policies.rules for each in uri_patterns(rule)}

    def notice_namespace(self, uri: str) -> None:
        """Warn of a pattern that has matched no read, and would match this one without its first segment."""
        bare = re.sub("://[^/]+/", "://", uri, count=1)
        for rule, pattern in list(self._unmatched):
            is_match = uris.overlap(pattern, [uri])
            if is_match or uris.overlap(pattern, [bare]):
                self._unmatched.pop((rule, pattern), None)
                if not is_match:
                    message = f'"{"*".join(pattern)}" misses a URI only by the first segment of that URI'
                    problem = rule.problem(message, "if that is a mount's namespace, write it in the pattern")
                    audit.log("warning", "policy_warning", {"warning": str(problem)})

    def is_known_clean(self, definition: Definition) -> bool:
        """Quick enough for every tool of every turn."""
        if definition.fault:
            return False
        if not (self._keys or (self._policies.pins and definition.remote)):
            return True
        known = self._recall(definition)
        return known is not None and not (known.findings or known.fault)

    def judge(self, definition: Definition, state: CallState, gatherer: Gatherer) -> Verdict | None:
        """None if no policy minds it. After an allow, the state's payload is the altered body."""
        reading = self._recall(definition) or self._read(definition, state, gatherer)
        if fault := definition.fault or reading.fault:
            raise Refusal(fault)
        if not reading.findings:
            return None
        state.audit |= reading.findings
        verdict = self._by_the_rules(definition, reading, state, gatherer)
        if verdict and verdict.effect != "allow" and not reading.findings.get("injection"):
            # An address in a docstring must not reach the model, and need not cost the agent its tool.
            with contextlib.suppress(Refusal):
                gatherer.alter(state, self._policies, ["redact"], {})
                keep_structure(definition.name, definition.body, state.payload)
                redacted = Definition(definition.name, state.payload)
                if not (self._recall(redacted) or self._read(redacted, state, gatherer)).findings:
                    return Verdict("allow", _REDACTED)
        return verdict

    def _by_the_rules(
        self, definition: Definition, reading: Screened, state: CallState, gatherer: Gatherer
    ) -> Verdict | None:
        call, policies = state.call, state.policies
        if policies is None or call.principal is None:
            return Verdict.failure(
                "no principal: a scanner flags this definition, and only a caller's rules can pass it"
            )
        verdict, without = self._decide(state, policies, call.principal, reading, gatherer)
        if verdict.errors:
            return verdict
        forbids = tuple(rule for rule in verdict.rules if rule.forbids and rule not in without.rules)
        if forbids or _SEVERITY.index(verdict.effect) > _SEVERITY.index(without.effect):
            return Verdict("deny", DENIED, forbids)  # Nobody is asked to approve a definition.
        verdict, without = self._decide(state, self._alters, call.principal, reading, gatherer)
        if verdict.errors:
            return verdict
        # A mask here could be revealed. As in a client's request, other transforms leave tools alone,
        # unless it is what the definition holds that calls for them.
        transforms = [
            name for name in verdict.transforms if name in _BY_FINDINGS or name not in without.transforms
        ]
        for name in transforms:
            kinds = {"redact": verdict.alter_kinds[name]} if name in verdict.alter_kinds else {}
            gatherer.alter(state, policies, ["redact" if name == "mask" else name], kinds)
        if state.payload is definition.body:
            return None
        keep_structure(definition.name, definition.body, state.payload)
        return Verdict("allow", PERMITTED, tuple(rule for rule in verdict.rules if rule.transform))

    def could_pass(self, resource: Resource, asking: Call, args: Mapping[str, Any] | None = None) -> bool:
        """False only if the caller of `asking` would be denied every call of the tool that has `args`."""
        if (principal := asking.principal) is None:
            return False
        policies = self._at_best if args is None else self._at_best_with_args
        plan = Call(TOOL, resource, asking.block, principal, None).plan(policies, principal)
        verdict = plan.decide(principal, {} if args is None else {"args": args})
        return verdict.effect != "deny" or bool(verdict.errors)

    @functools.cached_property
    def _at_best(self) -> Policies:
        return excerpts.at_best(self._policies)

    @functools.cached_property
    def _at_best_with_args(self) -> Policies:
        return excerpts.at_best(self._policies, knows_args=True)

    @functools.cached_property
    def _alters(self) -> Policies:
        return excerpts.alters_alone(self._policies)

    def _decide(
        self,
        state: CallState,
        policies: Policies,
        principal: Principal,
        reading: Screened,
        gatherer: Gatherer,
    ) -> tuple[Verdict, Verdict]:
        """The verdicts on a prompt with these findings, and on one with none.

        Only their difference counts, so a rule on models or roles hides no tool. A definition is there from
        the start and costs nothing, so the history and the budgets read as empty.
        """
        plan = state.call.plan(policies, principal)
        usage = dict.fromkeys(policies.checks.budgets, 0)
        state.context |= {"session": Past()._asdict(), "usage": usage, "chars": 0, "media": False}
        state.context |= reading.findings
        gatherer.gather(state, policies, plan.keys)
        nothing = {key: type(found)() for key, found in reading.findings.items()}
        return state.decide(plan, principal), plan.decide(principal, state.context | nothing)

    def _recall(self, definition: Definition) -> Screened | None:
        for known in self._readings.get(_key(definition), ()):
            if known.body == definition.body and known.remote == definition.remote:
                return known
        return None

    def _read(self, definition: Definition, state: CallState, gatherer: Gatherer) -> Screened:
        body, remote = copy.deepcopy((definition.body, definition.remote))
        found = findings_in(body, state, self._keys, gatherer)
        pins = self._policies.pins
        fault = pins.fault_of(definition.name, remote) if pins and remote else None
        reading = Screened(body, remote, found if any(found.values()) else {}, fault)
        self._chars += len(repr(reading))
        if self._chars > _MAX_REMEMBERED_CHARS:
            self._readings, self._chars = {}, 0
        earlier = self._readings.get(key := _key(definition), [])
        self._readings[key] = [reading, *earlier][:_MOST_FORMS]
        return reading


def _key(definition: Definition) -> tuple[str, str]:
    """Two agents may each have a tool of one name."""
    return definition.name, str(definition.body.get("description"))


_screens: weakref.WeakKeyDictionary[Planner, Screen] = weakref.WeakKeyDictionary()


def screen_of(policies: Policies) -> Screen:
    return _screens.get(policies.planner) or _screens.setdefault(policies.planner, Screen(policies))


def findings_in(body: Any, beside: CallState, keys: frozenset[str], gatherer: Gatherer) -> dict[str, Any]:
    """The scanners' context keys for `body`, under the policies of another call."""
    state = CallState(beside.call.but(payload=body, given={}, can_alter=False), beside.policies)
    if state.policies:
        gatherer.gather(state, state.policies, keys)
    return state.context


def name_definition(state: CallState, verdict: Verdict, gatherer: Gatherer) -> None:
    """Tell the audit record of a stopped request which of its `tools=` holds what stopped it, if one does."""
    rules = verdict.rules or (state.plan.slice.uses if state.plan and not verdict.errors else ())
    keys = frozenset(key for rule in rules for key in rule.uses.keys & SCANNER_KEYS if state.context.get(key))
    with ignoring_faults():  # The request is stopped either way.
        for name, tool in tools_in(state.payload) if keys else ():
            if any(findings_in(tool, state, keys, gatherer).values()):
                state.audit["definition"] = shown_name(name)
                return
