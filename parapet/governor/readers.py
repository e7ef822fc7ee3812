"""Which governors depend on a named session: the one that decides a call, and those of its blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from parapet.governor import default
from parapet.policy.load import Policies
from parapet.session.block import Session

if TYPE_CHECKING:
    from parapet.governor.passage import Ledger


class Readers(NamedTuple):
    """The fields of `context.session` that their policies read."""

    read: frozenset[str]
    enforced: frozenset[str]
    """The same, without the shadow policies."""
    elsewhere: frozenset[str]
    """Those that are enforced from another store, which this call cannot reach."""
    ttl: float | None
    """The longest, so that no reader loses a label sooner than it asked to."""


def readers_of(block: Session | None, policies: Policies, ledger: Ledger) -> Readers:
    read, enforced, elsewhere = policies.read.session, policies.enforced.session, frozenset[str]()
    ttls = [ledger.session_ttl] if read else []
    while block:
        keeper = governor._keeper if (governor := block._governor or default.governor) else None
        if keeper and keeper.ledger is not ledger and (theirs := keeper.policies) and theirs.read.session:
            if keeper.ledger.storage.url == ledger.storage.url:
                read, enforced = read | theirs.read.session, enforced | theirs.enforced.session
                ttls.append(keeper.ledger.session_ttl)
            elif block._history and block._history.stored:
                elsewhere |= theirs.enforced.session
        block = block._outer
    return Readers(read, enforced, elsewhere, None if None in ttls else max(filter(None, ttls), default=None))
