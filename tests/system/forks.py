"""Starts a service as a fork of a process that has loaded it already.

Loading is most of a start, and the tests make hundreds. One process loads what all services share.
A fork of it, a nursery, loads one choice of services, so each has only its own code and metrics.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

from skybus_shared.link import bundle
from skybus_standalone.__main__ import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [
        __name__,
        "skybus_standalone.run",
        "skybus_shared.runtime.service",
        "sqlalchemy.dialects.postgresql",
        "alembic",
        "cryptography.x509",
        "fastapi",
        "requests",
    ]
)
_ordering = threading.Lock()


class Fork:
    """`skybus run`, with the methods of Popen that the tests use."""

    def __init__(self, services, environ, listener, log):
        self._news, theirs = _context.Pipe(duplex=False)  # Its id, and later its exit code.
        self._reading = threading.RLock()
        self._pid = self._code = None
        with _ordering, theirs:
            _nursery(frozenset(services)).send((theirs, services, environ, listener, log))

    @property
    def pid(self):
        with self._reading:
            self._pid = self._pid or self._news.recv()
            return self._pid

    def poll(self):
        with self._reading:
            if self._code is None and self.pid and self._news.poll():
                self._code = self._news.recv()
            return self._code

    def wait(self, timeout=None):
        if self.poll() is None:
            self._news.poll(timeout)
        assert self.poll() is not None, f"process {self.pid} has not ended"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(words, environ, stdin=b""):
    """What `skybus run init` or `skybus admin` hands over to. Returns its code and two outputs."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        streams[0].write_bytes(stdin)
        process = _context.Process(target=_run_to_end, args=(words, environ, streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return process.exitcode, streams[1].read_bytes(), streams[2].read_text()


@cache
def _nursery(services):
    """Returns where to send it orders."""
    orders, ours = _context.Pipe(duplex=False)
    with orders:
        _context.Process(target=_take_orders, args=(services, orders), daemon=True).start()
    return ours


def _take_orders(services, orders):
    _load(services)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        try:
            news, services, environ, listener, log = orders.recv()
        except (EOFError, KeyboardInterrupt):
            return
        if os.fork() == 0:
            orders.close()
            _fork_and_report(news, listener)
            _run(services, environ, listener, log)
        news.close()
        listener.close()


def _load(services):
    from skybus_standalone.run import RUNNABLE

    gc.disable()
    for name in services:
        import_module(f"{RUNNABLE[name]}.app")
    if "provisioner" in services:
        bundle.build()
        for provider in entry_points(group="skybus.providers"):
            provider.load()


def _fork_and_report(news, listener):
    """Returns in the child alone. The parent is there to tell how it ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (child := os.fork()) == 0:
        news.close()
        return
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        listener.close()
        news.send(child)
        news.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def _run_to_end(words, environ, streams):
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    with open(0) as sys.stdin:
        _main(words, environ)


def _run(services, environ, listener, log):
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    _main(["run", *services], environ | {"SKYBUS_LISTEN": f"fd://{listener.detach()}"})


def _main(words, environ):
    os.environ.clear()
    os.environ.update(environ)
    if path := environ.get("PYTHONPATH"):
        sys.path.insert(0, path)
    sys.argv = ["skybus", *map(str, words)]
    sys.exit(main())
