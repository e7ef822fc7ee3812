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
from typing import NamedTuple

from parapet.integrations import CannotGovern
from parapet.lazy import require_extra


class Supported(NamedTuple):
    package: str
    floor: str
    below: str

    def __str__(self) -> str:
        return f"{self.package}>={self.floor},<{self.below}"


SUPPORTED = {
    "openai": Supported("openai", "2.30", "4"),
    "anthropic": Supported("anthropic", "0.88", "3"),
}
"""By extra. A test holds these to pyproject.toml, whose metadata a vendored or frozen copy would lack."""


class Installed:
    """The release of an extra's package. A frozen program may not know its number: then only hooks count."""

    def __init__(self, extra: str) -> None:
        self._supported = SUPPORTED[extra]
        try:
            self._version: str | None = importlib.metadata.version(self._supported.package)
        except importlib.metadata.PackageNotFoundError:
            self._version = None

    def is_before(self, version: str) -> bool:
        return self._version is not None and _numbers(self._version) < _numbers(version)

    def check_range(self) -> None:
        if self._version and (
            self.is_before(self._supported.floor) or not self.is_before(self._supported.below)
        ):
            raise self.refusal("is not supported")

    def needs(self, owner: object, *hooks: str) -> None:
        """Raise `CannotGovern` unless the module or class `owner`, or its instances, have each of `hooks`."""
        for hook in hooks:
            if not _has(owner, hook):
                raise self.refusal(f"has no {getattr(owner, '__name__', type(owner).__name__)}.{hook}")

    def refusal(self, fault: str) -> CannotGovern:
        release = f"{self._supported.package} {self._version or 'of an unknown version'}"
        return CannotGovern(
            f'{release} {fault}, so it cannot be governed: Parapet works with "{self._supported}"'
        )


@contextlib.contextmanager
def importing(extra: str, *modules: str, needed_by: str) -> Iterator[Installed]:
    """Around an adapter's imports. Raises `MissingExtra` if one of `modules` is absent, or `CannotGovern`."""
    try:
        (installed := Installed(extra)).check_range()
        yield installed
    except (ImportError, AttributeError) as error:
        require_extra(extra, *modules, needed_by=needed_by)
        raise installed.refusal(f"lacks something that its adapter uses ({error})") from error


def _has(owner: object, name: str) -> bool:
    """A field counts, and so does an attribute that `__init__` names."""
    if hasattr(owner, name):
        return True
    for kind in getattr(owner, "__mro__", ()):
        code = getattr(inspect.unwrap(vars(kind).get("__init__", object)), "__code__", None)
        if name in getattr(kind, "__annotations__", ()) or (code and name in code.co_names):
            return True
    return False


def _numbers(version: str) -> tuple[int, ...]:
    """A pre-release counts as its release."""
    return tuple(map(int, re.findall(r"\d+", re.split(r"[^\d.]", version)[0])))
