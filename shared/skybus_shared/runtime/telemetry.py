"""Traces, and JSON logs that name the trace they belong to."""

import json
import logging
import os
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cache

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_PROPAGATOR = TraceContextTextMapPropagator()
_ENDPOINT_SETTINGS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Tracing:
    """Each service has its own, so that its spans bear its name also in a shared process."""

    def __init__(self, service: str) -> None:
        resource = Resource.create({"service.name": service, "service.namespace": "skybus"})
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        if exporter := _exporter():
            self.provider.add_span_processor(exporter)
        self._tracer = self.provider.get_tracer("skybus")

    def span(self, name: str, parent: str | None) -> AbstractContextManager[trace.Span]:
        """Continues the trace that was saved as `parent`. With none, nothing is recorded."""
        if parent is None:
            return trace.use_span(trace.INVALID_SPAN)
        context = _PROPAGATOR.extract({"traceparent": parent})
        return self._tracer.start_as_current_span(name, context)


def traceparent() -> str | None:
    """The current span, in the form that is saved in rows and sent in headers."""
    carrier: dict[str, str] = {}
    _PROPAGATOR.inject(carrier)
    return carrier.get("traceparent")


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


@cache
def _exporter() -> SpanProcessor | None:
    if not any(map(os.environ.get, _ENDPOINT_SETTINGS)):
        return None
    # Imported here: protobuf is slow to load, and most standalone servers export nothing.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    return BatchSpanProcessor(OTLPSpanExporter())


def flush_traces() -> None:
    if exporter := _exporter():
        exporter.shutdown()


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "trace_id": trace_id(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
        }
        return json.dumps({key: value for key, value in line.items() if value is not None})


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Libraries stay at WARNING: below it they log messages and headers, secrets included.
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("skybus"):
            logging.getLogger(name.partition(".")[0]).setLevel(level)
