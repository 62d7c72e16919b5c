"""Brings blobs from the provisioner to a step, by way of the agent and whichever link is up."""

from __future__ import annotations

import asyncio
import json
import socket
import time
from contextlib import suppress
from typing import Callable

from skybus_agent.node import StepFailed
from skybus_shared.link import frames
from skybus_shared.link.frames import Kind
from skybus_shared.link.mux import ChannelClosed, Link
from skybus_shared.link.protocol import BlobRequest
from skybus_shared.link.relay import AGENT_SOCKET

MAX_REFUSALS = 3
RETRY_SECONDS = 0.2


class Interrupted(Exception):
    """The link or the agent went away. That is waited out."""


class Refused(Exception):
    """The provisioner sent an error, or the wrong bytes."""


async def forward(link: Link, request: BlobRequest, step: asyncio.StreamWriter) -> None:
    """The agent's side. A CLOSE frame tells the step that it was not the link that failed."""
    with await link.open({"kind": "blobs"}) as channel:
        reason = ""
        try:
            await channel.send_json(request)
            while data := await channel.receive(frames.MAX_PAYLOAD):
                step.write(frames.encode(Kind.DATA, payload=data))
                await step.drain()
        except ChannelClosed as closed:
            if link.failure:
                return
            reason = closed.reason or ""
        step.write(frames.encode(Kind.CLOSE, payload=reason.encode()))


class Download:
    """The step's side: the bytes of some blobs, joined."""

    def __init__(self, digests: list[str]) -> None:
        self._agent = socket.socket(socket.AF_UNIX)
        self._decoder = frames.Decoder()
        self._frames: list[frames.Frame] = []
        try:
            self._agent.connect(AGENT_SOCKET)
            self._agent.sendall(b"blobs %s\n" % json.dumps(BlobRequest(digests=digests)).encode())
        except OSError:
            self.close()
            raise Interrupted from None

    def close(self) -> None:
        self._agent.close()

    def read(self, limit: int) -> bytes:
        """Returns b"" at the end."""
        while not self._frames:
            data = b""
            with suppress(ConnectionError):
                data = self._agent.recv(2**18)
            if not data:
                raise Interrupted
            self._frames = self._decoder.feed(data)
        frame = self._frames[0]
        if frame.kind is Kind.CLOSE:
            if frame.payload:
                raise Refused(frame.payload.decode())
            return b""
        if len(frame.payload) > limit:
            self._frames[0] = frame._replace(payload=frame.payload[limit:])
        else:
            del self._frames[0]
        return frame.payload[:limit]


def persist(fetch: Callable[[], None], remaining: Callable[[], int]) -> None:
    """Repeats `fetch` until nothing remains, or it is refused several times without progress."""
    refusals = 0
    while before := remaining():
        try:
            fetch()
        except Interrupted:
            time.sleep(RETRY_SECONDS)
        except Refused as error:  # A provisioner that is shutting down looks like this too.
            refusals = refusals + 1 if remaining() == before else 1
            if refusals == MAX_REFUSALS:
                raise StepFailed(f"the upload could not be fetched: {error}") from None
            time.sleep(RETRY_SECONDS)
