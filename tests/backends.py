"""A real Postgres and NATS for tests, started as the product starts them but not supervised."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from skybus_shared.environment import HOST_VARIABLES, select
from skybus_standalone.nats import Nats
from skybus_standalone.postgres import Postgres
from skybus_standalone.program import end_tagged
from skybus_standalone.services import database_urls


class Backend:
    def __init__(self, program, folder, answers):
        self._program = program
        self._folder = folder
        self._answers = answers
        self._process = None
        self.log = folder.with_suffix(".log")

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Start it at the same address as before, and return once it takes connections."""
        with self.log.open("ab") as log:
            self._process = self._program.spawn(log.fileno())
        deadline = time.monotonic() + 60
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self._program.name} did not start:\n{self.log.read_text()}")
            time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        if self._process:
            self._process.send_signal(self._program.stop_signal)
            try:
                self._process.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()
        end_tagged(self._folder, signal.SIGKILL)
        self._program.close()


class Backends:
    def __init__(self, folder):
        self._folder = Path(folder).absolute()

    def __enter__(self):
        environ = select(os.environ, (*HOST_VARIABLES, "SKYBUS_*_BIN"))
        with ExitStack() as stack:
            self._postgres = Postgres(self._folder / "postgres", environ)
            self.postgres = Backend(self._postgres, self._folder / "postgres", self._postgres_ready)
            stack.callback(self.postgres.close)
            self._nats = Nats(self._folder / "nats", environ)
            self.nats = Backend(self._nats, self._folder / "nats", self._nats_ready)
            stack.callback(self.nats.close)
            self.postgres.start()
            self.nats.start()
            self._stack = stack.pop_all()
        self.nats_url = self._nats.url("admin")
        self.subscriber_url = self._nats.url("subscriber")
        self.admin_database_url = self._postgres.url()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def environment(self):
        """Each service's own NATS user and database role, and the administrators'."""
        urls = self._nats.urls()
        del urls["SKYBUS_SUBSCRIBER_NATS_URL"]
        return {**urls, **database_urls(self._postgres)}

    def denials(self):
        """What NATS has refused a service. runtime/nats_rights.py has what it allows."""
        lines = self.nats.log.read_text().splitlines()
        return [line for line in lines if "Violation" in line and "subscriber" not in line]

    def _postgres_ready(self):
        try:
            return b"\nready" in (self._folder / "postgres/data/postmaster.pid").read_bytes()
        except FileNotFoundError:
            return False

    def _nats_ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self._nats.port), 10) as connection:
                return connection.recv(4) == b"INFO"
        except OSError:
            return False
