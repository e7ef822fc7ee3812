"""An OTLP/HTTP collector on loopback."""

import contextlib

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support.web import served


def plain(value):
    """An OTLP value, or a list of keys and values, as Python's."""
    if not hasattr(value, "WhichOneof"):
        return {pair.key: plain(pair.value) for pair in value}
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(each) for each in value.array_value.values]
    return plain(value.kvlist_value.values) if kind == "kvlist_value" else getattr(value, kind)


class Collector(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.bodies = {"logs": [], "metrics": [], "traces": []}
        self.url = self.enter_context(
            served(Starlette(routes=[Route("/v1/{signal}", self._receive, methods=["POST"])]))
        )

    async def _receive(self, request):
        self.bodies[request.path_params["signal"]].append(await request.body())
        return Response(media_type="application/x-protobuf")

    def records(self):
        return [
            record
            for body in self.bodies["logs"]
            for resource in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in resource.scope_logs
            for record in scope.log_records
        ]

    def metrics(self):
        """The latest export's, by name."""
        (resource,) = ExportMetricsServiceRequest.FromString(self.bodies["metrics"][-1]).resource_metrics
        return {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
