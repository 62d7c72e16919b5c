"""The HTTP servers of a process that runs services, and the sockets that they listen on."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette

from skybus_shared.runtime.http_server import server_config
from skybus_shared.runtime.settings import SettingError
from skybus_shared.runtime.waiting import woken
from skybus_shared.tls import Served
from skybus_standalone.http_protocol import BoundedHead

PLAIN = "http://"  # An address that starts so has no TLS, though the process has a certificate.


class Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._finishing = asyncio.Event()

    async def main_loop(self) -> None:
        # uvicorn's own wakes ten times a second. Once is enough to keep the Date header right.
        while not await self.on_tick(0):
            await woken(self._finishing, 1)

    def finish(self) -> None:
        self.should_exit = True
        self._finishing.set()
        logging.getLogger("uvicorn.error").addFilter(_is_not_a_cut_stream)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        # uvicorn would raise the signal again as it returns, before the services have stopped.
        yield


def _is_not_a_cut_stream(record: logging.LogRecord) -> bool:
    """A stop cuts off those who follow logs, which uvicorn takes for an error."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, asyncio.CancelledError) and "graceful" not in str(record.msg)


def server_for(app: Starlette, served: Served | None, stop_seconds: int) -> Server:
    config = server_config(app, BoundedHead, idle_seconds=75)
    config.ssl = served.context if served else None
    config.timeout_graceful_shutdown = stop_seconds  # Followers of logs resume where they were.
    return Server(config)


def listen(variable: str, address: str) -> socket.socket:
    host, _, port = address.removeprefix(PLAIN).rpartition(":")
    try:
        if address.startswith("fd://"):
            return socket.socket(fileno=int(address.removeprefix("fd://")))
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except (OSError, ValueError, OverflowError) as error:
        raise SettingError(f"{variable} is {address}, which cannot be used: {error}") from None
