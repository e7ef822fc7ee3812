"""Published bundles: the newest of each audience, and the rules of all.

The server verifies bundles, and has no key to sign one with.
"""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from parapet import audit
from parapet.control import bundle as signed
from parapet.errors import PolicyError
from parapet.policy.load import Policies
from parapet.policy.rule import PolicyRule
from parapet.server.errors import Conflict, Forbidden, NotFound, Rejected
from parapet.server.operators import Operator
from parapet.server.stores import Stores, insert, put
from parapet.server.tables import bundles, editions
from parapet.store import clock
from parapet.store.database import Transaction

_LISTED = editions.c["audience", "serial", "digest", "published_at", "published_by"]
_ORIGIN = "the bundle"


class PublishedRule(NamedTuple):
    name: str
    """Its `@id`, or else its place."""
    place: str
    kind: str
    """`permit`, `forbid`, `review` or `alter`."""
    is_shadow: bool
    text: str


Rules = Mapping[str, PublishedRule]
"""By positional id, as a decision names them."""


@dataclass(frozen=True, slots=True)
class Edition:
    audience: str
    serial: int
    digest: str
    published: datetime
    published_by: str


class Editions:
    """The rules of every bundle ever published, so that a decision leads to its rule as it then stood."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._read = functools.lru_cache(maxsize=32)(self._read_rules)

    def of(self, audiences: Collection[str], *only: sa.ColumnElement[bool]) -> list[Edition]:
        """Newest first."""
        query = sa.select(*_LISTED).where(editions.c.audience.in_(audiences), *only)
        return [
            Edition(row.audience, row.serial, row.digest, clock.moment(row.published_at), row.published_by)
            for row in self._stores.rows(query.order_by(editions.c.published_at.desc()))
        ]

    def between(self, audiences: Collection[str], since: datetime, until: datetime) -> list[Edition]:
        at = editions.c.published_at
        return self.of(audiences, at >= clock.ticks(since), at < clock.ticks(until))

    def rules(self, digest: str) -> Rules:
        """Empty for policies that were not published here."""
        try:
            return self._read(digest)
        except KeyError:  # Raised, so that it is not remembered.
            return {}

    def _read_rules(self, digest: str) -> Rules:
        query = sa.select(editions.c.rules).where(editions.c.digest == digest).limit(1)
        # This joins an answer's transaction, which behind a full pooler could get no second connection.
        if (rules := self._stores.writes.run(lambda tx: tx.connection.scalar(query))) is None:
            raise KeyError(digest)
        return {id: PublishedRule(*rule) for id, rule in json.loads(rules).items()}


def _keep_edition(tx: Transaction, edition: Edition, policies: Policies) -> None:
    row = {
        "audience": edition.audience,
        "serial": edition.serial,
        "digest": edition.digest,
        "published_at": clock.ticks(edition.published),
        "published_by": edition.published_by,
        "rules": json.dumps({rule.ref.id: _published(rule) for rule in policies.rules}),
    }
    tx.connection.execute(insert(tx, editions).on_conflict_do_nothing(), row)


def _published(rule: PolicyRule) -> PublishedRule:
    place = f"{rule.ref.file}:{rule.ref.line}"
    return PublishedRule(rule.ref.name or place, place, rule.kind, rule.is_shadow, rule.text.strip())


@dataclass(frozen=True, slots=True)
class Published(Edition):
    expires: datetime


class Bundles:
    def __init__(self, stores: Stores, keys: Sequence[Ed25519PublicKey]) -> None:
        self._stores, self._keys = stores, keys
        self._loaded: dict[str, tuple[str, Policies]] = {}

    def require_publisher(self, operator: Operator) -> None:
        if not operator.publishes:
            raise Forbidden("this token may not publish: issue one with --publish")
        if not self._keys:
            raise Rejected("the server trusts no signing key: start it with --public-key")

    def publish(self, envelope: bytes, by: Operator) -> Published:
        """Publishing the same bundle again changes nothing."""
        self.require_publisher(by)
        try:
            bundle = signed.verify(envelope, self._keys, _ORIGIN)
            bundle.require(_ORIGIN, audience=None)
            policies = bundle.supplied.load(bundle.files, _ORIGIN)
        except PolicyError as error:
            raise Rejected(str(error)) from None
        self.keep_editions()
        self._stores.writes.run(
            lambda tx: _replace(tx, bundle, policies, by, self._keys), locks=[f"bundle {bundle.audience}"]
        )
        fields = {"audience": bundle.audience, "serial": bundle.serial, "policy_digest": bundle.digest}
        audit.log("info", "bundle_published", {**fields, "by": by.principal.uid})
        return self.all()[bundle.audience]

    def keep_editions(self) -> None:
        """A store of format 1 has bundles whose rules were not kept when they were published."""
        is_kept = sa.exists().where(
            *(editions.c[key] == bundles.c[key] for key in ("audience", "published_at"))
        )
        for row in self._stores.rows(sa.select(bundles.c.audience).where(~is_kept)):
            with contextlib.suppress(Conflict):
                policies, each = self.policies(row.audience), self.all()[row.audience]
                if policies.digest == each.digest:
                    keep = functools.partial(_keep_edition, edition=each, policies=policies)
                    self._stores.writes.run(keep, locks=[f"bundle {row.audience}"])

    def fault(self, audience: str) -> str | None:
        """Why the audience's policies cannot be used here, if they cannot."""
        try:
            self.policies(audience)
        except Rejected as why:
            return str(why)
        return None

    def all(self) -> dict[str, Published]:
        query = sa.select(*(column for column in bundles.c if column.name != "envelope"))
        return {
            row.audience: Published(
                row.audience,
                row.serial,
                row.digest,
                clock.moment(row.published_at),
                row.published_by,
                clock.moment(row.valid_until),
            )
            for row in self._stores.rows(query)
        }

    def fetch(self, audience: str, known_etag: str | None) -> tuple[str, bytes | None]:
        """The ETag, and the envelope unless that is `known_etag`."""
        envelope = sa.case((bundles.c.etag == (known_etag or ""), sa.null()), else_=bundles.c.envelope)
        for row in self._stores.rows(
            sa.select(bundles.c.etag, envelope).where(bundles.c.audience == audience)
        ):
            return row[0], row[1]
        raise NotFound(f'no bundle is published for the audience "{audience}"')

    def policies(self, audience: str) -> Policies:
        """Verified again on the way out of the store, so that editing a row changes no approver's rights."""
        known = self._loaded.get(audience)
        etag, envelope = self.fetch(audience, known[0] if known else None)
        if known and envelope is None:
            return known[1]
        origin = f'the stored bundle of "{audience}"'
        try:
            bundle = signed.verify(envelope or b"", self._keys, origin)
            if bundle.audience != audience:
                raise signed.refused(origin, "is for another audience")
            policies = bundle.supplied.load(bundle.files, origin)
        except PolicyError as error:
            raise Conflict(str(error)) from None
        self._loaded[audience] = etag, policies
        return policies


def _replace(
    tx: Transaction, bundle: signed.Bundle, policies: Policies, by: Operator, keys: Sequence[Ed25519PublicKey]
) -> None:
    etag = signed.etag_of(bundle.envelope)
    stored = tx.connection.scalar(sa.select(bundles.c.envelope).where(bundles.c.audience == bundle.audience))
    if stored == bundle.envelope:
        return
    # A withdrawn key's bundle bars nothing, or whoever stole that key could sign the last serial there is.
    with contextlib.suppress(PolicyError):
        if (current := signed.verify(stored or b"", keys, _ORIGIN)).serial >= bundle.serial:
            raise Conflict(f"the serial {bundle.serial} is not newer than the published {current.serial}")
    row = {
        "audience": bundle.audience,
        "serial": bundle.serial,
        "digest": bundle.digest,
        "etag": etag,
        "valid_until": clock.ticks(bundle.expires),
        "published_at": tx.now,
        "published_by": by.principal.uid,
        "envelope": bundle.envelope,
    }
    put(tx, bundles, row)
    edition = Edition(bundle.audience, bundle.serial, bundle.digest, clock.moment(tx.now), by.principal.uid)
    _keep_edition(tx, edition, policies)
