"""A real Postgres and NATS for tests, started as the product starts them but not supervised."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from skybus_shared.environment import HOST_VARIABLES, select
from skybus_shared.runtime.nats_accounts import USERS, url_variable
from skybus_standalone.postgres import Postgres
from skybus_standalone.program import end_tagged
from skybus_standalone.services import database_urls
from tests.nats_servers import PlainNats


class Backend:
    def __init__(self, program, folder, answers):
        self.program = program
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
            self._process = self.program.spawn(log.fileno())
        deadline = time.monotonic() + 60
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self.program.name} did not start:\n{self.log.read_text()}")
            time.sleep(0.01)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def close(self):
        if self._process:
            self._process.send_signal(self.program.stop_signal)
            try:
                self._process.wait(20)
            except subprocess.TimeoutExpired:
                self.kill()
        end_tagged(self._folder, signal.SIGKILL)
        self.program.close()


class Backends:
    """`servers` makes the NATS servers, from their folder and environment."""

    def __init__(self, folder, servers=lambda folder, environ: [PlainNats(folder, environ)]):
        self._folder = Path(folder).absolute()
        self._make_servers = servers

    def __enter__(self):
        environ = select(os.environ, (*HOST_VARIABLES, "SKYBUS_*_BIN"))
        with ExitStack() as stack:
            self._postgres = Postgres(self._folder / "postgres", environ)
            self.postgres = Backend(self._postgres, self._folder / "postgres", self._postgres_ready)
            stack.callback(self.postgres.close)
            self._servers = self._make_servers(self._folder / "nats", environ)
            self.nats_nodes = [
                Backend(s, s.folder, partial(_greets, s.port)) for s in self._servers
            ]
            for node in self.nats_nodes:
                stack.callback(node.close)
            for backend in self.postgres, *self.nats_nodes:
                backend.start()
            self._stack = stack.pop_all()
        self.nats = self.nats_nodes[0]
        self.nats_url, self.subscriber_url = self.url_for("admin"), self.url_for("subscriber")
        self.admin_database_url = self._postgres.url()
        return self

    def __exit__(self, *error):
        self._stack.close()

    def url_for(self, user):
        return ",".join(server.url(user) for server in self._servers)

    def environment(self):
        """Each service's own NATS user and database role, and the administrators'."""
        urls = {url_variable(user): self.url_for(user) for user in USERS if user != "subscriber"}
        return {**urls, **database_urls(self._postgres)}

    def denials(self):
        """What NATS has refused a service. runtime/nats_rights.py has what it allows."""
        lines = [line for node in self.nats_nodes for line in node.log.read_text().splitlines()]
        return [line for line in lines if "Violation" in line and "subscriber" not in line]

    def _postgres_ready(self):
        try:
            return b"\nready" in (self._folder / "postgres/data/postmaster.pid").read_bytes()
        except FileNotFoundError:
            return False


def _greets(port):
    try:
        with socket.create_connection(("127.0.0.1", port), 10) as connection:
            return connection.recv(4) == b"INFO"
    except OSError:
        return False
