"""Reading decision events from a log, and what came of each, for the console and the commands alike."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import IO, Any, NamedTuple, Protocol

from parapet.gate.holding import REJECTED
from parapet.principal import Uid

MAX_LINE_BYTES = 1 << 20
EFFECTS = ("allow", "review", "deny")

_decode = json.JSONDecoder().raw_decode
_OBJECT = re.compile(r'\{\s*"')
_MAX_STARTS = 4  # A log's prefix may hold braces of its own.
_WRAPPERS = ("log", "message", "msg", "MESSAGE")  # Where Docker, journald and JSON formatters put a line.
_UID = re.compile(r'(Tool|Model|Answer)::"(.*)"', re.DOTALL)
_ESCAPE = re.compile(r'\\(?:u\{([0-9a-f]{1,4})\}|(["\\]))')
_FAILED = re.compile(r"(policy[0-9]+): (.*)", re.DOTALL)
NO_PERMIT = "(no permit)"


class Filing(NamedTuple):
    effect: str
    policies: list[str]
    """Those that caused it."""
    shadow: dict[str, str]
    """The effect that each shadow policy would have had instead."""


class AuditLine(NamedTuple):
    effect: str
    reason: str
    principal: str
    action: str
    resource: str
    digest: str
    timestamp: str
    determining: list[str]
    names: list[str]
    """The `@id`s of the policies that determined it or failed."""
    errors: list[str]
    context: dict[str, Any]
    outcome: Filing | None = None
    """In a download from the console, which knows the rules that decided."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> AuditLine:
        """Checks no type."""
        texts = [record.get(key) for key in ("decision", "reason", "principal", "action", "resource")]
        texts += [record.get("policy_digest", ""), _time(record.get("timestamp", ""))]
        lists = [record.get(key, []) for key in ("determining_policies", "policy_ids", "errors")]
        return cls._make([*texts, *lists, record.get("context", {}), None])

    @property
    def stage(self) -> Any:
        return self.context.get("stage", "")

    @property
    def shadow(self) -> dict[str, str]:
        """Shadows are tried before a reviewer or a budget denies a call, so some then change nothing."""
        same = ("deny", "alter") if self.effect == "deny" else (self.effect,)
        return {name: would for name, would in self.context.get("shadow", {}).items() if would not in same}

    @property
    def is_rejection(self) -> bool:
        """The gate allows a reviewer to reject, but what comes of it is a denial."""
        return self.effect == "allow" and self.context.get("review_step") == "reject"

    @property
    def failed(self) -> dict[str, str]:
        """Each error by its policy's positional id."""
        return {match[1]: match[2] for match in map(_FAILED.fullmatch, self.errors) if match}

    @property
    def unnamed(self) -> bool:
        """Whether a policy without an `@id` took part."""
        return len({*self.determining, *self.failed}) > len(self.names)

    @property
    def is_hard_denial(self) -> bool:
        """As against the repeat of a call that a reviewer has rejected, which its review rules do cause."""
        return self.effect == "deny" and not self.reason.startswith(REJECTED)

    @property
    def is_default_deny(self) -> bool:
        return self.effect == "deny" and not self.determining and not self.errors

    @property
    def resource_uid(self) -> Uid | None:
        if not (match := _UID.fullmatch(self.resource)):
            return None
        return match[1], _ESCAPE.sub(lambda each: each[2] or chr(int(each[1], 16)), match[2])


class Log:
    """Reads one line at a time, and counts those that it passes over."""

    def __init__(self) -> None:
        self.other_lines = 0
        self.damaged_lines = 0
        """Those that seem to hold a decision but cannot be read, or that are too long to tell."""

    def events(self, stream: IO[bytes]) -> Iterator[AuditLine]:
        while line := stream.readline(MAX_LINE_BYTES):
            if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                while (rest := stream.readline(MAX_LINE_BYTES)) and not rest.endswith(b"\n"):
                    pass
                self.damaged_lines += 1
            elif b"determining_policies" not in line:
                self.other_lines += bool(line.strip())
            elif event := parse(line.decode(errors="replace")):
                yield event
            else:
                self.damaged_lines += 1


def parse(line: str, *, unwrap: bool = True) -> AuditLine | None:
    """The event in `line`, which may follow a prefix or be wrapped in another logger's JSON."""
    at = 0
    for _ in range(_MAX_STARTS):
        if not (start := _OBJECT.search(line, at)):
            break
        try:
            record, at = _decode(line, start.start())
        except (ValueError, RecursionError):
            at = start.end()
            continue
        if "determining_policies" in record:
            return _event(record)
        for wrapped in map(record.get, _WRAPPERS if unwrap else ()):
            if isinstance(wrapped, str) and (event := parse(wrapped, unwrap=False)):
                return event
    return None


def _time(stamp: object) -> str:
    """structlog's plain `TimeStamper()` overwrites an event's time with seconds since 1970."""
    if isinstance(stamp, int | float):
        with contextlib.suppress(ValueError, OverflowError, OSError):
            return datetime.fromtimestamp(stamp, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return str(stamp)


def _event(record: dict[str, Any]) -> AuditLine | None:
    event = AuditLine.of(record)
    texts = [event.reason, event.principal, event.action, event.resource, event.digest]
    shadow = event.context.get("shadow", {}) if isinstance(event.context, dict) else None
    if not _is_sound(event.effect, shadow, texts, event.determining, event.names, event.errors):
        return None
    match record.get("parapet_outcome"):
        case None:
            return event
        case {"effect": effect, "policies": names, "shadow": shadow} if _is_sound(effect, shadow, names):
            return event._replace(outcome=Filing(effect, names, shadow))
    return None


def _is_sound(effect: object, shadow: object, *lists: object) -> bool:
    return (
        effect in EFFECTS
        and isinstance(shadow, dict)
        and all(
            isinstance(each, list) and all(isinstance(word, str) for word in each)
            for each in (*lists, [*shadow.values()])
        )
    )


class KnownRule(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str: ...


def outcome_of(event: AuditLine, rules: Mapping[str, KnownRule]) -> Filing:
    """`rules` are those that decided, by positional id. Without them, no rule's kind or place is known."""
    if event.is_rejection:  # A person caused it, and not the permit that let them.
        return Filing("deny", [], {})
    if rules and all(id in rules for id in event.determining):
        # A review rule may match a call that is denied, but it is never why.
        idle = {id for id in event.determining if event.is_hard_denial and rules[id].kind == "review"}
        deciding = [id for id in event.determining if id not in idle]
        failed = [id for id in event.failed if id in rules]
        names = [*dict.fromkeys(rules[id].name for id in (*deciding, *failed))]
    else:
        names = event.names or ([] if event.effect == "allow" else event.determining)
    shadow = {rules[label].name if label in rules else label: would for label, would in event.shadow.items()}
    lacks_permit = event.is_hard_denial and not (names or event.errors)
    return Filing(event.effect, [NO_PERMIT] if lacks_permit else names, shadow)
