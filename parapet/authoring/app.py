"""Importing an application, to learn what it declares."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field

from parapet.decorators.guard import Guard
from parapet.errors import ParapetError, PolicyError
from parapet.governor import declared, governor
from parapet.policy.load import Backends
from parapet.policy.vocabulary import Resource


@dataclass(frozen=True, slots=True)
class App:
    resources: frozenset[Resource] = frozenset()
    guards: dict[Resource, Guard] = field(default_factory=dict)
    """The decorated function behind each resource that has one."""
    backends: Backends = field(default_factory=Backends)
    """Those of the governor that it configures on import, else the defaults."""


def import_app(modules: Sequence[str]) -> App:
    """Import `modules` from the current folder. Raises `PolicyError` if they load a bad policy folder."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    for module in modules:
        _import(module)
    gc.unfreeze()  # Servers freeze the heap before they fork, which hides it from get_objects().
    # Tools live in classes, closures and frameworks' registries, so no namespace lists them all.
    guards = {each.resource: each for each in gc.get_objects() if type(each) is Guard and _is_whole(each)}
    backends = governor._default._backends if governor._default else Backends()
    return App(frozenset(declared.resources), guards, backends)


def _is_whole(guard: Guard) -> bool:
    return getattr(guard, "resource", None) in declared.resources


def _import(module: str) -> None:
    name = module.partition(":")[0].removesuffix(".py").removeprefix("./").replace("/", ".")
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout may be carrying JSON.
            importlib.import_module(name)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the application's fault, shown in one line
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        raise ParapetError(f"cannot import {module}: {type(error).__name__}{place}: {error}") from None
