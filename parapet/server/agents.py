"""Enrolled agents, and checking that a request comes from one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from parapet.control import signing
from parapet.control.bundle import DEFAULT_AUDIENCE, check_name
from parapet.control.keys import key_id
from parapet.errors import StoreError
from parapet.server.errors import Conflict, NotFound, Unauthenticated
from parapet.server.stores import Stores, insert
from parapet.server.tables import agents, nonces
from parapet.store import clock
from parapet.store.database import Transaction

# A signature is good for twice the skew. The rest allows for replicas whose clocks differ.
_NONCE_LIFETIME = clock.ticks(3 * signing.CLOCK_SKEW)
UNSIGNED = "the request is not signed by an enrolled agent within the last five minutes"


@dataclass(frozen=True, slots=True)
class Agent:
    """One key of an agent. Any number of processes may share it."""

    name: str
    key_id: str
    audience: str
    tenant: str
    """If set, the agent's decisions are filed under this tenant, and it can hold no other's calls."""
    answers: bool
    """Whether it may answer its own reviews, for approvers that it vouches for."""
    revoked: bool


class Agents:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    def enrol(
        self,
        name: str,
        key: Ed25519PublicKey,
        *,
        audience: str = DEFAULT_AUDIENCE,
        tenant: str = "",
        answers: bool = False,
    ) -> Agent:
        """Enrolling a name again gives it a second key, for rotation."""
        check_name(name, "an agent's name")
        agent = Agent(name, key_id(key), check_name(audience, "the audience"), tenant, answers, False)

        def enrol(tx: Transaction) -> None:
            related = agents.select().where((agents.c.name == name) | (agents.c.key_id == agent.key_id))
            for other in map(_agent, tx.connection.execute(related).all()):
                if other.key_id == agent.key_id:
                    state = "was revoked" if other.revoked else "is already enrolled"
                    raise Conflict(f'this key {state}, as "{other.name}": make another with `parapet keygen`')
                if (other.audience, other.tenant) != (audience, tenant):
                    raise Conflict(f'"{name}" was enrolled for another audience or tenant: use another name')
            row = {field: getattr(agent, field) for field in Agent.__slots__}
            tx.connection.execute(agents.insert().values(**row, public_key=key.public_bytes_raw()))

        self._stores.writes.run(enrol, locks=["agents"])
        return agent

    def revoke(self, name: str, key: Ed25519PublicKey | None = None) -> None:
        """Revoke one key of an agent, or all of them, for good."""
        update = agents.update().where(agents.c.name == check_name(name, "an agent's name"))
        if key:
            update = update.where(agents.c.key_id == key_id(key))
        if not self._stores.change(update.values(revoked=True), "agents"):
            raise NotFound(f'there is no agent "{name}"' + (" with this key" if key else ""))

    def all(self) -> list[Agent]:
        return [_agent(row) for row in self._stores.rows(agents.select().order_by(agents.c.name))]

    def verify(self, message: signing.HttpMessage) -> tuple[Agent, signing.Signed]:
        """Who signed these headers, or raise `Unauthenticated`. The nonce and body remain to check."""
        found: list[Agent] = []

        def find_key(wanted: str) -> Ed25519PublicKey | None:
            query = agents.select().where(agents.c.key_id == wanted, sa.not_(agents.c.revoked))
            for row in self._stores.rows(query):
                found.append(_agent(row))
                return Ed25519PublicKey.from_public_bytes(row.public_key)
            return None

        try:
            signed = signing.verify(message, find_key)
        except signing.BadSignature as bad:
            if isinstance(fault := bad.__cause__ and bad.__cause__.__cause__, StoreError):
                raise fault from None  # The library wraps whatever a look-up raises.
            raise Unauthenticated(UNSIGNED) from None
        return found[0], signed

    def spend(self, signed: signing.Signed) -> None:
        """Raise `Unauthenticated` if any replica has seen this nonce."""

        def is_new(tx: Transaction) -> bool:
            row = {"key_id": signed.key_id, "nonce": signed.nonce, "expires": tx.now + _NONCE_LIFETIME}
            statement = insert(tx, nonces).on_conflict_do_nothing().returning(nonces.c.nonce)
            return bool(tx.connection.execute(statement, row).all())

        if not self._stores.writes.run(is_new, locks=[f"nonce {signed.nonce}"]):
            raise Unauthenticated("this request has been seen before")


def _agent(row: Any) -> Agent:
    return Agent(row.name, row.key_id, row.audience, row.tenant, row.answers, row.revoked)
