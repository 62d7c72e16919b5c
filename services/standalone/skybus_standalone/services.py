"""A process that runs one or more of the services."""

import signal
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping

from skybus_shared.home import Home
from skybus_standalone.packages import PACKAGES
from skybus_standalone.postgres import Postgres
from skybus_standalone.program import tag_for

# Each one's role in Postgres is named after its package. The gateway comes first.
ROLES = {str(service): PACKAGES[service] for service in reversed(PACKAGES)}


def database_variable(service: str) -> str:
    return f"SKYBUS_{service.upper().replace('-', '_')}_DATABASE_URL"


def database_urls(postgres: Postgres, services: Iterable[str] = ROLES) -> dict[str, str]:
    urls = {database_variable(service): postgres.url(ROLES[service]) for service in services}
    return {"SKYBUS_ADMIN_DATABASE_URL": postgres.url(), **urls}


class Services:
    """The listening socket stays open between starts, so requests wait out a restart."""

    stop_signal = signal.SIGTERM

    def __init__(
        self,
        name: str,
        services: Iterable[str],
        home: Home,
        listener: socket.socket,
        environ: Mapping[str, str],
    ) -> None:
        self.name = name
        self.listener = listener
        self._command = [
            *(sys.executable, "-P", "-X", tag_for(home.root)),
            *("-m", "skybus_standalone", "run", *services),
        ]
        self._environ = {
            "SKYBUS_SHARED": "false",
            **environ,
            "SKYBUS_HOME": str(home.root),
            "SKYBUS_INSTANCE": name,
            "SKYBUS_LISTEN": f"fd://{listener.fileno()}",
        }

    def spawn(self, output: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self._command,
            env=self._environ,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[self.listener.fileno()],
            start_new_session=True,
        )

    def close(self) -> None:
        self.listener.close()
