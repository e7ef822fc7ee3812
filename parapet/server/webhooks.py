"""Telling another system of each step of a review, signed as Standard Webhooks says.

A message is stored by the transaction of its step, and stays until the receiver has taken it.

A replica without the webhook's settings tells of no step that it takes. Messages can arrive out of order, so
sort them by `timestamp`.
"""

from __future__ import annotations

import base64
import binascii
import hmac
import html
import json
import secrets
import time
from typing import Any

from parapet import audit
from parapet.http import HttpClient, HttpFailure, check_url
from parapet.principal import show_uid
from parapet.server.stores import Stores
from parapet.server.tables import outbox
from parapet.store import clock
from parapet.store.database import Transaction
from parapet.store.review import Review

RETRY_SECONDS = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600, 24 * 3600)
TIMEOUT = 15.0

_LEASE = round(4 * TIMEOUT) * clock.SECOND
_KEPT = 7 * 86_400 * clock.SECOND
_LOCK = "outbox"
_HEADLINES = {
    "requested": "Waiting for approval",
    "partly_approved": "Waiting for another approval",
    "approved": "Approved",
    "rejected": "Rejected",
    "used": "Approval used",
    "expired": "Expired",
}


class Webhook:
    """`console` is the server's address, as approvers reach it."""

    def __init__(self, url: str, secret: str, console: str) -> None:
        check_url(url, "the webhook's URL")
        try:
            self._key = base64.b64decode(secret.strip().removeprefix("whsec_"), validate=True)
        except (binascii.Error, ValueError):
            self._key = b""
        if not 24 <= len(self._key) <= 64:
            raise ValueError('the webhook\'s secret must be "whsec_" and 24 to 64 random bytes in Base64')
        self.console, self.http = console, HttpClient(url, timeout=TIMEOUT, use_proxy=True)

    def send(self, id: str, body: str) -> str | None:
        """What went wrong, if anything."""
        now = str(int(time.time()))
        signature = base64.b64encode(hmac.digest(self._key, f"{id}.{now}.{body}".encode(), "sha256"))
        headers = {
            "Content-Type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{signature.decode()}",
        }
        try:
            status = self.http.request("POST", "", headers, body.encode()).status
        except HttpFailure as failure:
            return f"the receiver {failure}"
        return None if 200 <= status < 300 else f"the receiver answered with status {status}"


class Deliveries:
    def __init__(self, stores: Stores, webhook: Webhook | None) -> None:
        self._stores, self._webhook = stores, webhook

    def add(self, tx: Transaction, step: str, review: Review, agent: str) -> None:
        if self._webhook:
            body = json.dumps(_message(step, review, agent, tx.now, self._webhook.console))
            row = {"id": f"msg_{secrets.token_hex(16)}", "body": body, "attempts": 0}
            tx.connection.execute(outbox.insert(), {**row, "due": tx.now, "expires": tx.now + _KEPT})

    def deliver_next(self) -> bool:
        """Try the message that has been due longest. False if there is none."""
        if not self._webhook or not self._stores.lookups.run(_due):
            return False
        if (message := self._stores.writes.run(_lease, locks=[_LOCK])) is None:
            return False
        error, is_own = self._webhook.send(message.id, message.body), outbox.c.id == message.id
        if error and message.attempts < len(RETRY_SECONDS):
            due = clock.now() + RETRY_SECONDS[message.attempts] * clock.SECOND
            self._stores.change(
                outbox.update().where(is_own).values(due=due, attempts=message.attempts + 1), _LOCK
            )
            audit.log("warning", "webhook_delayed", {"id": message.id, "error": error})
        else:
            self._stores.change(outbox.delete().where(is_own), _LOCK)
            if error:
                audit.log("error", "webhook_dropped", {"id": message.id, "error": error})
        return True

    def close(self) -> None:
        if self._webhook:
            self._webhook.http.close()


def _due(tx: Transaction) -> Any:
    query = outbox.select().where(outbox.c.due <= tx.now).order_by(outbox.c.due).limit(1)
    return tx.connection.execute(query).first()


def _lease(tx: Transaction) -> Any:
    """No other replica sends it meanwhile. If this one dies, it comes due again."""
    if message := _due(tx):
        tx.connection.execute(outbox.update().where(outbox.c.id == message.id).values(due=tx.now + _LEASE))
    return message


def _message(step: str, review: Review, agent: str, now: int, console: str) -> dict[str, Any]:
    subject, link = review.subject, f"{console}/console/reviews/{review.id}"
    why, rules = (
        ("still waiting for", review.waiting_for)
        if step == "partly_approved"
        else ("held by", review.held_by)
    )
    call = f"{_quoted(subject.name)} from {_quoted(agent)}, {why} {', '.join(map(_quoted, rules))}"
    return {
        "type": f"review.{step}",
        "timestamp": clock.moment(now).isoformat(),
        "text": f"{_HEADLINES[step]} (review {review.id[:8]}): {call}. {link}",
        "data": {
            "review_id": review.id,
            "url": link,
            "agent": agent,
            "tenant": subject.requester.tenant,
            "requester": subject.requester.uid,
            "resource": show_uid((subject.kind, subject.name)),
            "held_by": review.held_by,
            "waiting_for": review.waiting_for,
            "answered_by": [*dict.fromkeys(answer.by for answer in review.answers)],
            "expires": review.expires.isoformat(),
        },
    }


def _quoted(name: str) -> str:
    """As code, so that a chat finds no mention, link or markup in it."""
    plain = "".join(each if each.isprintable() and each != "`" else "?" for each in name)
    return f"`{html.escape(plain, quote=False)}`"
