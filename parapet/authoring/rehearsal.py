"""Passing a described call through the real gate, with no store, no model and no audit line."""

from __future__ import annotations

import decimal
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from parapet.authoring.app import App, Module, import_app
from parapet.authoring.scenario import Approval, Scenario
from parapet.authoring.signatures import ToolSignature
from parapet.decision import Decision
from parapet.errors import ParapetError, Refusal
from parapet.gate.block import Block
from parapet.gate.call import Call, CallState, input_call, output_call, tool_call
from parapet.gate.context import Gatherer
from parapet.gate.decide import Gatekeeper
from parapet.gate.ledger import Ledger, is_counted
from parapet.gate.outcome import decision_of
from parapet.gate.reveal import reveal_call
from parapet.gate.reviews import approval_call, may_answer
from parapet.policy.decide import Verdict
from parapet.policy.load import Backends, load
from parapet.policy.load.folder import Files, read_folder
from parapet.policy.load.names import known_names
from parapet.policy.vocabulary import FINDING_KEYS, MCP_READ, RESULT, Resource, labels_by_name, suggest
from parapet.principal import Principal
from parapet.scanners import Finding, Scanner
from parapet.scorers import Scorers
from parapet.store.review import HoldingRule, Review, Subject
from parapet.values import uris

_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_MASK_KEY = bytes(32)
"""So that a test case can spell its masks out."""


class BadScenario(ParapetError):
    """The description names something that the folder or the application lacks."""


class Rehearsed(NamedTuple):
    state: CallState
    verdict: Verdict
    decision: Decision


class _KindsOnly:
    """Stands in for an application's scanner, which may need a model."""

    slow = False

    def __init__(self, scanner: Scanner) -> None:
        self.kinds = scanner.kinds

    def scan(self, text: str) -> list[Finding]:
        return []


class _NoJudge:
    """Lets a folder that reads `context.judge` load. The verdicts come from the scenario."""

    def judge(self, answer: str, violations: Mapping[str, str]) -> Mapping[str, bool]:
        return dict.fromkeys(violations, False)


