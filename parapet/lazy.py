"""Heavy and optional things, loaded on first need."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Hashable, Iterator
from typing import ParamSpec, TypeVar

from parapet.errors import MissingExtra, Refusal
from parapet.locks import ForkSafeLock

P = ParamSpec("P")
T = TypeVar("T")


def require_extra(extra: str, *modules: str, needed_by: str) -> None:
    """Raise `MissingExtra` unless the top-level `modules` are installed. Imports none of them."""
    if not all(importlib.util.find_spec(module) for module in modules):
        raise MissingExtra(
            f"{needed_by} needs the extra '{extra}': run pip install \".[{extra}]\" in a clone of Parapet"
        )


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """Name the model in a failure to load it. No content has been read yet, so the cause can stay."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"the model {name!r} could not be loaded ({type(error).__name__})") from error


def load_once(load: Callable[P, T]) -> Callable[P, T]:
    """Remember a loader's result per argument list. Racing threads load once; a failure is retried."""
    loaded: dict[Hashable, T] = {}
    lock = ForkSafeLock()

    @functools.wraps(load)
    def loader(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (args, tuple(kwargs.items()))
        if key not in loaded:
            with lock:
                if key not in loaded:
                    loaded[key] = load(*args, **kwargs)
        return loaded[key]

    return loader
