"""`attach FOLDER COMMAND...`: has a node's warden run a command on our input and output."""

import os
import socket
import sys
from array import array

WARDEN_SOCKET = "warden.sock"


def main() -> None:
    with socket.socket(socket.AF_UNIX) as warden:
        try:
            os.chdir(sys.argv[2])  # Which keeps the socket's path short.
            warden.connect(WARDEN_SOCKET)
        except OSError as error:
            sys.exit(f"the node is not running: {error.strerror}")
        streams = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [0, 1]))
        warden.sendmsg([b"+"], [streams])
        warden.sendall(b"\0".join(map(os.fsencode, sys.argv[3:])))
        warden.shutdown(socket.SHUT_WR)
        warden.recv(1)  # It hangs up when the command has ended.
