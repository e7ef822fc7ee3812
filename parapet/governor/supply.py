"""A governor's options and status, and where its policies come from."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from parapet import audit
from parapet.gate.decide import Gatekeeper, OnDecision
from parapet.gate.ledger import LedgerOptions
from parapet.governor.watch import Watcher
from parapet.policy.load import Policies
from parapet.policy.load.folder import Files, read_folder, unused_files
from parapet.scanners import Scanner
from parapet.scorers import GroundednessScorer, Judge

Install = Callable[[Files], Policies]
Read = Callable[[], Files]


class Options(LedgerOptions, total=False):
    on_decision: OnDecision | None
    log_decisions: bool
    groundedness: str | GroundednessScorer
    judge: str | Judge
    injection: str | Scanner
    scanners: Sequence[Scanner]
    transforms: Mapping[str, Callable[[str], str]] | None
    check_timeout: float
    store: str | None
    store_timeout: float


@dataclasses.dataclass(frozen=True, slots=True)
class Status:
    """`last_error` is why the latest reload failed, and None once one has succeeded."""

    generation: int
    digest: str
    last_success: datetime
    last_error: str | None = None
    serial: int | None = None
    expires: datetime | None = None
    stale: bool = False
    """The bundle has expired, or the control plane did not confirm it when last asked."""
    queued: int = 0
    dropped: int = 0
    """Decisions that will never reach the control plane."""
    warnings: tuple[str, ...] = ()
    """Names in the policies that nearly match a tool or a user, and Cedar files that have no effect."""


class Supply:
    """Policies from a function that reads them. The governor calls one method at a time."""

    _status: Status

    def __init__(self, read: Read, origin: str) -> None:
        self._read, self.origin = read, origin

    @property
    def status(self) -> Status:
        return self._status

    def begin(self, install: Install, reload: Callable[..., Status], keeper: Gatekeeper) -> None:
        """Install the first policies. Only a weak reference to the governor's `reload` may be kept."""
        self.refresh(install)

    def refresh(self, install: Install, read: Read | None = None) -> None:
        policies = install((read or self._read)())
        self._status = Status(policies.generation, policies.digest, datetime.now(UTC))

    def failed(self, why: str) -> None:
        self._status = dataclasses.replace(self._status, last_error=why)

    def close(self) -> None:
        """Stop looking for changes."""


class FolderSupply(Supply):
    def __init__(self, path: str | os.PathLike[str], watch: bool) -> None:
        folder = self._folder = Path(path).absolute()  # Not resolved: a deployment may repoint a link.
        self._watcher = Watcher(folder) if watch else None
        super().__init__(self._watcher.read if self._watcher else lambda: read_folder(folder), str(path))

    def begin(self, install: Install, reload: Callable[..., Status], keeper: Gatekeeper) -> None:
        self.refresh(install)
        if self._watcher:
            self._watcher.start(reload)

    def refresh(self, install: Install, read: Read | None = None) -> None:
        super().refresh(install, read)
        if self._watcher:
            self._watcher.accept()
        self._status = dataclasses.replace(self._status, warnings=tuple(map(str, unused_files(self._folder))))
        for warning in self._status.warnings:
            audit.log("warning", "policy_warning", {"warning": warning})

    def close(self) -> None:
        if self._watcher:
            self._watcher.stop()
