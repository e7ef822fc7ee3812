"""Keeping an upstream server's errors out of a `fastmcp` proxy's log.

`fastmcp` logs an error where it arrives, which is before any gate has read it. The caller still gets the
error of a call or a read, if the rules for results pass it.
"""

from __future__ import annotations

import logging
import re
import traceback

from parapet.gate.block import current

_PROXY_MODULE = "fastmcp.server.providers.proxy"
_FAILED_LISTING = re.compile(
    r"Error during .*? from provider ProxyProvider\(.*?\): (Client failed to connect)?", re.DOTALL
)


def keep_errors_out() -> None:
    for name in ("fastmcp.server.server", "fastmcp.server.providers.aggregate"):
        logging.getLogger(name).addFilter(_without_upstream_words)


def _without_upstream_words(record: logging.LogRecord) -> bool:
    if current.get() is None:
        return True
    if record.exc_info and _came_through_a_proxy(error := record.exc_info[1]):
        kept = f"{record.getMessage()}: {type(error).__name__}"
    elif failed := _FAILED_LISTING.match(record.getMessage()):
        kept = failed[0].rstrip()
    else:
        return True
    record.msg, record.args, record.exc_info = f"{kept} (the upstream server's words are left out)", (), None
    return True


def _came_through_a_proxy(error: BaseException | None) -> bool:
    """Each server on the way may raise an error of its own that quotes the last."""
    if error is None:
        return False
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
    return _PROXY_MODULE in modules or _came_through_a_proxy(error.__cause__)
