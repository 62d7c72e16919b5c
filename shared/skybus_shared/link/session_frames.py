"""What a `shell` or `sftp` channel carries between the gateway and a node, free of I/O."""

from __future__ import annotations

import struct
from enum import IntEnum

from skybus_shared.link.frames import LinkError

MAX_PAYLOAD = 120 * 1024
# Input that may be on its way. The node has room for it all, so a command that reads nothing
# holds up neither a resize nor the news that the user has left.
INPUT_WINDOW = 2 * 2**20
NUMBER = struct.Struct(">i")
SIZE = struct.Struct(">HH")  # Rows, columns.
_HEADER = struct.Struct(">BI")


class Kind(IntEnum):
    # To the node.
    STDIN = 1  # Empty at the end of the input.
    RESIZE = 2  # A SIZE.
    STDOUT_UNREAD = 3  # Nobody reads the output any more.
    # From the node.
    STDOUT = 4
    STDERR = 5
    TAKEN = 6  # A NUMBER of bytes of input that have left the window.
    EXIT = 7  # A NUMBER: the status, or a signal's number made negative. Always the last.


def encode(kind: Kind, payload: bytes = b"") -> bytes:
    return _HEADER.pack(kind, len(payload)) + payload


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[tuple[Kind, bytes]]:
        """Returns the frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        frames = []
        while len(buffer) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(buffer)
            exact = _EXACT_SIZES.get(kind, size)
            if not Kind.STDIN <= kind <= Kind.EXIT or size > MAX_PAYLOAD or size != exact:
                raise LinkError("a session's frame is malformed")
            end = _HEADER.size + size
            if len(buffer) < end:
                break
            frames.append((Kind(kind), bytes(buffer[_HEADER.size : end])))
            del buffer[:end]
        return frames


_EXACT_SIZES = {Kind.RESIZE: SIZE.size, Kind.TAKEN: NUMBER.size, Kind.EXIT: NUMBER.size}
