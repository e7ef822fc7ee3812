"""Which addresses keys may come from."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from parapet import hosts


def is_loopback(url: str) -> bool:
    return hosts.is_loopback(urlsplit(url).hostname or "")


def is_secure(url: object) -> bool:
    """Whether `url` is HTTPS, or HTTP that never leaves this machine, and holds no credentials."""
    if not isinstance(url, str) or not re.fullmatch(r"https?://[^\s/\\@?#]+([/?][!-~]*)?", url):
        return False
    try:
        return bool(urlsplit(url).hostname) and (url.startswith("https:") or is_loopback(url))
    except ValueError:
        return False
