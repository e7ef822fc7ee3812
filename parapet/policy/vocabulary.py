"""The gates, and the names and types that a policy can use at each."""

from __future__ import annotations

import difflib
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from parapet.errors import Refusal

# Types, worded for messages.
BOOL, NUMBER, STRING, SET, RECORD = "a boolean", "a number", "a string", "a set", "a record"
ENTITY, DATETIME, DURATION, DECIMAL, IP = (
    "an entity",
    "a datetime",
    "a duration",
    "a decimal",
    "an IP address",
)

Path = tuple[str | None, ...]
"""A way into the request, such as `("context", "args", "amount")`."""
EACH: Final = None
"""The step from a set to its elements."""

ENTITIES, CHECKS, PINS = "entities.json", "checks.toml", "mcp-pins.json"

MCP_RESOURCE, MCP_PROMPT = "resource:", "prompt:"
MCP_KINDS = {MCP_RESOURCE: "mcp_resource", MCP_PROMPT: "mcp_prompt"}
"""An MCP resource or prompt is a `Tool` whose name starts so, and it has this label."""
MCP_READ = MCP_RESOURCE + "read"
"""Every read of a resource. A server chooses what it lists, so no name may come from its lists."""

MAX_DEPTH = 96
"""Levels in a parsed condition. cedarpy takes 100, and exact comparisons add a few."""
TOO_DEEP = f"the policy is nested or chained more than {MAX_DEPTH} levels deep"
TOO_DEEP_HINT = 'write a long chain of alternatives as ["a", "b"].contains(…)'

MAX_VALUE_DEPTH = 10
"""Steps below `context` or `principal`. Cedar recurses over a value on the caller's stack."""

ACTIONS = ("model_call", "tool_call", "approve", "reveal")
RESOURCE_TYPES = ("Tool", "Model", "Answer")
ENTITY_TYPES = ("User", "Role", "Group", "Label", *RESOURCE_TYPES)
PRINCIPAL_ATTRIBUTES = ("id", "tenant", "scopes", "claims")

FINDING_KEYS = ("pii", "secrets", "patterns")
"""The sets of kinds, which are also what `redact` can replace."""
SCANNER_KEYS = frozenset({*FINDING_KEYS, "injection"})
SCORER_KEYS = frozenset({"groundedness", "judge"})
TEXT_KEYS = SCANNER_KEYS | {"media", "chars"}
RECORDED_KEYS = frozenset({"session", "usage"})
SUMMARIES = {"count": NUMBER, "sum": NUMBER, "min": None, "max": None, "each": SET, "origins": SET}
"""The keys that are worked out from the values at another path, with their type if it is fixed."""
CONVERSATION_KEYS = frozenset({"origins", "seen"})
ORIGINS = ("user", "tool", "untrusted", "model")
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_TYPES = {
    BOOL: "context.injection context.media context.groundedness.failed context.judge.failed",
    NUMBER: "context.chars context.sources context.session.tool_calls context.session.model_calls "
    "context.now.hour",
    STRING: "context.model context.kind context.now.weekday principal.id principal.tenant",
    SET: "context.pii context.secrets context.patterns context.judge.violations context.session.labels "
    "context.session.called context.held_by principal.scopes",
    RECORD: "context.args context.facts context.groundedness context.judge context.session context.usage "
    "context.now context.seen principal.claims",
    DATETIME: "context.now.time",
    ENTITY: "context.requester",
}
TYPES: dict[Path, str] = {tuple(path.split(".")): kind for kind in _TYPES for path in _TYPES[kind].split()}
TYPES |= {("context", key): RECORD for key in SUMMARIES}
TYPES |= {(*path, EACH): STRING for path, kind in TYPES.items() if kind == SET}
OPEN_RECORDS = {("context", "args"), ("context", "facts"), ("principal", "claims")}
"""Records whose fields only the application knows."""


@dataclass(frozen=True, slots=True, eq=False)
class GateKind:
    name: str
    stage: str
    action: str
    resource_types: tuple[str, ...]
    keys: frozenset[str]
    suffix: str = ""
    """Ends every reason that is given here."""


