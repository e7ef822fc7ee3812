"""Why the server turns a request down. Each message is safe to show to whoever asked."""

from __future__ import annotations

from parapet.errors import ParapetError


class Rejected(ParapetError):
    status = 400


class Unauthenticated(Rejected):
    status = 401


class Forbidden(Rejected):
    status = 403


class NotFound(Rejected):
    status = 404


class Conflict(Rejected):
    status = 409


class TooLarge(Rejected):
    status = 413


class TooFast(Rejected):
    status = 429
