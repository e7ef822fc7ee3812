"""`parapet keygen`: an Ed25519 key pair, for signing bundles or for an agent's requests."""

from __future__ import annotations

import argparse

from parapet.cli._output import inert
from parapet.control.keys import write_pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="write NAME.key and NAME.pub")


def run(args: argparse.Namespace) -> int:
    private, public = write_pair(args.name)
    print(inert(f"Wrote {private} (keep it secret, and out of version control) and {public}."))
    return 0
