"""Where a governor's bundles come from: a file, or a control plane backed by a copy on disk."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from parapet import audit
from parapet.control import bundle as bundles
from parapet.control.bundle import Bundle, refused
from parapet.errors import PolicyError, Refusal
from parapet.store.location import make_folder

if TYPE_CHECKING:
    from parapet.control.client import AgentClient


class Source:
    """`offer` gives a bundle that may be enforced. `accept` says that its policies loaded."""

    def __init__(self, origin: str, keys: Sequence[Ed25519PublicKey], audience: str, min_serial: int) -> None:
        self.origin, self._keys, self._min_serial = origin, keys, min_serial
        self._audience = bundles.check_name(audience, "the audience")
        self._newest: Bundle | None = None

    def offer(self) -> Bundle:
        envelope = self._fetch()
        if self._newest and envelope == self._newest.envelope:
            return self._admit(self._newest, self.origin)
        return self._admit(bundles.verify(envelope, self._keys, self.origin), self.origin)

    def accept(self, bundle: Bundle) -> None:
        self._newest = bundle

    def _fetch(self) -> bytes:
        raise NotImplementedError

    def _admit(self, bundle: Bundle, origin: str) -> Bundle:
        bundle.require(origin, audience=self._audience, after=self._newest)
        if bundle.serial < self._min_serial:
            raise refused(origin, f"has the serial {bundle.serial}, below min_serial {self._min_serial}")
        return bundle


class FileSource(Source):
    def __init__(self, path: Path, keys: Sequence[Ed25519PublicKey], audience: str, min_serial: int) -> None:
        super().__init__(str(path), keys, audience, min_serial)
        self._path = path.absolute()

    def _fetch(self) -> bytes:
        return bundles.read(self._path)


class RemoteSource(Source):
    """Each serial is kept in its own file, so that processes sharing the folder never put an older one back.

    The file's modification time is when the control plane last confirmed it.
    """

    def __init__(
        self,
        client: AgentClient,
        folder: Path,
        keys: Sequence[Ed25519PublicKey],
        audience: str,
        min_serial: int,
    ) -> None:
        super().__init__(f"the bundle from {client.http.url}", keys, audience, min_serial)
        self._client, self._folder = client, folder.absolute() / audience
        # Even expired, the kept bundle is the floor below which nothing is accepted.
        self._newest = max((bundle for _, bundle in self._kept()), key=lambda b: b.serial, default=None)

    def offer_kept(self) -> tuple[Bundle, float]:
        """The bundle on disk, and when it was last confirmed."""
        if self._newest is None:
            raise refused(str(self._folder), "holds no trusted bundle from an earlier run")
        path = self._path(self._newest)
        try:
            confirmed = min(path.stat().st_mtime, time.time())
        except OSError:
            confirmed = 0.0
        return self._admit(self._newest, str(path)), confirmed

    def accept(self, bundle: Bundle) -> None:
        """A disk that fails must not keep new rules from applying, so it is only logged."""
        is_new = bundle is not self._newest
        super().accept(bundle)
        try:
            if is_new or not self._path(bundle).exists():
                self._keep(bundle)
            os.utime(self._path(bundle))
        except OSError as error:
            audit.log("error", "bundle_not_kept", {"folder": str(self._folder), "error": error.strerror})

    def _fetch(self) -> bytes:
        known = self._newest
        headers = {"If-None-Match": bundles.etag_of(known.envelope)} if known else {}
        try:
            reply = self._client.send("GET", "/v1/bundle", headers=headers, limit=bundles.MAX_BYTES)
        except Refusal as refusal:
            raise refused(self.origin, str(refusal)) from None
        return known.envelope if known and reply.status == 304 else reply.body

    def _keep(self, bundle: Bundle) -> None:
        make_folder(self._folder)
        bundles.write(self._path(bundle), bundle)
        for path, older in self._kept():
            if older.serial < bundle.serial:
                path.unlink(missing_ok=True)

    def _kept(self) -> Iterator[tuple[Path, Bundle]]:
        for path in self._folder.glob("*.bundle"):
            with contextlib.suppress(PolicyError):
                bundle = bundles.verify(bundles.read(path), self._keys, str(path))
                if bundle.audience == self._audience:
                    yield path, bundle

    def _path(self, bundle: Bundle) -> Path:
        return self._folder / f"{bundle.serial}.bundle"
