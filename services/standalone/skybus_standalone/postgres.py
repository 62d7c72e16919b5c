"""An embedded Postgres, which listens only on a socket in a private folder."""

import hmac
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from skybus_shared.home import read_or_create_secret
from skybus_standalone import builds
from skybus_standalone.accounts import Account
from skybus_standalone.program import CannotStart, end_tagged, tag_for

ADMIN = "skybus"
SOCKET = ".s.PGSQL.5432"
# A socket's path has about 100 bytes, and a comma or a quote means something in a list of hosts.
SOCKET_FOLDER = re.compile(r"[\w/. -]{1,80}", re.ASCII)

# Small and quiet when idle. Everything that concerns durability stays at its default.
SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_permissions": "0700",
    "max_connections": "100",
    "shared_buffers": "16MB",
    "maintenance_work_mem": "16MB",
    "min_wal_size": "32MB",
    "max_wal_size": "256MB",
    "max_parallel_workers_per_gather": "0",
    "max_logical_replication_workers": "0",
    "jit": "off",
    "dynamic_shared_memory_type": "mmap",  # A kill leaves nothing behind in /dev/shm.
    "log_line_prefix": "",
    "log_checkpoints": "off",
    "log_min_error_statement": "panic",  # Statements and details may hold secrets.
    "log_error_verbosity": "terse",
}


class Postgres:
    name = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._data = folder / "data"
        self._environ = {**environ, "LC_ALL": "C", "TZ": "UTC"}
        self._password = read_or_create_secret(folder / "password")
        self._account = Account.for_folder(folder)
        remove_scratch(folder)
        self._bin, self._major = builds.find_postgres(self._environ, self._written_by, self._reach)
        self._sockets = folder / "socket"
        if self._account.other_id or not SOCKET_FOLDER.fullmatch(str(self._sockets)):
            self._sockets = self._scratch / "socket"

    def url(self, role: str = ADMIN) -> str:
        """Each role's password follows from the administrator's, so only that one is stored."""
        password = self._password
        if role != ADMIN:
            password = hmac.digest(password.encode(), role.encode(), "sha256").hex()
        return (
            f"postgresql://{role}:{password}@/postgres?host={quote(str(self._sockets))}&port=5432"
        )

    def spawn(self, output: int) -> subprocess.Popen[bytes]:
        # Backends outlive a killed server, and keep the next one from starting.
        end_tagged(self._folder, signal.SIGKILL)
        if not self._data.exists():
            self._initialize()
        self._sockets.mkdir(mode=0o700, exist_ok=True)
        self._account.take(self._sockets)
        self._account.take(self._data)
        # Postgres believes these files if any process has the id in them. Its shared memory
        # still keeps two servers off the same data.
        (self._data / "postmaster.pid").unlink(missing_ok=True)
        (self._sockets / f"{SOCKET}.lock").unlink(missing_ok=True)
        settings = {
            "cluster_name": tag_for(self._folder),
            "unix_socket_directories": f'"{self._sockets}"',
            **SETTINGS,
            **({"io_method": "sync"} if self._major >= 18 else {}),
        }
        options = [word for item in settings.items() for word in ("-c", "=".join(item))]
        with _opened(self._data) as data:
            command = [self._bin / "postgres", "-D", self._account.path_to(self._data, data)]
            return self._account.spawn(
                [*map(str, command), *options], self._environ, output, [data]
            )

    def close(self) -> None:
        if "_scratch" in vars(self):
            shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def _written_by(self) -> int | None:
        if not self._data.exists():
            return None
        try:
            return int((self._data / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise CannotStart(
                f"{self._data} has no valid PG_VERSION. Restore it, or move it away to start empty."
            ) from None

    def _initialize(self) -> None:
        """The data folder gets its name only once it is whole."""
        for unfinished in self._folder.glob("initdb-*"):
            shutil.rmtree(unfinished, ignore_errors=True)
        fresh = Path(tempfile.mkdtemp(prefix="initdb-", dir=self._folder))
        account = self._account.named()
        account.take(fresh)
        with _opened(fresh) as data, tempfile.TemporaryFile(dir=self._folder) as password:
            os.pwrite(password.fileno(), self._password.encode(), 0)
            if account.other_id:
                os.fchown(password.fileno(), account.other_id, -1)
            command = [
                *(str(self._bin / "initdb"), "-D", account.path_to(fresh, data), "-U", ADMIN),
                *("--encoding=UTF8", "--locale=C", "--auth=scram-sha-256"),
                f"--pwfile=/dev/fd/{password.fileno()}",
            ]
            initdb = account.spawn(
                command, self._environ, subprocess.PIPE, [data, password.fileno()]
            )
            said = initdb.communicate()[0].decode(errors="replace")
        if initdb.returncode:
            raise CannotStart("\n".join(["initdb failed:", *said.strip().splitlines()[-5:]]))
        fresh.rename(self._data)
        with _opened(self._folder) as folder:
            os.fsync(folder)

    def _reach(self, programs: Path) -> Path:
        if os.geteuid() != 0 or self._runs(programs):
            return programs
        wheel = builds.postgres_wheel()
        if wheel and programs.is_relative_to(wheel):
            # The programs find their libraries by a relative path.
            for part in (programs.parent, wheel.with_name(f"{wheel.name}.libs")):
                copy = self._scratch / part.relative_to(wheel.parent)
                shutil.copytree(part, copy, ignore=shutil.ignore_patterns("include", "*.a"))
            for path in self._scratch.rglob("*"):
                path.chmod(0o755)
            programs = self._scratch / programs.relative_to(wheel.parent)
        if not self._runs(programs):
            raise builds.Unsuitable("runs only for root, which Postgres refuses")
        return programs

    def _runs(self, programs: Path) -> bool:
        return self._account.can_run([programs / "postgres", "--version"], self._environ)

    @cached_property
    def _scratch(self) -> Path:
        """A short path that any user can pass through, for things that every start makes anew."""
        parent = "/tmp" if os.access("/tmp", os.W_OK) else None
        scratch = Path(tempfile.mkdtemp(prefix=f"{tag_for(self._folder)}-", dir=parent))
        (self._folder / "scratch").symlink_to(scratch)
        scratch.chmod(0o711)
        return scratch


def remove_scratch(folder: Path) -> None:
    """Remove the temporary folder of a server that was killed."""
    link = folder / "scratch"
    with suppress(FileNotFoundError):
        scratch = link.readlink()
        link.unlink()
        # A copy of a home has a link to the original's folder.
        if scratch.name.startswith(tag_for(folder)) and scratch.lstat().st_uid == os.geteuid():
            shutil.rmtree(scratch)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
