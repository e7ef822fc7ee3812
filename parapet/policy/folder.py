"""Reading a policy folder into memory, as one consistent set of texts."""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from parapet.errors import PolicyError, Problem

ENTITIES, CHECKS = "entities.json", "checks.toml"
MAX_BYTES = 32 << 20

Files = Mapping[str, str]
"""The text of each file, by its path within the folder."""


def is_policy_file(name: str) -> bool:
    return name.lower().endswith(".cedar")


def digest_of(files: Files) -> str:
    return hashlib.sha256(json.dumps(sorted(files.items())).encode()).hexdigest()


def line_of(text: str, fragment: str) -> int:
    """The line on which `fragment` first stands, or 0."""
    at = text.find(fragment)
    return text.count("\n", 0, at) + 1 if at >= 0 else 0


def read_folder(folder: Path) -> Files:
    for _ in range(3):
        before = fingerprint(folder)
        if sum(size for size, *_ in before.values()) > MAX_BYTES:
            raise PolicyError(Problem(str(folder), 0, f"the policy files exceed {MAX_BYTES >> 20} MB"))
        files = {name: _read(folder, name) for name in sorted(before)}
        if fingerprint(folder) == before:
            return files
    raise PolicyError(Problem(str(folder), 0, "the folder kept changing while it was read"))


def fingerprint(folder: Path) -> dict[str, tuple[int, ...]]:
    """Each file's size, times and inode: cheap to take, and different after any save."""
    try:
        return {
            name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for name, s in _walk(folder, "", ())
        }
    except OSError as error:
        raise PolicyError(Problem(str(error.filename), 0, f"cannot be read: {error.strerror}")) from None


def _walk(folder: Path, prefix: str, above: tuple[Path, ...]) -> Iterator[tuple[str, os.stat_result]]:
    real = Path(os.path.realpath(folder))
    if real in above:
        return  # A link back to a folder that is being read.
    for entry in folder.iterdir():
        name, lowered = prefix + entry.name, entry.name.lower()
        if entry.is_dir():
            if not entry.name.startswith("."):
                yield from _walk(entry, name + "/", (*above, real))
        elif lowered.startswith((".#", "._")):
            continue  # An editor's lock, or macOS metadata.
        elif is_policy_file(name) or name in (ENTITIES, CHECKS):
            if not stat.S_ISREG((status := entry.stat()).st_mode):
                raise PolicyError(Problem(name, 0, "is not a regular file"))
            yield name, status
        elif lowered.removesuffix(".txt") in (ENTITIES, CHECKS) or lowered.endswith(".cedar.txt"):
            hint = f"policies end in .cedar; {ENTITIES} and {CHECKS} go at the top of the folder"
            raise PolicyError(Problem(name, 0, "would be ignored under this name", hint))


def _read(folder: Path, name: str) -> str:
    try:
        return (folder / name).read_text(encoding="utf-8-sig")
    except OSError as error:
        problem = Problem(name, 0, f"cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem(name, line, "is not UTF-8", "save it as UTF-8")
    raise PolicyError(problem)
