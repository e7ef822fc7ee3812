"""The `parapet` command. Each subcommand is the module of its name, with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from parapet.cli._output import inert
from parapet.errors import ParapetError

COMMANDS = {
    "demo": "run a governed support agent, offline",
    "init": "create a starter policy folder, with tests",
    "check": "find the mistakes in a policy folder",
    "test": "run a policy folder's test cases",
    "diff": "show what a change to the policies allows, holds or denies",
    "explain": "show why a call is allowed, held or denied",
    "report": "count the decisions in an audit log",
    "reviews": "list, show, approve or reject held calls",
    "scan": "highlight personal data, secrets and injection in a file",
    "pin": "pin the definitions of an MCP server's tools",
    "calibrate": "choose a groundedness threshold from labelled answers",
    "keygen": "make a key pair, for signing bundles or for an agent",
    "bundle": "sign, verify or publish a policy folder",
    "serve": "run the control plane",
    "agent": "enrol, list or revoke the control plane's agents",
    "token": "issue, list or revoke operators' tokens",
}


def _version() -> str:
    from importlib.metadata import version  # Takes longer to import than the rest of --help.

    return f"parapet {version('parapet-governance')}"


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0 on success, 1 on errors or failed cases, and 2 on misuse."""
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="parapet", description="Govern AI agents with Cedar policies.")
    parser.add_argument("--version", action="version", version=_version() if "--version" in words else "")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if words[:1] == [name]:  # Only the chosen command is imported, so that --help stays quick.
            module = importlib.import_module(f"parapet.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    try:
        return int(args.run(args))
    except BrokenPipeError:
        return 1
    except (ParapetError, OSError) as error:
        print(f"parapet {args.command}: {inert(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
