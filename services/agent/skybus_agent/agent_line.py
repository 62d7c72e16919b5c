"""A runner's line to whichever agent is there, if any.

The agent connects to the runner's socket and sends it orders, one JSON line each. The runner sends
a byte whenever the journal has news, and hangs up once the outcome is in it.
"""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from typing import Any

from skybus_agent import api_access


class AgentLine:
    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.agent: socket.socket | None = None
        self._unfinished = b""

    def accept(self, api_port: socket.socket | None) -> None:
        """A new agent replaces the last."""
        self._hang_up()
        self.agent = self.listener.accept()[0]
        self.agent.setblocking(False)
        if api_port:
            api_access.hand_over(api_port, self.agent)
        self.notify()

    def read_orders(self) -> list[dict[str, Any]]:
        assert self.agent
        data = b""
        with suppress(ConnectionError):
            data = self.agent.recv(2**16)
        if not data:
            self._hang_up()
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def notify(self) -> None:
        if self.agent:
            with suppress(OSError):  # It has news waiting already, or is gone.
                self.agent.send(b".")

    def close(self) -> None:
        self.listener.close()
        self._hang_up()

    def _hang_up(self) -> None:
        if self.agent:
            self.agent.close()
        self.agent, self._unfinished = None, b""
