"""Finds a replica its port, and shows the load balancer that an address leads to this node."""

from __future__ import annotations

import errno
import os
import random
import socket
import sys
from contextlib import suppress
from typing import Callable

from skybus_shared.link.processes import Process

_SPARE_PORTS = range(20_000, 30_000)  # Below those that outgoing connections are given.
_TRIES = 200


class Berth:
    """Held for as long as the attempt lasts."""

    def __init__(self, declared: int, job: str, *, shared_host: bool) -> None:
        self._declared, self._job = declared, job
        self._booking: socket.socket | None = None
        self.port = declared if declared and not shared_host else self._book()
        self._is_settled = not declared or self.port == declared
        # A private address may lead the balancer to some other machine, which could not say this.
        self.nameplate = _listen()
        self.proof_port: int = self.nameplate.getsockname()[1]

    @property
    def is_displaced(self) -> bool:
        return self._declared not in (0, self.port)

    def show_nameplate(self) -> None:
        with suppress(OSError), self.nameplate.accept()[0] as caller:
            caller.send(self._job.encode())

    def follow(self, members: Callable[[], list[Process]]) -> bool:
        """Whether the task has taken its declared port after all, which has since come free."""
        if self._is_settled:
            return False
        listeners = _listeners()
        self._is_settled = self.port in listeners.values()
        wanted = {name for name, port in listeners.items() if port == self._declared}
        if self._is_settled or not wanted or not any(wanted & _files(each) for each in members()):
            return False
        self.port, self._is_settled = self._declared, True
        return True

    def close(self) -> None:
        self.nameplate.close()
        if self._booking:
            self._booking.close()

    def _book(self) -> int:
        """A server may take minutes to listen, and meanwhile its port must not look free."""
        for port in filter(None, [self._declared, *random.sample(_SPARE_PORTS, _TRIES)]):
            is_linux = sys.platform == "linux"
            booking = socket.socket(
                socket.AF_UNIX if is_linux else socket.AF_INET, socket.SOCK_DGRAM
            )
            with suppress(OSError):
                booking.bind(f"\0skybus-port-{port}" if is_linux else ("127.0.0.1", port))
                if _is_free(port):
                    self._booking = booking
                    return port
            booking.close()
        raise OSError(f"{_TRIES} ports were tried, and none was free")


def _is_free(port: int) -> bool:
    for family, host in (socket.AF_INET, ""), (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, ""):
        try:
            with socket.socket(family) as trial:
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True


def _listen() -> socket.socket:
    if socket.has_dualstack_ipv6():
        listener = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    else:
        listener = socket.create_server(("", 0))
    listener.setblocking(False)
    return listener


def _listeners() -> dict[str, int]:
    """The port of each listening socket, by the name that /proc gives its descriptors."""
    found = {}
    for table in "tcp", "tcp6":
        with suppress(OSError), open(f"/proc/net/{table}") as lines:
            for fields in map(str.split, lines):
                if fields[3] == "0A":
                    found[f"socket:[{fields[9]}]"] = int(fields[1].rpartition(":")[2], 16)
    return found


def _files(process: Process) -> set[str]:
    found = set()
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{process.pid}/fd"):
            with suppress(OSError):
                found.add(os.readlink(f"/proc/{process.pid}/fd/{descriptor}"))
    return found
