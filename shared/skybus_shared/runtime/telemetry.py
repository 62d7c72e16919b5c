"""Spans, and the trace that work belongs to. A span holds names, ids and numbers, never text."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from skybus_shared.runtime import otlp
from skybus_shared.runtime.spans import KEPT_SCOPE, PREFIX, SpanKeeper

Details = Mapping[str, str | int | None]

_FLUSH_SECONDS = 2
_PROPAGATOR = TraceContextTextMapPropagator()
_current: ContextVar["Tracing | None"] = ContextVar("tracing", default=None)


class Tracing:
    """Each service has its own, so that its spans bear its name also in a shared process."""

    def __init__(self, service: str) -> None:
        self.service = service
        self.keeper = SpanKeeper(service)
        self.provider = TracerProvider(resource=otlp.resource(service), shutdown_on_exit=False)
        self.provider.sampler = otlp.ExportSampler(self.provider.sampler)
        self.provider.add_span_processor(self.keeper)
        if exporter := otlp.exporter():
            self.provider.add_span_processor(exporter)
        self._kept = self.provider.get_tracer(KEPT_SCOPE)
        self._passing = self.provider.get_tracer(f"{KEPT_SCOPE}.reads")

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Logs and spans made in here, and in the tasks started here, are this service's."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def span(
        self, name: str, parent: str | None, details: Details | None = None, *, keep: bool = True
    ) -> Iterator[trace.Span]:
        """Continues the trace that was saved as `parent`. With none, nothing is recorded."""
        span = self.start(name, parent, details, keep=keep)
        # An exception's own text may quote a secret.
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except Exception as error:
                mark_failed(span, type(error).__name__)
                raise
            finally:
                span.end()

    def start(
        self,
        name: str,
        parent: str | None,
        details: Details | None = None,
        *,
        at: float | None = None,
        keep: bool = True,
    ) -> trace.Span:
        """For a span that fits no `with` block. The caller ends it."""
        if parent is None:
            return trace.INVALID_SPAN
        attributes = {PREFIX + k: v for k, v in (details or {}).items() if v is not None}
        return (self._kept if keep else self._passing).start_span(
            name,
            _context_of(parent),
            attributes=attributes,
            start_time=None if at is None else int(at * 1e9),
        )


def span(name: str, details: Details | None = None) -> AbstractContextManager[trace.Span]:
    """A part of the current span, for code that has no service at hand."""
    if tracing := _current.get():
        return tracing.span(name, traceparent(), details)
    return trace.use_span(trace.INVALID_SPAN)


def mark_failed(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def within(parent: str | None) -> AbstractContextManager[trace.Span]:
    """Has logs and messages name a saved trace, and makes no span."""
    return trace.use_span(trace.get_current_span(_context_of(parent or "")))


@lru_cache(maxsize=256)  # The steps of one piece of work come close together.
def _context_of(parent: str) -> Context:
    return _PROPAGATOR.extract({"traceparent": parent}, Context())


def current_service() -> str | None:
    tracing = _current.get()
    return tracing.service if tracing else None


def traceparent() -> str | None:
    """The current span, in the form that is saved in rows and sent in headers."""
    context = trace.get_current_span().get_span_context()
    if not context.is_valid:
        return None
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


def span_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_span_id(context.span_id) if context.is_valid else None


def flush_traces() -> None:
    """The exporter would retry a collector that is down for half a minute, and takes no limit."""
    if exporter := otlp.exporter():
        flushing = threading.Thread(target=exporter.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
