"""A governor's choice of scorer and judge, and the checks on what they return."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Collection, Mapping, Sequence
from numbers import Real
from typing import Any, Protocol, runtime_checkable

from parapet.errors import Refusal
from parapet.scorers.verdict import GroundednessScorer, Grounding

# Per context key: each backend's name, and its class in `parapet.scorers`.
BUILT_IN = {
    "groundedness": {"lexical": "Lexical", "nli": "NLI", "hhem": "HHEM"},
    "judge": {"nli": "NLIJudge", "slm": "SLMJudge"},
}


@runtime_checkable
class Judge(Protocol):
    """Anything that can say which violations an answer commits."""

    def judge(self, answer: str, violations: Mapping[str, str]) -> Mapping[str, bool]:
        """For each violation's name, whether its statement is true of `answer`."""
        ...


class Scorers:
    """One groundedness scorer and one judge, each a built-in's name or an object.

    `keys` are the context keys that policies read: "groundedness", "judge" or both. A backend may
    have a method `warm()`, which loads its model, and `require()`, which raises if it cannot run.
    """

    def __init__(
        self, *, groundedness: str | GroundednessScorer = "lexical", judge: str | Judge = "nli"
    ) -> None:
        _check_choice("groundedness", groundedness, method="score")
        _check_choice("judge", judge, method="judge")
        self._choices = {"groundedness": groundedness, "judge": judge}

    def require(self, keys: Collection[str]) -> None:
        """Raise `MissingExtra` if a backend is not installed. Loads no model."""
        self._call_optional("require", keys)

    def warm(self, keys: Collection[str]) -> None:
        """Load the models now, so that the first answer does not wait for them."""
        self._call_optional("warm", keys)

    def is_slow(self, keys: Collection[str]) -> bool:
        """Whether a model, a network call or the application's own code would run."""
        return any(key == "judge" or type(self._backend(key)) is not _class("Lexical") for key in keys)

    def ground(self, answer: str, sources: Sequence[str]) -> Grounding:
        """How well `sources` support `answer`. Raises on anything but a clear verdict."""
        verdict = self._backend("groundedness").score(answer, sources)
        if not isinstance(verdict, Grounding):
            raise Refusal("the groundedness scorer did not return a Grounding")
        if not (_is_share(verdict.score) and _is_share(verdict.threshold)):
            raise Refusal("the groundedness scorer's score or threshold is not a number from 0 to 1")
        return verdict

    def violations(self, answer: str, violations: Mapping[str, str]) -> frozenset[str]:
        """The names of the violations that `answer` commits. Raises on anything but a clear verdict."""
        # A copy, so that no judge can take a rule out of the policy folder's own mapping.
        verdicts = self._backend("judge").judge(answer, dict(violations))
        if not (
            isinstance(verdicts, Mapping)
            and set(verdicts) == set(violations)
            and all(isinstance(verdict, bool) for verdict in verdicts.values())
        ):
            raise Refusal("the judge did not return True or False for each violation")
        return frozenset(name for name in violations if verdicts[name])

    def _backend(self, key: str) -> Any:
        choice = self._choices[key]
        return _default(BUILT_IN[key][choice]) if isinstance(choice, str) else choice

    def _call_optional(self, method: str, keys: Collection[str]) -> None:
        for key in sorted(keys):
            if call := getattr(self._backend(key), method, None):
                call()


def _check_choice(key: str, choice: object, *, method: str) -> None:
    if isinstance(choice, str):
        if choice not in BUILT_IN[key]:
            raise ValueError(f"unknown {key} backend {choice!r}: choose {', '.join(BUILT_IN[key])}")
    elif isinstance(choice, type):
        raise TypeError(f"{key}= takes an instance, not the class {choice.__name__}")
    elif not callable(call := getattr(choice, method, None)):
        raise TypeError(f"{key}= takes a backend's name or an object with a method {method}()")
    elif inspect.iscoroutinefunction(call):
        raise TypeError(f"{key}= needs a synchronous {method}(): the gate runs it on a worker thread")


@functools.cache
def _class(name: str) -> Any:
    return getattr(importlib.import_module("parapet.scorers"), name)


@functools.cache
def _default(name: str) -> Any:
    return _class(name)()


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1
