"""For an application's own tests. Nothing here turns enforcement off: a scratch governor is a real one."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar, Unpack

from parapet.decision import Decision, Snapshot
from parapet.errors import Refusal
from parapet.gate.block import process
from parapet.governor import Governor, configure
from parapet.governor.supply import Options, Supply
from parapet.policy.load.folder import read_folder
from parapet.scorers import Grounding

__all__ = ["Recorded", "Scratch", "ScriptedGroundedness", "ScriptedJudge", "assert_cases_pass", "scratch"]

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Recorded:
    """One decision, with what `on_decision` is told of it. `by` has the determining policies' `@id`s."""

    decision: Decision
    principal: str
    resource: str
    action: str
    stage: str
    by: tuple[str, ...]
    context: Mapping[str, Any]

    @property
    def effect(self) -> str:
        return self.decision.effect


@dataclass(frozen=True, slots=True)
class Scratch:
    governor: Governor
    decisions: list[Recorded] = field(default_factory=list)

    @property
    def effects(self) -> list[str]:
        return [recorded.effect for recorded in self.decisions]


@contextlib.contextmanager
def scratch(
    policy_dir: str | os.PathLike[str] | None = None,
    *,
    cedar: str | None = None,
    files: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> Iterator[Scratch]:
    """Make a governor the default for a `with` block, and then put back the one before it.

    Its policies are those of `policy_dir`, then `files` (texts by name), then `cedar`. The options are
    those of `configure()`, and the store is a temporary one unless they name another.
    """
    folder = None if policy_dir is None else Path(policy_dir).absolute()
    given = {**(files or {}), **({} if cedar is None else {"~inline.cedar": cedar})}
    decisions: list[Recorded] = []
    on_decision = options.get("on_decision")

    def record(
        decision: Decision, principal: str, snapshot: Snapshot, resource: str, context: Mapping[str, Any]
    ) -> None:
        rules = policies.rules if (policies := governor.keeper.policies) else ()
        by = tuple(rules[int(id.removeprefix("policy"))].label for id in decision.determining_policies)
        decisions.append(
            Recorded(decision, principal, resource, snapshot.action, snapshot.stage, by, context)
        )
        if on_decision:
            on_decision(decision, principal, snapshot, resource, context)

    def read() -> Mapping[str, str]:
        return {**(read_folder(folder) if folder else {}), **given}

    with tempfile.TemporaryDirectory(prefix="parapet-", ignore_cleanup_errors=True) as temporary:
        options["on_decision"] = record
        options["store"] = options.get("store") or f"sqlite:///{Path(temporary, 'store.db')}"
        governor = Governor(Supply(read, str(policy_dir or "scratch()")), **options)
        previous = process.governor
        try:
            yield Scratch(configure(governor), decisions)
        finally:
            process.governor = previous
            governor.close()


class _Script(Generic[T]):
    """Verdicts in turn, the last one repeating. An exception among them is raised, so the gate denies."""

    def __init__(self, verdicts: Sequence[T | Exception]) -> None:
        self._turns, self._last = iter(verdicts), verdicts[-1]
        self.answers: list[str] = []
        """Each answer that was checked."""

    def _next(self, answer: str) -> T:
        self.answers.append(answer)
        if isinstance(verdict := next(self._turns, self._last), Exception):
            raise verdict
        return verdict


class ScriptedGroundedness(_Script[bool]):
    """A `groundedness=` backend: `ScriptedGroundedness(False, True)` fails one answer and passes the rest."""

    def __init__(self, grounded: bool | Exception, /, *then: bool | Exception) -> None:
        if not all(isinstance(each, bool | Exception) for each in (grounded, *then)):
            raise TypeError("each verdict is True (grounded), False, or an exception")
        super().__init__([grounded, *then])

    def score(self, answer: str, sources: Sequence[str]) -> Grounding:
        return Grounding(float(self._next(answer)), 0.5)


class ScriptedJudge(_Script[Collection[str]]):
    """A `judge=` backend. Each verdict is the name of one violation, or a list of them; by default none."""

    def __init__(self, *violations: str | Collection[str] | Exception) -> None:
        super().__init__([[each] if isinstance(each, str) else each for each in violations] or [[]])

    def judge(self, answer: str, violations: Mapping[str, str]) -> Mapping[str, bool]:
        found = self._next(answer)
        for name in (name for name in found if name not in violations):
            raise Refusal(f'the scripted violation "{name}" is not declared in checks.toml')
        return {name: name in found for name in violations}


def assert_cases_pass(
    policy_dir: str | os.PathLike[str], *, app: str | os.PathLike[str] | ModuleType | None = None
) -> None:
    """Run the folder's `*.test.yaml` cases as `parapet test` does. Failures raise `AssertionError`.

    `app` is a module, its name or its file. Its tools' labels, defaults and `scan=` then apply, and its
    transforms. Its own scanners do not run.
    """
    from parapet.authoring.cases import run_cases  # Slow to import.
    from parapet.authoring.rehearsal import Rehearsal

    folder = Path(policy_dir)
    if failures := run_cases(folder, Rehearsal(folder, [app] if app else [])).failures:
        raise AssertionError("\n".join(line for failure in failures for line in failure.lines()))
