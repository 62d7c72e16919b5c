"""`hold FOLDER`: the Slurm step that is one node, for as long as its allocation lasts.

Slurm kills all that a step started when the step ends. A link's step ends with the link, so it has
the warden start its command. The agent and its jobs then belong to this step.

The provider and the warden speak through files, since the folder is all that they share: the warden
writes `ready` and, last of all, `left`. It ends on finding `end`, and passes on the `notice` that
the batch script leaves one folder up.
"""

from __future__ import annotations

import json
import os
import select
import signal
import socket
import time
from array import array
from contextlib import suppress
from pathlib import Path
from sys import argv

from skybus_agent import forks
from skybus_agent.attaching import WARDEN_SOCKET
from skybus_agent.node import Node
from skybus_shared.link import relay
from skybus_shared.link.protocol import HOST_HOME, NOTICE_FILE

LOOK_SECONDS = 0.5
LAST_WORDS_SECONDS = 20  # Slurm's own SIGKILL comes 30 s after its SIGTERM, by default.
# The rest describe our one-task step, and would mislead a framework that reads them.
_KEPT = (b"SLURM_JOB_ID", b"SLURM_JOB_PARTITION", b"SLURM_CONF", b"SLURM_CLUSTER_NAME")


class Warden:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        inherited = relay.original_environment()
        kept = {k: v for k, v in inherited.items() if not k.startswith(b"SLURM_") or k in _KEPT}
        ours = {b"HOME": bytes(folder / "home"), b"SLURM_OVERLAP": b"1"}
        self._node = Node(folder / "home", {**kept, HOST_HOME.encode(): kept[b"HOME"], **ours})
        self._callers: dict[int, socket.socket] = {}
        self._has_children = False
        self._told_to_end_at: float | None = None
        self._alarm, ring = os.pipe()
        os.set_blocking(ring, False)
        signal.set_wakeup_fd(ring, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def run(self) -> None:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(WARDEN_SOCKET)
            listener.listen(16)
            self._announce()
            while not self._is_over():
                ready = select.select([self._alarm, listener.fileno()], [], [], LOOK_SECONDS)[0]
                if self._alarm in ready:
                    os.read(self._alarm, 4096)
                    self._reap()
                if listener.fileno() in ready:
                    with suppress(OSError):
                        self._serve(listener.accept()[0])
                self._pass_notice_on()
        from skybus_agent import clearing

        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        try:
            clearing.clear(self._node, for_good=True)
        finally:
            with suppress(OSError):
                (self._folder / "left").touch()

    def _announce(self) -> None:
        facts = {
            "host": os.environ["SLURMD_NODENAME"],
            "address": _address(),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
        }
        Path("ready.partial").write_text(json.dumps(facts))
        os.replace("ready.partial", "ready")

    def _on_sigterm(self, *_: object) -> None:
        self._told_to_end_at = self._told_to_end_at or time.monotonic()

    def _is_over(self) -> bool:
        names = _names_in(self._folder)
        if names is not None and ("end" in names or "ready" not in names):
            return True
        if self._told_to_end_at is None:
            return False
        waited = time.monotonic() - self._told_to_end_at
        return not self._has_children or waited > LAST_WORDS_SECONDS

    def _pass_notice_on(self) -> None:
        ours = self._node.state / NOTICE_FILE
        with suppress(OSError):
            if NOTICE_FILE in (_names_in(self._folder.parent) or ()) and not ours.exists():
                ours.symlink_to(self._folder.parent / NOTICE_FILE)

    def _serve(self, caller: socket.socket) -> None:
        caller.settimeout(relay.PATIENCE_SECONDS)
        streams = array("i")
        for _, _, data in caller.recvmsg(1, socket.CMSG_SPACE(2 * streams.itemsize))[1]:
            streams.frombytes(data)
        try:
            with caller.makefile("rb") as request:
                command = request.read().split(b"\0")

            def body() -> int:
                for source, target in zip((*streams, streams[1]), range(3)):
                    os.dup2(source, target)
                for stream in streams:
                    os.close(stream)
                self._node.home.mkdir(mode=0o700, exist_ok=True)
                os.chdir(self._node.home)
                os.execvpe(command[0], command, self._node.environment)

            self._callers[forks.fork(body, keep=streams)] = caller
            self._has_children = True
        finally:
            for stream in streams:
                os.close(stream)

    def _reap(self) -> None:
        try:
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if caller := self._callers.pop(pid, None):
                    caller.close()
        except ChildProcessError:
            self._has_children = False


def _names_in(folder: Path) -> list[str] | None:
    """Listing a folder is what makes NFS notice a new file. None if the disk is in trouble."""
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
    except OSError:
        return None


def _address() -> str:
    """By its name; or, if that is loopback, the one with which it reaches the batch script."""
    with suppress(OSError):
        found = socket.gethostbyname(os.uname().nodename)
        if not found.startswith("127."):
            return found
    with suppress(OSError, KeyError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((os.environ["SLURM_LAUNCH_NODE_IPADDR"], 9))  # Nothing is sent.
        if not probe.getsockname()[0].startswith("127."):
            return str(probe.getsockname()[0])
    return os.uname().nodename


def main() -> None:
    os.chdir(argv[2])
    forks.set_title("skybus-warden")
    forks.adopt_orphans()
    Warden(Path(argv[2])).run()
