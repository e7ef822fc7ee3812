"""Holding the policies on MCP resources, prompts and pinned tools against what the application serves."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator

from parapet.authoring.inventory import Served
from parapet.errors import Problem
from parapet.policy.analysis import How
from parapet.policy.load import Policies
from parapet.policy.load.names import Coverage, is_served, uri_patterns
from parapet.policy.rule import PolicyRule
from parapet.policy.vocabulary import MCP_PROMPT, MCP_READ, Resource, labels_by_name, show_path, suggest
from parapet.principal import show_uid
from parapet.values import uris

_READ = Resource("Tool", MCP_READ, frozenset(labels_by_name(MCP_READ)), tuple(uris.arguments("")), False)
_FIRST_SEGMENT = ("context", "args", "segments", "1")
_ONE_NAME = f'every read is {show_uid(("Tool", MCP_READ))}: test `context.args.uri like "…"`'


def served_problems(policies: Policies, served: Served, decorated: Collection[str]) -> Iterator[Problem]:
    """What a remote server offers is unknown, so beside one any prompt or URI may be real."""
    namespaces = ["", *served.prefixes]
    prompts = [
        Resource("Tool", MCP_PROMPT + prefix + name, frozenset(labels_by_name(MCP_PROMPT)), takes, False)
        for name, takes in (() if served.is_remote else served.prompts.items())
        for prefix in namespaces
    ]
    addresses = [
        uris.served_by(each.replace("://", f"://{prefix[:-1]}/", 1) if prefix else each)
        for each in (() if served.is_remote else served.uris)
        for prefix in namespaces
    ]
    coverage, names = Coverage(policies, [_READ, *prompts]), {each.name for each in prompts}
    for rule in policies.rules:
        named = sorted(uid for uid in rule.entities if uid[0] in ("Tool", "Label"))
        for name in (name for kind, name in named if kind == "Tool" and labels_by_name(name)):
            if name in (MCP_READ, *names, *decorated):
                continue
            if not name.startswith(MCP_PROMPT):
                yield rule.problem(f"no call is named {show_uid(('Tool', name))}", _ONE_NAME)
            elif names:
                yield rule.problem(f"the application has no {show_uid(('Tool', name))}", suggest(name, names))
        if named and all(is_served(*uid) for uid in named):
            if prompts or not any("prompt" in name for _, name in named):
                yield from _arguments(rule, coverage)
            yield from _patterns(rule, addresses)
            yield from _namespace_as_id(rule, served)


def _arguments(rule: PolicyRule, coverage: Coverage) -> Iterator[Problem]:
    covered = [group.alike for group in coverage.groups(rule) if group.uses.fields("args")]
    known = frozenset().union(*(each.parameters for each in covered))
    for name in sorted(rule.uses.fields("args") - known) if covered else ():
        path = show_path(("context", "args", name))
        yield rule.problem(f"no resource or prompt that this policy covers has {path}", suggest(name, known))


def _namespace_as_id(rule: PolicyRule, served: Served) -> Iterator[Problem]:
    """A caller whose id is that of the namespace would own every resource in it."""
    uses = rule.uses.values
    is_paired = any(use.how is How.PAIRED and _FIRST_SEGMENT in (use.path, use.detail) for use in uses)
    if not is_paired or any(use[:2] == (_FIRST_SEGMENT[:-1], How.WHOLE) for use in uses):
        return
    for namespace in sorted(prefix[:-1] for prefix in served.prefixes):
        for pattern in uri_patterns(rule) or [("", "")]:
            if uris.overlap(pattern, [f"{pattern[0].partition(':')[0]}://{namespace.lower()}/", ""]):
                message = f'under the namespace "{namespace}", segments["1"] is that namespace'
                yield rule.problem(message, "compare the whole of context.args.segments, or a later one")
                return


def _patterns(rule: PolicyRule, addresses: list[uris.Pattern]) -> Iterator[Problem]:
    for pattern in uri_patterns(rule):
        shown = json.dumps("*".join(pattern), ensure_ascii=False)
        if not uris.is_normal(pattern):
            hint = "policies see it decoded, without its query, and with its scheme and host in lower case"
            yield rule.problem(f"no URI is spelt as {shown}", hint)
        elif addresses and not any(uris.overlap(pattern, each) for each in addresses):
            hint = suggest("*".join(pattern), {"*".join(each) for each in addresses})
            yield rule.problem(f"no resource of the application matches {shown}", hint)
