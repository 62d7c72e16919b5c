"""An embedded NATS server with JetStream, on a loopback port and behind a random password."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from skybus_shared.home import open_private
from skybus_standalone import builds
from skybus_standalone.program import tag_for

# By default JetStream acknowledges first and syncs minutes later, when the outbox row is gone.
# Its default size limit follows the free space, and would refuse our streams on a fuller disk.
CONFIG = """\
listen: "127.0.0.1:{port}"
logtime: false
authorization {{ user: skybus, password: "{password}", timeout: 30 }}
jetstream {{ store_dir: ".", sync_interval: always, max_file_store: 1TB }}
"""


class Nats:
    name = "nats"
    stop_signal = signal.SIGINT

    def __init__(self, folder: Path, environ: Mapping[str, str]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = folder
        self._environ = environ
        self._program = builds.find_nats(environ)
        self._password = os.urandom(32).hex()
        # Linux lets NATS listen beside this socket, which keeps the port from being handed to
        # another program while NATS restarts.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port: int = self._reservation.getsockname()[1]
        if sys.platform != "linux":
            self._reservation.close()
        self.url = f"nats://skybus:{self._password}@127.0.0.1:{self.port}"

    def spawn(self, output: int) -> subprocess.Popen[bytes]:
        with open(self._folder / "nats.conf", "w", opener=open_private) as config:
            config.write(CONFIG.format(port=self.port, password=self._password))
        return subprocess.Popen(
            [self._program, "--name", tag_for(self._folder), "--config", "nats.conf"],
            env=self._environ,
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def close(self) -> None:
        self._reservation.close()
