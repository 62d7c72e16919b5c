"""A loopback relay that a test can shut, as an outage would."""

import select
import socket
import socketserver
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.threads import served


class Valve(socketserver.ThreadingTCPServer):
    daemon_threads = True
    poll_seconds = 0.01  # How long it takes to stop.

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.target = urlsplit(url).hostname, urlsplit(url).port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_shut = False

    @contextmanager
    def shut(self):
        self.is_shut = True
        try:
            yield
        finally:
            self.is_shut = False

    def sieve(self):
        """For each connection: turns what the caller sends into what is passed on."""
        return bytes


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.target) as far:
            ends, sieve = {self.request: far, far: self.request}, self.server.sieve()
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select(list(ends), [], [])[0][0]
                if not (data := source.recv(2**18)) or self.server.is_shut:
                    return
                ends[source].sendall(data if source is far else sieve(data))


@contextmanager
def valve_to(url, kind=Valve):
    with kind(url) as valve, served(valve, valve.poll_seconds):
        yield valve
