"""The part of a runner, or of an exec, that looks after processes."""

from __future__ import annotations

import errno
import os
import select
import signal
import time
from contextlib import suppress
from typing import Callable, Container

from skybus_agent import forks
from skybus_shared.link import leftovers, processes
from skybus_shared.link.leftovers import RECORD_CHECK_SECONDS
from skybus_shared.link.processes import Process

Members = Callable[[], "list[Process]"]
Pause = Callable[[float], object]

# Lets a trailing `tee` finish, and a `setsid daemon &` on the last line get away.
SETTLE_SECONDS = 0.25
STRAGGLER_GRACE_SECONDS = 2
FORK_SECONDS = 2


class Keeper:
    """Makes this process the root of a family that nothing it starts can leave."""

    def __init__(self, family: leftovers.Family, title: str, *, is_session: bool = False) -> None:
        """A session starts also on a full disk, since it is how a user makes room."""
        self.stopping = False  # We were sent SIGTERM ourselves.
        self.returncode: int | None = None  # The leader's; negative for a signal.
        self._family = family
        self.before_signal: Callable[[list[Process], int], None] = lambda *_: None
        self.is_invited = False  # The leader is our bash, and has asked for SIGUSR1.
        self._helper: Process | None = None
        self._leader = 0
        self._has_children = False
        forks.set_title(title)
        forks.adopt_orphans()
        self._awaits_room = False
        try:
            family.found()
        except OSError as error:
            if not (is_session and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                raise
            self._awaits_room = True
        self._next_check = time.monotonic() + RECORD_CHECK_SECONDS
        self._alarm, self._ring = os.pipe()
        os.set_blocking(self._ring, False)
        signal.set_wakeup_fd(self._ring, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))
        signal.signal(signal.SIGURG, lambda *_: setattr(self, "is_invited", True))

    @property
    def exit_code(self) -> int | None:
        """As a shell would put it."""
        code = self.returncode
        return 128 - code if code is not None and code < 0 else code

    @property
    def leader(self) -> int:
        return self._leader

    def start(self, body: Callable[[], int], keep: Container[int]) -> None:
        self.spawn(lambda: forks.fork(body, keep))

    def spawn(self, start_leader: Callable[[], int]) -> None:
        """`start_leader` returns the id of a child that has a session of its own."""
        self.returncode, self.is_invited = None, False
        self._leader = start_leader()
        self._has_children = True
        if self._family.mark is None:
            self._family.adopt(self._leader)

    def start_helper(self, body: Callable[[], int], keep: Container[int]) -> None:
        """A child that works for us, and is spared when the members are ended."""
        self._helper = processes.find(forks.fork(body, keep))
        self._has_children = True

    def end_helper(self) -> None:
        if self._helper:
            processes.send([self._helper], signal.SIGKILL)

    def wait(self, descriptors: list[int], timeout: float | None = None) -> list[int]:
        """Sleeps until a child ends, at the latest, and returns the readable descriptors."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + RECORD_CHECK_SECONDS
            self.vanish_if_off_record()
        timeout = RECORD_CHECK_SECONDS if timeout is None else timeout
        ready = select.select([self._alarm, *descriptors], [], [], timeout)[0]
        if self._alarm in ready:
            os.read(self._alarm, 4096)
            self._reap()
        return ready

    def vanish_if_off_record(self) -> None:
        """With the state folder deleted, only we can still end these processes."""
        if self._awaits_room:
            with suppress(OSError):
                self._family.adopt(os.getpid())
                self._awaits_room = False
        elif not self._family.is_on_record():
            self.end_helper()
            processes.kill_all(self.members, leftovers.KILL_SECONDS)
            raise SystemExit

    def members(self) -> list[Process]:
        if forks.LIBC and not self._has_children:
            return []
        spared = self._helper and self._helper[:2]
        found = [each for each in leftovers.members([self._family]) if each[:2] != spared]
        return found if forks.LIBC else list({*found, *self._in_session(processes.everything())})

    def session(self) -> list[Process]:
        """The members that have not detached from the leader's session."""
        return self._in_session(self.members())

    def attached(self) -> list[Process]:
        """The session, and whatever its members are still the parents of."""
        session = {process.pid for process in self.session()}
        return processes.with_descendants(lambda process: process.pid in session)

    def end(self, members: Members, grace_seconds: float, pause: Pause) -> None:
        """SIGTERM, the grace, then SIGKILL until none is left that we may signal."""
        deadline = time.monotonic() + grace_seconds
        frozen = self._freeze_between_forks(members, pause)
        self.before_signal(frozen, signal.SIGTERM)
        told = self._tell(frozen)
        processes.send(frozen, signal.SIGCONT)
        started = time.monotonic()
        while (alive := processes.send(members(), 0)) and (now := time.monotonic()) < deadline:
            # One that was just being born or started has missed it. Those with a living parent
            # are spared, since they may be the work of a trap.
            late = [p for p in alive if p.parent == os.getpid() and p.pid not in told]
            if late := [process for process in late if not process.ignores(signal.SIGTERM)]:
                frozen = processes.send(late, signal.SIGSTOP)
                self.before_signal(frozen, signal.SIGTERM)
                told |= self._tell(frozen)
                processes.send(frozen, signal.SIGCONT)
            pause(min(deadline - now, 0.01 + (now - started) / 4, 0.25))
        if alive:
            self.before_signal(processes.freeze(members), signal.SIGKILL)
        while not processes.kill_all(members, 0.1):
            pause(1)

    def end_stragglers(self, grace_seconds: float, pause: Pause) -> None:
        deadline = time.monotonic() + SETTLE_SECONDS
        while self.session():
            if time.monotonic() > deadline:
                self.end(self.session, min(grace_seconds, STRAGGLER_GRACE_SECONDS), pause)
                return
            pause(0.01)

    def linger(self, output: int) -> bool:
        """Stays for as long as daemons do, discarding their output to spare them SIGPIPE.

        Says whether the family is over, so that this process may found another.
        """
        unfinished = [output]
        while (unfinished or self._has_children) and not self.stopping:
            with suppress(BlockingIOError):
                if output in self.wait(unfinished) and not os.read(output, 2**16):
                    unfinished = []
        self.vanish_if_off_record()
        if self.members():
            return False
        self._family.forget()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        for descriptor in output, self._alarm, self._ring:
            os.close(descriptor)
        return not self.stopping

    def _in_session(self, candidates: list[Process]) -> list[Process]:
        return [process for process in candidates if process.session == self._leader > 0]

    def _freeze_between_forks(self, members: Members, pause: Pause) -> list[Process]:
        """While it forks, an interactive bash blocks SIGTERM and looks as if it had no trap."""
        deadline = time.monotonic() + FORK_SECONDS
        while True:
            frozen = processes.freeze(members)
            is_forking = any(self._is_plain_bash(p) and p.blocks(signal.SIGTERM) for p in frozen)
            if not is_forking or time.monotonic() > deadline:
                return frozen
            processes.send(frozen, signal.SIGCONT)
            pause(0.002)

    def _is_plain_bash(self, process: Process) -> bool:
        return (
            process.pid == self._leader
            and process.catches(signal.SIGVTALRM)
            and not process.catches(signal.SIGTERM)
            and not process.ignores(signal.SIGTERM)
        )

    def _tell(self, targets: list[Process]) -> set[int]:
        for process in targets:
            # An interactive bash without a TERM trap would skip its EXIT trap on SIGTERM. On this
            # signal, which it catches and other programs do not, it runs the trap and dies.
            # It may not have been at rest when it was listed. In doubt, a TERM trap comes first.
            is_plain_bash = self._is_plain_bash(process) and all(
                look and self._is_plain_bash(look) and not look.blocks(signal.SIGTERM)
                for look in (process, processes.find(process.pid))
            )
            processes.send([process], signal.SIGVTALRM if is_plain_bash else signal.SIGTERM)
        return {process.pid for process in targets if not process.ignores(signal.SIGTERM)}

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                if pid == self._leader and self.returncode is None:
                    killed = os.WIFSIGNALED(status)
                    self.returncode = -os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
        except ChildProcessError:
            self._has_children = False
