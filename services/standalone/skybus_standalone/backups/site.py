"""Reaches an installation's Postgres, NATS and objects, whether or not its server runs."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from socket import create_connection

from skybus_shared import server_record
from skybus_shared.home import Home
from skybus_shared.runtime.nats_access import NatsAccess
from skybus_shared.runtime.settings import SettingError, Settings
from skybus_standalone import server
from skybus_standalone.backups.archive import BackupError
from skybus_standalone.nats import Nats
from skybus_standalone.program import STOP_SECONDS, CannotStart, Program
from skybus_standalone.supervisor import START_SECONDS

_DATABASE = "SKYBUS_ADMIN_DATABASE_URL", "SKYBUS_DATABASE_URL"
_NATS = "SKYBUS_ADMIN_NATS_URL", "SKYBUS_NATS_URL"


@dataclass(frozen=True)
class Site:
    settings: Settings
    is_standalone: bool  # Its configuration and keys are in its home.

    @property
    def database_url(self) -> str:
        return self.settings.admin_database_url or self._one_of(_DATABASE)

    @property
    def nats(self) -> NatsAccess:
        self._one_of(_NATS)
        return self.settings.nats("admin")

    @property
    def knows_objects(self) -> bool:
        """In a container of its own, the default folder is not the services'."""
        is_named = bool(self.settings.environ.get("SKYBUS_OBJECT_STORE"))
        return self.is_standalone or is_named or self.settings.home.objects.is_dir()

    def _one_of(self, names: tuple[str, ...]) -> str:
        for name in names:
            if value := self.settings.environ.get(name):
                return value
        raise SettingError(f"Set {names[0]}, as for `skybus run init`.")


@contextmanager
def reach(home: Home, *, to_restore: bool) -> Iterator[Site]:
    """A stopped standalone server's own Postgres and NATS run, with no services, meanwhile."""
    if server_record.live(home):
        if to_restore:
            raise BackupError("The server is running. Run `skybus api stop` first.")
        yield _site(home, json.loads(server.settings_file(home).read_text()), is_standalone=True)
        return
    has_database, has_nats = _is_named("DATABASE_URL"), _is_named("NATS_URL")
    if has_database and has_nats:
        yield _site(home, dict(os.environ), is_standalone=server.has_run(home))
        return
    if os.environ.get("SKYBUS_ENDPOINT"):
        raise BackupError(
            "This works on the server's own storage, and not through SKYBUS_ENDPOINT. "
            "Run it on the server, or unset that to use the standalone server here."
        )
    if not (to_restore or server.has_run(home)):
        raise BackupError(
            f"No server has run in {home.root}. For another, set {_DATABASE[0]} and {_NATS[0]}."
        )
    with server.holding(home), ExitStack() as stack:
        environ, backends = server.backends_for(home, stack)
        for backend in backends:
            stack.enter_context(_running(home, backend))
        yield _site(home, environ, is_standalone=True)


def _site(home: Home, environ: dict[str, str], *, is_standalone: bool) -> Site:
    return Site(Settings(home, "admin", environ), is_standalone)


def _is_named(kind: str) -> bool:
    return any(os.environ.get(f"SKYBUS_{who}{kind}") for who in ("", "ADMIN_", "GATEWAY_"))


@contextmanager
def _running(home: Home, program: Program) -> Iterator[None]:
    with tempfile.TemporaryFile() as output:
        process = program.spawn(output.fileno())
        try:
            is_ready, deadline = _readiness(home, program), time.monotonic() + START_SECONDS
            while not is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    said = os.pread(output.fileno(), 2**16, 0).decode(errors="replace")
                    raise CannotStart(f"{program.name} did not start:\n{said[-1000:]}")
                time.sleep(0.02)
            yield
        finally:
            process.send_signal(program.stop_signal)
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def _readiness(home: Home, program: Program) -> Callable[[], bool]:
    def is_ready() -> bool:
        with suppress(OSError):
            if not isinstance(program, Nats):
                return b"\nready" in (home.postgres / "data/postmaster.pid").read_bytes()
            with create_connection(("127.0.0.1", program.port), 10) as connection:
                return connection.recv(4) == b"INFO"
        return False

    return is_ready
