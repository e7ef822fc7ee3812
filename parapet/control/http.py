"""HTTP with bounds: on each reply's size, and on each exchange's total time.

httpcore, unlike the clients built on it, follows no redirect, inflates no body and reads no proxy setting.
"""

from __future__ import annotations

import contextvars
import math
import os
import ssl
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpcore2 as httpcore

from parapet.errors import StoreError
from parapet.hosts import is_loopback

MAX_REPLY_BYTES = 1 << 20
_FAILURES = (
    httpcore.TimeoutException,
    httpcore.NetworkError,
    httpcore.ProtocolError,
    OSError,
    ValueError,
)

_deadline: contextvars.ContextVar[float] = contextvars.ContextVar("deadline")


class Unavailable(StoreError):
    """The control plane gave no usable answer. The message quotes nothing that it sent."""


class Reply(NamedTuple):
    status: int
    body: bytes


class Http:
    """One server, with connections that threads share and a forked child does not."""

    def __init__(self, url: str, *, timeout: float, tls: ssl.SSLContext | None = None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isascii():
            raise ValueError("the control plane's URL must start with https:// and name a host, in ASCII")
        if "@" in parts.netloc or parts.query or parts.fragment or parts.port == 0:
            raise ValueError("the control plane's URL must hold no credentials, query or fragment")
        if parts.scheme == "http" and not is_loopback(parts.hostname):
            raise ValueError("the control plane's URL must use https://, except on loopback")
        if tls and not tls.check_hostname:
            raise ValueError("tls must check the server's certificate and name")
        if not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number of seconds")
        # A signature leaves out the default port, which a server behind a TLS proxy takes to be 80.
        self._host = parts.netloc.removesuffix(":443") if parts.scheme == "https" else parts.netloc
        self.url, self.timeout = f"{parts.scheme}://{self._host}{parts.path.rstrip('/')}", timeout
        self._tls = tls or (httpcore.default_ssl_context() if parts.scheme == "https" else None)
        self._pools: dict[int, httpcore.ConnectionPool] = {}

    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        limit: int = MAX_REPLY_BYTES,
    ) -> Reply:
        """Raises `Unavailable`, unless a whole reply of at most `limit` bytes comes in time."""
        token = _deadline.set(time.monotonic() + self.timeout)
        try:
            with self._pool().stream(
                method, self.url + path, headers=[("Host", self._host), *headers.items()], content=body
            ) as response:
                received = bytearray()
                for chunk in response.iter_stream():
                    received += chunk
                    if len(received) > limit:
                        raise Unavailable(f"the control plane's reply exceeds {limit >> 20} MB")
                return Reply(response.status, bytes(received))
        except _FAILURES as error:
            problem = self._describe(error)
        finally:
            _deadline.reset(token)
        raise Unavailable(f"the control plane {problem}")  # Not chained: the error may quote the reply.

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()

    def _pool(self) -> httpcore.ConnectionPool:
        return self._pools.get(os.getpid()) or self._pools.setdefault(
            os.getpid(),
            # The expiry is below the server's, so that no request races the closing of its connection.
            httpcore.ConnectionPool(
                ssl_context=self._tls,
                max_connections=None,
                max_keepalive_connections=4,
                keepalive_expiry=4,
                network_backend=_Network(),
            ),
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, httpcore.TimeoutException):
            return f"took longer than {self.timeout:g} s"
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return "has a certificate that is not trusted for its name"
        return f"could not be reached ({type(error).__name__})"


def _time_left() -> float:
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise httpcore.TimeoutException
    return left


class _Network(httpcore.SyncBackend):
    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        return _Stream(super().connect_tcp(host, port, _time_left()))


class _Stream(httpcore.NetworkStream):
    """A socket's own timeout is per read, so a reply that trickles in would never meet it."""

    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _time_left())

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        connected, unsent = self._stream.get_extra_info("socket"), memoryview(buffer)
        try:
            while unsent:
                connected.settimeout(_time_left())
                unsent = unsent[connected.send(unsent) :]
        except OSError as error:  # httpcore then reads the reply, which may say why, or meets the deadline.
            raise httpcore.WriteError from error

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, _time_left()))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
