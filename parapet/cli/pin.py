"""`parapet pin`: write the definitions of MCP servers' tools into a policy folder."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import difflib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from parapet.cli._options import at_least
from parapet.cli._output import counted, say
from parapet.errors import ParapetError
from parapet.integrations._offers import as_listed
from parapet.integrations._versions import importing
from parapet.policy.load import Backends, scanners_of
from parapet.policy.load.checks import read_checks
from parapet.policy.load.folder import is_json_policy_file, is_policy_file, read_file, read_folder
from parapet.policy.load.pins import Servers, as_line, as_text, in_lines, read_servers, spellings
from parapet.policy.vocabulary import CHECKS, PINS, SCANNER_KEYS, suggest
from parapet.scanners import Scanners
from parapet.values.definitions import Body
from parapet.values.text import read_text

_MOST_TOOLS = 10_000
_TABLE = f"\n# Each tool of an MCP server must match its definition in {PINS}.\n[pins]\n"


class _Listing(NamedTuple):
    tools: dict[str, Body]
    instructions: str | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It only lists tools, and calls none. Put -- before a command. "
        "A file without --name is the whole list: any other server loses its pins."
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the policy folder")
    parser.add_argument(
        "server",
        nargs="+",
        metavar="SERVER",
        help="a URL, a command, or a .json file with mcpServers; with --remove, a pinned name",
    )
    parser.add_argument(
        "--name",
        help="its name in the pins, required for a URL or a command; with a file, the one to pin",
    )
    parser.add_argument(
        "--header", action="append", default=[], metavar="'NAME: VALUE'", help="send this to a URL"
    )
    parser.add_argument("--check", action="store_true", help="write nothing, and exit with 1 on a change")
    parser.add_argument("--remove", action="store_true", help="delete the pins of the servers named")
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
    if args.remove and (unknown := sorted(set(args.server) - before.keys())):
        raise ParapetError(f'no server is pinned as "{unknown[0]}" ({suggest(unknown[0], before) or PINS})')
    entries, gone = ({}, set(args.server)) if args.remove else _servers(args, before)
    listings = {name: _listing_of(name, entry, args.timeout) for name, entry in entries.items()}
    after = {server: dict(tools) for server, tools in before.items() if server not in gone}
    changed, injected = len(gone), 0
    for server in sorted(gone):
        say(f"removed: {server}, with {counted(len(before[server]), 'tool')}")
    for server, (tools, instructions) in listings.items():
        _warn(f"the instructions of {server}", {"instructions": instructions or ""}, scanners)
        pins = after.setdefault(server, {})
        for name in sorted(tools.keys() | pins.keys()):
            old, new = pins.get(name), tools.get(name)
            if old == new or (old and new and not set(spellings(server, name)).isdisjoint(checks.unpinned)):
                continue
            _show(f"{server}/{name}", old, new)
            if new is None:
                del pins[name]
            elif _warn(f"{server}/{name}", {"name": name, **new}, scanners):
                injected += 1
                continue
            else:
                pins[name] = new
            changed += 1
    total = counted(sum(map(len, after.values())), "tool")
    if args.check:
        listed = counted(sum(len(each.tools) for each in listings.values()), "tool")
        say(f"{listed} listed, {counted(changed + injected, 'change')}")
        if not checks.has_pins:
            raise ParapetError(
                f"no pin is enforced, because {CHECKS} has no [pins]: run this without --check"
            )
    else:
        _write(args.folder, after)
        if not checks.has_pins:
            _add_table(args.folder / CHECKS)
            say(f"Added [pins] to {CHECKS}. A tool of any MCP server now needs a pin.")
        say(f"{total} pinned in {args.folder / PINS}, {counted(changed, 'change')}")
    if injected:
        raise ParapetError(
            f"{counted(injected, 'definition')} cannot be pinned, because of an injection. If you have read "
            f"the text and it is harmless, add its sentence to `allow` at the top of {CHECKS}, and pin again"
        )
    return 1 if args.check and changed else 0


def _add_table(path: Path) -> None:
    written = path.read_bytes() if path.exists() else b""
    with path.open("a", encoding="utf-8", newline="\r\n" if b"\r\n" in written else "\n") as file:
        file.write(_TABLE if written else _TABLE.lstrip())


def _servers(args: argparse.Namespace, pinned: Servers) -> tuple[dict[str, Any], set[str]]:
    """Each server to list, as an entry of `mcpServers`, and the pinned ones that a file no longer names."""
    first, *rest = args.server
    is_url = not rest and first.lower().startswith(("http://", "https://"))
    if args.header and not is_url:
        raise ParapetError('--header is for a URL: in a file, give the server "headers"')
    is_quoted_command = " " in first and not os.path.exists(first)
    if not (is_url or rest or is_quoted_command) and first.lower().endswith(".json"):
        servers = _configured(Path(first))
        if not args.name:
            enabled = {name: entry for name, entry in servers.items() if not entry.get("disabled")}
            return enabled, pinned.keys() - servers.keys()
        if args.name not in servers:
            raise ParapetError(f'{first} has no server "{args.name}"')
        return {args.name: servers[args.name]}, set()
    if not args.name:
        raise ParapetError("give the server a --name, under which it is pinned now and later")
    if not is_url:
        return {args.name: {"command": first, "args": rest, "env": dict(os.environ)}}, set()
    if not all(":" in header for header in args.header):
        raise ParapetError("write a header as 'NAME: VALUE'")
    pairs = (header.partition(":") for header in args.header)
    headers = {name.strip(): value.strip() for name, _, value in pairs}
    return {args.name: {"url": first, "headers": headers}}, set()


def _configured(path: Path) -> dict[str, Any]:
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
    return servers


def _listing_of(name: str, entry: Mapping[str, Any], seconds: int) -> _Listing:
    statuses: list[int] = []
    with tempfile.TemporaryFile("w+", errors="replace") as log:  # Its words may not drive the terminal.
        try:
            tools, instructions = asyncio.run(asyncio.wait_for(_list(entry, log, statuses), seconds))
        except Exception as error:  # noqa: BLE001 - its text may quote a header, so only its type is shown
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            log.seek(0)
            for line in log.read().splitlines()[-10:]:
                say(f"{name}: {line}")
            cause = _cause(error, entry, statuses[-1] if statuses else 0)
            raise ParapetError(f'cannot list the tools of "{name}", so nothing was pinned: {cause}') from None
    if len(tools) > _MOST_TOOLS:
        raise ParapetError(f'"{name}" lists more than {_MOST_TOOLS:,} tools')
    if len(bodies := {tool.name: as_listed(tool).body for tool in tools}) < len(tools):
        raise ParapetError(f'"{name}" lists two tools under one name')
    return _Listing(bodies, instructions)


def _cause(error: BaseException, entry: Mapping[str, Any], status: int) -> str:
    if status in (401, 403):
        return f"""HTTP {status}. Send a credential with --header 'NAME: VALUE', or "headers" in a file"""
    if status >= 300:
        return f"HTTP {status}"
    words = str(entry.get("command", "")).split()
    if isinstance(error, FileNotFoundError) and words and not shutil.which(entry["command"]):
        if words[1:]:  # The later words may be secret.
            return f'no command is named "{words[0]} …". Give its words apart, without quotes around them all'
        return f'no command is named "{words[0]}"'
    return getattr(error, "strerror", None) or type(error).__name__


async def _list(entry: Mapping[str, Any], log: IO[str], statuses: list[int]) -> tuple[list[Any], str | None]:
    from mcp import StdioServerParameters, stdio_client
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    from parapet.integrations.mcp import releases

    async def note(response: Any) -> None:
        statuses.append(response.status_code)

    async with contextlib.AsyncExitStack() as stack:
        url, headers = entry.get("url"), entry.get("headers")
        if url and (entry.get("type", entry.get("transport")) == "sse" or url.rstrip("/").endswith("/sse")):
            transport: Any = sse_client(url, headers)
        elif url:
            http = releases.http.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [note]})
            transport = streamable_http_client(url, http_client=await stack.enter_async_context(http))
        else:
            given = {key: entry[key] for key in ("command", "args", "env", "cwd") if key in entry}
            transport = stdio_client(StdioServerParameters(**given), log)  # type: ignore[arg-type]  # A text file.
        client = await stack.enter_async_context(releases.connected(transport))
        tools: list[Any] = []
        cursor = None
        while client.server_capabilities.tools is not None and len(tools) <= _MOST_TOOLS:
            page = await client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := getattr(page, releases.spelled("next_cursor"))):
                break
        return tools, client.instructions


def _show(name: str, old: Body | None, new: Body | None) -> None:
    say(f"{'removed' if new is None else 'new' if old is None else 'changed'}: {name}")
    if old is None and new:
        for line in str(new.get("description", "")).strip().splitlines():
            say(f"    {as_line(line)[1:-1]}")
        for label, part in _other_parts(new):
            say(f"    - {as_line(label)[1:-1]}: {as_line(part)}")
    elif old and new:
        was, now = (as_text(in_lines(each)).splitlines() for each in (old, new))
        for line in list(difflib.unified_diff(was, now, n=2))[2:]:
            say(f"    {'…' if line.startswith('@@') else line}")


def _other_parts(body: Body) -> Iterator[tuple[str, Any]]:
    """All but the description, since a model reads all of it: each parameter, and then the rest."""
    schema = dict(body["inputSchema"])
    if isinstance(schema.get("properties"), dict):
        yield from ((f"parameter {name}", each) for name, each in schema.pop("properties").items())
    yield from ((key, each) for key, each in schema.items() if (key, each) != ("type", "object"))
    yield from ((key, each) for key, each in body.items() if key not in ("description", "inputSchema"))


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
