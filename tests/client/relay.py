"""A loopback relay to a real server, which records what is sent and can cut a reply short."""

import select
import socket
import socketserver
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.threads import served


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, gateway):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.gateway = urlsplit(gateway)
        self.endpoint = f"http://127.0.0.1:{self.server_address[1]}"
        self.sent = b""
        self.received = 0  # Bytes of replies.
        self.connections = 0
        self.cuts = []  # For each coming connection, how many bytes of reply get through.


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        relay.connections += 1
        left = relay.cuts.pop(0) if relay.cuts else 2**62
        address = relay.gateway.hostname, relay.gateway.port
        with socket.create_connection(address) as server, suppress(OSError):
            while left >= 0:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                if source is client:
                    relay.sent += data
                    server.sendall(data)
                else:
                    client.sendall(data[:left])
                    left -= len(data)
                    relay.received += len(data)


@contextmanager
def relay_to(gateway):
    with Relay(gateway) as relay, served(relay):
        yield relay