_SHARED = TEXT_KEYS | {"facts", "session", "now"}
MODEL = GateKind("model input", "pre", "model_call", ("Model",), _SHARED | {"model", "usage"})
TOOL = GateKind("tool call", "pre", "tool_call", ("Tool",), _SHARED | CONVERSATION_KEYS | {"args", "usage"})
RESULT = GateKind("tool result", "result", "tool_call", ("Tool",), TOOL.keys, " (the tool has run)")
ANSWER = GateKind("answer", "post", "model_call", ("Answer",), _SHARED | SCORER_KEYS | {"sources"})
APPROVE = GateKind("approve", "", "approve", RESOURCE_TYPES, frozenset({"requester", "held_by", "now"}))
# Approving one's own call: the same, with only the permits that carry @self_approve.
SELF_APPROVE = GateKind("self-approve", "", "approve", RESOURCE_TYPES, APPROVE.keys)
REVEAL = GateKind("reveal", "", "reveal", ("Tool", "Answer"), frozenset({"kind"}))
GATES = (MODEL, TOOL, RESULT, ANSWER, REVEAL, APPROVE, SELF_APPROVE)


class Resource(NamedTuple):
    """What is called. `parameters` are the names that its signature declares; `open` admits others too."""

    type: str
    name: str
    labels: frozenset[str] = frozenset()
    parameters: tuple[str, ...] = ()
    open: bool = True


class _NotAnEntity(Refusal, TypeError):
    """A `Refusal`, so that the gate passes its message on when a facts function raises it."""


@dataclass(frozen=True, slots=True)
class Entity:
    """As a fact, the Cedar entity `type::"id"`, with its parents and attributes from `entities.json`.

    One that the file does not list has neither. A type that the file never uses denies.
    """

    type: str
    id: str

    def __post_init__(self) -> None:
        if not (isinstance(self.type, str) and isinstance(self.id, str)):
            raise _NotAnEntity("an Entity's type and id must be strings: convert the id with str()")


_STEPS = "summary of "


def summary_step(steps: Iterable[str]) -> str:
    """The steps after `context.count` and its like, as one. So a list and its fields can both be read."""
    return _STEPS + json.dumps(list(steps))


@functools.lru_cache(maxsize=4096)
def summary_steps(path: Path) -> tuple[str, ...]:
    """The steps that `summary_step` has joined in `path`, if any."""
    if len(path) > 2 and path[0] == "context" and path[1] in SUMMARIES and str(path[2]).startswith(_STEPS):
        return tuple(json.loads(str(path[2]).removeprefix(_STEPS)))
    return ()


def source_of(path: Path) -> Path:
    """Where a value comes from: `context.args.items` for `context.count.args.items`, and else `path`."""
    if not (steps := summary_steps(path)):
        return path
    return ("context", "args", *steps) if path[1] == "origins" else ("context", *steps)


def show_path(path: Path) -> str:
    """`path` as a policy spells it."""
    if joined := summary_steps(path):
        path = (*path[:2], *joined, *path[3:])
    steps = (
        "[…]" if step is EACH else f".{step}" if step.isidentifier() else f"[{json.dumps(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def labels_by_name(tool: str) -> list[str]:
    return [label for start, label in MCP_KINDS.items() if tool.startswith(start)]


def suggest(word: str, known: Iterable[str]) -> str:
    """A hint for a misspelt `word`: the nearest known name, else all of them if they are few."""
    options = {option.lower(): option for option in sorted(known)}
    if close := difflib.get_close_matches(word.lower(), options, n=1):
        return f'did you mean "{options[close[0]]}"?'
    return "known: " + ", ".join(options.values()) if 0 < len(options) <= 20 else ""


CONSTRUCTORS = {"datetime": DATETIME, "decimal": DECIMAL, "duration": DURATION, "ip": IP}


@dataclass(frozen=True, slots=True)
class Data:
    """A value that the request brings."""

    path: Path


@dataclass(frozen=True, slots=True)
class Known:
    """A value of a known type. `literal` is the value itself, where the policy spells it out."""

    type: str
    literal: Any = None


@dataclass(frozen=True, slots=True)
class Party:
    """The principal, action, resource or requester."""

    name: str


@dataclass(frozen=True, slots=True)
class SetOf:
    elements: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class RecordOf:
    fields: tuple[tuple[str, Term], ...]


Term = Data | Known | Party | SetOf | RecordOf
Terms = list[Term]
"""Everything that an expression may come to: `if` gives it more than one term."""


def shape_of(value: Any) -> Term:
    """The term for a value in Cedar's JSON form."""
    match value:
        case {"__entity": _}:
            return Known(ENTITY)
        case {"__extn": {"fn": str(function)}}:
            return Known(CONSTRUCTORS.get(function, DATETIME))
        case dict():
            return RecordOf(tuple((name, shape_of(field)) for name, field in value.items()))
        case list():
            return SetOf(tuple(dict.fromkeys(map(shape_of, value))))
    return Known(BOOL if isinstance(value, bool) else STRING if isinstance(value, str) else NUMBER)
