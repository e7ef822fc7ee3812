"""Which values a policy's conditions read, and how.

This tells which checks to run, which values to convert, what type each must have, and which requests
Cedar cannot tell apart.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cedarpy import pst

from parapet.policy.patterns import is_path_prefix
from parapet.policy.terms import Data, Term
from parapet.policy.vocabulary import Path
from parapet.principal import Uid


class How(enum.IntEnum):
    PRESENT = enum.auto()  # Reached, or tested with `has`.
    TYPED = enum.auto()  # Must have the type in `detail`.
    EQUALS = enum.auto()  # Equated with the literal in `detail`, or with something computed.
    ORDERED = enum.auto()  # Ordered against the literal in `detail`, or against something computed.
    LIKE = enum.auto()  # Matched against a pattern: `detail` is the texts between its wildcards.
    PAIRED = enum.auto()  # Compared with the request's value at the path in `detail`.
    WHOLE = enum.auto()  # Compared as a whole record.
    INTEGER = enum.auto()  # Used where Cedar takes only a whole number.


class Use(NamedTuple):
    path: Path
    how: How
    detail: Any = None


@dataclass
class Uses:
    """What one policy's conditions do."""

    values: dict[Use, None] = field(default_factory=dict)
    entities: set[Uid] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    mistakes: dict[str, str] = field(default_factory=dict)
    """Each mistake, with its hint."""
    truth: bool | None = None
    """What the conditions come to, if the gate and resource alone settle it."""
    varies_by_place: bool = False
    classed: bool = True
    """False if the answer can depend on more than the comparisons listed in `values`."""

    def add(self, terms: Iterable[Term], how: How, detail: Any = None) -> None:
        for term in terms:
            if isinstance(term, Data):
                self.values[Use(term.path, how, detail)] = None

    @functools.cached_property
    def keys(self) -> frozenset[str]:
        """The context keys that are read."""
        return frozenset(str(path[1]) for path, *_ in self.values if path[0] == "context" and len(path) > 1)

    @functools.cached_property
    def reads_file_paths(self) -> bool:
        return any(use.how is How.LIKE and is_path_prefix(use.detail) for use in self.values)

    def fields(self, key: str) -> set[str]:
        """The fields that are read of one context key, such as the names under `args`."""
        return {str(path[2]) for path, *_ in self.values if path[:2] == ("context", key) and len(path) > 2}

    def literals(self, path: Path) -> set[Any]:
        """The literals that the value at `path` is equated with."""
        return {use.detail for use in self.values if use[:2] == (path, How.EQUALS)} - {None}


def uid_of(entity: pst.EntityUid) -> Uid:
    return str(entity.type), entity.id
