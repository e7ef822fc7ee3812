"""Writing a new policy folder: the starter, or one about an application's tools."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from parapet.authoring import first_policy
from parapet.authoring.app import import_app
from parapet.errors import ParapetError
from parapet.policy.load.folder import is_json_policy_file, is_policy_file, walk
from parapet.starter import STARTER

_UNDECLARED = "put @governed_tool on each, or name the module that gives them to a framework"
_REMOTE = (
    "its tools are on another server. Run `parapet init` without --app, and list them with `parapet pin`"
)


def create(folder: Path) -> list[str]:
    """The names of the files written. Writes none if one is taken, or if the folder has policies."""
    starter = {name: source.read_bytes().decode() for name, source in sorted(walk(STARTER))}
    _require_free(folder, starter)
    with contextlib.ExitStack() as undo:
        _write(folder, starter, undo)
        undo.pop_all()
    return list(starter)


def create_for(folder: Path, modules: Sequence[str]) -> tuple[list[str], list[first_policy.ListedTool], bool]:
    """As `create`, with the tools too, and whether others are on a remote server."""
    common = first_policy.common_files()
    names = sorted([*common, *first_policy.TOOL_FILES])
    _require_free(folder, names)
    folder = folder.absolute()  # The application may change the current folder.
    with contextlib.ExitStack() as undo:
        _write(folder, common, undo)  # First, since the application may load this folder as it is imported.
        app = import_app(modules, is_ungoverned=True)
        is_remote = app.served.is_remote
        if not (tools := first_policy.listed_tools(app)):
            hint = _REMOTE if is_remote else _UNDECLARED
            raise ParapetError(
                f"importing {', '.join(modules)} makes no tool, so nothing was written: {hint}"
            )
        _write(folder, first_policy.tool_files(tools, {*app.undecorated}), undo)
        undo.pop_all()
    return names, tools, is_remote


def _require_free(folder: Path, names: Iterable[str]) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise ParapetError(f"{folder} is not a folder")
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise ParapetError(f"{folder} already has {', '.join(taken)}: nothing was written")
    # The new permits would widen whatever is enforced there.
    if folder.is_dir() and (
        own := next(
            (name for name, _ in walk(folder) if is_policy_file(name) or is_json_policy_file(name)), None
        )
    ):
        raise ParapetError(f"{folder} already holds policies, such as {own}: nothing was written")


def _write(folder: Path, files: Mapping[str, str], undo: contextlib.ExitStack) -> None:
    for name, text in files.items():
        path = folder / name
        for parent in reversed(path.parents):
            if not parent.is_dir():
                parent.mkdir()
                undo.callback(_remove_if_empty, parent)
        with path.open("xb") as file:
            undo.callback(path.unlink, missing_ok=True)
            file.write(text.encode())


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
