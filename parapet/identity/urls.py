"""Which addresses keys may come from."""

from __future__ import annotations

import ipaddress
import re
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_secure(url: object) -> bool:
    """Whether `url` is HTTPS, or HTTP that never leaves this machine, and holds no credentials."""
    if not isinstance(url, str) or not re.fullmatch(r"https?://[^\s/\\@?#]+([/?][!-~]*)?", url):
        return False
    try:
        return bool(urlsplit(url).hostname) and (url.startswith("https:") or is_loopback(url))
    except ValueError:
        return False
