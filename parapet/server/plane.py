"""All that the server can do, apart from HTTP. Every method blocks, and may raise `StoreError`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from parapet.server.agents import Agents
from parapet.server.bundles import Bundles, Editions
from parapet.server.decisions import Decisions
from parapet.server.fleet import Fleet
from parapet.server.ingest import Ingest
from parapet.server.operators import Operators
from parapet.server.rate_limit import DEFAULT_RATE, RateLimit
from parapet.server.reviews import Inbox
from parapet.server.stores import DEFAULT_URL, Stores
from parapet.server.webhooks import Deliveries, Webhook

DEFAULT_KEEP = timedelta(days=30)


class ControlPlane:
    """`public_keys` are those that sign bundles. Replicas share everything but the rate limits."""

    def __init__(
        self,
        store: str = DEFAULT_URL,
        *,
        public_keys: Sequence[Ed25519PublicKey] = (),
        keep: timedelta = DEFAULT_KEEP,
        rate: float = DEFAULT_RATE,
        webhook: Webhook | None = None,
    ) -> None:
        self.stores = stores = Stores(store)
        self.keep = keep
        # Apart, so that an agent's backlog of decisions keeps it from no new bundle and no review.
        self.decision_rate, self.request_rate = RateLimit(rate), RateLimit(rate)
        self.operators, self.agents = Operators(stores), Agents(stores)
        self.bundles, self.editions = Bundles(stores, public_keys), Editions(stores)
        self.fleet = Fleet(stores, self.agents, self.bundles)
        self.ingest, self.decisions = Ingest(stores, self.editions), Decisions(stores)
        self.outbox = Deliveries(stores, webhook)
        self.reviews = Inbox(stores, self.agents, self.bundles, self.ingest, self.outbox, keep)

    def prune(self) -> None:
        self.bundles.keep_editions()
        self.stores.writes.prune()
        self.ingest.prune(self.keep)

    def close(self) -> None:
        self.outbox.close()
        self.stores.close()
