"""The Dead Simple Signing Envelope, version 1, with Ed25519."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from parapet.control.keys import key_id

MAX_SIGNATURES = 8


class BadEnvelope(Exception):
    """The message quotes nothing from the envelope."""


def seal(payload: bytes, payload_type: str, keys: Sequence[Ed25519PrivateKey]) -> bytes:
    signed = _signed_bytes(payload, payload_type)
    signatures = {key_id(key.public_key()): key.sign(signed) for key in keys}
    envelope = {
        "payloadType": payload_type,
        "payload": base64.b64encode(payload).decode(),
        "signatures": [
            {"keyid": name, "sig": base64.b64encode(signature).decode()}
            for name, signature in signatures.items()
        ],
    }
    return json.dumps(envelope).encode() + b"\n"


def unseal(envelope: bytes, payload_type: str, keys: Sequence[Ed25519PublicKey]) -> bytes:
    """The payload, if one of `keys` signed it as `payload_type`. The unsigned key ids are ignored."""
    payload, signatures = parts(envelope, payload_type)
    if not signatures:
        raise BadEnvelope("is not signed")
    if len(signatures) > MAX_SIGNATURES:
        raise BadEnvelope(f"has more than {MAX_SIGNATURES} signatures")
    signed = _signed_bytes(payload, payload_type)
    if not any(_verifies(key, signature, signed) for key in keys for signature in signatures):
        raise BadEnvelope("was altered, or is not signed by a trusted key")
    return payload


def parts(envelope: bytes, payload_type: str) -> tuple[bytes, list[bytes]]:
    try:
        fields = json.loads(envelope.decode("utf-8-sig"))
        if fields["payloadType"] == payload_type:
            return _decode(fields["payload"]), [_decode(each["sig"]) for each in fields["signatures"]]
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise BadEnvelope("is not a signed Parapet bundle")


def _decode(text: str) -> bytes:
    # DSSE allows either alphabet, and `altchars` is to allow only one in a coming Python.
    return base64.b64decode(str.translate(text, str.maketrans("-_", "+/")), validate=True)


def _signed_bytes(payload: bytes, payload_type: str) -> bytes:
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def _verifies(key: Ed25519PublicKey, signature: bytes, signed: bytes) -> bool:
    try:
        key.verify(signature, signed)
    except InvalidSignature:
        return False
    return True
