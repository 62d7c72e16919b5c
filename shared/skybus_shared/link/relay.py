"""The node's half of starting a link: see that the right agent runs, then pass bytes to it.

The provisioner sends this file down the stream each time, so it can import nothing of ours.
"""

from __future__ import annotations

import _thread
import fcntl
import os
import socket
import sys
import time

MARKER = b"skybus-agent: "
STATE_FOLDER = ".skybus-agent"
# The relay and the agent work inside the state folder, which keeps socket paths short.
AGENT_SOCKET = "agent.sock"
AGENT_LOCK = "agent.lock"  # Locked by the agent while it lives. Holds its pid and host.
START_LOCK = "start.lock"
AGENT_LOG = "agent.log"
PATIENCE_SECONDS = 10
ONLY_THIS = "-"  # In place of our release: no other agent will do, not even a later one.


def original_environment() -> dict[bytes, bytes]:
    """The environment as it was given: Python adds LC_CTYPE to its own under the C locale."""
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = [item.partition(b"=") for item in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in pairs if name}


def _say(words: str) -> None:
    line = " ".join(words.split()).encode(errors="replace")
    os.write(1, b"\n" + MARKER + line + b"\n")


def _attach(digest: str, release: str) -> socket.socket | None:
    """Relays and agents of all releases meet here, so this line may only gain words at its end."""
    agent = socket.socket(socket.AF_UNIX)
    agent.settimeout(PATIENCE_SECONDS)
    try:
        agent.connect(AGENT_SOCKET)
        agent.sendall(f"link {digest} {release}\n".encode())
        if agent.recv(1) == b"+":
            agent.settimeout(None)
            return agent
    except OSError:
        pass
    agent.close()
    return None


def _install(name: str, digest: str, size: int) -> None:
    import hashlib

    if os.path.exists(name):
        with open(name, "rb") as stored:
            if hashlib.sha256(stored.read()).hexdigest() == digest:
                return
    _say("send")
    data = sys.stdin.buffer.read(size)
    if hashlib.sha256(data).hexdigest() != digest:
        raise OSError("it was damaged on the way; the stream must carry bytes unchanged")
    partial = f"{name}.{os.getpid()}"
    with open(partial, "wb") as file:
        file.write(data)
    os.replace(partial, name)


def _evict() -> None:
    """Ends an agent that is older, another build, or stuck. Its jobs run on."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with open(AGENT_LOCK, "a+") as lock:
        while True:
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except (BlockingIOError, PermissionError):
                lock.seek(0)
                pid, _, host = lock.read().partition(" ")
            # A home folder may be shared between hosts. A Mac's name, though, comes and goes.
            is_elsewhere = host != os.uname().nodename and sys.platform != "darwin"
            if is_elsewhere or time.monotonic() > deadline:
                raise OSError(f"agent {pid} on {host} is using this home folder")
            try:  # noqa: SIM105 (contextlib is slow to import)
                os.kill(int(pid), 9)
            except ProcessLookupError:
                pass
            time.sleep(0.005)


def _launch(name: str, digest: str, start_lock: int) -> None:
    """Returns once the agent listens or has died. Until then it shares our start lock."""
    log = os.open(AGENT_LOG, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
    ready, starting = os.pipe()
    arguments = [sys.executable, "-I", "-S", "-X", "utf8", os.path.abspath(name), digest]
    child = os.fork()
    if child == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (log, 1), (log, 2)):
                    os.dup2(source, target)
                os.set_inheritable(starting, True)
                os.set_inheritable(start_lock, True)
                os.execve(sys.executable, arguments, original_environment())
        except OSError as error:
            os.write(log, str(error).encode())
        finally:
            os._exit(0)
    os.close(starting)
    os.waitpid(child, 0)
    os.read(ready, 1)


def _find_agent() -> socket.socket:
    digest, size, release = sys.stdin.buffer.readline().decode().split()
    home = os.environ.get("HOME", "")
    if not os.path.isabs(home):
        raise OSError(f"HOME must be an absolute path, not {home!r}")
    folder = os.path.join(home, STATE_FOLDER)
    os.makedirs(folder, 0o700, exist_ok=True)
    os.chmod(folder, 0o700)
    os.chdir(folder)
    name = f"agent-{digest[:16]}.pyz"
    _install(name, digest, int(size))  # Before the lock, which a dead stream must not hold.
    with open(START_LOCK, "a") as start_lock:
        fcntl.flock(start_lock, fcntl.LOCK_EX)
        agent = _attach(digest, release)
        if agent is None:
            _evict()
            _launch(name, digest, start_lock.fileno())
            agent = _attach(digest, release)
    if agent is None:
        with open(AGENT_LOG, errors="replace") as log:
            raise OSError(log.read()[-600:] or "it exited without a word")
    return agent


def _pass_down(agent: socket.socket) -> None:
    try:
        while data := sys.stdin.buffer.read1(2**18):  # type: ignore[union-attr]
            agent.sendall(data)
    finally:
        os._exit(0)


def _main() -> None:
    os.set_blocking(0, True)
    os.set_blocking(1, True)
    try:
        agent = _find_agent()
    except OSError as error:
        _say(str(error))
        sys.exit(1)
    try:
        _say("ready")
        _thread.start_new_thread(_pass_down, (agent,))
        while data := agent.recv(2**18):
            while data:
                data = data[os.write(1, data) :]
    finally:
        os._exit(0)


if __name__ == "__main__":
    _main()
