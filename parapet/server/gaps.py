"""Where the stored decisions are known to be incomplete.

A process that is killed reports nothing of the decisions that it lost.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from parapet.server.agents import Agent
from parapet.server.stores import put
from parapet.server.tables import gaps
from parapet.store import clock
from parapet.store.database import Transaction

_PRUNED = "pruned"


@dataclass(frozen=True, slots=True)
class Gaps:
    dropped: int
    """Decisions that agents made around this period and could not deliver. What they were is unknown."""
    pruned_before: datetime | None


def note_dropped(tx: Transaction, agent: Agent, number: int, since: int) -> None:
    row = {"id": secrets.token_hex(16), "agent": agent.name, "tenant": json.dumps(agent.tenant)}
    tx.connection.execute(gaps.insert(), {**row, "since": since, "until": tx.now, "dropped": number})


def note_pruned(tx: Transaction, cutoff: int) -> None:
    tx.connection.execute(gaps.delete().where(gaps.c.until < cutoff))
    if not tx.connection.scalar(sa.select(gaps.c.until).where(gaps.c.id == _PRUNED)):
        put(tx, gaps, {"id": _PRUNED, "agent": "", "tenant": "", "since": 0, "until": cutoff, "dropped": 0})


def gaps_within(tx: Transaction, since: int, until: int, *, tenant: str | None, agent: str | None) -> Gaps:
    dropped = sa.select(sa.func.sum(sa.cast(gaps.c.dropped, sa.Float)))
    dropped = dropped.where(gaps.c.until > since, gaps.c.since < until)
    if tenant is not None:  # An agent that is enrolled for no tenant may serve any.
        dropped = dropped.where(gaps.c.tenant.in_([json.dumps(tenant), json.dumps("")]))
    if agent is not None:
        dropped = dropped.where(gaps.c.agent == agent)
    pruned = tx.connection.scalar(sa.select(gaps.c.until).where(gaps.c.id == _PRUNED, gaps.c.until > since))
    return Gaps(int(tx.connection.scalar(dropped) or 0), clock.moment(pruned) if pruned else None)
