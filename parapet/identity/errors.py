"""Why a caller has no principal. No message holds any part of a token."""

from parapet.errors import ParapetError


class AuthenticationFailed(ParapetError):
    """A token was not accepted."""


class IssuerUnavailable(AuthenticationFailed):
    """The issuer's keys could not be had, so the token may well be good. Try again later."""
