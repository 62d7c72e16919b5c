"""Stands where an OpenTelemetry collector would, and keeps the lines that it is sent."""

import gzip
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from tests.threads import served


def _plain(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        lines = [
            {"text": record.body.string_value}
            | _plain(group.resource.attributes)
            | _plain(record.attributes)
            for group in ExportLogsServiceRequest.FromString(body).resource_logs
            for scope in group.scope_logs
            for record in scope.log_records
        ]
        status, reply = self.server.judge(lines), ExportLogsServiceResponse()
        if status == 200:
            taken = [line for line in lines if line["text"] != "reject me"]
            reply.partial_success.rejected_log_records = len(lines) - len(taken)
            self.server.lines += taken
        self.server.calls.append((status, self.path, self.headers))
        self.send_response(status)
        self.send_header("Content-Length", str(reply.ByteSize()))
        self.end_headers()
        self.wfile.write(reply.SerializeToString())

    def log_message(self, *_):
        pass


@contextmanager
def log_receiver():
    """Its `judge` gives the status for a request's lines."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.lines, server.calls, server.judge = [], [], lambda _: 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        with served(server):
            yield server
