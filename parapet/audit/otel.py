"""Decisions as OpenTelemetry log records and metrics. The application's SDK decides where they go."""

from __future__ import annotations

import copy
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from parapet.lazy import require_extra
from parapet.locks import ForkSafeLock

try:
    from opentelemetry import metrics
    from opentelemetry._logs import LoggerProvider, SeverityNumber, get_logger
except ImportError:
    require_extra("otel", "opentelemetry", needed_by="parapet.audit.otel")
    raise

EVENT = "parapet.decision"
OTHER = "_OTHER"
MAX_NAME_CHARS = 200

# The SDK's default boundaries suit milliseconds, and an evaluation takes microseconds.
_SECONDS = (1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1.0)
# `error.type` must have few values, and a cause is a sentence. The first pattern that is found names it.
_ERROR_TYPES = {
    "policy_evaluation": re.compile(r"^policy\d+: "),
    "no_principal": re.compile(r"^no principal"),
    "stale_policies": re.compile(r"^the policies are too old"),
    "timeout": re.compile(r"timed out|took longer than"),
    "store": re.compile(r"^the (store|control plane)"),
    "judge": re.compile(r"^the judge"),
}


class OpenTelemetrySink:
    """For `governor.add_sink`. The providers default to the global ones, which may be set later.

    Metrics name the first `max_names` resources, and as many policies, and count the rest as `_OTHER`.

    It gets only decisions, and none that was made before a governor was configured.
    """

    def __init__(
        self,
        *,
        logger_provider: LoggerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        max_names: int = 100,
    ) -> None:
        if type(max_names) is not int or max_names < 0:
            raise ValueError("max_names must be a whole number that is not negative")
        self._resources, self._policies = _BoundedNames(max_names), _BoundedNames(max_names)
        self._logger = get_logger("parapet", logger_provider=logger_provider)
        meter = metrics.get_meter("parapet", meter_provider=meter_provider)
        self._decisions = meter.create_counter("parapet.decisions", "{decision}", "Decisions made.")
        self._by_policy = meter.create_counter(
            "parapet.policy.decisions", "{decision}", "Decisions that a named policy took part in."
        )
        self._duration = meter.create_histogram(
            "parapet.evaluation.duration",
            "s",
            "Time spent evaluating policies, without scanners, scorers or the call.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )

    def __call__(self, event: Mapping[str, Any]) -> None:
        gate = {"parapet.action": event["action"], "parapet.stage": event["context"]["stage"]}
        outcome = {"parapet.effect": event["decision"], "parapet.failed_closed": "errors" in event}
        self._duration.record(event["evaluation_ms"] / 1000, gate)
        resource = self._resources.admit(event["resource"])
        decided = {**gate, **outcome}
        if "errors" in event:
            decided["error.type"] = _error_type(event["errors"][0])
        self._decisions.add(1, {**decided, "parapet.resource": resource})
        for policy in set(map(self._policies.admit, event["policy_ids"])):
            self._by_policy.add(1, {**outcome, "parapet.policy": policy})
        self._log(event, {**decided, "parapet.resource": event["resource"]})

    def _log(self, event: Mapping[str, Any], attributes: dict[str, Any]) -> None:
        severity = _severity(event)
        enabled = getattr(self._logger, "enabled", None)  # Google's ADK pins releases that lack it.
        if not enabled or enabled(severity_number=severity, event_name=EVENT):
            self._logger.emit(  # The API attaches the span that is current in the caller.
                event_name=EVENT,
                timestamp=_nanoseconds(event["timestamp"]),
                severity_number=severity,
                severity_text=severity.name,
                body=copy.deepcopy(event),  # A processor may edit it, and other sinks share the original.
                attributes={**attributes, **_gen_ai(event), "log.record.uid": event["event_id"]},
            )


class _BoundedNames:
    """A model can make up tool names without end, and each would be a new time series."""

    def __init__(self, limit: int) -> None:
        self._limit, self._lock = limit, ForkSafeLock()
        self._known: set[str] = set()

    def admit(self, name: str) -> str:
        if name not in self._known:
            with self._lock:
                if len(self._known) < self._limit and len(name) <= MAX_NAME_CHARS:
                    self._known.add(name)
        return name if name in self._known else OTHER


def _error_type(cause: str) -> str:
    return next((name for name, pattern in _ERROR_TYPES.items() if pattern.search(cause)), OTHER)


def _gen_ai(event: Mapping[str, Any]) -> dict[str, str]:
    """A model gate does not know its operation: it may guard a chat, a completion or an embedding."""
    kind, _, quoted = event["resource"].partition("::")
    name = re.sub(r'\\(["\\])', r"\1", quoted[1:-1])
    if kind == "Tool":
        operation = {"gen_ai.operation.name": "execute_tool"} if event["action"] == "tool_call" else {}
        return {**operation, "gen_ai.tool.name": name}
    return {"gen_ai.request.model": name} if kind == "Model" else {}


def _severity(event: Mapping[str, Any]) -> SeverityNumber:
    if "errors" in event:
        return SeverityNumber.ERROR
    return SeverityNumber.INFO if event["decision"] == "allow" else SeverityNumber.WARN


def _nanoseconds(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1e6) * 1000
