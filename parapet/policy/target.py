"""One resource at one gate, with the policies whose scope admits it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

from parapet.policy.entities import Entities
from parapet.policy.place import Place
from parapet.policy.rule import Rule
from parapet.policy.uses import Uses
from parapet.policy.verdict import Verdict
from parapet.policy.vocabulary import RESULT, TEXT_KEYS, Gate, Resource, show_path
from parapet.principal import Uid, show_uid

if TYPE_CHECKING:
    from parapet.policy.plan import Plan


class Target:
    def __init__(
        self, gate: Gate, resource: Resource, index: Mapping[Uid | None, list[Rule]], entities: Entities
    ):
        self.gate, self.resource = gate, resource
        uid = (resource.type, resource.name)
        self.uid = show_uid(uid)
        containers = entities.expand(frozenset([uid, *(("Label", label) for label in resource.labels)]))
        self.labels = frozenset(name for kind, name in containers if kind == "Label")
        """From the decorator and from `entities.json`."""
        self.place = Place(gate, uid, containers)
        self.rules: dict[Rule, Uses] = {}
        self.by_principal: dict[Uid | None, list[Rule]] = defaultdict(list)
        for rule in (rule for container in (None, *containers) for rule in index.get(container, ())):
            if rule.admits(uid) and self._applies(rule, uses := rule.uses_at(self.place)):
                self.rules[rule] = uses
                self.by_principal[rule.principal].append(rule)
        self.latest: tuple[frozenset[Uid], Plan | None] = (frozenset(), None)
        """The last caller's memberships, and their plan."""
        self.mentioned = frozenset(uid for rule in self.rules for uid in rule.entities)
        self.lacking = {} if resource.open else self._lacking()
        """Each policy on this one tool that reads an argument which its signature lacks, with the denial."""

    def _applies(self, rule: Rule, uses: Uses) -> bool:
        if self.gate is not RESULT:
            return True
        return uses.truth is not False and (rule.stage is not None or not TEXT_KEYS.isdisjoint(uses.keys))

    def _lacking(self) -> dict[Rule, Verdict]:
        return {
            rule: Verdict.failure(
                f"{show_path(('context', 'args', name))} is not a parameter of this tool", rule
            )
            for rule, uses in self.rules.items()
            for name in sorted(uses.fields("args").difference(self.resource.parameters))
            if rule.only_tool == self.resource.name
        }
