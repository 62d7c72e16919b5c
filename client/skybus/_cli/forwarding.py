"""`port-forward`."""

import os
import re
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._client import Client
from skybus._errors import SkybusError, UnavailableError
from skybus._tunnel import FRAME_BYTES, Tunnel

ADDRESS = "127.0.0.1"
ACCEPT_PAUSE_SECONDS = 1


class Ports(NamedTuple):
    local: int
    remote: int


def ports(text: str) -> Ports:
    """A click type."""
    if match := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text):
        pair = Ports(int(match[1] or match[2]), int(match[2]))
        if pair.remote and max(pair) < 2**16:
            return pair
    raise ValueError(f"{text!r} is not PORT or LOCAL:REMOTE, with ports from 1 to 65535.")


@click.command("port-forward")
@session.cluster_argument
@click.argument("pairs", metavar="[LOCAL:]REMOTE...", nargs=-1, required=True, type=ports)
@session.node_option
@session.workspace_option
def port_forward_command(
    cluster: str, pairs: tuple[Ports, ...], node: int, workspace: str | None
) -> None:
    """Reach a cluster's ports on 127.0.0.1, until Ctrl-C.

    A LOCAL of 0 picks a free port.
    """
    client = session.connect(workspace)
    listeners = [(_listen(pair), pair.remote) for pair in pairs]
    # This waits for input that never comes. It holds off autostop, and ends when the node does.
    with client.tunnel(cluster, command="read -r _", node=node) as hold:
        console.on_interrupt = "Stopped forwarding."
        for listener, remote in listeners:
            local = listener.getsockname()[1]
            console.result(f"Forwarding {ADDRESS}:{local} to port {remote} of {cluster}.")
            forwarder = _Forwarder(client, cluster, node, remote)
            threading.Thread(target=forwarder.accept_from, args=[listener], daemon=True).start()
        with suppress(UnavailableError):
            hold.recv()
    raise UnavailableError(f"Cluster {cluster} was shut down, or the connection to it was lost.")


def _listen(pair: Ports) -> socket.socket:
    try:
        return socket.create_server((ADDRESS, pair.local))
    except OSError as error:
        raise SkybusError(
            f"Cannot listen on {ADDRESS}:{pair.local}: {os.strerror(error.errno or 0)}.",
            f"Give another local port, or 0:{pair.remote} for any that is free.",
        ) from None


class _Forwarder(NamedTuple):
    client: Client
    cluster: str
    node: int
    port: int

    def accept_from(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError as error:  # Out of descriptors, most likely.
                console.warn(f"Cannot take a connection: {error.strerror}.")
                time.sleep(ACCEPT_PAUSE_SECONDS)
            else:
                threading.Thread(target=self._carry, args=[connection], daemon=True).start()

    def _carry(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                with self.client.tunnel(self.cluster, port=self.port, node=self.node) as tunnel:
                    _join(connection, tunnel)
            except SkybusError as error:
                console.warn(error.message)
                # A reset, so that an answer which was cut short does not pass for a whole one.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def _join(connection: socket.socket, tunnel: Tunnel) -> None:
    def send() -> None:
        with suppress(SkybusError):  # The receiving thread reports it.
            with suppress(OSError):
                while data := connection.recv(FRAME_BYTES):
                    tunnel.send(data)
            tunnel.send_eof()

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        for data in tunnel:
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        sender.join()
    finally:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RD)  # Wakes the sender.
