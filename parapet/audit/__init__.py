"""Writing each event once: through structlog if it is set up, else to `logging`'s handlers.

Whatever neither takes becomes a JSON line on stderr.

The route is chosen for each event, so logging may be set up at any time. Processors, filters and a handler's
own level apply, but an event that they keep from every output goes to stderr. Where structlog prints for
itself, the `logging` logger `parapet` has no effect, so route decisions there by the event's name.
"""

from __future__ import annotations

import functools
import logging
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from parapet.errors import pass_on

_NAME = "parapet"
_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}


class Unwritten(Exception):
    """No handler took the record."""


class AuditLogger(logging.Logger):
    """Stands in for one of the application's loggers, with its filters and handlers but not its level.

    `logging` does not know it, so neither `dictConfig` nor `logging.disable` can silence it.
    """

    def __init__(self, logger: logging.Logger) -> None:
        super().__init__(logger.name, logging.DEBUG)
        self.parent = self._logger = logger

    def isEnabledFor(self, level: int) -> bool:
        return True

    def handle(self, record: logging.LogRecord) -> None:
        """Raises `Unwritten`. A handler's own level holds: one that mails errors wants no decisions."""
        is_written = False
        passed: object = self._logger.filter(record)
        if passed:
            record = passed if isinstance(passed, logging.LogRecord) else record
            for handler in self._handlers():
                if record.levelno >= handler.level and not isinstance(handler, logging.NullHandler):
                    is_written |= handler.handle(record) is not False
        if not is_written:
            raise Unwritten

    def _handlers(self) -> Iterator[logging.Handler]:
        logger: logging.Logger | None = self._logger
        while logger:
            yield from logger.handlers
            logger = logger.parent if logger.propagate else None


_logger = logging.getLogger(_NAME)
_handlers = AuditLogger(_logger)
_kept: tuple[Any, ...] = (None,) * 4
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
    try:
        # structlog is slow to import, and cannot have been set up unless the application imported it.
        if (structlog := sys.modules.get("structlog")) is not None and structlog.is_configured():
            return _through_structlog(structlog, level, event, fields)
        if _logger.hasHandlers():
            line = _as_json(level, event, fields)
            return _handlers.handle(_handlers.makeRecord(_NAME, _LEVELS[level], __file__, 0, line, (), None))
    except Unwritten:
        pass
    except Exception as error:  # noqa: BLE001 - the event goes to stderr instead
        pass_on(error)
        fields = {**fields, "log_error": type(error).__name__}
    try:  # Not stdout, which may be an MCP server's wire.
        sys.stderr.write(_as_json(level, event, fields) + "\n")
    except Exception as error:  # noqa: BLE001 - there is nowhere left to report to
        pass_on(error)
        return None


def _as_json(level: str, event: str, fields: dict[str, Any]) -> str:
    line = {"event": event, "level": level, **fields}
    if "timestamp" not in line:
        line["timestamp"] = stamp()[1]
    return encoder()(line, ensure_ascii=True).decode()


def _through_structlog(structlog: Any, level: str, event: str, fields: dict[str, Any]) -> None:
    """Runs the application's processors and logger, without the wrapper that would hide a drop."""
    global _kept
    config, (kept_for, stdout, output, context) = structlog.get_config(), _kept
    if config != kept_for or stdout is not sys.stdout:  # structlog's factories depend on nothing else.
        factory, context_class = config["logger_factory"], config["context_class"]
        output = factory(_NAME)
        output = AuditLogger(output) if isinstance(output, logging.Logger) else output
        context = context_class({})
        # A part of the application's own is asked each time, unless it lets loggers be cached.
        is_stock = context_class is dict and getattr(factory, "__module__", "").startswith("structlog.")
        _kept = (
            config if is_stock or config["cache_logger_on_first_use"] else None,
            sys.stdout,
            output,
            context,
        )
    entry: Any = {**fields, "event": event}
    if type(context) is not dict:  # It may have something to add, as a thread-local one has.
        entry, own = context.copy(), entry
        entry.update(own)
    try:
        for processor in config["processors"]:
            entry = processor(output, level, entry)
    except structlog.DropEvent:
        if not any(isinstance(each, structlog.testing.LogCapture) for each in config["processors"]):
            raise Unwritten from None
        return
    if type(entry) is str or isinstance(entry, str | bytes | bytearray):
        getattr(output, level)(entry)
    else:  # The other two forms that a last processor may return.
        arguments, keywords = entry if isinstance(entry, tuple) else ((), entry)
        getattr(output, level)(*arguments, **keywords)


@functools.cache
def encoder() -> Callable[..., bytes]:
    """Several times as fast as `json`, but slow to import, so a governor asks for it before any call."""
    from pydantic_core import to_json

    return to_json


@functools.lru_cache(maxsize=1)
def _second(second: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(second or 0)))
