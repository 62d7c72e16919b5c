"""A server for replicas to run. It says who answered, and what it was asked."""

import json
import os
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urlsplit(self.path)
        query, status = dict(parse_qsl(url.query)), 200
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path == "/stream":
            self.stream()
            return
        if url.path == "/health":
            asked = f"{self.command} {self.headers['X-Key']} {body.decode()}"
            is_sick = Path(os.environ.get("SICK", "/none")).exists()
            status = 503 if is_sick or os.environ.get("PROBE", asked) != asked else 200
        time.sleep(float(query.get("sleep", 0)))
        while not Path(query.get("until", "/")).exists():
            time.sleep(0.02)
        who = {"word": os.environ["WORD"], "replica": os.environ["SKYPILOT_SERVE_REPLICA_ID"]}
        data = body if url.path == "/echo" else json.dumps(who | {"pid": os.getpid()}).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def stream(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        self.rfile.read()
        print("the client has left", flush=True)

    def log_message(self, *_):
        pass

    do_GET = do_POST = answer  # noqa: N815


class Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN


if __name__ == "__main__":
    port = os.environ.get("PORT") or os.environ["SKYBUS_SERVE_PORT"]
    Server((os.environ.get("BIND", ""), int(port)), Handler).serve_forever()
