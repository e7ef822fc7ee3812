"""Ed25519 keys, in the PEM files that OpenSSL reads and writes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from parapet.errors import PolicyError, Problem

K = TypeVar("K")

Pem = str | bytes | os.PathLike[str]
"""A PEM file's path, or its text."""
PublicKey = Pem | Ed25519PublicKey
PrivateKey = Pem | Ed25519PrivateKey

_MAX_FILE_BYTES = 1 << 16


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def write_pair(name: str) -> tuple[Path, Path]:
    """Make `NAME.key`, which only its owner can read, and `NAME.pub`. Overwrites neither."""
    private, public = Path(f"{name}.key"), Path(f"{name}.pub")
    for path in (private, public):
        if os.path.lexists(path):
            raise PolicyError(Problem(str(path), 0, "already exists", "choose another name, or delete it"))
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    with open(private, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    with public.open("xb") as file:
        file.write(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


def load_private(key: PrivateKey) -> Ed25519PrivateKey:
    if isinstance(key, Ed25519PrivateKey):
        return key
    found = _load(key, lambda pem: serialization.load_pem_private_key(pem, None))
    if not isinstance(found, Ed25519PrivateKey):
        raise _problem(key, "is not an unencrypted Ed25519 private key in PEM", "use the .key file")
    return found


def load_public(key: PublicKey) -> Ed25519PublicKey:
    if isinstance(key, Ed25519PublicKey):
        return key
    found = _load(key, serialization.load_pem_public_key)
    if not isinstance(found, Ed25519PublicKey):
        raise _problem(key, "is not an Ed25519 public key in PEM", "use the .pub file")
    return found


def load_trusted(keys: PublicKey | Iterable[PublicKey]) -> tuple[Ed25519PublicKey, ...]:
    """One key or several, and never none."""
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | bytes) else [keys]
    if not listed:
        raise PolicyError(Problem("public_keys", 0, "is empty", "no bundle could be trusted"))
    return tuple(map(load_public, listed))


def _load(key: object, parse: Callable[[bytes], K]) -> K | None:
    if isinstance(key, os.PathLike) or (isinstance(key, str) and "-----BEGIN" not in key):
        try:
            with open(key, "rb") as file:
                key = file.read(_MAX_FILE_BYTES)
        except (OSError, ValueError) as error:
            raise _problem(key, f"cannot be read: {getattr(error, 'strerror', 'not a path')}") from None
    try:
        if isinstance(key, str | bytes):
            return parse((key if isinstance(key, str) else key.decode("utf-8-sig")).encode())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    return None


def _problem(key: object, message: str, hint: str = "") -> PolicyError:
    # A string may be a mangled key, not a path, so it is shown only if it looks like a file's name.
    is_path = isinstance(key, os.PathLike) or (
        isinstance(key, str) and (key.endswith((".key", ".pub", ".pem")) or os.path.exists(key))
    )
    return PolicyError(Problem(str(key) if is_path else "the key", 0, message, hint))
