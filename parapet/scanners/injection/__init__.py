"""Prompt-injection scanners. They are filters: a determined attacker can word a way past each."""

from __future__ import annotations

from collections.abc import Callable

from parapet.scanners.finding import Scanner
from parapet.scanners.injection.models import Classifier, Semantic
from parapet.scanners.injection.rules import Rules

__all__ = ["Classifier", "Rules", "Semantic", "backend"]

_NAMED: dict[str, Callable[[], Scanner]] = {"rules": Rules, "semantic": Semantic}


def backend(choice: str | Scanner) -> Scanner:
    """The scanner that `injection=` means: a built-in one by name, or the caller's own."""
    if not isinstance(choice, str):
        return choice
    if choice not in _NAMED:
        raise ValueError(
            f"unknown injection backend {choice!r}: use 'rules', 'semantic' or a scanner object, "
            "such as parapet.scanners.injection.Classifier for a Hugging Face model"
        )
    return _NAMED[choice]()
