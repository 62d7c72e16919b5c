"""A replica, as a worker sees it: its open connections, and whether it is taking new ones."""

from __future__ import annotations

import asyncio
import socket
from collections import deque
from time import monotonic

from skybus_serve.proxy import sockets
from skybus_serve.proxy.orders import TUNNEL_IS_OPEN, BackendOrder, TunnelsOrder
from skybus_serve.proxy.replica_side import ReplicaSide

CONNECT_SECONDS = 5
# A request that meets a server's closing of an idle connection cannot safely be sent again.
# So we close first: the common servers wait for 2 seconds or more.
IDLE_SECONDS = 1
_LONGEST_REST = 2


class Backend:
    def __init__(self, service_uid: str, number: int) -> None:
        self.id = number
        self.weight = 1.0
        self.in_flight = 0
        self.takes_requests = False
        self.rests_until = 0.0
        self.failures = 0  # To connect, in a row. Those that were tried together count as one.
        self.scout: object | None = None  # After a failure, one request finds out if it is back.
        self.idle: deque[ReplicaSide] = deque()  # The last to be used is at the end.
        self._service_uid = service_uid
        self._address = "", 0
        self._tunnel_line: bytes | None = None

    def follow(self, order: BackendOrder, tunnels: TunnelsOrder) -> None:
        address = (
            (order["host"], order["port"]) if order["host"] else ("127.0.0.1", tunnels["port"])
        )
        line = f"{tunnels['password']} {self._service_uid} {self.id}\n".encode()
        self._tunnel_line = None if order["host"] else line
        self.weight, self.takes_requests = order["weight"], order["takes_requests"]
        if address != self._address or not self.takes_requests:
            self._address, self.failures, self.rests_until = address, 0, 0
            self.close_idle(float("inf"))

    def take_idle(self, now: float, *, can_repeat: bool) -> ReplicaSide | None:
        while self.idle:
            connection = self.idle.pop()
            transport, is_fresh = connection.transport, now - connection.idle_since < IDLE_SECONDS
            is_open = not transport.is_closing() if can_repeat else sockets.is_quiet(transport)
            if is_fresh and is_open:
                return connection
            transport.close()
        return None

    def close_idle(self, now: float) -> None:
        while self.idle and now - self.idle[0].idle_since >= IDLE_SECONDS:
            self.idle.popleft().transport.close()

    async def connect(self) -> ReplicaSide:
        """Raises OSError, and then rests, if nothing could be sent."""
        loop, failures = asyncio.get_running_loop(), self.failures
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if self._tunnel_line:
                    tunnel = await self._open_tunnel(self._tunnel_line)
                    _, connection = await loop.create_connection(ReplicaSide, sock=tunnel)
                else:
                    _, connection = await loop.create_connection(ReplicaSide, *self._address)
            if connection.transport.is_closing():
                raise OSError("it closed the connection at once")
        except OSError:
            self.failures += self.failures in (0, failures)
            self.rests_until = monotonic() + min(0.05 * 2 ** min(self.failures, 8), _LONGEST_REST)
            raise
        self.failures, self.rests_until = 0, 0
        return connection

    async def _open_tunnel(self, line: bytes) -> socket.socket:
        loop, tunnel = asyncio.get_running_loop(), socket.socket()
        try:
            tunnel.setblocking(False)
            await loop.sock_connect(tunnel, self._address)
            await loop.sock_sendall(tunnel, line)
            if (answer := await loop.sock_recv(tunnel, 1)) != TUNNEL_IS_OPEN:
                cause = answer + await loop.sock_recv(tunnel, 500)
                raise OSError(cause.decode(errors="replace") or "its tunnel did not open")
        except BaseException:
            tunnel.close()
            raise
        return tunnel
