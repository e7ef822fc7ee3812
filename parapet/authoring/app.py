"""Importing an application, to learn what it declares."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
import sys
import traceback
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from parapet.authoring import inventory
from parapet.authoring.inventory import Served
from parapet.errors import ParapetError, PolicyError
from parapet.gate.block import process
from parapet.gate.decide import keeper_for
from parapet.gate.decorators import guard_of
from parapet.gate.guard import Guard, guards
from parapet.policy.load import Backends
from parapet.policy.vocabulary import Resource

Module = str | os.PathLike[str] | ModuleType
"""A module's name, its file, or the module itself."""


@dataclass(frozen=True, slots=True)
class App:
    resources: frozenset[Resource] = frozenset()
    guards: dict[Resource, Guard] = field(default_factory=dict)
    """The decorated function behind each resource that has one."""
    backends: Backends = field(default_factory=Backends)
    """Those of the governor that it configures on import, else the defaults."""
    served: Served = field(default_factory=Served)
    undecorated: frozenset[str] = frozenset()
    """The names of the tools that only an adapter would gate."""


def import_app(modules: Sequence[Module], *, is_ungoverned: bool = False) -> App:
    """Import `modules`, and find their tools. With `is_ungoverned`, those that no adapter gates yet too."""
    before = set(sys.modules)
    held = inventory.held_by(_own_modules(import_modules(modules), before))
    gated = [*inventory.gates(held if is_ungoverned else inventory.under_adapters(held))]
    found = {guard.resource: guard for each in gated if (guard := guard_of(each))}
    backends = keeper_for(None).gatherer.backends
    resources, names = frozenset({*process.resources, *found}), frozenset(each.name for each in found)
    return App(resources, guards() | found, backends, inventory.served(held), names)


def import_modules(modules: Sequence[Module]) -> list[str]:
    """Names are found from the current folder. Raises `PolicyError` if a module loads bad policies."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    for module in modules:
        if not isinstance(module, str | os.PathLike | ModuleType):
            raise TypeError(f"an app is a module, its name or its file, not a {type(module).__name__}")
    return [each.__name__ if isinstance(each, ModuleType) else _import(os.fspath(each)) for each in modules]


def _own_modules(named: Collection[str], before: Collection[str]) -> set[str]:
    """`named`, and the application's among those not in `before`. A library may hold tools it never uses."""
    packages = {each.partition(".")[0] for each in named}

    def is_own(name: str) -> bool:
        package = name.partition(".")[0]
        place = Path(getattr(sys.modules[name], "__file__", None) or "site-packages")
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
        is_library = is_installed or package == "parapet" or package in sys.stdlib_module_names
        return package in packages or not is_library

    return {*filter(is_own, sys.modules.keys() - before), *(sys.modules.keys() & named)}


def _name_of(module: str) -> str:
    """The name to import `module` by. The folder of a file from elsewhere is put on `sys.path`."""
    target = re.sub(r":[\w.]+$", "", module)  # As in shop:app.
    if not target.endswith(".py") and Path(target).name == target:
        return target
    path = Path(os.path.abspath(os.path.expanduser(target.removesuffix(".py"))))
    root = Path.cwd()
    if root not in path.parents or "." in str(path.relative_to(root)):
        if not (path.is_dir() or Path(f"{path}.py").is_file()):
            raise ParapetError(f"cannot import {module}: there is no such file")
        root = next((each for each in path.parents if not (each / "__init__.py").exists()), path.parent)
        sys.path.insert(0, str(root))
        top = path.relative_to(root).parts[0]
        if (taken := sys.modules.get(top)) and root not in Path(getattr(taken, "__file__", "") or "").parents:
            raise ParapetError(f'cannot import {module}: another module is already named "{top}"')
    return ".".join(path.relative_to(root).parts)


def _import(module: str) -> str:
    name = _name_of(module)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout may be carrying JSON.
            importlib.import_module(name)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001 - the application's fault, shown in one line
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.name == "<module>"]
        place = f" at {frames[0].filename}:{frames[0].lineno}" if frames else ""
        raise ParapetError(f"cannot import {module}: {type(error).__name__}{place}: {error}") from None
    return name
