"""Hands a socket to another process. `socket.send_fds` would need Python 3.9."""

from __future__ import annotations

import array
import os
import socket


def send(peer: socket.socket, data: bytes, handed: socket.socket) -> int:
    """Returns how much of the data went with it."""
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [handed.fileno()])
    return peer.sendmsg([data], [rights])


def receive(peer: socket.socket) -> tuple[bytes, socket.socket | None]:
    descriptors = array.array("i")
    data, extras, _, _ = peer.recvmsg(2**16, socket.CMSG_SPACE(descriptors.itemsize))
    for _, _, content in extras:
        descriptors.frombytes(content[: descriptors.itemsize])
    if not descriptors:
        return data, None
    os.set_inheritable(descriptors[0], False)
    return data, socket.socket(fileno=descriptors[0])
