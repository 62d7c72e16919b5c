"""Ports for servers that open their own."""

import socket
from contextlib import contextmanager


@contextmanager
def held_port():
    """Refuses connections until a server listens on it. Meanwhile the system gives it to nobody."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
