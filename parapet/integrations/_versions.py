"""The releases that each adapter works with, and the check that the installed one is among them.

An extra's range protects only those who install the extra. And a private hook that is renamed fails silently:
an override is no longer called. So each adapter checks the release and its hooks when it is imported.
"""

from __future__ import annotations

import contextlib
import importlib.metadata
import inspect
import re
from collections.abc import Iterator
from typing import Any

from parapet.integrations import CannotGovern
from parapet.lazy import require_extra

SUPPORTED = {
    "openai": {"openai": ("2.30", "4")},
    "anthropic": {"anthropic": ("0.88", "3")},
    "langchain": {
        "langchain": ("1.2.9", "2"),
        "langchain-core": ("1.2.9", "2"),
        "langgraph": ("1.0.7", "2"),
        "langgraph-prebuilt": ("1.0.7", "2"),
    },
    "openai-agents": {"openai-agents": ("0.20", "1")},
    "pydantic-ai": {"pydantic-ai-slim": ("2.18", "3")},
    "agent-framework": {"agent-framework-core": ("1.3", "2")},
    "adk": {"google-adk": ("1.32", "3")},
    "mcp": {"mcp": ("1.26", "3")},
    "fastmcp": {"fastmcp": ("3.4", "5")},
}
"""Each extra's packages, with the oldest release and the first that is too new.

A test holds this to pyproject.toml, whose metadata a vendored copy of Parapet would lack.
"""


def requirements(extra: str) -> list[str]:
    return [f"{package}>={floor},<{cap}" for package, (floor, cap) in SUPPORTED[extra].items()]


def is_before(package: str, version: str) -> bool:
    """Whether the installed `package` is older than `version`."""
    installed = _version_of(package)
    return installed is not None and _numbers(installed) < _numbers(version)


@contextlib.contextmanager
def importing(extra: str, *modules: str, needed_by: str) -> Iterator[None]:
    """Around an adapter's imports and `needs`. Raises `CannotGovern`, or `MissingExtra` without `modules`."""

    def refusal(fault: str) -> CannotGovern:
        found = (f"{package} {_version_of(package) or '(version unknown)'}" for package in SUPPORTED[extra])
        return CannotGovern(
            f"{needed_by} cannot govern {', '.join(found)}: {fault}. "
            f"It works with {' and '.join(requirements(extra))}"
        )

    for package, (floor, cap) in SUPPORTED[extra].items():
        # A frozen program may not know its versions. Then only the hooks are checked.
        installed = _version_of(package)
        if installed is not None and not _numbers(floor) <= _numbers(installed) < _numbers(cap):
            raise refusal("that release is not supported")
    try:
        yield
    except (ImportError, AttributeError) as error:
        require_extra(extra, *modules, needed_by=needed_by)
        raise refusal(str(error)) from error


def needs(owner: Any, *hooks: str) -> None:
    """Within `importing`: the module or class `owner`, or each of its instances, must have `hooks`."""
    for hook in hooks:
        if not _has(owner, hook):
            raise AttributeError(f"{owner.__name__}.{hook} is missing")


def _has(owner: object, name: str) -> bool:
    """A field counts, and so does an attribute that `__init__` names."""
    if name in dir(owner):
        return True
    for kind in getattr(owner, "__mro__", ()):
        code = getattr(inspect.unwrap(vars(kind).get("__init__", object)), "__code__", None)
        if name in getattr(kind, "__annotations__", ()) or (code and name in code.co_names):
            return True
    return False


def _version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _numbers(version: str) -> tuple[int, ...]:
    """A pre-release counts as its release."""
    return (*map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])), 0, 0)[:3]
