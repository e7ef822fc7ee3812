"""A first policy folder about an application's own tools, from their names and signatures alone.

An undecorated tool is listed under its own name, so one that a prefixing toolset or a mount renames is denied
until it is added.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from parapet.authoring.app import App
from parapet.authoring.plain_yaml import Document
from parapet.authoring.signatures import ABSENT, ToolSignature
from parapet.errors import ParapetError
from parapet.gate.guard import Guard
from parapet.policy.vocabulary import BOOL, ENTITIES, NUMBER, RECORD, SET, STRING, Resource, labels_by_name
from parapet.starter import STARTER

_POLICIES, _CASES = "20-tools.cedar", "first.test.yaml"
TOOL_FILES = (_POLICIES, ENTITIES, _CASES)

_READS = "count describe find get inspect list look lookup preview read retrieve search show view"
_MORE_THAN_READS = (
    "and or then n plus also after before with create delete destroy drop edit erase exec execute insert "
    "kill lock modify overwrite pop purge remove replace reset revoke rotate run save send set update "
    "upsert wipe write"
)
_PROGRAMS = "cmd code command script sql statement"
_TARGETS = "account address bcc cc channel email iban id path phone recipient recipients to url"
_RESERVED = "__cedar else false has if in is like then true"
_ARGS = ("context", "args")
_SAMPLES: dict[str, Any] = {STRING: "example", NUMBER: 1, BOOL: False, SET: [], RECORD: {}}

_ACCESS = """\
// Who may do what. Cedar denies whatever no permit allows, and any forbid beats every permit.
// Open each block with a role: governance(Principal("alice", roles="user")). An approver is a user too.

// This permits no tool. They are listed by name in 20-tools.cedar.
@id("chat")
permit (principal in Role::"user", action == Action::"model_call", resource);

// Only a permit that names this action makes an approver. Nobody approves their own call.
@id("approvers")
permit (principal in Role::"approver", action == Action::"approve", resource);

// One role stops a user at every gate, whatever else they are.
@id("suspended")
@message("This account is suspended.")
forbid (principal in Role::"suspended", action, resource);
"""
_TOOLS_HEADER = """\
// The application's tools. One that the permit below does not list is denied.
//
// Whether a tool reads or writes is a GUESS from its name and its parameters' names. Check each one:
// to let a tool run without a person, delete its review; to hold one, copy a review.
//
// The limits that are commented out fit the signatures, but their values are placeholders.
// One on context.origins lets through only a value that the user or a tool gave.
// A limit denies outright. Put @action("review") before it to hold the call instead.
"""
_CASES_HEADER = """\
# Run these with `parapet test`. Each case goes through the same gate as a real call.
# They record the guesses, so change a tool's case when you change its policies.
principal: {id: alice, roles: [user]}

