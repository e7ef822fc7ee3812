"""An MCP resource's URI in the one spelling that policies see, and patterns about it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from parapet.errors import Refusal

Pattern = Sequence[str]
"""The texts between a pattern's wildcards."""

_START = re.compile(r"\A[a-zA-Z][\w+.-]*:(?://[^/]*)?")
_ESCAPE = re.compile("%[0-9a-fA-F]{2}")
_DOTS = re.compile(r"(?:\A|[/\\:])\.\.?(?:[/\\]|\Z)")
_MOST_DECODINGS = 4
_VARIABLE = "a-variable"


def arguments(uri: str) -> dict[str, Any]:
    """`context.args` for a read.

    `uri` has no query or fragment, escape or repeated slash, and its scheme and host are in lower case.
    `segments` are what lies between its slashes after the scheme, or between a URN's colons, numbered from
    "1" since Cedar has no lists. They are decoded once and in the case given, as a template's function gets
    them. `query` is what follows the first `?` or `#`.
    """
    address, *rest = re.split("[?#]", uri, maxsplit=1)
    separator = ":" if address.lower().startswith("urn:") else "/"
    segments = filter(None, address.split(":", 1)[-1].split(separator))
    return {
        "uri": normal(address),
        "segments": {str(place): unquote(each) for place, each in enumerate(segments, 1)},
        "query": unquote("".join(rest)),
    }


def normal(address: str) -> str:
    """Servers resolve dot segments in different ways, so a URI with one has no normal form."""
    import pydantic  # Slow to import, and most programs read no resource.

    if _DOTS.search(_decoded(address)) or address != address.strip() or re.search("[\0-\x1f]", address):
        raise Refusal("the URI has a . or .. segment, a control character, or a space at one end")
    with contextlib.suppress(ValueError):  # As servers parse it, where they can: default ports go, and so on.
        address = str(pydantic.AnyUrl(address))
    return _folded(_decoded(re.sub(r"\A(https?://)[^/]*@", r"\1", address)))


def _decoded(text: str) -> str:
    """Each proxy on the way may decode it once."""
    for _ in range(_MOST_DECODINGS):
        text = unquote(text)
    if _ESCAPE.search(text):
        raise Refusal(f"the URI is percent-encoded more than {_MOST_DECODINGS} times")
    return text


def _folded(address: str) -> str:
    end = start.end() if (start := _START.match(address)) else 0
    return address[:end].lower() + re.sub("/{2,}", "/", address[end:])


def is_normal(pattern: Pattern) -> bool:
    """False if it is written for a spelling that policies do not see."""
    if any(_ESCAPE.search(part) or re.search("[?#]", part) for part in pattern):
        return False
    with contextlib.suppress(Refusal):
        return pattern[0] == (_folded if pattern[1:] else normal)(pattern[0])
    return False


def served_by(template: str) -> Pattern:
    """The URIs of a resource or a template."""
    address = re.split("[?#]", re.sub(r"\{[?&#][^}]*\}", "", template))[0]
    with contextlib.suppress(Refusal):
        address = normal(re.sub(r"\{[^}]*\}", _VARIABLE, address))
    return address.split(_VARIABLE)


def overlap(one: Pattern, other: Pattern) -> bool:
    """Whether some text matches both."""
    if one[1:] and other[1:]:
        starts = one[0].startswith(other[0]) or other[0].startswith(one[0])
        return starts and (one[-1].endswith(other[-1]) or other[-1].endswith(one[-1]))
    (text,), (first, *parts) = sorted((one, other), key=len)
    if not parts or not text.startswith(first):
        return text == first and not parts
    at = len(first)
    for part in parts[:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text[at:].endswith(parts[-1])
