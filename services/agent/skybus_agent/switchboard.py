"""The keeper of one SSH session. It joins a program's terminal or pipes to a stream of frames."""

from __future__ import annotations

import fcntl
import os
import selectors
import signal
import socket
import struct
import termios
from contextlib import suppress
from typing import Callable, Sequence

from skybus_agent.keeper import Keeper
from skybus_agent.node import Node, StepFailed
from skybus_shared.link import processes
from skybus_shared.link.leftovers import Family
from skybus_shared.link.session_frames import MAX_PAYLOAD, NUMBER, SIZE, Decoder, Kind, encode

COULD_NOT_START = 255
_MOST_UNSENT = 2**18
_MOST_IN_A_TERMINAL = 2**20
_IUTF8 = 0x4000  # Backspace takes a whole character. Python names it only from 3.13.


def keep(
    node: Node, program: Callable[[], int], size: Sequence[int] | None, agent: socket.socket
) -> int:
    """Runs `program`, on a terminal if that has a `size`, until the agent hangs up."""
    keeper = Keeper(Family(node.home, os.urandom(8).hex()), "skybus-ssh", is_session=True)
    with agent:
        try:
            board = _Switchboard(keeper, agent, program, size)
        except OSError as error:
            complaint = encode(Kind.STDERR, _complaint(error))
            agent.sendall(complaint + encode(Kind.EXIT, NUMBER.pack(COULD_NOT_START)))
        else:
            board.run()
    keeper.linger(os.open(os.devnull, os.O_RDONLY))
    return 0


class _Switchboard:
    def __init__(
        self,
        keeper: Keeper,
        agent: socket.socket,
        program: Callable[[], int],
        size: Sequence[int] | None,
    ) -> None:
        self._keeper, self._agent = keeper, agent
        self._on_terminal = size is not None
        self._decoder = Decoder()
        self._input, self._unsent = bytearray(), bytearray()
        self._input_ended = self._finished = False
        self._stdin: int | None
        if size is None:
            (stdin, self._stdin), (output, stdout), (errors, stderr) = (os.pipe() for _ in range(3))
            self._outputs = {Kind.STDOUT: output, Kind.STDERR: errors}
            theirs = [stdin, stdout, stderr]
        else:
            self._stdin, device = _open_terminal(*size)
            self._outputs = {Kind.STDOUT: os.dup(self._stdin)}
            theirs = [device] * 3
        keeper.start(lambda: _run_on(theirs, program), keep=theirs)
        for descriptor in set(theirs):
            os.close(descriptor)
        for descriptor in (agent.fileno(), self._stdin, *self._outputs.values()):
            os.set_blocking(descriptor, False)

    def run(self) -> None:
        with suppress(ConnectionError):
            while not self._keeper.stopping and self._receive():
                self._feed()
                self._collect()
                if self._unsent:
                    with suppress(BlockingIOError):
                        del self._unsent[: self._agent.send(self._unsent)]
                self._wait()
        # What ignores a hang-up, as under nohup, lives on. A terminal that closes sends its own.
        if not self._finished and not self._on_terminal:
            processes.send(self._keeper.session(), signal.SIGHUP)
        self._close_streams()

    def _receive(self) -> bool:
        """False once the agent has hung up."""
        try:
            data = self._agent.recv(2**18)
        except BlockingIOError:
            return True
        for kind, payload in self._decoder.feed(data):
            if kind is Kind.STDIN:
                self._input += payload
                self._input_ended = not payload
            elif kind is Kind.RESIZE and self._on_terminal and self._stdin is not None:
                _resize(self._stdin, *SIZE.unpack(payload))
            elif kind is Kind.STDOUT_UNREAD:
                self._close_output(Kind.STDOUT)
                if self._on_terminal:
                    self._close_input()
        return bool(data)

    def _feed(self) -> None:
        if self._input and not self._finished:
            taken = len(self._input)
            try:
                if self._stdin is not None:
                    taken = os.write(self._stdin, self._input)
            except BlockingIOError:
                return
            except OSError:  # Input that nobody reads must not stall the sender.
                pass
            del self._input[:taken]
            self._unsent += encode(Kind.TAKEN, NUMBER.pack(taken))
        if self._input_ended and not self._input and not self._on_terminal:
            self._close_input()

    def _collect(self) -> None:
        if len(self._unsent) < _MOST_UNSENT:
            for kind in list(self._outputs):
                self._read(kind)
        status = self._keeper.returncode
        if status is None or self._finished:
            return
        # As with sshd, pipes are read to their end, but a terminal ends with its shell.
        if self._on_terminal:
            while self._outputs and len(self._unsent) < _MOST_IN_A_TERMINAL:
                if not self._read(Kind.STDOUT):
                    break
        elif self._outputs:
            return
        self._close_streams()
        self._unsent += encode(Kind.EXIT, NUMBER.pack(status))
        self._finished = True

    def _read(self, kind: Kind) -> bool:
        try:
            data = os.read(self._outputs[kind], MAX_PAYLOAD)
        except BlockingIOError:
            return False
        except OSError:  # How a terminal says that nobody has it open.
            data = b""
        if data:
            self._unsent += encode(kind, data)
        else:
            self._close_output(kind)
        return bool(data)

    def _wait(self) -> None:
        # The keeper waits only for what is readable, which a selector is when it has an event.
        with selectors.DefaultSelector() as selector:
            sending = selectors.EVENT_WRITE if self._unsent else 0
            selector.register(self._agent, selectors.EVENT_READ | sending)
            if self._input and self._stdin is not None:
                selector.register(self._stdin, selectors.EVENT_WRITE)
            if len(self._unsent) < _MOST_UNSENT:
                for descriptor in self._outputs.values():
                    selector.register(descriptor, selectors.EVENT_READ)
            self._keeper.wait([selector.fileno()])

    def _close_input(self) -> None:
        if self._stdin is not None:
            os.close(self._stdin)
            self._stdin = None

    def _close_output(self, kind: Kind) -> None:
        if kind in self._outputs:
            os.close(self._outputs.pop(kind))

    def _close_streams(self) -> None:
        self._close_input()
        for kind in list(self._outputs):
            self._close_output(kind)


def _run_on(streams: list[int], program: Callable[[], int]) -> int:
    for target, source in enumerate(streams):
        os.dup2(source, target)
    try:
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        return program()
    except (StepFailed, OSError, ValueError) as error:
        os.write(2, _complaint(error))
        return COULD_NOT_START


def _complaint(error: Exception) -> bytes:
    return f"skybus: {error}\n".encode(errors="replace")


def _open_terminal(rows: int, columns: int) -> tuple[int, int]:
    ours, device = os.openpty()
    modes = termios.tcgetattr(device)
    modes[0] |= _IUTF8
    termios.tcsetattr(device, termios.TCSANOW, modes)
    _resize(ours, rows, columns)
    return ours, device


def _resize(terminal: int, rows: int, columns: int) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
