"""Makes the names of a job group's tasks resolve in a task's processes."""

from __future__ import annotations

import fcntl
import os
import re
from contextlib import suppress
from pathlib import Path

from skybus_agent import containers, forks, namespace
from skybus_agent.node import Node, StepFailed
from skybus_shared.link.protocol import AttemptSpec

HOSTS = Path("/etc/hosts")
_NAME_CACHE = Path("/var/run/nscd/socket")  # Its daemon would answer from the host's file.
# The file is a mount, so it is rewritten in place, and never emptied on the way.
_IN_CONTAINER = """\
new=$(grep -v -e ' # skybus-[0-9a-f]*$' -e '^ *$' /etc/hosts; sed "s/\\$/ # $2/" "$1")
printf "%-$(($(wc -c </etc/hosts)))s" "$new
" 1<>/etc/hosts
"""


def is_grouped(spec: AttemptSpec) -> bool:
    every = [spec["env"], *(step.get("env", {}) for step in spec["steps"])]
    return any("SKYBUS_JOBGROUP_NAME" in variables for variables in every)


def listing(peers: dict[str, str]) -> str:
    pairs = (f"{address} {name}" for name, address in sorted(peers.items()))
    return "".join(f"{pair}\n" for pair in pairs if re.fullmatch(r"[\w.:%-]+ [\w.-]+", pair))


def with_block(hosts: str, mark: str, lines: str) -> str:
    kept = [line for line in hosts.rstrip().splitlines() if not line.endswith(f" # {mark}")]
    return "".join(f"{line}\n" for line in [*kept, *(f"{x} # {mark}" for x in lines.splitlines())])


class Peers:
    """One attempt's list. It is kept in the journal's folder, so that a new agent can go on."""

    def __init__(self, node: Node, folder: Path) -> None:
        self._node = node
        self.file = folder / "peers"
        self._private, self._mark = folder / "hosts", f"skybus-{folder.name}"

    def create(self, peers: dict[str, str], shared_host: bool) -> None:
        if shared_host or containers.is_wanted(self._node) or not os.access(HOSTS, os.W_OK):
            self._private.write_bytes(HOSTS.read_bytes() if HOSTS.exists() else b"")
        self._write(listing(peers))

    def update(self, peers: dict[str, str]) -> None:
        with suppress(OSError):  # An attempt of no group has no such file.
            if self.file.read_text() != (lines := listing(peers)):
                self._write(lines)
                if containers.is_wanted(self._node):
                    forks.fork(self._update_container)

    def remove(self) -> None:
        with suppress(OSError):
            if self.file.exists() and not self._private.exists():
                _rewrite(HOSTS, self._mark, "")

    def enter(self, *, is_run: bool) -> None:
        """In a step's own process. A user namespace would cost `setup` its sudo."""
        if self._private.exists() and (is_run or os.geteuid() == 0):
            hidden = {_NAME_CACHE: Path(os.devnull)} if _NAME_CACHE.exists() else {}
            try:
                namespace.show({HOSTS: self._private, **hidden}, self._private.parent / "views")
            except OSError as error:
                _say_unresolved(f"this node allows no private /etc/hosts ({error.strerror})")

    def enter_container(self) -> dict[Path, Path]:
        """Returns the mounts to add, for an engine that makes a container of each command."""
        engine = containers.made_on(self._node)
        if engine and not engine.keeps_changes:
            return {HOSTS: self._private}
        if self._update_container():
            _say_unresolved("the container's /etc/hosts cannot be written")
        return {}

    def _write(self, lines: str) -> None:
        _rewrite(self._private if self._private.exists() else HOSTS, self._mark, lines)
        draft = self.file.with_suffix(".draft")
        draft.write_text(lines)
        draft.replace(self.file)

    def _update_container(self) -> int:
        """Under Pyxis, which has no `beside`, the file inside is the host's own."""
        engine = containers.made_on(self._node)
        with suppress(StepFailed, OSError), (self._node.state / "hosts.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if engine and engine.beside():
                job = ("sh", "-c", _IN_CONTAINER, "sh", str(self.file), self._mark)
                engine.call(*engine.beside(), *job)
                return 0
        return 1


def _rewrite(path: Path, mark: str, lines: str) -> None:
    """In place, since a mount shows one inode, and in one write, which no lookup finds empty."""
    with path.open("r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        old = file.read()
        new = os.fsencode(with_block(os.fsdecode(old), mark, lines))
        os.pwrite(file.fileno(), new.ljust(len(old), b"\n"), 0)
        file.truncate(len(new))


def _say_unresolved(cause: str) -> None:
    note = f"the group's names will not resolve: {cause}. $SKYBUS_PEERS_FILE lists them"
    os.write(1, f"skybus: {note}\n".encode())
