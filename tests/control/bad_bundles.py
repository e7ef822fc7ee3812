"""Bundles that must not replace one with the serial 5. Each would allow everything if it did."""

import base64
import json

from parapet.control import bundle as bundles
from parapet.control import dsse
from tests.support import PERMIT
from tests.support.fleet import new_key

SIGNER = new_key()


def payload(**changes):
    fields = {
        "format": 1,
        "audience": "default",
        "serial": 9,
        "expires": "2999-01-01T00:00:00+00:00",
        "files": {"main.cedar": PERMIT},
        "supplied": {},
    }
    return json.dumps({**fields, **changes}).encode()


def sealed(key=SIGNER, **changes):
    return dsse.seal(payload(**changes), bundles.PAYLOAD_TYPE, [key])


def edited(**changes):
    return json.dumps({**json.loads(sealed()), **changes}).encode()


def with_file(name):
    return lambda: sealed(files={"main.cedar": PERMIT, name: PERMIT}), "no path of a file"


BAD = {
    "unsigned": (lambda: edited(signatures=[]), "is not signed"),
    "bare payload": (payload, "not a signed Parapet bundle"),
    "altered": (lambda: edited(payload=base64.b64encode(payload(serial=10)).decode()), "altered"),
    "foreign key": (lambda: sealed(new_key()), "trusted key"),
    "foreign audience": (lambda: sealed(audience="staging"), 'audience "staging"'),
    "expired": (lambda: sealed(expires="2020-01-01T00:00:00Z"), "expired at"),
    "no time zone": (lambda: sealed(expires="2999-01-01T00:00:00"), "malformed: expires"),
    "older": (lambda: sealed(serial=4), "not newer"),
    "same serial": (lambda: sealed(serial=5), "not newer"),
    "newer format": (lambda: sealed(format=2, more=1), "upgrade Parapet"),
    "unknown field": (lambda: sealed(more=1), "malformed: more"),
    "oversized": (lambda: sealed() + b" " * bundles.MAX_BYTES, "exceeds 16 MB"),
    "many signatures": (lambda: edited(signatures=json.loads(sealed())["signatures"] * 9), "more than 8"),
    "no bytes": (lambda: b"", "not a signed Parapet bundle"),
    "no files": (lambda: sealed(files={}), "holds no policy"),
    "empty file": (lambda: sealed(files={"main.cedar": PERMIT, "b.cedar": ""}), "b.cedar"),
    "broken policy": (lambda: sealed(files={"main.cedar": PERMIT, "b.cedar": "forbid ("}), "b.cedar:1"),
    "broken settings": (lambda: sealed(files={"main.cedar": PERMIT, "checks.toml": "["}), "checks.toml"),
    "cut short": (lambda: sealed()[:-40], "not a signed Parapet bundle"),
    "html": (lambda: b"<!doctype html><h1>Sign in</h1>", "not a signed Parapet bundle"),
    "deep": (lambda: b"[" * 100_000, "not a signed Parapet bundle"),
    "wrong types": (lambda: edited(payload=1, signatures=[None]), "not a signed Parapet bundle"),
    "parent path": with_file("../x.cedar"),
    "absolute path": with_file("/x.cedar"),
    "windows path": with_file("..\\x.cedar"),
    "ignored file": with_file("rules.txt"),
}
