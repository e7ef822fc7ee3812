"""Writing events: to the application's structlog set-up if it has one, else as JSON lines on stderr."""

from __future__ import annotations

import functools
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

_kept: tuple[Any, Any, Any] = (None, None, None)
_random = random.Random()  # Ids need not be secret, and asking the system for each one is slow.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def stamp() -> tuple[str, str]:
    """A new event's id and timestamp."""
    now = time.time_ns()
    digits = str(now)
    # With the time in it, an id is unique even among clones of one process's memory.
    id = (now << 64 | _random.getrandbits(64)).to_bytes(16).hex()
    return id, f"{_second(digits[:-9])}.{digits[-9:-3]}Z"


def log(level: str, event: str, fields: dict[str, Any]) -> None:
    """Never raises: a broken log must not decide a call. `fields` must hold no content."""
    # structlog is slow to import, and cannot have been set up unless the application imported it.
    if (structlog := sys.modules.get("structlog")) is not None:
        try:
            if structlog.is_configured():
                getattr(_logger(structlog), level)(event, **fields)
                return
        except Exception as error:  # noqa: BLE001 - the event goes to stderr instead
            fields = {**fields, "log_error": type(error).__name__}
    line = {"event": event, "level": level, **fields}
    if "timestamp" not in line:
        line["timestamp"] = stamp()[1]
    try:  # Not stdout, which may be an MCP server's wire.
        sys.stderr.write(encoder()(line, ensure_ascii=True).decode() + "\n")
    except Exception:  # noqa: BLE001 - there is nowhere left to report to
        return


def _logger(structlog: Any) -> Any:
    """Kept until the set-up changes, unless a part of the application's own wants to be asked each time."""
    global _kept
    config, (kept_for, stdout, logger) = structlog.get_config(), _kept
    if config != kept_for or stdout is not sys.stdout:  # structlog's factories depend on nothing else.
        logger = structlog.get_logger("parapet").bind()
        parts = (config["logger_factory"], config["wrapper_class"])
        is_stock = config["context_class"] is dict and all(
            getattr(part, "__module__", "").startswith("structlog.") for part in parts
        )
        _kept = (config if is_stock or config["cache_logger_on_first_use"] else None, sys.stdout, logger)
    return logger


@functools.cache
def encoder() -> Callable[..., bytes]:
    """Several times as fast as `json`, but slow to import, so a governor asks for it before any call."""
    from pydantic_core import to_json

    return to_json


@functools.lru_cache(maxsize=1)
def _second(second: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(second or 0)))
