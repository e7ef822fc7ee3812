"""The pins file: the definitions of remote tools, as someone reviewed them.

`checks.toml` must have a `[pins]` table beside it. So a lost file cannot turn the pins off, and a release
that knows no pins refuses the folder.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from parapet.errors import PolicyError, Problem
from parapet.policy.load.checks import Checks, KeyLines
from parapet.policy.load.folder import Files
from parapet.policy.vocabulary import CHECKS, PINS
from parapet.values.definitions import Body, differences

Servers = Mapping[str, Mapping[str, Body]]
"""Each server's definitions, by the tool's name."""

FIELDS = {"title": str, "description": str, "inputSchema": dict, "outputSchema": dict, "annotations": dict}
"""What is pinned, under MCP's names."""
CHANGED = "the tool's definition differs from {}: review it, and pin it again with `parapet pin`"
UNPINNED = "the folder pins remote tools, and this one has no pin: review it, and pin it with `parapet pin`"
UNPINNED_ARGUMENT = "the call has an argument that the tool's pinned definition lacks: leave it out"
_OPENERS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"),
    *("$ref", "allOf", "anyOf", "oneOf", "if"),
)
"""The keywords by which a schema may take arguments that are not among its own properties."""
_HINT = "restore the file, or delete it and run `parapet pin` for each server"
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


class Remote(NamedTuple):
    """A tool as its MCP server listed it, as far as a framework still tells."""

    name: str
    body: Body
    is_strict: bool = False


def spellings(server: str, tool: str) -> tuple[str, ...]:
    """A client of several servers puts each one's name first.

    No other prefix will do, or a server could rename a tool out of the policies that name it.
    """
    return tool, f"{server}_{tool}", f"mcp_{server}__{tool}"


class Pins:
    """A pin is not tied to a connection: most frameworks do not say which server a tool is from."""

    def __init__(self, servers: Servers, excepted: Collection[str] = ()) -> None:
        self.servers = servers
        self._excepted = {
            *excepted,
            *(each for server in servers for name in excepted for each in spellings(server, name)),
        }
        self._by_name: dict[str, list[tuple[str, Body]]] = defaultdict(list)
        for server, tools in servers.items():
            for name, body in tools.items():
                for known_as in spellings(server, name):
                    self._by_name[known_as].append((server, body))

    def fault_of(self, name: str, remote: Remote) -> str | None:
        """Why the tool that policies know as `name` may not be used, if so."""
        if self._is_excepted(name, remote):
            return None
        if not (pinned := self._by_name.get(remote.name)):
            return UNPINNED
        changes = []
        for server, body in pinned:
            if not (parts := differences(body, remote.body, remote.name, is_strict=remote.is_strict)):
                return None
            changes.append(f"the pin of {json.dumps(server)} in its {' and '.join(parts)}")
        return CHANGED.format(", and from ".join(changes))

    def fault_of_call(
        self, name: str, remote: Remote, schema: Body, arguments: Collection[str]
    ) -> str | None:
        """A parameter that the server has added since it was last asked must not be reachable.

        JSON Schema allows any other argument unless told not to, but few servers say so. So here it is the
        other way round: a schema that lists properties must say that it takes more.
        """
        is_open = "properties" not in schema or any(schema.get(key, False) is not False for key in _OPENERS)
        if is_open or self._is_excepted(name, remote) or {*arguments} <= {*(schema["properties"] or ())}:
            return None
        return UNPINNED_ARGUMENT

    def _is_excepted(self, name: str, remote: Remote) -> bool:
        return name in self._excepted or remote.name in self._excepted


def read_pins(files: Files, checks: Checks) -> Pins | None:
    if PINS not in files and checks.has_pins:
        line = KeyLines(files[CHECKS]).of("pins")
        raise PolicyError(Problem(CHECKS, line, f"[pins] needs {PINS}", "write it with `parapet pin`"))
    if PINS in files and not checks.has_pins:
        raise PolicyError(Problem(PINS, 1, "would be ignored without [pins]", f"add that line to {CHECKS}"))
    return Pins(read_servers(files[PINS]), checks.unpinned) if checks.has_pins else None


def read_servers(text: str) -> Servers:
    def problem(message: str, *keys: str) -> PolicyError:
        at = 0
        for key in keys:
            at = max(at, text.find(f"{_escaped(json.dumps(key, ensure_ascii=False))}:", at + 1))
        return PolicyError(Problem(PINS, text.count("\n", 0, at) + 1, message, _HINT))

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise problem(f"{json.dumps(key)} is repeated", key, key)
        return fields

    def table(value: Any, *keys: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise problem(f"{'.'.join(keys) or 'the file'} must be an object", *keys)
        return value

    def definition(given: Any, *keys: str) -> Body:
        fields = table(given, *keys)
        if isinstance(lines := fields.get("description"), list) and {*map(type, lines)} == {str}:
            fields["description"] = "\n".join(lines)
        for key in {"inputSchema": None, **fields}:
            if not isinstance(fields.get(key), FIELDS.get(key, ())):
                fault = "is unknown" if key not in FIELDS else "is missing, or has the wrong type"
                raise problem(f"{'.'.join(keys)}.{key} {fault}", *keys, *[key] * (key in fields))
        return fields

    try:
        servers = table(json.loads(text, object_pairs_hook=distinct))
    except (ValueError, RecursionError) as error:
        message = f"syntax error: {getattr(error, 'msg', 'a value is too deep or too long')}"
        raise PolicyError(Problem(PINS, getattr(error, "lineno", 1), message, _HINT)) from None
    return {
        server: {name: definition(each, server, name) for name, each in table(tools, server).items()}
        for server, tools in servers.items()
    }


def as_text(value: object) -> str:
    """Servers, or a part of them, as in the file: sorted, with no character that a reviewer cannot see."""
    return _escaped(json.dumps(value, indent=2, sort_keys=True, ensure_ascii=False)) + "\n"


def as_line(value: object) -> str:
    return _escaped(json.dumps(value, ensure_ascii=False))


def in_lines(body: Body) -> Body:
    """A long description is kept as a list of its lines, so that a diff shows which one changed."""
    return (
        {**body, "description": text.split("\n")} if "\n" in (text := body.get("description", "")) else body
    )


def _escaped(text: str) -> str:
    def is_visible(char: str) -> bool:
        return char == "\n" or (char.isprintable() and not _SELECTORS.match(char))

    return "".join(char if is_visible(char) else json.dumps(char)[1:-1] for char in text)
