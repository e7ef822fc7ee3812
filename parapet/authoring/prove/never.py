"""Proving that no call of some kind gets through."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from parapet.authoring.prove.diff import UNCONFIRMED
from parapet.authoring.prove.example import as_yaml
from parapet.authoring.prove.outcomes import Encoding
from parapet.authoring.prove.search import (
    SECONDS,
    Rulebook,
    Solver,
    TimeLimit,
    case_of,
    rehearse,
    sites,
)
from parapet.authoring.prove.unknowns import UnknownCall, Unmodelled, both, no
from parapet.authoring.rehearsal import BadScenario, Rehearsal
from parapet.authoring.scenario import Never
from parapet.errors import PolicyError
from parapet.policy.analysis import How
from parapet.policy.decide import Verdict
from parapet.policy.load.names import known_names
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import DATETIME, IP, RECORD, SET, STRING, show_path, suggest
from parapet.principal import show_uid

_FILE = "~never.cedar"
_TWO_READINGS = ({STRING, DATETIME}, {STRING, IP}, {RECORD, SET})
_SCOPES = {
    "tool": ('@stage("pre")', "tool_call"),
    "result": ('@stage("result")', "tool_call"),
    "prompt": ('@stage("pre")', "model_call"),
    "answer": ('@stage("post")', "model_call"),
    "approve": ("", "approve"),
    "reveal": ("", "reveal"),
}


class Counterexample(NamedTuple):
    case: dict[str, Any]
    verdict: Verdict


def objections(never: Never, gate: Rehearsal) -> list[str]:
    """Nothing, if the claim is proved."""
    try:
        if not (found := _counterexample(never, gate)):
            return []
    except BadScenario as bad:
        return [str(bad)]
    except Unmodelled as why:
        return [f"not proved: {why}"]
    did = "held for review" if found.verdict.effect == "review" else "allowed"
    by = ", ".join(str(rule.ref) for rule in found.verdict.rules)
    case = {"name": never.name, **found.case, "expect": "review" if never.unless_approved else "deny"}
    return [f"this call is {did}{by and ' by ' + by}:", f"- {as_yaml(case)}"]


def _counterexample(never: Never, gate: Rehearsal) -> Counterexample | None:
    """None is a proof. Raises `Unmodelled` if there is neither, and `BadScenario` if the claim is empty."""
    # The claim becomes a forbid in a copy of the folder, so that it is read as any policy is.
    stage, action = _SCOPES[never.gate]
    resource = f"resource == {show_uid(('Tool', never.tool))}" if never.tool else "resource"
    forbid = f'{stage} forbid (principal, action == Action::"{action}", {resource}) when {{ {never.when}\n}};'
    try:
        probe = gate.with_files({_FILE: forbid})
    except PolicyError as error:
        found = (f"{each.message} ({each.hint})" if each.hint else each.message for each in error.problems)
        raise BadScenario("; ".join(found)) from None
    claim, *others = [rule for rule in probe.policies.rules if rule.ref.file == _FILE]
    if others or len(claim.policy.clauses) > 1:
        raise BadScenario("when takes one condition")
    app, deadline = gate.app, TimeLimit(SECONDS)
    book = Rulebook(gate.policies)
    claimed = Rulebook(probe.policies, book)
    if app and never.tool and never.tool not in (tools := known_names(gate.policies, app.resources)["Tool"]):
        raise BadScenario(f'unknown tool "{never.tool}" {suggest(never.tool, tools)}'.strip())
    can_hold, doubt = False, None
    for site in (site for site in sites([claimed], app) if claim in claimed.rules_at(site)):
        _refuse_two_readings([claim, *book.rules_at(site)])
        call = UnknownCall(site)
        effects = book.encode(call, deadline).effects
        holds = Encoding(call, probe.policies, claimed.hierarchy, [claim]).parts[claim].matches
        search = Solver(call, [book], deadline)
        can_hold = can_hold or search.is_possible(holds)
        if example := search.find(
            both(holds, effects["allow"] if never.unless_approved else no(effects["deny"]))
        ):
            try:
                case = case_of(example, site, app)
                verdict, probed = rehearse(gate, case).verdict, rehearse(probe, case).verdict
                gets_through = (
                    verdict.effect == "allow" if never.unless_approved else verdict.effect != "deny"
                )
                if gets_through and claim in probed.rules:
                    return Counterexample(case, verdict)
                doubt = Unmodelled(UNCONFIRMED)
            except Unmodelled as why:
                doubt = Unmodelled(f"the solver found a possible counterexample, but {why}")
    if doubt:
        raise doubt
    if not can_hold:
        raise BadScenario("no call can meet this condition, so it proves nothing")
    return None


def _refuse_two_readings(rules: list[PolicyRule]) -> None:
    """A date, say, is text or a time as policies use it. To the solver, it cannot be both."""
    claimed, *others = ({use for use in rule.uses.values if use.how is How.TYPED} for rule in rules)
    for mine, theirs in itertools.product(claimed, set().union(*others)):
        if mine.path == theirs.path and {mine.detail, theirs.detail} in _TWO_READINGS:
            path = show_path(mine.path)
            raise Unmodelled(f"the claim takes {path} for {mine.detail}, and a policy for {theirs.detail}")
