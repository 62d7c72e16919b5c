"""A team's collector, webhook, admin policy and Prometheus, in one process that keeps only counts.

It prints its port, scrapes the URL that it then reads, and ends with its standard input.
"""

import json
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

SECRET_NAME, SECRET = "BENCHMARK_KEY", "a-value-that-no-log-may-show"
SCRAPE_SECONDS = 15
_STARTS_WORK = "launch", "exec", "jobs_launch", "pool_apply", "serve_up"
_counts: Counter[str] = Counter()


def _review(body: bytes) -> bytes:
    """Every task gets a stored secret, so that all output is searched for its value."""
    request = json.loads(body)
    for task in request["tasks"] if request["name"] in _STARTS_WORK else ():
        task["managed_secrets"] = [{"name": SECRET_NAME, "scope": "global"}]
    return json.dumps(request).encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # Some benchmarks kill the caller.
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        _counts[kind := self.path.rpartition("/")[2]] += 1
        _counts["leaks"] += SECRET.encode() in body
        self._answer(_review(body) if kind == "policy" else b"")

    def do_GET(self) -> None:
        self._answer(json.dumps(_counts).encode())

    def _answer(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _scrape(url: str) -> None:
    opener = build_opener(ProxyHandler({}))
    while True:
        with suppress(OSError), opener.open(url, timeout=10) as answer:  # It may be restarting.
            _counts["scrapes"] += b"skybus_" in answer.read()
        time.sleep(SCRAPE_SECONDS)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for line in sys.stdin:
        threading.Thread(target=_scrape, args=[line.strip()], daemon=True).start()
