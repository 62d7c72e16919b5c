"""Carries a job's connections to the gateway up the link.

The runner holds the port, and hands each new agent its socket. So the job's endpoint outlives the
agent, and no other program can take it and be sent the job's token.
"""

from __future__ import annotations

import asyncio
import json
import socket
from contextlib import suppress
from typing import Awaitable, Callable

from skybus_agent import handing, tunnel
from skybus_shared.link.mux import Channel, Link, LinkError

MAX_CONNECTIONS = 32  # Of one attempt. More wait their turn.
_PATIENCE_SECONDS = 10
_FAREWELL_SECONDS = 2


def listen() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0), backlog=128)
    listener.setblocking(False)
    return listener


def hand_over(listener: socket.socket, agent: socket.socket) -> None:
    with suppress(OSError):  # That agent is gone again.
        handing.send(agent, b".", listener)


async def hear(runner: socket.socket) -> tuple[bool, socket.socket | None]:
    """Waits for a runner's news. Returns whether it is still there, and any socket that it sent."""
    while True:
        await tunnel.ready(readers=[runner.fileno()])
        with suppress(BlockingIOError):
            data, listener = handing.receive(runner)
            return bool(data), listener


class Doors:
    """Serves the port of each running attempt that has one."""

    def __init__(self, linked: Callable[[], Awaitable[Link]]) -> None:
        self._linked = linked
        self._open: dict[socket.socket, asyncio.Future[None]] = {}

    def arrange(self, attempts: dict[socket.socket, str]) -> None:
        for listener in self._open.keys() - attempts.keys():
            self._open.pop(listener).cancel()
        for listener in attempts.keys() - self._open.keys():
            serving = _serve(listener, attempts[listener], self._linked)
            self._open[listener] = asyncio.ensure_future(serving)


async def _serve(
    listener: socket.socket, attempt: str, linked: Callable[[], Awaitable[Link]]
) -> None:
    """Until it is cancelled."""
    listener.setblocking(False)
    calls: set[asyncio.Future[None]] = set()
    try:
        while True:
            while len(calls) >= MAX_CONNECTIONS:
                await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
            await tunnel.ready(readers=[listener.fileno()])
            try:
                connection = listener.accept()[0]
            except OSError:  # The caller has left, or we are out of descriptors.
                await asyncio.sleep(0.05)
                continue
            call = asyncio.ensure_future(_carry(connection, attempt, linked))
            calls.add(call)
            call.add_done_callback(calls.discard)
    finally:
        listener.close()
        for each in calls:
            each.cancel()


async def _carry(
    connection: socket.socket, attempt: str, linked: Callable[[], Awaitable[Link]]
) -> None:
    async def dial() -> Channel:
        return await (await linked()).open({"kind": "api", "attempt": attempt})

    with connection, suppress(OSError):
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with await asyncio.wait_for(dial(), _PATIENCE_SECONDS) as channel:
                if await asyncio.wait_for(channel.receive_json(), _PATIENCE_SECONDS):
                    await tunnel.splice(channel, connection, "the job")
                    return
            cause = "the provisioner hung up"
        except asyncio.TimeoutError:
            cause = "its node has no link"
        except LinkError as error:
            cause = str(error).rstrip(".")
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(_turn_away(connection, cause), _FAREWELL_SECONDS)


async def _turn_away(connection: socket.socket, cause: str) -> None:
    """As the gateway would when it is not ready, so that clients try again."""
    problem = {
        "type": "urn:skybus:problem:unavailable",
        "title": "Service Unavailable",
        "status": 503,
        "code": "unavailable",
        "detail": f"This job cannot reach the gateway: {cause}.",
    }
    body = json.dumps(problem)
    answer = (
        "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nConnection: close\r\n"
        f"Content-Type: application/problem+json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, answer.encode())
    connection.shutdown(socket.SHUT_WR)
    while await tunnel.read(connection.fileno()):  # Closing on unread bytes would lose the answer.
        pass
