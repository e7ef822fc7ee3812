"""Following a control plane. No decision waits for it, unless the call is held."""

from __future__ import annotations

import dataclasses
import os
import ssl
import time
import weakref
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Unpack

from parapet import audit
from parapet.control import keys
from parapet.control.bundle import DEFAULT_AUDIENCE, Bundle
from parapet.control.bundle_sources import RemoteSource
from parapet.control.client import AgentClient, PlaneClient
from parapet.control.poller import Poller, report_failed_start
from parapet.control.protocol import MAX_PENDING, MAX_POLL_SECONDS, MAX_TTL, Heartbeat, summary_of
from parapet.control.reviews import RemoteReviews, review_key
from parapet.control.shipper import Shipper
from parapet.errors import PolicyError
from parapet.gate.decide import Gatekeeper
from parapet.gate.storage import STORE_TIMEOUT, seconds
from parapet.governor.bundles import BundleSupply, PublicKeys
from parapet.governor.supply import Install, Options, Status
from parapet.store.location import FOLDER


class ManagedOptions(Options, total=False):
    audience: str
    min_serial: int
    cache: str | os.PathLike[str]
    poll_interval: float
    max_age: float | None
    timeout: float
    tls: ssl.SSLContext | None
    queue_size: int
    remote_reviews: bool
    share_review_args: bool | str | Iterable[str]


class PlaneSupply(BundleSupply):
    _source: RemoteSource

    def __init__(
        self,
        url: str,
        *,
        key: keys.PrivateKey,
        public_keys: PublicKeys,
        audience: str = DEFAULT_AUDIENCE,
        min_serial: int = 0,
        cache: str | os.PathLike[str] = f"{FOLDER}/bundles",
        poll_interval: float = 30.0,
        max_age: float | None = None,
        timeout: float = 10.0,
        tls: ssl.SSLContext | None = None,
        queue_size: int = 50_000,
        remote_reviews: bool = True,
        share_review_args: bool | str | Iterable[str] = False,
        **options: Unpack[Options],
    ) -> None:
        if seconds(poll_interval, "poll_interval") > MAX_POLL_SECONDS:
            raise ValueError("poll_interval must be at most a day")
        if max_age is not None and seconds(max_age, "max_age") < 2 * poll_interval:
            raise ValueError("max_age must be at least twice poll_interval")
        if type(queue_size) is not int or queue_size < 1:
            raise ValueError("queue_size must be a positive whole number")
        if share_review_args and not remote_reviews:
            raise ValueError("share_review_args needs remote_reviews")
        self._interval, self._max_age = poll_interval, max_age
        own, trusted = keys.load_private(key), keys.load_trusted(public_keys)
        if own.public_key() in trusted:
            raise ValueError("key must be the agent's own: the key that signs bundles belongs on no agent")
        client = AgentClient(PlaneClient(url, timeout=timeout, tls=tls), own)
        self._clients = [client]
        if remote_reviews:
            if options.get("review_store") is not None:
                raise ValueError("review_store needs remote_reviews=False")
            if options.get("review_ttl", 0) > MAX_TTL or options.get("max_pending_reviews", 0) > MAX_PENDING:
                raise ValueError(
                    f"a control plane keeps up to {MAX_PENDING:,} reviews a principal, for a year"
                )
            wait = seconds(options.get("store_timeout", STORE_TIMEOUT), "store_timeout")
            self._clients.append(AgentClient(PlaneClient(url, timeout=wait, tls=tls), own))
            options["review_store"] = RemoteReviews(self._clients[-1], share_review_args)
            options["review_key"] = options.get("review_key") or review_key(own)
        self._shipper = Shipper(client, queue_size)
        self.options = options
        """Those that are the governor's."""
        super().__init__(RemoteSource(client, Path(cache), trusted, audience, min_serial))

    def begin(self, install: Install, reload: Callable[..., Status], keeper: Gatekeeper) -> None:
        self._keeper = keeper
        try:
            self.refresh(install)
        except PolicyError as unavailable:
            try:
                self._begin_from_disk(install, unavailable)
            except PolicyError as error:
                report_failed_start(self._clients[0], self._interval, error)
                raise
        keeper.sinks += (self._shipper.add,)
        self._poller = Poller(self._clients[0], self._interval, reload, self._heartbeat)
        for background in (self._shipper, self._poller):
            background.start()
            weakref.finalize(self, background.stop).atexit = False

    @property
    def status(self) -> Status:
        status, shipper = super().status, self._shipper
        unconfirmed = time.time() - status.last_success.timestamp()
        is_overdue = unconfirmed > min(3 * self._interval, self._max_age or unconfirmed)
        stale = status.stale or status.last_error is not None or is_overdue
        return dataclasses.replace(status, stale=stale, queued=shipper.queued, dropped=shipper.dropped)

    def close(self) -> None:
        """Stop polling, and deliver the queued decisions. Later ones are logged, and count as dropped."""
        self._poller.stop()
        self._shipper.close()
        self._poller.close()
        for client in self._clients:
            client.http.close()

    def _begin_from_disk(self, install: Install, unavailable: PolicyError) -> None:
        try:
            bundle, confirmed = self._source.offer_kept()
            self._enforce(install, bundle, datetime.fromtimestamp(confirmed, UTC))
        except PolicyError as error:
            raise PolicyError(*dict.fromkeys((*unavailable.problems, *error.problems))) from None
        self.failed(str(unavailable))
        audit.log("warning", "started_from_kept_bundle", {"serial": bundle.serial, "error": str(unavailable)})

    def _enforce(self, install: Install, bundle: Bundle, confirmed: datetime) -> None:
        super()._enforce(install, bundle, confirmed)
        # The expiry counts too: a server can go on confirming an old bundle, but cannot extend it.
        if self._max_age is not None:
            self._keeper.valid_until = min(confirmed.timestamp() + self._max_age, bundle.expires.timestamp())

    def _heartbeat(self, instance: str) -> Heartbeat:
        status = self.status
        return Heartbeat(
            instance=instance,
            digest=status.digest,
            serial=status.serial or 0,
            failing=status.last_error is not None,
            dropped=status.dropped,
            interval=self._interval,
            error=summary_of(status.last_error),
        )
