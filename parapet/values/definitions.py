"""Tool definitions: which of their parts are only prose, and whether two of them say the same."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from parapet.errors import Refusal

Body = Mapping[str, Any]
"""A definition as JSON."""

_PROSE = frozenset({"description", "title", "$comment", "default", "examples", "example", "instructions"})
"""No value becomes valid or invalid when these change."""
_BY_NAME = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_LITERAL = frozenset({"enum", "const"})
_NESTED = frozenset({"items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"})
_CONDITIONS = frozenset({"not", "if", "then", "else", "contains", "propertyNames", "additionalItems"})
_ONLY_WORDS = frozenset({"$defs", "definitions", "$schema", "discriminator"})
"""These go when references are written out."""
_ADDED = _NESTED | {
    *("name", "description", "inputSchema", "outputSchema", "type", "object", "null", "properties"),
    *("title", "required", "result", "x-fastmcp-wrap-result"),
}
"""The words that frameworks add to a definition."""
_WAY_TO_TOOLS = (
    *("tools", "functions", "function", "custom", "extra_body"),
    *("config", "function_declarations", "toolConfig", "toolSpec"),  # Gemini's, and Converse's.
)
_IDENTIFIER = re.compile(r"resource:([\w+.-]{1,32}://)?|(prompt:)?[\w.-]{0,128}")


def shown_name(name: object) -> str:
    """A name for a log. Its server chose it, and a URI may name a person, so only an identifier is kept."""
    start = found[0] if (found := _IDENTIFIER.match(str(name))) else ""
    return start if start == name else f"{start}…"


# Altering.


def keep_structure(name: object, before: Any, after: Any) -> None:
    """Refuse an altered definition that calls would no longer fit."""
    if after is not before and _structure(before) != _structure(after):
        raise Refusal(
            f"a policy would alter a name or an allowed value in the definition of "
            f"{json.dumps(shown_name(name), ensure_ascii=False)}: "
            "if that text is harmless, add it to `allow` in checks.toml"
        )


def _structure(node: Any, is_by_name: bool = False) -> Any:
    if isinstance(node, list | tuple):
        return [_structure(each) for each in node]
    if not isinstance(node, Mapping):
        return node
    if is_by_name:
        return {name: _structure(each) for name, each in node.items()}
    return {
        key: each if key in _LITERAL else _structure(each, key in _BY_NAME and isinstance(each, Mapping))
        for key, each in node.items()
        if key not in _PROSE
    }


def tools_in(node: Any, is_tool: bool = False) -> Iterator[tuple[str, Body]]:
    """The name and definition of each tool that a request to a model offers as plain data."""
    if isinstance(node, list | tuple) and is_tool:
        for each in node:
            yield from tools_in(each, True)
    elif isinstance(node, Mapping):
        if is_tool and isinstance(name := node.get("name"), str):
            yield name, node
        else:
            for key in _WAY_TO_TOOLS:
                yield from tools_in(node.get(key), True)


# Comparing.


def differences(pinned: Body, offered: Body, name: str = "", *, is_strict: bool = False) -> list[str]:
    """The parts of `offered` that are not `pinned` as a framework may rewrite it. Both are in MCP's form.

    Frameworks write references out, regroup alternatives, and leave out titles, annotations and output
    schemas. So the description and each parameter must be the same, and nothing else may hold new words.
    A strict schema no longer shows which parameters are optional, or whether others are allowed.
    """
    from_name = name.replace("_", " ").replace("-", " ").title()  # As a `fastmcp` proxy fills one in.
    titles = (pinned.get("title"), (pinned.get("annotations") or {}).get("title"), from_name, "")
    descriptions = [pinned["description"]] if pinned.get("description") else titles
    is_same = {
        "description": (offered.get("description") or "") in descriptions,
        "parameters": _claims(offered["inputSchema"], is_strict) == _claims(pinned["inputSchema"], is_strict),
        "annotations": offered.get("annotations") in (None, pinned.get("annotations")),
    }
    if parts := [part for part in is_same if not is_same[part]]:
        return parts
    has_new_words = not set(_words({**offered, "name": ""})) <= {*titles, *_ADDED, *_words(pinned)}
    return ["title, output or unused schema"] * has_new_words


def _words(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping | list | tuple):
        for each in node.items() if isinstance(node, Mapping) else node:
            yield from _words(each)


def _claims(schema: Body, is_strict: bool) -> set[tuple[str, str, str]]:
    """All that a schema says, as (parameter, keyword, value)."""
    claims: set[tuple[str, str, str]] = set()
    followed: set[tuple[str, str]] = set()
    waiting: list[tuple[str, Any]] = [("", schema)]
    while waiting:
        place, node = waiting.pop()
        if isinstance(node, list):
            waiting += [(place, each) for each in node]
        elif not isinstance(node, Mapping):
            claims.add((place, "", _spelt(node)))
        elif (target := _referred_to(schema, node.get("$ref"))) is not None:
            if (reference := (place, _spelt(node))) not in followed:
                followed.add(reference)
                waiting.append((place, {**target, **{key: node[key] for key in node if key != "$ref"}}))
        else:
            for key, value in node.items():
                if key in _ONLY_WORDS or (key == "additionalProperties" and value in (True, {})):
                    continue
                if key in _BY_NAME and isinstance(value, Mapping):
                    claims.update((place, key, name) for name in value)
                    waiting += value.items()
                elif key in _NESTED or key in _CONDITIONS:
                    waiting.append((key if key in _CONDITIONS else place, value))
                else:
                    is_set = key in ("type", "required", "enum") and isinstance(value, list)
                    claims.update((place, key, _spelt(each)) for each in (value if is_set else [value]))
    return {claim for claim in claims if not (is_strict and _is_lost_when_strict(*claim[1:]))}


def _is_lost_when_strict(key: str, value: str) -> bool:
    return key == "required" or (key, value) in (
        ("type", '"null"'),
        ("type", '"object"'),
        ("default", "null"),
        ("", "false"),
    )


def _referred_to(schema: Body, reference: Any) -> Body | None:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    node: Any = schema
    for step in unquote(reference).split("/")[1:]:
        fields = {str(at): each for at, each in enumerate(node)} if isinstance(node, list) else node
        node = fields.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(fields, Mapping) else None
    return node if isinstance(node, Mapping) else None


def _spelt(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
