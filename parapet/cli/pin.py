"""`parapet pin`: write the definitions of MCP servers' tools into a policy folder."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import difflib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from parapet.cli._options import at_least
from parapet.cli._output import counted, say
from parapet.errors import ParapetError
from parapet.integrations._offers import as_listed
from parapet.integrations._versions import importing
from parapet.policy.load import Backends, scanners_of
from parapet.policy.load.checks import read_checks
from parapet.policy.load.folder import is_json_policy_file, is_policy_file, read_file, read_folder
from parapet.policy.load.pins import Servers, as_text, in_lines, read_servers
from parapet.policy.vocabulary import CHECKS, PINS, SCANNER_KEYS
from parapet.scanners import Scanners
from parapet.values.definitions import Body
from parapet.values.text import read_text

_MOST_TOOLS = 10_000
_TABLE = f"\n# Each tool of an MCP server must match its definition in {PINS}.\n[pins]\n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It only lists tools, and calls none. Put -- before a command."
    parser.add_argument("folder", type=Path, metavar="DIR", help="the policy folder")
    parser.add_argument(
        "server", nargs="+", metavar="SERVER", help="a URL, a command, or a .json file with mcpServers"
    )
    parser.add_argument("--name", help="the server's name in the pins; with a file, the one server to pin")
    parser.add_argument(
        "--header", action="append", default=[], metavar="'NAME: VALUE'", help="send this to a URL"
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 on a change")
    parser.add_argument("--force", action="store_true", help="pin a definition that reads as an injection")
    parser.add_argument(
        "--timeout", type=at_least(1), default=60, metavar="SECONDS", help="for each server (default: 60)"
    )


def run(args: argparse.Namespace) -> int:
    with importing("mcp", "mcp", needed_by="parapet pin"):
        import mcp  # noqa: F401 - a missing or unsupported release is named before any work
    files = read_folder(args.folder)
    if not any(is_policy_file(name) or is_json_policy_file(name) for name in files):
        raise ParapetError(f"{args.folder} holds no policy: create a folder with `parapet init`")
    checks = read_checks(files.get(CHECKS))
    scanners = scanners_of(checks, Backends(), files)
    before = read_servers(files[PINS]) if PINS in files else {}
    listed = {name: _tools_of(name, entry, args.timeout) for name, entry in _servers(args).items()}
    changed = injected = 0
    for server, tools in listed.items():
        for name in sorted(tools.keys() | before.get(server, {}).keys()):
            old, new = before.get(server, {}).get(name), tools.get(name)
            if old != new:
                changed += 1
                _show(f"{server}/{name}", old, new)
                injected += new is not None and _warn(f"{server}/{name}", {"name": name, **new}, scanners)
    total = counted(sum(map(len, listed.values())), "tool")
    if args.check:
        say(f"{total} listed, {counted(changed, 'change')}")
        return 1 if changed else 0
    if injected and not args.force:
        raise ParapetError(
            f"nothing was pinned, because of an injection in {counted(injected, 'definition')}: "
            "if you have read the text and it is harmless, add --force"
        )
    _write(args.folder, {**before, **listed})
    if not checks.has_pins:
        with (args.folder / CHECKS).open("a", encoding="utf-8") as file:
            file.write(_TABLE if CHECKS in files else _TABLE.lstrip())
        say(f"Added [pins] to {CHECKS}. A tool of any MCP server now needs a pin.")
    say(f"{total} pinned in {args.folder / PINS}, {counted(changed, 'change')}")
    return 0


def _servers(args: argparse.Namespace) -> dict[str, Any]:
    """Each server by name, as an entry of `mcpServers`."""
    first, *rest = args.server
    is_url = not rest and first.lower().startswith(("http://", "https://"))
    if args.header and not is_url:
        raise ParapetError('--header is for a URL: in a file, give the server "headers"')
    if not is_url and not rest and first.lower().endswith(".json"):
        return _configured(Path(first), args.name)
    if not args.name:
        raise ParapetError("give the server a --name, under which it is pinned now and later")
    if not is_url:
        return {args.name: {"command": first, "args": rest, "env": dict(os.environ)}}
    if not all(":" in header for header in args.header):
        raise ParapetError("write a header as 'NAME: VALUE'")
    pairs = (header.partition(":") for header in args.header)
    return {args.name: {"url": first, "headers": {name.strip(): value.strip() for name, _, value in pairs}}}


def _configured(path: Path, only: str | None) -> dict[str, Any]:
    def expanded(fields: dict[str, Any]) -> dict[str, Any]:
        return {key: os.path.expandvars(it) if isinstance(it, str) else it for key, it in fields.items()}

    try:
        config = json.loads(read_file(path.parent, path.name), object_hook=expanded)
    except json.JSONDecodeError as error:
        raise ParapetError(f"{path}:{error.lineno}: syntax error: {error.msg}") from None
    servers = config.get("mcpServers") or config.get("servers") if isinstance(config, dict) else None
    if not servers or not isinstance(servers, dict):
        raise ParapetError(f'{path} names no server under "mcpServers"')
    for name, entry in servers.items():
        if not isinstance(entry, dict) or not (entry.get("url") or entry.get("command")):
            raise ParapetError(f'{path}: the server "{name}" needs a "url" or a "command"')
    if only and only not in servers:
        raise ParapetError(f'{path} has no server "{only}"')
    return {only: servers[only]} if only else {n: it for n, it in servers.items() if not it.get("disabled")}


def _tools_of(name: str, entry: Mapping[str, Any], seconds: int) -> dict[str, Body]:
    statuses: list[int] = []
    with tempfile.TemporaryFile("w+", errors="replace") as log:  # Its words may not drive the terminal.
        try:
            tools = asyncio.run(asyncio.wait_for(_list(entry, log, statuses), seconds))
        except Exception as error:  # noqa: BLE001 - its text may quote a header, so only its type is shown
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            log.seek(0)
            for line in log.read().splitlines()[-10:]:
                say(f"{name}: {line}")
            cause = f"HTTP {statuses[-1]}" if statuses and statuses[-1] >= 300 else type(error).__name__
            cause = getattr(error, "strerror", None) or cause
            raise ParapetError(
                f'cannot list the tools of "{name}" ({cause}), so nothing was pinned'
            ) from None
    if len(tools) > _MOST_TOOLS:
        raise ParapetError(f'"{name}" lists more than {_MOST_TOOLS:,} tools')
    if len(bodies := {tool.name: as_listed(tool).body for tool in tools}) < len(tools):
        raise ParapetError(f'"{name}" lists two tools under one name')
    return bodies


async def _list(entry: Mapping[str, Any], log: IO[str], statuses: list[int]) -> list[Any]:
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    from parapet.integrations import _mcp_releases

    async def note(response: Any) -> None:
        statuses.append(response.status_code)

    async with contextlib.AsyncExitStack() as stack:
        url, headers = entry.get("url"), entry.get("headers")
        if url and (entry.get("type", entry.get("transport")) == "sse" or url.rstrip("/").endswith("/sse")):
            transport: Any = sse_client(url, headers)
        elif url:
            http = _mcp_releases.http.AsyncClient(
                headers=headers, timeout=None, event_hooks={"response": [note]}
            )
            transport = streamable_http_client(url, http_client=await stack.enter_async_context(http))
        else:
            given = {key: entry[key] for key in ("command", "args", "env", "cwd") if key in entry}
            transport = stdio_client(StdioServerParameters(**given), log)  # type: ignore[arg-type]  # A text file.
        client = await stack.enter_async_context(_mcp_releases.connected(transport))
        tools: list[Any] = []
        cursor = None
        while client.server_capabilities.tools is not None and len(tools) <= _MOST_TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := getattr(page, _mcp_releases.spelled("next_cursor"))):
                break
        return tools


def _show(name: str, old: Body | None, new: Body | None) -> None:
    say(f"{'removed' if new is None else 'new' if old is None else 'changed'}: {name}")
    if old is None and new:
        for line in str(new.get("description", "")).strip().splitlines():
            say(f"    {as_text(line)[1:-2]}")
    elif old and new:
        was, now = (as_text(in_lines(each)).splitlines() for each in (old, new))
        for line in list(difflib.unified_diff(was, now, n=2))[2:]:
            say(f"    {'…' if line.startswith('@@') else line}")


def _warn(name: str, body: Body, scanners: Scanners) -> bool:
    """Say what the scanners find in a definition. Returns whether that is an injection."""
    text = read_text(body)
    found = scanners.summarise([*text.bare(), *text.under_labels()], SCANNER_KEYS)
    kinds = [
        kind for key, some in found.items() for kind in ([key] * some if isinstance(some, bool) else some)
    ]
    if kinds:
        say(
            f"warning: the scanners flag {name} ({', '.join(sorted(kinds))}): a rule may withhold or alter it"
        )
    return bool(found["injection"])


def _write(folder: Path, servers: Servers) -> None:
    """A governor that watches the folder finds the old file or the whole new one."""
    text = as_text(
        {server: {n: in_lines(it) for n, it in tools.items()} for server, tools in servers.items()}
    )
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        Path(scratch, PINS).write_text(text, encoding="utf-8", newline="\n")
        os.replace(Path(scratch, PINS), folder / PINS)