class Rehearsal:
    """`modules` are the application's. Each of `transforms` that it lacks leaves the text as it is.

    With `files`, nothing is read from `folder`, which only names them.
    """

    def __init__(
        self,
        folder: Path,
        modules: Sequence[Module] = (),
        transforms: Collection[str] = (),
        files: Files | None = None,
    ) -> None:
        self.files = files = read_folder(folder) if files is None else files
        self._arguments = folder, modules, transforms
        self._app = import_app(modules) if modules else App()
        own = self._app.backends.transforms
        functions = {name: str for name in transforms if name != "redact"} | dict(
            own if isinstance(own, Mapping) else {}
        )
        scorers = Scorers(judge=_NoJudge())
        scanners = [_KindsOnly(scanner) for scanner in self._app.backends.scanners]
        backends = Backends(scorers, "rules", scanners, functions)
        self.policies = load(files, backends, origin=str(folder))
        self._keeper = Gatekeeper(self.policies, Ledger(Gatherer(backends), mask_key=_MASK_KEY))
        self._known = known_names(self.policies, self._app.resources) if modules else None
        self._declared: dict[tuple[str, str], list[Resource]] = {}
        for resource in self._app.resources:
            self._declared.setdefault((resource.type, resource.name), []).append(resource)

    @property
    def app(self) -> App | None:
        return self._app if self._known is not None else None

    def with_files(self, more: Files) -> Rehearsal:
        return Rehearsal(*self._arguments, {**self.files, **more})

    def run(self, scenario: Scenario) -> Rehearsed:
        for mistake in self._mistakes(scenario):
            raise BadScenario(mistake)
        principal = scenario.principal.principal()
        call = self._call(scenario)
        block = Block(principal, facts=scenario.facts)
        block.via = tuple(each.principal() for each in scenario.via)
        if scenario.approve:
            call = _approval(self._keeper, scenario.approve, call.resource, principal)
        elif scenario.reveal:
            call = reveal_call(call.but(principal=principal, block=block), scenario.reveal)
        else:
            call = call.but(principal=principal, can_alter=True, block=block)
        usage, refusal = self._usage(scenario, call)
        given = {**call.given, **self._given(scenario), "usage": usage}
        state = CallState(call.but(raises=False, given=given, refusal=refusal), self.policies)
        verdict = self._keeper.judge(state := self._keeper.revealed(state))
        return Rehearsed(state, verdict, decision_of(state, verdict))

    def resource(self, kind: str, name: str, labels: Collection[str] = ()) -> Resource:
        """As the application declares it, if it does so once."""
        declared = self._declared.get((kind, name), [])
        if len(declared) != 1:
            return Resource(kind, name, frozenset(labels).union(labels_by_name(name)))
        return declared[0]._replace(labels=declared[0].labels.union(labels))

    def _call(self, scenario: Scenario) -> Call:
        if scenario.has("prompt"):
            call = input_call(scenario.prompt, scenario.resource or "model")
            return call.but(model=scenario.model or call.model)
        if scenario.has("answer"):
            name = scenario.resource or "answer"
            return output_call(scenario.answer, scenario.sources, name)
        resource, args = self.resource("Tool", scenario.tool, scenario.labels), scenario.args
        guard = self._app.guards.get(self.resource("Tool", scenario.tool))
        if guard:
            parameters = [
                each for each in guard.binder.signature.parameters.values() if each.name not in guard.hidden
            ]
            args = {each.name: each.default for each in parameters if each.default is not each.empty} | args
        call = _read(args) if scenario.tool == MCP_READ and args else tool_call(scenario.tool, args)
        call = call.but(resource=resource)
        if scenario.has("result"):
            return call.but(gate=RESULT, payload=scenario.result)
        if guard and guard.scan is not None:
            return call.but(payload={name: value for name, value in args.items() if name in guard.scan})
        return call

    def _given(self, scenario: Scenario) -> dict[str, Any]:
        """The gate does not gather a key that is already in the context."""
        verdicts = scenario.verdicts
        given = verdicts.model_dump(include={*FINDING_KEYS, "injection", "media"}, exclude_unset=True)
        if verdicts.has("grounded"):
            given["groundedness"] = {"failed": not verdicts.grounded}
        given["judge"] = {"failed": bool(verdicts.violations), "violations": verdicts.violations}
        given["session"] = scenario.history.model_dump()
        given |= {"origins": scenario.origins_of, "seen": lambda name, _: scenario.seen.get(name)}
        if scenario.now:
            given["now"] = self.policies.checks.now(scenario.now)
        return given

    def _usage(self, scenario: Scenario, call: Call) -> tuple[dict[str, Decimal], Refusal | None]:
        usage: dict[str, Decimal] = {}
        fault = call.refusal
        if "usage" not in call.gate.keys or not (call.principal and self.policies.checks.budgets):
            return usage, fault
        state = CallState(call, self.policies, is_preview=True)
        plan = self.policies.planner.plan(call.gate, call.resource, call.principal)
        for name, budget in self.policies.checks.budgets.items():
            try:
                if is_counted(budget, call, plan):
                    amount = self._keeper.ledger.amount(budget, state, self.policies)
                    usage[name] = _EXACT.add(scenario.used.get(name, 0), amount)
            except Refusal as refusal:
                if name in self.policies.enforced.budgets and call.gate is not RESULT:
                    fault = refusal
        return usage, fault

    def _mistakes(self, scenario: Scenario) -> Iterator[str]:
        checks = self.policies.checks
        named: list[tuple[str, Collection[str], Collection[str]]] = [
            ("violation", scenario.verdicts.violations, checks.violations),
            ("budget", scenario.used, checks.budgets),
            ("name in seen", scenario.seen, checks.seen),
            ("argument in origins", [path.partition(".")[0] for path in scenario.origins], scenario.args),
        ]
        for key in filter(scenario.verdicts.has, FINDING_KEYS):
            named.append(
                (f"kind of {key}", getattr(scenario.verdicts, key), self.policies.scanners.kinds(key))
            )
        if scenario.approve:
            reviews = [rule.label for rule in self.policies.rules if rule.is_review]
            named.append(("review policy", scenario.approve.held_by, reviews))
        if scenario.reveal:
            named.append(("kind", [scenario.reveal], self.policies.scanners.marker_kinds))
        named += self._named_by_app(scenario)
        if scenario.has("tool") and not (tool := self.resource("Tool", scenario.tool)).open:
            named.append(("argument", scenario.args, tool.parameters))
        for what, names, known in named:
            for name in (name for name in names if name not in known):
                hint = suggest(name, known)
                yield f'unknown {what} "{name}"' + (f" ({hint})" if hint else "")
        # Approvals do not read arguments, and a result's case need give only those that its policies read.
        if scenario.has("tool") and not (scenario.approve or scenario.reveal or scenario.has("result")):
            tool = self.resource("Tool", scenario.tool)
            required = ToolSignature(tool, self._app.guards.get(tool)).required
            for name in (name for name in required if name not in scenario.args):
                yield f'missing argument "{name}", which {scenario.tool} requires'

    def _named_by_app(self, scenario: Scenario) -> Iterator[tuple[str, Collection[str], Collection[str]]]:
        if (known := self._known) is None:
            return
        if scenario.has("tool") and not labels_by_name(scenario.tool):
            yield "tool", [scenario.tool], known["Tool"]
            yield "label", scenario.labels, known["Label"]
            if declared := self._declared.get(("Tool", scenario.tool)):
                own = {("Tool", scenario.tool), *(("Label", each) for it in declared for each in it.labels)}
                labels = {
                    name for kind, name in self.policies.entities.expand(frozenset(own)) if kind == "Label"
                }
                yield f"label of {scenario.tool}:", scenario.labels, labels
        elif scenario.resource:
            kind = "Model" if scenario.has("prompt") else "Answer"
            yield kind.lower(), [scenario.resource], {*known[kind], kind.lower()}
        yield "history label", scenario.history.labels, known["Label"]
        yield "called tool", scenario.history.called, known["Tool"]


def _read(args: Mapping[str, Any]) -> Call:
    """A server works out the other arguments of a read from its URI."""
    if not isinstance(uri := args.get("uri"), str):
        raise BadScenario(f'{MCP_READ} needs the argument "uri", as text')
    try:
        derived = uris.arguments(uri)
    except Refusal as refusal:
        return tool_call(MCP_READ, None).but(refusal=refusal)
    for name in args:
        if name not in derived:
            raise BadScenario(f'unknown argument "{name}" (a read needs only "uri")')
        if name != "uri" and args[name] != derived[name]:
            raise BadScenario(f'the argument "{name}" contradicts "uri" (leave it out)')
    return tool_call(MCP_READ, derived)


def _approval(keeper: Gatekeeper, approval: Approval, held: Resource, by: Principal) -> Call:
    """Each rule needs its own approval, so this is the call for one that `by` may not approve, if any."""
    rules = tuple(HoldingRule(name, "", "") for name in approval.held_by)
    subject = Subject(approval.requester.principal(), held.type, held.name, tuple(held.labels), rules)
    now = datetime.now(UTC)
    review = Review("", "pending", subject, now, now)
    refused = tuple(rule for rule in review.held_by if not may_answer(keeper, review, by, [rule]))
    return approval_call(review, by, "approve", (refused or review.held_by)[:1])