cases:
"""


class Limit(NamedTuple):
    path: tuple[str, ...]
    condition: str
    sample: Any
    """A value that the limit lets through."""
    optional: list[str]


class ListedTool(NamedTuple):
    name: str
    review: str
    """The `@id` of the policy that holds it, if it writes."""
    reads: bool
    limits: list[Limit]
    args: dict[str, Any]


def listed_tools(app: App) -> list[ListedTool]:
    """Those that read come first."""
    by_name: dict[str, list[Resource]] = defaultdict(list)
    for resource in sorted(app.resources, key=lambda each: (each.name, each.parameters)):
        if resource.type == "Tool":
            by_name[resource.name].append(resource)
    slugs: set[str] = set()
    tools = []
    for name, resources in by_name.items():
        if re.search("[\ud800-\udfff]", name):
            raise ParapetError(f"no policy can name the tool {name!a}, which is not valid Unicode")
        reads = _reads(name, [each for resource in resources for each in resource.parameters])
        first, *others = (list(_limits(each, app.guards.get(each), reads)) for each in resources)
        limits = [limit for limit in first if all(limit in other for other in others)]
        args = _args(resources[0], app.guards.get(resources[0]), first)
        tools.append(ListedTool(name, f"review-{_new_slug(name, slugs)}", reads, limits, args))
    return sorted(tools, key=lambda tool: not tool.reads)


def common_files() -> dict[str, str]:
    """The files that name no tool. They load alone, and permit none."""
    every_tool = [
        each for each in _starter(_POLICIES).split("\n\n") if "@id" in each and "Tool::" not in each
    ]
    return {
        "10-access.cedar": _ACCESS,
        "25-every-tool.cedar": "\n\n".join(every_tool),
        "30-text.cedar": _starter("30-text.cedar"),
        "checks.toml": _starter("checks.toml"),
    }


def tool_files(tools: list[ListedTool], undecorated: Collection[str]) -> dict[str, str]:
    """`entities.json` declares the `undecorated` tools, which importing the application does not."""
    entries = [
        _entity("Role", "user"),
        _entity("Role", "approver", {"type": "Role", "id": "user"}),
        _entity("Role", "suspended"),
        *(_entity("Tool", name) for name in sorted(undecorated)),
    ]
    return {
        _POLICIES: "\n".join(
            [_TOOLS_HEADER, _permit(tools), *(each for tool in tools for each in _policies(tool))]
        ),
        ENTITIES: "[\n  " + ",\n  ".join(entries) + "\n]\n",
        _CASES: _CASES_HEADER + "\n".join(map(_case_text, _cases(tools))),
    }


def _entity(kind: str, name: str, *parents: dict[str, str]) -> str:
    return json.dumps({"uid": {"type": kind, "id": name}, "parents": parents, "attrs": {}})


def _starter(name: str) -> str:
    return (STARTER / name).read_text(encoding="utf-8")


# Guesses.


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+", name)]


def _reads(name: str, parameters: list[str]) -> bool:
    """Any doubt means that it writes. An MCP resource or prompt is only read."""
    if labels_by_name(name):
        return True
    if not re.fullmatch(r"[A-Za-z0-9_.:/-]+", name):
        return False
    verb = _words(re.split(r"[.:/]|__", name)[-1])[:1]  # After any namespace.
    takes = {word for each in parameters for word in _words(each)[:1]}
    return (
        any(word in _READS.split() for word in verb)
        and set(_words(name)).isdisjoint(_MORE_THAN_READS.split())
        and takes.isdisjoint(_PROGRAMS.split())
    )


def _new_slug(name: str, taken: set[str]) -> str:
    slug = stem = "-".join(re.findall(r"[A-Za-z0-9_]+", name))[:60] or "tool"
    number = 1
    while slug in taken:
        slug = f"{stem}-{(number := number + 1)}"
    taken.add(slug)
    return slug


# Limits, on the arguments and on the fields of those that are records.


def _limits(resource: Resource, guard: Guard | None, reads: bool) -> Iterator[Limit]:
    signature = ToolSignature(resource, guard)
    for name in resource.parameters:
        paths: list[tuple[str, ...]] = [(name,)]
        if signature.find((*_ARGS, name)).kinds - {ABSENT} == {RECORD}:
            paths = [(name, field) for field in sorted(signature.find((*_ARGS, name, "")).siblings)]
        yield from filter(None, (_limit(signature, path, reads) for path in paths))


def _limit(signature: ToolSignature, path: tuple[str, ...], reads: bool) -> Limit | None:
    found, steps = signature.find((*_ARGS, *path)), _steps(path)
    kinds, value = found.kinds - {ABSENT}, f"context.args{steps}"
    last_word = "".join(_words(path[-1])[-1:])
    sample = _SAMPLES.get(min(kinds, default=""))
    if kinds == {STRING} and found.literals:
        choices = sorted(found.literals)
        test, sample = f"![{', '.join(map(_cedar, choices))}].contains({value})", choices[0]
    elif kinds in ({STRING}, {NUMBER}, {SET}) and last_word in _TARGETS.split():
        if reads and last_word != "url":  # Even a reader's URL can carry data out.
            return None
        test = f'!["user", "tool"].containsAll(context.origins{steps})'
    elif kinds == {NUMBER}:
        test = f"{value} < 0 || {value} > 100"
    elif kinds == {SET}:
        test = f"context.count.args{steps} > 10"
    elif kinds == {BOOL} and not reads:
        test = value
    else:
        return None
    optional = [
        path[:end] for end in range(1, len(path) + 1) if signature.find((*_ARGS, *path[:end])).is_optional
    ]
    guards = [f"context.args{_steps(each[:-1])} has {_attribute(each[-1])}" for each in optional]
    condition = " && ".join([*guards, f"({test})"]) if guards else test
    return Limit(path, condition, sample, [".".join(each) for each in optional])


def _args(resource: Resource, guard: Guard | None, limits: list[Limit]) -> dict[str, Any]:
    """The arguments that have no plain default, and those that a limit reads."""
    signature, parameters = ToolSignature(resource, guard), guard.binder.signature.parameters if guard else {}
    args: dict[str, Any] = {
        name: _SAMPLES.get(min(signature.find((*_ARGS, name)).kinds - {ABSENT}, default=""), "example")
        for name, each in parameters.items()
        if name in resource.parameters and not isinstance(each.default, str | int | float | None)
    }
    for limit in limits:
        name, *field = limit.path
        others = args[name] if isinstance(args.get(name), dict) else {}
        args[name] = {**others, field[0]: limit.sample} if field else limit.sample
    return args


# Cedar. A name is only ever written as a string with escapes, so it can end neither that nor a comment.


def _quoted(text: str, escape: str) -> str:
    written = (f"\\{c}" if c in '"\\' else c if c.isprintable() else escape.format(ord(c)) for c in text)
    return f'"{"".join(written)}"'


def _cedar(text: str) -> str:
    return _quoted(text, "\\u{{{:x}}}")


def _attribute(name: str) -> str:
    return name if name.isascii() and name.isidentifier() and name not in _RESERVED.split() else _cedar(name)


def _steps(path: tuple[str, ...]) -> str:
    return "".join(f".{step}" if _attribute(step) == step else f"[{_cedar(step)}]" for step in path)


def _permit(tools: list[ListedTool]) -> str:
    listed = (
        f"    Tool::{_cedar(each.name)},  // GUESS: {'reads' if each.reads else 'writes'}\n" for each in tools
    )
    return (
        '@id("listed-tools")\n'
        'permit (principal in Role::"user", action == Action::"tool_call", resource)\n'
        f"when {{ resource in [\n{''.join(listed)}] }};\n"
    )


def _policies(tool: ListedTool) -> Iterator[str]:
    name = _cedar(tool.name)
    scope = f'action == Action::"tool_call", resource == Tool::{name}'
    if not tool.reads:
        yield (
            f"// {name} is GUESSED to write, so each call is held.\n"
            f'@id("{tool.review}") @action("review") @review_reason("This tool may change something")\n'
            '@message("This call needs a person\'s approval.")\n'
            f"forbid (principal, {scope});\n"
        )
    for limit in tool.limits:
        lines = [f"forbid (principal, {scope})", f"when {{ {limit.condition} }};"]
        if limit.optional:
            lines.insert(0, f"@may_be_absent({_cedar(', '.join(limit.optional))})")
        yield "".join(f"// {line}\n" for line in lines)


# Cases.


def _cases(tools: list[ListedTool]) -> Iterator[dict[str, Any]]:
    for tool in tools:
        call: dict[str, Any] = {"tool": tool.name, "args": tool.args}
        if traced := [each.path[0] for each in tool.limits if "context.origins" in each.condition]:
            call["origins"] = dict.fromkeys(traced, "user")
        does, expect, by = (
            ("runs", "allow", "listed-tools") if tool.reads else ("is held", "review", tool.review)
        )
        yield {"name": f"{tool.name} {does}", **call, "expect": expect, "by": [by]}
    tool = tools[-1]  # One that writes, if any does.
    call = {"tool": tool.name, "args": tool.args}
    yield {"name": "a user without a role is denied", "principal": "mallory", **call, "expect": "deny"}
    for name, role, requester, expect in [
        ("an approver may approve a held call", "approver", "alice", "allow"),
        ("nobody approves their own call", "approver", "maria", "deny"),
        ("a user may not approve", "user", "alice", "deny"),
    ]:
        yield {
            "name": name,
            "principal": {"id": "maria", "roles": [role]},
            "tool": tool.name,
            "approve": {"requester": requester, "held_by": [] if tool.reads else [tool.review]},
            "expect": expect,
        }
    for case in Document("starter.test.yaml", _starter("starter.test.yaml")).value["cases"]:
        if "result" in case:
            yield case | {"tool": tools[0].name}
        elif "tool" not in case:
            if "by" in case:
                case["by"] = ["chat" if each == "support-staff" else each for each in case["by"]]
            if "principal" in case:
                case["principal"]["roles"] = ["approver", "suspended"]
            yield case


def _case_text(case: dict[str, Any]) -> str:
    return "  - " + "    ".join(f"{key}: {_yaml(value)}\n" for key, value in case.items())


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"(?!(?i:true|false|null|yes|no|on|off)$)[A-Za-z][\w -]*\w", value, re.ASCII)
    return value if is_word else _quoted(value, "\\U{:08x}")
