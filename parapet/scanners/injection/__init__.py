"""Prompt-injection scanners. They are filters: a determined attacker can word a way past each."""

from __future__ import annotations

from parapet.scanners.finding import Scanner
from parapet.scanners.injection.phrases import Rules

__all__ = ["Rules", "backend"]

_NAMED = {"rules": Rules}


def backend(choice: str | Scanner) -> Scanner:
    """The scanner that `injection=` means: a built-in one by name, or the caller's own."""
    if not isinstance(choice, str):
        return choice
    if choice not in _NAMED:
        raise ValueError(f"unknown injection backend {choice!r}: choose from {', '.join(_NAMED)}")
    return _NAMED[choice]()
