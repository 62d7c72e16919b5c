"""A replica's port, on a host that others use too."""

import os
import socket
from contextlib import closing

from skybus_agent.serving import Berth
from skybus_shared.link import processes


def berth(declared, *, shared_host=True):
    return closing(Berth(declared, "job", shared_host=shared_host))


def free_port():
    with berth(0) as found:
        return found.port


def test_the_declared_port_goes_to_the_first_also_before_that_listens():
    port = free_port()
    with berth(port) as first, berth(port) as second, berth(port, shared_host=False) as alone:
        assert (first.port, alone.port, second.is_displaced) == (port, port, True)
    with berth(port) as later:
        assert later.port == port


def test_a_task_that_gets_its_declared_port_after_all_is_followed_and_a_stranger_is_not():
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), berth(port) as displaced:
        assert displaced.is_displaced
        assert not displaced.follow(lambda: [processes.find(os.getppid())])
        assert displaced.follow(lambda: [processes.find(os.getpid())])
        assert displaced.port == port
