"""Installs a peer from PyPI, and keeps it off the network.

Both call outside hosts by default. So a peer's benchmark runs in network and process namespaces of
its own, with only loopback and an empty home. Whatever it starts ends with them.
"""

import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.figures import Failed, Skipped
from benchmarks.harness.installation import Installation

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "skybus-benchmarks")
_KEEP_QUIET = {
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DSTACK_DEFAULT_CREDS_DISABLED": "1",
}


@dataclass(frozen=True)
class Peer:
    package: str
    extras: str
    version: str
    title: str

    @property
    def venv(self) -> Path:
        return _CACHE / f"{self.package}-{self.version}"


PEERS = {
    "skypilot": Peer("skypilot", "", "0.14.1", "SkyPilot 0.14.1"),
    "dstack": Peer("dstack", "[server]", "0.22.5", "dstack 0.22.5"),
}


def prepare(peer: Peer) -> list[str]:
    """Returns the command that runs another in the namespaces."""
    within = [
        *("unshare", *["--map-root-user"] * bool(os.geteuid())),
        *("--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
    ]
    _try("It may run only in a network namespace, and none can be made", *within, "true")
    if not (mark := peer.venv / "installed").exists():
        wanted = f"{peer.package}{peer.extras}=={peer.version}"
        _try("Its venv cannot be made", sys.executable, "-m", "venv", "--clear", peer.venv)
        _try(f"{wanted} cannot be installed", peer.venv / "bin/pip", "install", "--quiet", wanted)
        mark.touch()
    return within


def program(peer: Peer, name: str, home: Path) -> Installation:
    """The only way to a peer's programs."""
    if (interfaces := [each for _, each in socket.if_nameindex()]) != ["lo"] or os.getpid() != 1:
        raise Failed(f"{peer.title} may run only in its namespaces. This one has {interfaces}.")
    home.mkdir(exist_ok=True)
    installation = Installation(str(home))
    installation.command = [peer.venv / "bin" / name]
    path = f"{peer.venv / 'bin'}:{os.environ['PATH']}"
    installation.environ = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", **_KEEP_QUIET}
    return installation


def _try(otherwise: str, *command: str | Path) -> None:
    try:
        subprocess.run(command, capture_output=True, text=True, check=True)
    except OSError as error:
        raise Skipped(f"{otherwise}: {error}") from None
    except subprocess.CalledProcessError as error:
        raise Skipped(f"{otherwise}: {error.stderr.strip()[-300:]}") from None
