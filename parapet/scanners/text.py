"""Text as it reads, whatever way it was written, and the way back to the original's offsets."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator

from parapet.scanners.rule import Span

# Each level of JSON inside JSON doubles the backslashes.
_ESCAPE = re.compile(
    r'\\\\{0,7}(?:[nrt"/]|u([dD][89abAB][0-9a-fA-F]{2})\\{1,8}u([dD][c-fC-F][0-9a-fA-F]{2})|u([0-9a-fA-F]{4}))'
)
_READ_OTHERWISE = re.compile(r"\\[\\bf]")
_read_json = json.JSONDecoder(strict=False).decode
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "/": "/"}
_ASCII = bytes(range(0x80))
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_FEW = 32  # Up to so many characters, a pass for each is quicker than one `translate`.

_INVISIBLE = (
    "00AD 034F 061C 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F 3164 FE00-FE0F FEFF FFA0 "
    "FFF9-FFFB 1D173-1D17A E0001 E007F E0100-E01EF"
)
# Spaces, and letter-like, circled, ligature, small, full-width and mathematical forms. Superscripts and
# fractions are left alone: a footnote mark is not one more digit.
_COMPATIBLE = (
    "00A0 2000-200A 2024 202F 205F 2102 210A-2113 2115 2119-211D 2124 2128 212A 212C-2134 2139 24B6-24E9 "
    "3000 FB00-FB06 FE50-FE6B FF01-FF5E 1D400-1D7FF 1F130-1F149"
)
_DASHES = "2010-2013 2212"
_DIGITS = "0660-0669 06F0-06F9 0966-096F 09E6-09EF 0E50-0E59"
_TAGS = "E0020-E007E"  # Invisible copies of ASCII, which models can read.


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def normalise(text: str) -> str:
    """`text` with JSON escapes decoded, invisible characters dropped and variant forms made plain."""
    if text.isascii() and "\\" not in text:
        return text
    return _fold(_unescape(text))


def original_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Where spans of `normalise(text)` lie in `text`."""
    spans = list(spans)
    if not spans:
        return spans
    unescaped = _unescape(text)
    if resized := "".join(char for char in _unusual(unescaped) if len(_folds()[char]) != 1):
        shifts = _Shifts(re.finditer(f"[{resized}]", unescaped), lambda match: _folds()[match[0]])
        spans = [shifts.undo(*span) for span in spans]
    if len(unescaped) != len(text):
        shifts = _Shifts(_ESCAPE.finditer(text), _unescaped)
        spans = [shifts.undo(*span) for span in spans]
    return spans


def character_spans(data: bytes, spans: list[Span]) -> list[Span]:
    """Spans of UTF-8 bytes as spans of characters."""
    if data.isascii():
        return spans
    characters = {}
    previous = count = 0
    for offset in sorted({offset for span in spans for offset in span}):
        count += len(data[previous:offset].translate(None, _CONTINUATIONS))
        characters[offset], previous = count, offset
    return [(characters[start], characters[end]) for start, end in spans]


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    if not _READ_OTHERWISE.search(text):  # JSON's own reader is ten times as fast, where it agrees.
        with contextlib.suppress(ValueError):
            quoted = text.replace('\\"', '"').replace('"', '\\"')
            return str(_read_json(f'"{quoted}"'))
    return _ESCAPE.sub(_unescaped, text)


def _unescaped(match: re.Match[str]) -> str:
    if match.lastindex is None:
        return _SHORT_ESCAPES[match[0][-1]]
    return chr(int(match[3], 16)) if match[3] else bytes.fromhex(match[1] + match[2]).decode("utf-16-be")


def _fold(text: str) -> str:
    unusual = _unusual(text)
    if len(unusual) > _FEW:
        return text.translate(str.maketrans({char: _folds()[char] for char in unusual}))
    for char in unusual:
        text = text.replace(char, _folds()[char])
    return text


def _unusual(text: str) -> Collection[str]:
    if text.isascii():
        return ()
    beyond_ascii = decode(encode(text).translate(None, _ASCII))
    return _folds().keys() & {match[0] for match in _maybe_unusual().finditer(beyond_ascii)}


@functools.cache
def _maybe_unusual() -> re.Pattern[str]:
    # `re` has a bitmap for the basic plane only, and would try each range beyond it in turn.
    basic = "".join(char for char in _folds() if char <= "\uffff")
    return re.compile(f"[{basic}\U00010000-\U0010ffff]")


def _characters(ranges: str) -> Iterator[str]:
    for item in ranges.split():
        first, _, last = item.partition("-")
        yield from map(chr, range(int(first, 16), int(last or first, 16) + 1))


@functools.cache
def _folds() -> dict[str, str]:
    plain = {char: unicodedata.normalize("NFKC", char) for char in _characters(_COMPATIBLE)}
    return {
        **{char: form for char, form in plain.items() if form.isascii()},
        **dict.fromkeys(_characters(_INVISIBLE), ""),
        **dict.fromkeys(_characters(_DASHES), "-"),
        **{char: str(unicodedata.digit(char)) for char in _characters(_DIGITS)},
        **{char: chr(ord(char) - 0xE0000) for char in _characters(_TAGS)},
    }


class _Shifts:
    """The places where a rewrite changed a text's length."""

    def __init__(self, matches: Iterable[re.Match[str]], rewrite: Callable[[re.Match[str]], str]) -> None:
        self._old_starts, self._old_ends, self._new_starts, self._new_ends = (array("q", [0]) for _ in "1234")
        for match in matches:
            start = match.start() + self._new_ends[-1] - self._old_ends[-1]
            self._old_starts.append(match.start())
            self._old_ends.append(match.end())
            self._new_starts.append(start)
            self._new_ends.append(start + len(rewrite(match)))

    def undo(self, start: int, end: int) -> Span:
        return self._source(start)[0], self._source(end - 1)[1]

    def _source(self, offset: int) -> Span:
        """The old characters that the new one at `offset` came from."""
        edit = bisect_right(self._new_starts, offset) - 1
        if offset < self._new_ends[edit]:
            return self._old_starts[edit], self._old_ends[edit]
        old = offset - self._new_ends[edit] + self._old_ends[edit]
        return old, old + 1
