"""Noticing a name in the policies that nearly matches a real tool, model, user, role or group."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from parapet import audit
from parapet.errors import Problem
from parapet.policy.analysis import How, Pattern
from parapet.policy.load import Policies
from parapet.policy.vocabulary import CHECKS, MCP_KINDS, MCP_READ, MCP_RESOURCE, RESOURCE_TYPES, Resource
from parapet.principal import Principal, Uid, show_uid

_MAX_NAMES, _MAX_LENGTH = 10_000, 128  # A model can make up any number of names, of any length.
_MEMBERSHIPS = ("Role", "Group")
_MODEL = ("context", "model")
_PREFIX = re.compile(r"(?:.*/)?(?:[a-z][a-z-]*\.)*")  # As in "openai/", "models/" and "us.amazon.".


class NearMisses:
    """The planner shows this only a resource or principal that is new to it, so most calls pay nothing."""

    def __init__(self, policies: Policies, declared: Collection[Resource], called: set[Uid]) -> None:
        """`called` is the governor's: it outlives a generation."""
        self._declared, self._called = declared, called
        self._found: dict[Uid, Problem] = {}
        self._places = dict(policies.entities.places)
        for counters in (policies.checks.budgets, policies.checks.seen):
            self._places |= {
                ("Tool", name): (CHECKS, it.line) for it in counters.values() for name in it.tools
            }
        for rule in reversed(policies.rules):
            self._places |= dict.fromkeys(rule.entities, (rule.ref.file, rule.ref.line))
        self._users: dict[tuple[str, ...], list[Uid]] = defaultdict(list)
        for uid in (uid for uid in self._places if uid[0] == "User"):
            for name in {uid[1], uid[1].split("/", 1)[-1]}:
                self._users[_words(name)].append(uid)
        real = self._real()
        self._unmet: dict[Uid, list[Uid]] = defaultdict(list)
        self._unmet_by_end: dict[Uid, list[Uid]] = defaultdict(list)
        for uid in self._places.keys() - real:
            for end in _without_prefix(uid):
                self._unmet_by_end[end].append(uid)
            for spelling in _spellings(uid):
                self._unmet[spelling].append(uid)
        for uid in sorted(real) if self._unmet else ():
            if uid[0] not in _MEMBERSHIPS:
                self._compare(uid)
        policies.planner.on_new_resource = self._meet_resource
        self._met: set[Uid] = set()
        if any(kind in ("User", *_MEMBERSHIPS) for kind, _ in self._places):
            policies.planner.on_new_principal = self._meet_principal
        self._models = _ModelNames(policies)

    @property
    def warnings(self) -> list[str]:
        """A name that has turned out to be real is left out."""
        real = self._real() if self._found else ()
        found = [str(problem) for uid, problem in self._found.copy().items() if uid not in real]
        return [*found, *self._models.warnings]

    def _real(self) -> set[Uid]:
        return self._called.union(*map(_uids, list(self._declared)))

    def _meet_resource(self, resource: Resource) -> None:
        for uid in _uids(resource):
            if uid in self._places or (len(self._called) < _MAX_NAMES and len(uid[1]) <= _MAX_LENGTH):
                self._called.add(uid)
            self._compare(uid, is_call=True)

    def _compare(self, real: Uid, *, is_call: bool = False) -> None:
        near = {uid for spelling in _spellings(real) for uid in self._unmet.get(spelling, ())}
        if is_call:  # An adapter declares a tool only when it is called.
            near.update(self._unmet_by_end.get(real, ()), self._places.keys() & _without_prefix(real))
        if (near := near - self._found.keys()) and is_call:
            near -= self._real()  # It may have been declared or called since the policies loaded.
        for named in sorted(near - {real}):
            self._warn(named, real, "nothing by that name is declared or has been called")

    def _meet_principal(self, principal: Principal) -> None:
        if principal.memberships <= self._met:
            return
        for uid in principal.memberships - self._met:
            if len(self._met) < _MAX_NAMES:
                self._met.add(uid)
            if uid in self._places:
                self._called.add(uid)
            if uid[0] == "User":
                self._compare_user(principal)
            elif uid not in self._places:  # Policies that name both mean two things by them.
                self._compare_membership(uid, principal)

    def _compare_user(self, principal: Principal) -> None:
        """A name that is one letter away is as likely to be a colleague's, so it draws no warning."""
        user = principal.entity
        whole = _words(f"{principal.tenant}/{principal.id}")
        for named in (named for key in {whole, _words(principal.id)} for named in self._users.get(key, ())):
            is_another_tenants = principal.tenant and "/" in named[1] and named[1] != principal.id
            if named != user and (not is_another_tenants or _words(named[1]) == whole):
                self._warn(
                    named, user, "a user's name is exact, and starts with their tenant if they have one"
                )

    def _compare_membership(self, real: Uid, principal: Principal) -> None:
        near = {uid for spelling in _spellings(real) for uid in self._unmet.get(spelling, ())}
        for named in sorted(near - principal.memberships - self._called):
            if not _are_siblings(named[1], real[1]):
                self._warn(named, real, "nobody who has called has that one")

    def _warn(self, named: Uid, real: Uid, hint: str) -> None:
        if named not in self._found:
            problem = Problem(
                *self._places[named], f"{show_uid(named)} does not match {show_uid(real)}", hint
            )
            if self._found.setdefault(named, problem) is problem:
                audit.log("warning", "policy_warning", {"warning": str(problem)})


