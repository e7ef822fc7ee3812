"""Govern AI agents from inside their process: every marked call is a Cedar decision, made before the fact."""

from parapet import facts
from parapet.decision import Decision
from parapet.decorators import governed_answer, governed_model, governed_tool
from parapet.errors import (
    GovernanceDenied,
    GovernanceReviewRequired,
    ParapetError,
    PolicyError,
    ReviewError,
    StoreError,
)
from parapet.governor import Governor, configure
from parapet.identity import OIDC, AuthenticationFailed
from parapet.principal import Principal
from parapet.scanners import Finding, redact, scan
from parapet.session.block import Session, governance

__all__ = [
    "OIDC",
    "AuthenticationFailed",
    "Decision",
    "Finding",
    "GovernanceDenied",
    "GovernanceReviewRequired",
    "Governor",
    "ParapetError",
    "PolicyError",
    "Principal",
    "ReviewError",
    "Session",
    "StoreError",
    "configure",
    "facts",
    "governance",
    "governed_answer",
    "governed_model",
    "governed_tool",
    "redact",
    "scan",
]
