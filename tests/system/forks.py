"""Starts a service as a fork of a process that has loaded what all services load.

Loading is most of a start, and the tests make hundreds. No service's own package is loaded ahead,
so each still has only its own code, messages and metrics.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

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


class Fork:
    """`skybus run`, with the methods of Popen that the tests use."""

    def __init__(self, services, environ, listener, log):
        self._process = _context.Process(target=_run, args=(services, environ, listener, log))
        self._process.start()
        self.pid = self._process.pid
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"process {self.pid} has not ended"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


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
