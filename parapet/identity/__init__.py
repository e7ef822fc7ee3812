"""Who proves to be calling. PyJWT is imported when the first `OIDC` is made."""

from parapet.identity.errors import AuthenticationFailed, IssuerUnavailable
from parapet.identity.oidc import OIDC

__all__ = ["OIDC", "AuthenticationFailed", "IssuerUnavailable"]
