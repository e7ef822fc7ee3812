"""`OIDC`: from a bearer token to a `Principal`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from parapet.gate.workers import Workers
from parapet.identity.claims import (
    Claim,
    audience_names,
    audiences_of,
    is_access_token,
    is_of_issuers_tenant,
    issuer_names,
    layout_of,
)
from parapet.identity.errors import AuthenticationFailed
from parapet.lazy import require_extra
from parapet.principal import Principal, names

if TYPE_CHECKING:
    from parapet.identity.issuer import Fetch
    from parapet.identity.signatures import Header, Key

Provider = Literal["entra", "okta", "auth0", "keycloak", "cognito", "google"]
FixedKeys = Mapping[str, Any] | str | bytes | Iterable[str | bytes]

MAX_LEEWAY = 300

# Apart from the gates' threads, which a flood of unknown keys could otherwise take up.
_waiters = Workers("parapet-key-wait", most=16)


class OIDC:
    """Verifies the access tokens that `issuer` makes for `audience`. Safe to share between threads and tasks.

    Keys come from the issuer's discovery document, from `jwks_url`, or from `keys` (a JWK Set or PEM
    public keys). Fetched keys are renewed in the background after `refresh_after`, and are not used past
    `max_key_age`. `provider` picks where the claims are, and each `…_claim` overrides it. A token without
    the groups claim has unknown groups, unless `absent_groups` is `"empty"`. Times are in seconds.

    A `…_claim` is a name, a dotted path or a tuple of steps. A token without the given `tenant_claim` fails,
    so with Google, `tenant_claim="hd"` refuses personal accounts. `leeway` is the clock skew allowed.
    `timeout` is how long a token waits for keys. Fetches follow no redirect, and use `HTTPS_PROXY` and
    `SSL_CERT_FILE`.

    Without a `provider`, only its audience tells an ID token from an access token. With "entra", the tenant's
    v1 tokens pass too. An API whose URI is not `api://<client id>` must list both as its `audience`. Keycloak
    escapes a slash in a group's name only with `--spi-group-jpa-escape-slashes-in-group-path=true`. Without
    that, a group named `admins/x` passes for a subgroup of `admins`.
    """

    def __init__(
        self,
        issuer: str,
        audience: str | Iterable[str],
        *,
        provider: Provider | None = None,
        algorithms: str | Iterable[str] = ("RS256", "ES256"),
        jwks_url: str | None = None,
        keys: FixedKeys | None = None,
        id_claim: Claim | None = None,
        tenant_claim: Claim | None = None,
        roles_claim: Claim | None = None,
        groups_claim: Claim | None = None,
        scopes_claim: Claim | None = None,
        absent_groups: Literal["unknown", "empty"] | None = None,
        leeway: float = 30,
        refresh_after: float = 300,
        max_key_age: float = 3600,
        timeout: float = 5,
    ) -> None:
        require_extra("oidc", "jwt", "cryptography", needed_by="OIDC")
        from parapet.identity import signatures
        from parapet.identity.issuer import Issuer, KeyCache

        self._signatures = signatures
        self._provider, self._leeway = provider, leeway
        self._audiences = audience_names(provider, names(audience, "audience"))
        self._algorithms = names(algorithms, "algorithms")
        if not self._audiences or not all(self._audiences):
            raise ValueError("audience must name this API, as the issuer's tokens do")
        if not self._algorithms or not set(self._algorithms) <= set(signatures.ALGORITHMS):
            raise ValueError(f"algorithms must be among {', '.join(signatures.ALGORITHMS)}")
        if not 0 <= leeway <= MAX_LEEWAY:
            raise ValueError(f"leeway must be from 0 to {MAX_LEEWAY} seconds")
        if not (0 < refresh_after <= max_key_age < math.inf and 0 < timeout < math.inf):
            raise ValueError("the times must be positive and finite, and refresh_after at most max_key_age")
        if keys is not None and jwks_url is not None:
            raise ValueError("give keys or jwks_url, not both")

        self._layout = layout_of(provider, self._audiences).overridden(
            user=id_claim,
            tenant=tenant_claim,
            roles=roles_claim,
            groups=groups_claim,
            scopes=scopes_claim,
            absent_groups=absent_groups,
        )
        self._fixed = None if keys is None else self._load(keys)
        self._cache = KeyCache(
            Issuer(issuer, jwks_url, self._algorithms, timeout).fetch_keys,
            refresh_after=refresh_after,
            max_age=max_key_age,
            timeout=timeout,
        )
        self._issuers = issuer_names(provider, issuer)

    def verify(self, token: str) -> Principal:
        """Who `token` proves to be calling, or `AuthenticationFailed`. Waits only for a key that it lacks."""
        header, keys, fetch = self._begin(token)
        if fetch:
            fetch.wait()
        return self._conclude(token, header, keys)

    async def verify_async(self, token: str) -> Principal:
        header, keys, fetch = self._begin(token)
        if fetch:
            await _waiters.run_async(fetch.wait)
        return self._conclude(token, header, keys)

    def _load(self, keys: FixedKeys) -> list[Key]:
        if isinstance(keys, Mapping):
            loaded = self._signatures.from_jwks(keys, self._algorithms)
        else:
            pems = [keys] if isinstance(keys, str | bytes) else keys
            loaded = self._signatures.from_pems(pems, self._algorithms)
        if not loaded:
            raise ValueError(f"keys holds no public signing key for {', '.join(self._algorithms)}")
        return loaded

    def _begin(self, token: str) -> tuple[Header, list[Key], Fetch | None]:
        header = self._signatures.header_of(token, self._algorithms)
        if self._fixed:
            return header, [key for key in self._fixed if key.fits(header)], None
        return header, *self._cache.lookup(header)

    def _conclude(self, token: str, header: Header, keys: list[Key]) -> Principal:
        if not keys and not self._fixed:
            keys = self._cache.settle(header)
        claims = self._signatures.verified_claims(token, header, keys, self._issuers, self._leeway)
        if not is_of_issuers_tenant(self._provider, claims):
            raise AuthenticationFailed("the token's tenant is not its issuer's")
        if not is_access_token(self._provider, claims):
            raise AuthenticationFailed("the token is not an access token")
        if not any(audience in self._audiences for audience in audiences_of(self._provider, claims)):
            is_v2 = self._provider == "entra" and claims.get("ver") == "2.0"
            hint = ": a v2 token's is the API's client id" if is_v2 else ""
            raise AuthenticationFailed(f"the token is not meant for this audience{hint}")
        if "cnf" in claims:
            raise AuthenticationFailed("the token is bound to a key, so it is not a bearer token")
        with contextlib.suppress(TypeError, RecursionError):  # A lone surrogate, or nesting without end.
            if claims["sub"]:
                return self._layout.principal(claims)
        raise AuthenticationFailed("the token's claims are malformed")
