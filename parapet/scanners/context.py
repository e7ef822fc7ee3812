"""The words around a candidate, which tell a phone number from an order number."""

from __future__ import annotations

import re

from parapet.scanners.engine import BARRIER

_CAMEL_HUMP = re.compile(r"[A-Z](?<=[a-z]{2}[A-Z])")
_JOINED_BEFORE = re.compile(rb"(?:[A-Za-z0-9_]|[A-Za-z0-9]-|[0-9][.:/])(?<!%[0-9A-F]{2})\Z")
_JOINED_AFTER = re.compile(rb"[A-Za-z0-9_]|[-.][0-9]|-[A-Za-z]*[0-9]")
_IBAN_SO_FAR = re.compile(rb"\b[A-Za-z]{2}\d\d(?: [A-Z0-9]{4})* \Z")
_LABEL_END = r"(?: (?:id|no\.?|nr\.?|num|number|code|is))*[ \t\"':=#(\[]{0,6}\Z"
_REFERENCES = "order|invoice|tracking|parcel|ticket|serial|sku|part|item|model|isbn"
_REFERENCE_LABEL = re.compile(rf"\b(?:{_REFERENCES}){_LABEL_END}")
_IDENTIFIER_LABEL = re.compile(
    rf"\b(?:{_REFERENCES}|ids?|[ug]uid|ean|upc|gtin|imei|trace|span|txn|transaction|request|job|build|seq"
    rf"|sequence|seed|nonce|hash|checksum|offset|size|bytes|count|total|ts|time|timestamp|ns){_LABEL_END}"
)


def before(data: bytes, start: int, reach: int = 64) -> str:
    """The text that leads up to `start`, in lower case, with `camelCase` and `snake_case` as words."""
    return _words(data[max(0, start - reach) : start].rpartition(BARRIER)[2])


def after(data: bytes, end: int, reach: int = 32) -> str:
    return _words(data[end : end + reach].partition(BARRIER)[0])


def _words(data: bytes) -> str:
    return _CAMEL_HUMP.sub(lambda hump: f" {hump[0]}", data.decode(errors="ignore")).lower().replace("_", " ")


def continues_before(data: bytes, start: int) -> bool:
    """Whether a longer word, number or code ends in what begins at `start`."""
    return bool(_JOINED_BEFORE.search(data[max(0, start - 3) : start]))


def continues_after(data: bytes, end: int) -> bool:
    return bool(_JOINED_AFTER.match(data[end : end + 8]))


def stands_alone(data: bytes, start: int, end: int) -> bool:
    return not continues_before(data, start) and not continues_after(data, end)


def continues_an_iban(data: bytes, start: int) -> bool:
    return bool(_IBAN_SO_FAR.search(data[max(0, start - 24) : start]))


def names_a_reference(lead: str) -> bool:
    """Whether `lead` ends in a label such as `order no.`, whose values come in any layout."""
    return bool(_REFERENCE_LABEL.search(lead[-32:]))


def names_an_identifier(lead: str) -> bool:
    """Whether `lead` ends in such a label, or in one of a plain long number, such as `"trace_id":`."""
    return bool(_IDENTIFIER_LABEL.search(lead[-32:]))
