"""What only the socket under a transport can tell or do."""

import asyncio
import os
import select
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

_PEER_CLOSED = getattr(select, "POLLRDHUP", 0)  # Only Linux has it. Elsewhere a reset is seen.


def has_hung_up(transport: asyncio.Transport) -> bool:
    """Whether the other end has closed, even if what it sent before that is still unread."""
    return _shows(transport, _PEER_CLOSED)


def is_quiet(transport: asyncio.Transport) -> bool:
    """Whether nothing has come, not even what the event loop has yet to hear of."""
    return not _shows(transport, select.POLLIN)


def unread(transport: asyncio.Transport) -> Iterator[bytes]:
    """For `connection_lost`: a failed write ends the reading too, with the socket still open."""
    with suppress(OSError):
        while data := os.read(transport.get_extra_info("socket").fileno(), 2**18):
            yield data


def reset(transport: asyncio.Transport) -> None:
    if not transport.is_closing():
        at_once = struct.pack("ii", 1, 0)
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, at_once
            )
    transport.abort()


def _shows(transport: asyncio.Transport, events: int) -> bool:
    if transport.is_closing():
        return True
    poll = select.poll()
    poll.register(transport.get_extra_info("socket").fileno(), events)
    return bool(poll.poll(0))
