"""A policy folder, signed whole with its audience, serial and expiry."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, NoReturn

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from parapet.control import dsse
from parapet.errors import PolicyError, Problem, Refusal
from parapet.policy.load import Backends, Policies, load
from parapet.policy.load.folder import Files, digest_of, is_loaded
from parapet.scorers import Scorers

FORMAT = 1
PAYLOAD_TYPE = "application/vnd.parapet.bundle+json"
MAX_BYTES = 16 << 20
DEFAULT_AUDIENCE = "default"
DEFAULT_LIFETIME = timedelta(days=90)
NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
"""What an audience, or an agent, may be called."""


class Supplied(BaseModel, strict=True, extra="forbid", frozen=True):
    """Names that policies use and the application's Python defines: transforms, and its scanners' kinds.

    With them, policies load away from their application: where they are signed, and on the server.
    """

    transforms: list[str] = []
    kinds: dict[Literal["pii", "secret"], list[str]] = {}

    def load(self, files: Files, origin: str) -> Policies:
        """Raises `PolicyError`. The result decides approvals, which read no text; it can check none."""
        absent = _Absent({str(category): kinds for category, kinds in self.kinds.items()})
        backends = Backends(
            Scorers(judge=absent),
            scanners=[absent] if self.kinds else [],
            transforms=self.transforms,
            prices_calls=False,
        )
        return load(files, backends, origin=origin)


class _Absent:
    def __init__(self, kinds: Mapping[str, Sequence[str]]) -> None:
        self.kinds = kinds

    def judge(self, *_: object, **__: object) -> NoReturn:
        raise Refusal("this check runs only in the application")

    scan = judge


class _Version(BaseModel, strict=True):
    format: int


class _Payload(_Version):
    model_config = ConfigDict(extra="forbid")

    audience: Annotated[str, Field(pattern=f"^{NAME}$")]
    serial: Annotated[int, Field(ge=1, lt=1 << 53)]
    expires: AwareDatetime
    files: dict[str, str]
    supplied: Supplied


@dataclass(frozen=True, slots=True)
class Bundle:
    """What a trusted key signed. Whether it may be enforced here and now is for `require`."""

    audience: str
    serial: int
    expires: datetime
    files: Files = field(repr=False)
    supplied: Supplied
    digest: str
    """The policy digest, as a governor's status and its audit events give it."""
    envelope: bytes = field(repr=False, compare=False)

    @property
    def is_expired(self) -> bool:
        return self.expires <= datetime.now(UTC)

    def require(self, origin: str, *, audience: str | None, after: Bundle | None = None) -> None:
        """Raise `PolicyError` unless this is for `audience`, unexpired, and `after` itself or newer."""
        if audience is not None and self.audience != audience:
            raise refused(origin, f'is for the audience "{self.audience}", not "{audience}"')
        if self.is_expired:
            raise refused(origin, f"expired at {self.expires.isoformat()}", "build and sign it again")
        if after and self != after and self.serial <= after.serial:
            message = f"has the serial {self.serial}, which is not newer than {after.serial}"
            raise refused(origin, message, "to go back, sign the old policies again")


def sign(
    files: Files,
    keys: Sequence[Ed25519PrivateKey],
    *,
    audience: str = DEFAULT_AUDIENCE,
    serial: int | None = None,
    lifetime: timedelta = DEFAULT_LIFETIME,
    supplied: Supplied | None = None,
) -> Bundle:
    """The serial defaults to the time in microseconds. Checking the policies is the caller's job."""
    payload = {
        "format": FORMAT,
        "audience": check_name(audience, "the audience"),
        "serial": time.time_ns() // 1000 if serial is None else serial,
        "expires": (datetime.now(UTC) + lifetime).isoformat(timespec="seconds"),
        "files": dict(files),
        "supplied": (supplied or Supplied()).model_dump(),
    }
    envelope = dsse.seal(json.dumps(payload, sort_keys=True).encode(), PAYLOAD_TYPE, keys)
    return verify(envelope, [key.public_key() for key in keys], "the bundle")


def verify(envelope: bytes, keys: Sequence[Ed25519PublicKey], origin: str) -> Bundle:
    """Raises `PolicyError`. Nothing inside the envelope is parsed before its signature has verified."""
    _check_size(envelope, origin)
    try:
        signed = dsse.unseal(envelope, PAYLOAD_TYPE, keys)
        if (version := _Version.model_validate_json(signed).format) != FORMAT:
            raise refused(origin, f"has format {version}, and this Parapet reads {FORMAT}", "upgrade Parapet")
        payload = _Payload.model_validate_json(signed)
    except dsse.BadEnvelope as bad:
        raise refused(origin, str(bad)) from None
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"])) or "its payload"
        raise refused(origin, f"is signed but malformed: {where}: {first['msg']}") from None
    for name in payload.files:
        if not _belongs(name):
            raise refused(origin, f"holds {json.dumps(name)}, which is no path of a file in a policy folder")
    return Bundle(
        payload.audience,
        payload.serial,
        payload.expires,
        payload.files,
        payload.supplied,
        digest_of(payload.files),
        envelope,
    )


def check_form(envelope: bytes, origin: str) -> None:
    """Raise `PolicyError` for what is plainly no bundle. It verifies nothing."""
    _check_size(envelope, origin)
    try:
        dsse.parts(envelope, PAYLOAD_TYPE)
    except dsse.BadEnvelope as bad:
        raise refused(origin, str(bad)) from None


def read(path: Path) -> bytes:
    """A bundle file's bytes, or enough of them for `verify` to refuse its size."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise refused(str(path), f"cannot be read: {error.strerror}") from None


def write(path: Path, bundle: Bundle) -> None:
    """A reader, even after a crash, finds the old file or the whole new one."""
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch:
        with open(Path(scratch, "bundle"), "wb") as file:
            file.write(bundle.envelope)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def etag_of(envelope: bytes) -> str:
    return f'"{hashlib.sha256(envelope).hexdigest()}"'


def check_name(name: str, what: str) -> str:
    if not re.fullmatch(NAME, name):
        hint = "use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit"
        raise refused(what, f"cannot be {json.dumps(name)}", hint)
    return name


def refused(origin: str, message: str, hint: str = "") -> PolicyError:
    return PolicyError(Problem(origin, 0, message, hint))


def _check_size(envelope: bytes, origin: str) -> None:
    if len(envelope) > MAX_BYTES:
        raise refused(origin, f"exceeds {MAX_BYTES >> 20} MB")


def _belongs(name: str) -> bool:
    *folders, _ = name.split("/")
    is_inside = all(folder and not folder.startswith(".") for folder in folders)
    return is_loaded(name) and is_inside and not re.search(r"[\\\x00-\x1f]|^[A-Za-z]:", name)
