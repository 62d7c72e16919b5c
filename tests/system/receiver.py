"""Stands where an OpenTelemetry collector would, and keeps the spans that it is sent."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.threads import served


class Span(NamedTuple):
    service: str
    name: str
    trace: str
    id: bytes
    parent: bytes
    whole: object
    resource: dict

    @property
    def text(self):
        return str(self.whole)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.headers = self.headers
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            resource = {pair.key: pair.value.string_value for pair in batch.resource.attributes}
            self.server.spans += [
                Span(
                    resource["service.name"],
                    s.name,
                    s.trace_id.hex(),
                    s.span_id,
                    s.parent_span_id,
                    s,
                    resource,
                )
                for scope in batch.scope_spans
                for s in scope.spans
            ]
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def trace_receiver(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        server.spans = []
        server.settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
            "no_proxy": "127.0.0.1",
        }
        with served(server):
            yield server
