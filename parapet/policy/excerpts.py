"""Parts of a folder's policies, for two questions that are about no one call. Cedar answers these too."""

from __future__ import annotations

import dataclasses
from typing import Any

from cedarpy import pst

from parapet.errors import PolicyRef
from parapet.policy import exact
from parapet.policy.analysis import CallSite, analyse
from parapet.policy.decide import Planner, on_big_stack
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import MODEL, TOOL

_ARGS = pst.GetAttr(pst.Var("context"), "args")


def at_best(policies: Policies, *, knows_args: bool = False) -> Policies:
    """The tool gate for the luckiest call: each test of `context` comes out in the caller's favour.

    So what these deny without an error, the real ones deny for every call. The reverse does not hold.
    With `knows_args`, the tests that read only `context.args` stay as they are.
    """
    known = (_ARGS,) if knows_args else ()

    def lenient(rule: PolicyRule) -> PolicyRule:
        clauses = tuple(
            dataclasses.replace(
                each, expr=_settled(each.expr, rule.grants != isinstance(each, pst.Unless), known)
            )
            for each in rule.policy.clauses
        )
        return _rule(policies, dataclasses.replace(rule.policy, clauses=clauses), rule.ref)

    deciding = [
        rule
        for rule in policies.rules
        if TOOL in rule.gates and not (rule.is_shadow or rule.is_review or rule.transform)
    ]
    return _with(policies, on_big_stack(lambda: list(map(lenient, deciding))))


def alters_alone(policies: Policies) -> Policies:
    """The alters of prompts under a permit for everyone. An MCP server's folder may permit no prompt."""
    alters = [
        rule for rule in policies.rules if MODEL in rule.gates and rule.transform and not rule.is_shadow
    ]
    anyone = pst.Template("", "permit", pst.ScopeAny(), pst.ScopeAny(), pst.ScopeAny(), (), pst.FrozenMap())
    ref = PolicyRef(f"policy{len(policies.rules)}", None, "", 0)
    return _with(policies, [*alters, _rule(policies, anyone, ref)])


def _settled(expr: Any, truth: bool, known: tuple[pst.Expr, ...]) -> Any:
    """`expr` with no more of `context` than is `known`, made as near to `truth` as the rest could make it."""
    match expr:
        case pst.BinaryOp(op="and" | "or"):
            return dataclasses.replace(
                expr, left=_settled(expr.left, truth, known), right=_settled(expr.right, truth, known)
            )
        case pst.UnaryOp("not", operand):
            return pst.UnaryOp("not", _settled(operand, not truth, known))
    return pst.BoolLit(truth) if _reads_context(expr, known) else expr


def _reads_context(expr: pst.Expr, known: tuple[pst.Expr, ...]) -> bool:
    unknown = (each for each in exact.operands_of(expr) if each not in known)
    return expr == pst.Var("context") or any(_reads_context(each, known) for each in unknown)


def _rule(policies: Policies, policy: pst.Template, ref: PolicyRef) -> PolicyRule:
    uses = analyse(policy, policies.entities, CallSite())
    return PolicyRule(policy, uses, ref, "", policies.entities, policies.scanners.kinds, policies.checks.zone)


def _with(policies: Policies, rules: list[PolicyRule]) -> Policies:
    return dataclasses.replace(policies, rules=tuple(rules), planner=Planner(rules, policies.entities))
