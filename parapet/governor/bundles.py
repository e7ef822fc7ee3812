"""Policies that come in signed bundles."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from parapet.control import keys
from parapet.control.bundle import Bundle
from parapet.control.bundle_sources import FileSource, Source
from parapet.control.keys import PublicKey
from parapet.governor.supply import Install, Read, Status, Supply

PublicKeys = PublicKey | Iterable[PublicKey]


class BundleSupply(Supply):
    _bundle: Bundle | None = None

    def __init__(self, source: Source) -> None:
        self._source, self.origin = source, source.origin

    @property
    def status(self) -> Status:
        return dataclasses.replace(self._status, stale=self._bundle is None or self._bundle.is_expired)

    def refresh(self, install: Install, read: Read | None = None) -> None:
        self._enforce(install, bundle := self._source.offer(), datetime.now(UTC))
        self._source.accept(bundle)  # Only now: a bundle that does not load replaces nothing.

    def _enforce(self, install: Install, bundle: Bundle, confirmed: datetime) -> None:
        if bundle != self._bundle:
            self._policies = install(bundle.files)
        self._bundle, policies = bundle, self._policies
        self._status = Status(
            policies.generation, policies.digest, confirmed, None, bundle.serial, bundle.expires
        )


def from_file(file: Path, public_keys: PublicKeys, audience: str, min_serial: int) -> Supply:
    return BundleSupply(FileSource(file, keys.load_trusted(public_keys), audience, min_serial))
