"""An embedded NATS server with JetStream, on a loopback port and behind random passwords."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from skybus_shared.home import open_private, read_or_create_secret
from skybus_shared.runtime import nats_accounts
from skybus_shared.runtime.nats_rights import SUBSCRIBER
from skybus_standalone import builds
from skybus_standalone.program import tag_for

# By default JetStream acknowledges first and syncs minutes later, when the outbox row is gone.
# Its default size limit follows the free space, and would refuse our streams on a fuller disk.
CONFIG = """\
listen: "127.0.0.1:{port}"
logtime: false
authorization {{ timeout: 30 }}
jetstream {{ store_dir: ".", sync_interval: always, max_file_store: 1TB }}
"""
# After one failed write a stream refuses all others. Older versions switch JetStream off.
_JAM = re.compile("critical write error|will be DISABLED|no space left on device")
_ROOM_BYTES = 16 * 2**20


class Nats:
    name = "nats"
    stop_signal = signal.SIGINT

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self._environ = environ
        self._program = builds.find_nats(environ)
        self.passwords = {user: os.urandom(32).hex() for user in nats_accounts.USERS}
        # Outside subscribers outlive the server, so their password and the port stay the same.
        self.passwords[SUBSCRIBER] = read_or_create_secret(folder / "subscriber.password")
        # Linux lets NATS listen beside this socket, which keeps the port from being handed to
        # another program while NATS restarts.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port = _bind_as_before(self._reservation, folder / "port")
        if sys.platform != "linux":
            self._reservation.close()

    def url(self, user: str) -> str:
        return f"nats://{user}:{self.passwords[user]}@127.0.0.1:{self.port}"

    def urls(self) -> dict[str, str]:
        """Each user's, under the variable that it is read from."""
        return {nats_accounts.url_variable(user): self.url(user) for user in self.passwords}

    def configuration(self) -> str:
        return CONFIG.format(port=self.port) + nats_accounts.render()

    def spawn(self, output: int) -> subprocess.Popen[bytes]:
        with open(self.folder / "nats.conf", "w", opener=open_private) as config:
            config.write(self.configuration())
        # Without the quotes, NATS would read a password such as 12e4 as a number.
        passwords = {
            nats_accounts.password_variable(user): f'"{password}"'
            for user, password in self.passwords.items()
        }
        return subprocess.Popen(
            [self._program, "--name", tag_for(self.folder), "--config", "nats.conf"],
            env={**self._environ, **passwords},
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def tells_of_jam(self, line: str) -> bool:
        return bool(_JAM.search(line))

    def has_room(self) -> bool:
        return shutil.disk_usage(self.folder).free >= _ROOM_BYTES

    def close(self) -> None:
        self._reservation.close()


def _bind_as_before(reservation: socket.socket, memory: Path) -> int:
    try:
        reservation.bind(("127.0.0.1", int(memory.read_text())))
    except (OSError, ValueError, OverflowError):
        reservation.bind(("127.0.0.1", 0))
        with suppress(OSError):  # A full disk must not keep the server from starting.
            memory.write_text(str(reservation.getsockname()[1]))
    port: int = reservation.getsockname()[1]
    return port
