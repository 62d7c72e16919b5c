"""Keeps programs running. It sleeps until a signal, some output or a restart is due."""

import math
import os
import selectors
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from skybus_standalone.program import STOP_SECONDS, CannotStart, Jamming, Program
from skybus_standalone.server_log import ServerLog

_ASK_HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
_HANDSHAKE = b"\x16"  # The kind of record that a TLS server answers with.
START_SECONDS = 90.0
# A run that lasted this long wipes out the failures before it.
STEADY_SECONDS = 20.0
# Before the server has first answered, a user is waiting to hear what is wrong.
FAILURES_AT_START = 2
FAILURES_LATER = 8
LONGEST_LINE = 2**16
ROOM_SECONDS = 1.0  # Between looks at a jammed program's disk.


def back_off(ends: int) -> float:
    """Seconds to wait after the given number of short runs in a row."""
    return 0.0 if ends <= 1 else min(0.1 * 2.0 ** min(ends - 2, 10), 5.0)


class Slot:
    """One program, through all its runs."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.process: subprocess.Popen[bytes] | None = None
        self.due = 0.0
        self.started = 0.0
        self.ends = 0
        self.failures = 0
        self.jammed: Jamming | None = None
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.unfinished_line = b""
        self.last_lines: deque[str] = deque(maxlen=6)

    def last_words(self) -> str:
        return "".join(f"\n  {self.program.name}: {line[-1000:]}" for line in self.last_lines)


class Supervisor:
    def __init__(self, log: ServerLog, still_wanted: Callable[[], bool]) -> None:
        self._log = log
        self._still_wanted = still_wanted
        self._stages: list[list[Slot]] = []
        self._slots: list[Slot] = []
        self._unanswered = 0
        self._stopping = False
        self._selector = selectors.DefaultSelector()
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        self._selector.register(reader, selectors.EVENT_READ, partial(os.read, reader, 512))
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._ask_to_stop)

    def run(
        self,
        stages: Sequence[Sequence[Program]],
        health_addresses: Mapping[tuple[str, int], bool],  # Each with whether it has TLS.
        on_pids: Callable[[dict[str, int]], None],
        asleep: Mapping[str, socket.socket],
    ) -> None:
        """Run until asked to stop; `stop` must follow. Programs start in the order given.

        `on_pids` is called once every address has answered /healthz, and after each restart.
        A program that is `asleep` starts when its socket is first called.
        """
        self._stages = [[Slot(program) for program in stage] for stage in stages]
        self._slots = [slot for stage in self._stages for slot in stage]
        for slot in self._slots:
            self._selector.register(slot.reader, selectors.EVENT_READ, partial(self._copy, slot))
            if bell := asleep.get(slot.program.name):
                slot.due = math.inf
                self._selector.register(bell, selectors.EVENT_READ, partial(self._wake, slot, bell))
        for address, has_tls in health_addresses.items():
            self._unanswered += 1
            self._ask_health(address, has_tls)
        deadline = time.monotonic() + START_SECONDS
        reported = None
        while not self._stopping:
            for slot in self._slots:
                self._tend(slot)
            pids = {slot.program.name: slot.process.pid for slot in self._slots if slot.process}
            wakes = [slot.due for slot in self._slots if not slot.process]
            if self._unanswered:
                wakes.append(deadline)
                if time.monotonic() > deadline:
                    said = "".join(slot.last_words() for slot in self._slots)
                    raise CannotStart(f"The server did not answer in {START_SECONDS:.0f} s.{said}")
            elif pids != reported and min(wakes, default=math.inf) == math.inf:
                on_pids(reported := pids)
            wakes += [time.monotonic() + ROOM_SECONDS for slot in self._slots if slot.jammed]
            self._wait(min(wakes, default=math.inf))

    def stop(self) -> None:
        """Stop one stage after another, in the order they started."""
        for stage in self._stages:
            running = [(slot.process, slot.program) for slot in stage if slot.process]
            for process, program in running:
                process.send_signal(program.stop_signal)
                process.send_signal(signal.SIGCONT)
            deadline = time.monotonic() + STOP_SECONDS
            while time.monotonic() < deadline and any(p.poll() is None for p, _ in running):
                self._wait(deadline)
            for process, _ in running:
                process.kill()
                process.wait()
        for slot in self._slots:
            self._copy(slot)

    def _wake(self, slot: Slot, bell: socket.socket) -> None:
        self._selector.unregister(bell)
        slot.due = 0

    def _tend(self, slot: Slot) -> None:
        if slot.process and slot.jammed and slot.jammed.has_room():
            self._log.write("supervisor", [f"{slot.program.name} could not write, and is replaced"])
            slot.process.kill()
            slot.process.wait()
        if slot.process and (status := slot.process.poll()) is not None:
            slot.process = None
            self._note_end(slot, status)
        if not slot.process and slot.due <= time.monotonic():
            if not self._still_wanted():
                raise CannotStart("The home was removed while its server ran.")
            slot.last_lines.clear()
            slot.jammed = None
            slot.process = slot.program.spawn(slot.writer)
            slot.started = time.monotonic()

    def _note_end(self, slot: Slot, status: int) -> None:
        self._copy(slot)
        how = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        self._log.write("supervisor", [f"{slot.program.name} {how}"])
        if not self._unanswered and time.monotonic() - slot.started > STEADY_SECONDS:
            slot.ends = slot.failures = 0
        slot.ends += 1
        # Being killed says nothing about whether it can start.
        slot.failures += status != -signal.SIGKILL
        if slot.failures >= (FAILURES_AT_START if self._unanswered else FAILURES_LATER):
            raise CannotStart(f"{slot.program.name} cannot start: it {how}.{slot.last_words()}")
        slot.due = time.monotonic() + back_off(slot.ends)

    def _wait(self, until: float) -> None:
        seconds = None if until == math.inf else max(0.0, until - time.monotonic())
        for key, _ in self._selector.select(seconds):
            key.data()

    def _copy(self, slot: Slot) -> None:
        try:
            output = slot.unfinished_line + os.read(slot.reader, LONGEST_LINE)
        except BlockingIOError:
            return
        *whole, slot.unfinished_line = output.split(b"\n")
        if len(slot.unfinished_line) >= LONGEST_LINE:
            whole.append(slot.unfinished_line)
            slot.unfinished_line = b""
        lines = [line.decode(errors="replace") for line in whole if line.strip()]
        slot.last_lines.extend(lines)
        self._log.write(slot.program.name, lines)
        if isinstance(slot.program, Jamming) and any(map(slot.program.tells_of_jam, lines)):
            slot.jammed = slot.program

    def _ask_health(self, address: tuple[str, int], has_tls: bool) -> None:
        # The socket listens already, so the request waits in its queue until the service is up.
        connection = socket.create_connection(address, timeout=5)
        connection.sendall(_client_hello() if has_tls else _ASK_HEALTH)
        hear = partial(self._hear_health, connection, address, has_tls)
        self._selector.register(connection, selectors.EVENT_READ, hear)

    def _hear_health(
        self, connection: socket.socket, address: tuple[str, int], has_tls: bool
    ) -> None:
        self._selector.unregister(connection)
        with connection:
            try:
                answer = connection.recv(4096)
                healthy = answer.startswith(_HANDSHAKE) if has_tls else answer[8:12] == b" 200"
            except OSError:
                healthy = False
        if healthy:
            self._unanswered -= 1
        elif not self._stopping:
            time.sleep(0.05)
            self._ask_health(address, has_tls)

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True


def _client_hello() -> bytes:
    """A process accepts connections only once its services run, so an answer to this will do."""
    import ssl  # Most servers have no TLS, and should not pay for it in memory.

    outgoing = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(
        ssl.MemoryBIO(), outgoing, server_hostname="localhost"
    )
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return outgoing.read()
