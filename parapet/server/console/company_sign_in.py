"""Signing in with the company's OpenID Connect provider: the code flow, with PKCE."""

from __future__ import annotations

import base64
import contextlib
import hmac
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote_plus

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError

from parapet.http import HttpClient, HttpFailure
from parapet.identity import signatures
from parapet.identity.claims import issuer_names, layout_of
from parapet.identity.errors import AuthenticationFailed, IssuerUnavailable
from parapet.identity.issuer import Issuer
from parapet.principal import Principal

RETURN_PATH = "/console/sign-in/return"

_ALGORITHMS = ("RS256", "ES256")
_TIMEOUT, _LEEWAY = 10, 30


class CompanySignIn:
    """Admits only those who have one of `admits` as a role or a group.

    The server keeps nothing of a sign-in that is under way: its state, nonce and verifier all follow from a
    `secret` in the browser's cookie. So any replica can finish it.
    """

    def __init__(
        self,
        issuer: str,
        client_id: str,
        client_secret: str | None,
        *,
        console: str,
        admits: Sequence[str],
        provider: str | None = None,
        scope: str = "openid profile",
        claims: Mapping[str, str | None] | None = None,
    ) -> None:
        self._provider = Issuer(issuer, None, _ALGORITHMS, _TIMEOUT)
        self._issuers, self._client_id, self._secret = (
            issuer_names(provider, issuer),
            client_id,
            client_secret,
        )
        self._return, self._admits, self._scope = console + RETURN_PATH, frozenset(admits), scope
        named = {name: (claims or {}).get(name) for name in ("user", "tenant", "roles", "groups")}
        self._layout = layout_of(provider, [client_id]).overridden(**named, scopes=None, absent_groups=None)

    def address(self, secret: str) -> str:
        """Where the browser goes to sign in."""
        return prepare_grant_uri(
            self._provider.discover("authorization_endpoint", time.monotonic() + _TIMEOUT),
            self._client_id,
            "code",
            self._return,
            self._scope,
            _derived(secret, "state"),
            nonce=_derived(secret, "nonce"),
            code_challenge=create_s256_code_challenge(_derived(secret, "verifier")),
            code_challenge_method="S256",
        )

    def finish(self, secret: str, reply: Mapping[str, str]) -> Principal:
        """Who came back with the query `reply`, or `AuthenticationFailed`."""
        if not secret or not hmac.compare_digest(
            reply.get("state", "").encode(), _derived(secret, "state").encode()
        ):
            raise AuthenticationFailed(
                "this sign-in did not begin in this browser, or began again: try once more"
            )
        if not reply.get("code"):
            raise AuthenticationFailed("the provider did not sign you in")
        deadline = time.monotonic() + _TIMEOUT
        token = self._redeem(reply["code"], secret, deadline)
        header = signatures.header_of(token, _ALGORITHMS)
        keys = [key for key in self._provider.fetch_keys(deadline) if key.fits(header)]
        claims = signatures.verified_claims(token, header, keys, self._issuers, _LEEWAY)
        expected: dict[str, Any] = {"client_id": self._client_id, "nonce": _derived(secret, "nonce")}
        try:
            audience: Any = {"aud": {"essential": True, "value": self._client_id}}
            CodeIDToken(claims, {"alg": header.algorithm}, audience, expected).validate(leeway=_LEEWAY)
            who = self._layout.principal(claims)
        except (JoseError, TypeError, ValueError):
            raise AuthenticationFailed("the provider's token is not for this sign-in") from None
        if self._admits.isdisjoint((*who.roles, *who.groups)):
            raise AuthenticationFailed("your account has no role or group that may use this console")
        return who

    def _redeem(self, code: str, secret: str, deadline: float) -> str:
        fields = {"code": code, "code_verifier": _derived(secret, "verifier")}
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if self._secret:
            login = f"{quote_plus(self._client_id)}:{quote_plus(self._secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        else:
            fields["client_id"] = self._client_id
        body = prepare_token_request("authorization_code", "", self._return, **fields).encode()
        url = self._provider.discover("token_endpoint", deadline)
        with contextlib.closing(HttpClient(url, timeout=_TIMEOUT, use_proxy=True)) as client:
            try:
                reply = client.request("POST", "", headers, body, deadline=deadline)
            except HttpFailure as failure:
                raise IssuerUnavailable(f"the provider {failure}") from None
        with contextlib.suppress(ValueError, RecursionError):
            match reply.status, json.loads(reply.body):
                case 200, {"id_token": str(token)}:
                    return token
        raise AuthenticationFailed(f"the provider gave no ID token for this sign-in (status {reply.status})")


def _derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()
