"""A tunnel's request is written before its other thread reads."""

import socket
import threading

import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus
from websockets.uri import parse_uri

from skybus._tunnel import _Connection


class Watched(socket.socket):
    def __init__(self, plain):
        super().__init__(fileno=plain.detach())
        self.was_read = threading.Event()

    def recv(self, size):
        self.was_read.set()
        return super().recv(size)


def test_what_a_server_sends_unasked_is_not_read_before_the_request_is_out():
    plain, server = socket.socketpair()
    with server, Watched(plain) as ours:
        server.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        connection = _Connection(ours, ClientProtocol(parse_uri("ws://gateway")))
        assert not ours.was_read.wait(0.2)
        with pytest.raises(InvalidStatus):
            connection.handshake(timeout=30)
        assert server.recv(4) == b"GET "
        connection.close_socket()
        connection.recv_events_thread.join()
