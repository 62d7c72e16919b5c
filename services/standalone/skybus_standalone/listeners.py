"""Chooses and opens the server's ports."""

import socket
from contextlib import suppress

from skybus_shared.home import Home
from skybus_standalone.program import CannotStart

LOOPBACK = "127.0.0.1"
USUAL_PORT = 46590
USUAL_BALANCER_PORT = 46591


def listen(host: str = LOOPBACK, port: int = 0) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=1024)


def listen_for_gateway(home: Home, host: str, port: int | None) -> socket.socket:
    """On the port asked for; else the usual one, this home's last one or any free one."""
    memory = home.run / "port"
    preferred = [] if port is not None else [USUAL_PORT]
    with suppress(OSError, ValueError):
        preferred += [] if port is not None else [int(memory.read_text())]
    for candidate in (*preferred, port or 0):
        try:
            listener = listen(host, candidate)
        except (OSError, OverflowError) as error:
            failure = error
            continue
        # A home that had the usual port once must still remember its own.
        if (chosen := listener.getsockname()[1]) != USUAL_PORT:
            memory.write_text(str(chosen))
        return listener
    raise CannotStart(f"Cannot listen on {host}, port {port or 'any'}: {failure}")


def listen_for_balancer() -> socket.socket:
    """For its health and its metrics."""
    with suppress(OSError):
        return listen(port=USUAL_BALANCER_PORT)
    return listen()


def address_of(listener: socket.socket) -> tuple[str, int]:
    """Where this machine's own programs connect."""
    host, port = listener.getsockname()[:2]
    return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port


def endpoint_of(listener: socket.socket) -> str:
    host, port = address_of(listener)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
