"""Reading a policy folder into memory, as one consistent set of texts."""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from parapet.errors import PolicyError, Problem
from parapet.policy.vocabulary import CHECKS, ENTITIES, PINS

MAX_BYTES = 32 << 20

Files = Mapping[str, str]
"""The text of each file, by its path within the folder."""
Stamps = dict[str, tuple[int, ...]]

# The names are those that Cedar's editor extension knows.
_UNUSED = re.compile(r"(?:^|\.)(?:cedarschema(?:\.json)?|cedar(?:template)?links\.json)$")
_MISNAMED = re.compile(
    r"(?:^entities\.json|^checks\.toml|^mcp-pins\.json|\.cedar|\.cedar\.json"
    r"|(?:^|\.)(?:cedar|avp)entities\.json)(?:\.txt)?$"
)


def is_policy_file(name: str) -> bool:
    return name.lower().endswith(".cedar")


def is_json_policy_file(name: str) -> bool:
    return name.lower().endswith(".cedar.json")


def is_entities_file(name: str) -> bool:
    return name == ENTITIES or ("/" not in name and f".{name.lower()}".endswith(".cedarentities.json"))


def is_loaded(name: str) -> bool:
    """Whether a file at this path is part of the policies, in a folder or in a bundle."""
    return (
        is_policy_file(name) or is_json_policy_file(name) or is_entities_file(name) or name in (CHECKS, PINS)
    )


def unused_files(folder: Path) -> list[Problem]:
    """Cedar's schemas and template links. They hold no rule and no entity, so a folder loads anyway."""
    try:
        names = sorted(name for name, entry in walk(folder) if _UNUSED.search(entry.name.lower()))
    except OSError:
        return []  # Reading the folder reports that.
    hint = "Parapet validates by its own types and your tools' signatures, and links no template"
    return [Problem(name, 0, "has no effect", hint) for name in names]


def digest_of(files: Files) -> str:
    return hashlib.sha256(json.dumps(sorted(files.items())).encode()).hexdigest()


def read_folder(folder: Path) -> Files:
    files, problems = survey(folder)
    if problems:
        raise PolicyError(*problems)
    return files


def survey(folder: Path) -> tuple[Files, list[Problem]]:
    """The files that can be read, and what is wrong with the others. Never enforce a part of a folder."""
    for _ in range(3):
        problems: list[Problem] = []
        before = _stamps(folder, problems)
        if sum(size for size, *_ in before.values()) > MAX_BYTES:
            raise PolicyError(Problem(str(folder), 0, f"the policy files exceed {MAX_BYTES >> 20} MB"))
        files = {}
        for name in sorted(before):
            try:
                files[name] = read_file(folder, name)
            except PolicyError as error:
                problems += error.problems
        if _stamps(folder, []) == before:
            return files, sorted(problems, key=lambda problem: problem.file)
    raise PolicyError(Problem(str(folder), 0, "the folder kept changing while it was read"))


def fingerprint(folder: Path) -> Stamps:
    """Each file's size, times and inode: cheap to take, and different after any save."""
    problems: list[Problem] = []
    stamps = _stamps(folder, problems)
    if problems:
        raise PolicyError(*problems)
    return stamps


def _stamps(folder: Path, problems: list[Problem]) -> Stamps:
    stamps: Stamps = {}
    try:
        for name, entry in walk(folder):
            lowered = entry.name.lower()
            if is_loaded(name):
                if stat.S_ISREG((s := entry.stat()).st_mode):
                    stamps[name] = (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino)
                else:
                    problems.append(Problem(name, 0, "is not a regular file"))
            elif _MISNAMED.search(lowered):
                hint = f"policies end in .cedar; {ENTITIES} and {CHECKS} go at the top of the folder"
                problems.append(Problem(name, 0, "would be ignored under this name", hint))
            elif not lowered.startswith(".") and entry.is_symlink() and not entry.exists():
                hint = "it may stand for a folder of policies: mend it, or delete it"
                problems.append(Problem(name, 0, "is a link that leads nowhere", hint))
    except OSError as error:
        raise PolicyError(Problem(str(error.filename), 0, f"cannot be read: {error.strerror}")) from None
    return stamps


def walk(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Path]]:
    """Every file outside hidden folders, with its path within `folder`."""
    real = Path(os.path.realpath(folder))
    if real in above:
        return  # A link back to a folder that is being read.
    for entry in folder.iterdir():
        if entry.is_dir():
            if not entry.name.startswith("."):
                yield from walk(entry, f"{prefix}{entry.name}/", (*above, real))
        elif not entry.name.startswith((".#", "._")):  # An editor's lock, or macOS metadata.
            yield prefix + entry.name, entry


def read_file(folder: Path, name: str) -> str:
    try:
        return (folder / name).read_text(encoding="utf-8-sig")
    except OSError as error:
        problem = Problem(name, 0, f"cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem(name, line, "is not UTF-8", "save it as UTF-8")
    raise PolicyError(problem)
