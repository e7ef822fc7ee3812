"""The options that several commands take."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parapet.errors import ParapetError

if TYPE_CHECKING:
    from parapet.server.plane import ControlPlane

STORE_VARIABLE = "PARAPET_SERVER_STORE"
_LONGEST = timedelta(days=36_500)


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the policy folder")
    add_app(parser, "import this module or .py file, for its tools and its governor's options")
    add_transform(parser)
    add_json(parser)


def add_app(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--app", action="append", default=[], metavar="MODULE", help=summary)


def add_transform(parser: argparse.ArgumentParser, summary: str = "take this transform to exist") -> None:
    parser.add_argument("--transform", action="append", default=[], metavar="NAME", help=summary)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number, {least} or more")
        return int(text)

    return whole_number


def duration(text: str) -> timedelta:
    from parapet.policy.load.checks import as_seconds

    try:
        length = timedelta(seconds=as_seconds(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if length > _LONGEST:
        raise argparse.ArgumentTypeError(f"at most {_LONGEST.days}d")
    return length


def label(text: str) -> str:
    if not (text.strip() and text.isprintable()):
        raise argparse.ArgumentTypeError("must be printable, and not empty")
    return text


def add_server_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="URL",
        help=f"the database (default: {STORE_VARIABLE}, else sqlite:///.parapet/control-plane.db)",
    )


def open_plane(args: argparse.Namespace, **options: Any) -> ControlPlane:
    import sqlalchemy

    from parapet.server.plane import ControlPlane
    from parapet.server.stores import DEFAULT_URL

    url = os.environ.get(STORE_VARIABLE, DEFAULT_URL) if args.store is None else args.store
    try:
        return ControlPlane(url, **options)
    except (ValueError, sqlalchemy.exc.ArgumentError):  # Their words may quote a password.
        raise ParapetError('the store is "sqlite:///<file>" or "postgresql://<user>@<host>/<db>"') from None