class _Mention(NamedTuple):
    """Where a model is named, as a `like` pattern. A whole name is one with no wildcard."""

    pattern: Pattern
    by: str
    """A rule's effect, or "budget"."""
    file: str
    line: int

    def matches(self, name: str) -> bool:
        return fnmatch.fnmatchcase(name, "*".join(map(glob.escape, self.pattern)))


class _ModelNames:
    """A model goes by several names, one for each way to reach it. Those of calls are never quoted."""

    def __init__(self, policies: Policies) -> None:
        self.warnings: dict[str, Problem] = {}
        self._mentions, self._met = [*_mentions(policies)], set[str]()
        if self._mentions:
            policies.planner.on_model = self._meet

    def _meet(self, name: object) -> None:
        if not isinstance(name, str) or name in self._met or len(name) > 2 * _MAX_LENGTH:
            return
        if len(self._met) >= _MAX_NAMES:
            return
        self._met.add(name)
        # Whoever names this spelling too means two things by them.
        aware = {each.by for each in self._mentions if each.matches(name)}
        for each in self._mentions:
            bare = each._replace(pattern=(_bare(each.pattern[0]), *each.pattern[1:]))
            is_whole_family = len(each.pattern) > 1 and not bare.pattern[0]  # Such as "azure/*".
            if each.by not in aware and not is_whole_family and bare.matches(_bare(name)):
                problem = Problem(
                    each.file,
                    each.line,
                    f'"{"*".join(each.pattern)}" does not match that model as a call has named it',
                    'a name is exact, with any prefix such as "openai/", "us." or "models/"',
                )
                if self.warnings.setdefault(str(problem), problem) is problem:
                    audit.log("warning", "policy_warning", {"warning": str(problem)})


def _mentions(policies: Policies) -> Iterator[_Mention]:
    for rule in policies.rules:
        for path, how, detail in rule.uses.values:
            if path == _MODEL and (how is How.LIKE or (how is How.EQUALS and isinstance(detail, str))):
                pattern = detail if how is How.LIKE else (detail,)
                yield _Mention(pattern, rule.policy.effect, rule.ref.file, rule.ref.line)
    for budget in policies.wide_budgets:
        if budget.model and budget.model != "*":
            yield _Mention((budget.model,), "budget", CHECKS, budget.line)


def _bare(model: str) -> str:
    return _PREFIX.sub("", model.lower(), count=1)


def _uids(resource: Resource) -> list[Uid]:
    return [(resource.type, resource.name), *(("Label", label) for label in resource.labels)]


def _without_prefix(uid: Uid) -> set[Uid]:
    """What a tool or prompt may be called without a namespace. A resource is never named by its URI."""
    kind, name = uid
    if kind != "Tool" or len(name) > _MAX_LENGTH:
        return set()
    if name.startswith(MCP_RESOURCE):
        return {(kind, MCP_READ)} - {uid}
    start = next((each for each in MCP_KINDS if name.startswith(each)), "")
    return {(kind, start + name[gap.end() :]) for gap in re.finditer("[_./-]+", name)}


def _words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def _are_siblings(one: str, other: str) -> bool:
    """Whether near names differ on purpose, as `team-eu` and `team-us` do, or `reader` and `leader`."""
    ours, theirs = ([word.removesuffix("s") or word for word in _words(name)] for name in (one, other))
    if len(ours) != len(theirs):
        return "".join(ours) != "".join(theirs)
    return any(
        a != b and (a[0] != b[0] or max(len(a), len(b)) < 5) for a, b in zip(ours, theirs, strict=True)
    )


def _spellings(uid: Uid) -> set[Uid]:
    """Names share one of these if they differ in case, in punctuation, and by about one letter."""
    kind, name = uid
    if kind not in (*RESOURCE_TYPES, "Label", *_MEMBERSHIPS) or len(name) > _MAX_LENGTH:
        return set()
    plain = re.sub(r"[\W_]", "", name.casefold())
    shorter = (plain[:at] + plain[at + 1 :] for at, letter in enumerate(plain) if not letter.isdigit())
    return {(kind, each) for each in (plain, *(shorter if len(plain) > 3 else ()))}
