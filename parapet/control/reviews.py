"""Reviews that are kept on the control plane."""

from __future__ import annotations

import functools
import hmac
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from parapet.control import protocol as wire
from parapet.control.client import AgentClient, Refused
from parapet.errors import Refusal
from parapet.principal import Principal, names
from parapet.store.review import FirstReviews, Outcome, Request, Review, is_review_id

_MAX_REPLY_BYTES = 4 * wire.MAX_REVIEW_BYTES


def review_key(key: Ed25519PrivateKey) -> bytes:
    """Every process of an agent can work this out. The server cannot, so it cannot guess at arguments."""
    return hmac.digest(key.private_bytes_raw(), b"parapet review key", "sha256")


class RemoteReviews:
    """A `ReviewStore`. Nothing is sent twice: a lost reply may waste an approval, but never doubles it."""

    def __init__(self, client: AgentClient, share: bool | str | Iterable[str]) -> None:
        self._ask = functools.partial(client.ask, limit=_MAX_REPLY_BYTES)
        self._share = share if isinstance(share, bool) else frozenset(names(share, "share_review_args"))

    def submit(self, request: Request, *, spend: bool) -> tuple[Review, bool]:
        submission = wire.Submission(
            subject=wire.WireSubject.model_validate(request.subject, from_attributes=True),
            exact=request.exact,
            loose=request.loose,
            arguments=self._shared(request.arguments),
            ttl=request.ttl,
            max_pending=request.max_pending,
            spend=spend,
            session=request.session,
        )
        try:
            answer = self._ask("POST", "/v1/reviews", submission, wire.Submitted)
        except Refused as refused:
            if refused.status != 409:
                raise
            raise request.one_too_many() from None
        return answer.review.value(), answer.is_new

    def get(self, review_id: str) -> Review | None:
        return self._about(review_id, "GET", "", None)

    def pending(self, tenant: str, after: str | None = None) -> list[Review]:
        # In the query, which an older server ignores. It would refuse a field in the body.
        path = "/v1/reviews/pending?" + urlencode({"paged": "true"} | ({"after": after} if after else {}))
        answer = self._ask("POST", path, wire.Tenant(tenant=tenant), wire.Pending)
        page = [review.value() for review in answer.reviews]
        return FirstReviews(page) if page and answer.more else page

    def expire(self) -> list[Review]:
        answer = self._ask("POST", "/v1/reviews/expired", b"", wire.Pending)
        return [review.value() for review in answer.reviews]

    def answer(
        self,
        review_id: str,
        status: Outcome,
        by: Principal,
        *,
        rules: tuple[str, ...] | None = None,
        note: str | None = None,
    ) -> Review | None:
        ruling = wire.Ruling(status=status, by=wire.WirePerson.of(by), rules=rules, note=note)
        try:
            return self._about(review_id, "POST", "/answer", ruling)
        except Refused as refused:
            if refused.status != 403:
                raise
        raise Refusal(
            "the control plane refused this answer: the agent must be enrolled with --answers, "
            "and the published bundle must let this approver answer without reading claims or scopes"
        )

    def _about(self, review_id: str, method: str, action: str, body: wire.Ruling | None) -> Review | None:
        if not is_review_id(review_id):
            return None
        path = f"/v1/reviews/{review_id}{action}"
        try:
            return self._ask(method, path, body or b"", wire.WireReview).value()
        except Refused as refused:
            if refused.status in (404, 409):
                return None
            raise

    def _shared(self, arguments: Mapping[str, str] | None) -> dict[str, str] | None:
        if arguments is None or not self._share:
            return None
        shared = {
            name: text for name, text in arguments.items() if self._share is True or name in self._share
        }
        if withheld := len(arguments) - len(shared):  # The approver must know that there is more.
            shared["(not shared)"] = f"{withheld} more"
        return shared
