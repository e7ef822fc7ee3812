"""Python values built from a fuzzer's bytes. The same bytes always give the same value."""

import enum
import io
import json
import math
import struct
import uuid
from collections import OrderedDict, deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import pydantic

CARD = "4111" + "1111" * 3
EMAIL = "ann.lee@corp-mail.com"


class Colour(enum.Enum):
    NAME, NUMBER, NOTHING, PAIR = "a", 2, None, (1, EMAIL)


class Pair(NamedTuple):
    n: Any
    s: Any


@dataclass(frozen=True)
class Record:
    n: Any
    s: Any


class Model(pydantic.BaseModel, extra="allow"):
    n: Any
    s: Any


KEYS = (
    "n s a r role content type text delta choices index message tool_calls function arguments input output "
    "object id name data source url image_url mime_type signature snapshot logprobs parts metadata model "
    "password partial_json b64_json __entity __extn __expr"
)
WORDS = [
    *("", "a", "b", "ab", "aba", "ann", "assistant", "user", "text", "image", "function", "tool_use"),
    *("chat.completion.chunk", "response.output_text.delta", "content_block_delta", "1.5", "10.0.0.1"),
    *("/srv/data/x", "/srv/data/../x", "\ud800", "\0", "é\u200b", "\n", "data:image/png;base64,AAAA"),
    *(CARD, CARD[:7], CARD[7:], EMAIL, EMAIL[:9], EMAIL[9:], json.dumps({"to": EMAIL, "n": int(CARD)})),
]
ODD = [
    *(None, True, False, 2**63 - 1, 2**63, -(2**63), int(CARD), 0.25, -0.0, 1.5001, 5e-324, 1e308),
    *(math.nan, math.inf, Decimal("sNaN"), Decimal("1e-400"), Decimal("1e999999"), Fraction(1, 3), 1j),
    *(datetime.min.replace(tzinfo=timezone(timedelta(hours=9))), datetime.max.replace(tzinfo=UTC)),
    *(datetime(2030, 1, 1), uuid.UUID(int=7), PurePosixPath("/srv/data/x"), timedelta(1), *Colour, len),
]


class Draw:
    def __init__(self, data):
        self._bytes = io.BytesIO(data)

    def number(self, size=1):
        return int.from_bytes(self._bytes.read(size), "little", signed=size > 1)

    def pick(self, options):
        return options[self.number() % len(options)]

    def some(self, make):
        return [make() for _ in range(self.number() % 5)]

    def raw(self):
        return self._bytes.read(self.number() % 40)

    def text(self):
        return self.pick(
            [
                lambda: self.pick(WORDS),
                lambda: "".join(self.some(lambda: self.pick(WORDS))),
                lambda: self.raw().decode("utf-8", "surrogateescape"),
            ]
        )()

    def scalar(self):
        return self.pick(
            [
                lambda: self.number() % 7 - 3,
                self.text,
                self.text,
                self.raw,
                lambda: self.pick(ODD),
                lambda: self.number(8),
                lambda: struct.unpack("d", struct.pack("q", self.number(8)))[0],
                lambda: Decimal(self.number(8)).scaleb(-(self.number() % 30)),
                lambda: datetime(2030, 1, 1, tzinfo=UTC) + timedelta(microseconds=self.number(4)),
            ]
        )()

    def key(self):
        key = self.pick(KEYS.split()) if self.number() < 224 else self.scalar()
        return str(key) if isinstance(key, Decimal) else key  # A signalling NaN has no hash.

    def value(self, depth=5):
        def inner():
            return self.value(depth - 1)

        def mapping():
            return dict(self.some(lambda: (self.key(), inner())))

        containers = [
            mapping,
            lambda: self.some(inner),
            lambda: self.pick([tuple, deque])(self.some(inner)),
            lambda: self.pick([set, frozenset])(self.some(self.text)),
            lambda: self.pick([OrderedDict, MappingProxyType])(mapping()),
            lambda: self.pick([Pair, Record, Model, SimpleNamespace])(n=inner(), s=inner()),
            lambda: {"role": "assistant", "content": inner(), **mapping()},
            lambda: {"type": self.pick(WORDS), **mapping()},
        ]
        return self.pick([self.scalar] * 6 + (containers if depth else []))()

    def chunk(self):
        """One item of a model's stream."""
        delta = {self.pick(["content", "arguments", "refusal"]): self.text()}
        choice = {"index": self.number() % 2, "delta": delta, self.key(): self.value(1)}
        return {"object": "chat.completion.chunk", "choices": [choice]}

    def frame(self):
        """One server-sent event, or one JSON line."""
        data = self.pick([self.chunk, self.value, self.text])()
        text = data if isinstance(data, str) else json.dumps(data, default=lambda _: EMAIL, skipkeys=True)
        frame = self.pick(["data: {}\n\n", "event: e\r\ndata:{}\r\n\r\n", "{}\n"]).format(text)
        return self.pick([frame, frame.encode(errors="replace")])
