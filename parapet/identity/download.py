"""Fetching an issuer's keys, by way of its discovery document."""

from __future__ import annotations

import http.client
import json
import time
import urllib.error
import urllib.request
from collections.abc import Sequence
from typing import Any

from parapet.identity import signatures, urls
from parapet.identity.errors import IssuerUnavailable

MAX_REPLY_BYTES = 1 << 20
_HEADERS = {"Accept": "application/json", "User-Agent": "parapet"}


class Download:
    def __init__(self, issuer: str, jwks_url: str | None, algorithms: Sequence[str]) -> None:
        self._issuer, self._given_url, self._algorithms = issuer, jwks_url, algorithms
        self._found_url: str | None = None

    def __call__(self, deadline: float) -> list[signatures.Key]:
        url = self._given_url or self._found_url or self._discover(deadline)
        self._found_url = None  # After a failure, ask again where the keys are.
        keys = signatures.from_jwks(_get(url, "key set", deadline), self._algorithms)
        if not keys:
            raise IssuerUnavailable(f"the issuer publishes no usable key for {', '.join(self._algorithms)}")
        self._found_url = url
        return keys

    def _discover(self, deadline: float) -> str:
        address = self._issuer.rstrip("/") + "/.well-known/openid-configuration"
        document = _get(address, "discovery document", deadline)
        if document.get("issuer") != self._issuer:
            raise IssuerUnavailable("the discovery document names another issuer (a final slash counts)")
        url: str = document.get("jwks_uri", "")
        if not urls.is_secure(url) or (urls.is_loopback(url) and not urls.is_loopback(self._issuer)):
            raise IssuerUnavailable("the discovery document has no jwks_uri that is safe to fetch")
        return url


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """A redirect could lead off HTTPS."""


def _get(url: str, what: str, deadline: float) -> dict[str, Any]:
    try:
        document = json.loads(_read(url, deadline))
    except urllib.error.HTTPError as error:
        error.close()
        problem = f"came with status {error.code}"
    except (OSError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        problem = f"could not be fetched ({type(cause).__name__})"
    except (ValueError, RecursionError):
        problem = f"is not JSON of at most {MAX_REPLY_BYTES:,} bytes"
    else:
        if isinstance(document, dict):
            return document
        problem = "is not a JSON object"
    raise IssuerUnavailable(f"the issuer's {what} {problem}")


def _read(url: str, deadline: float) -> bytes:
    # Plain HTTP is trusted only because it stays on this machine, so it must not go by a proxy.
    proxies = urllib.request.ProxyHandler({} if urls.is_loopback(url) else None)
    opener = urllib.request.build_opener(proxies, _NoRedirects)
    request = urllib.request.Request(url, headers=_HEADERS)
    body = bytearray()
    with opener.open(request, timeout=max(deadline - time.monotonic(), 0.001)) as response:
        while chunk := response.read1(65_536):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ValueError
            if time.monotonic() > deadline:  # A socket's own timeout is per read.
                raise TimeoutError
    return bytes(body)
