"""Servers on loopback, and a guard that fails a test whose SDK turns anywhere else."""

import socket
from contextlib import contextmanager

import pytest
from werkzeug.serving import WSGIRequestHandler, make_server

from tests.threads import served


class _Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


@contextmanager
def serving(app, tls=None):
    server = make_server("127.0.0.1", 0, app, True, request_handler=_Quiet, ssl_context=tls)
    with served(server):
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    others, look_up = [], socket.getaddrinfo

    def guarded(host, *more, **options):
        if host not in ("127.0.0.1", "localhost"):
            others.append(host)
            raise socket.gaierror(socket.EAI_NONAME, "tests reach only loopback")
        return look_up(host, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not others
