"""Finds each attempt a runner's process: one that has finished another, or else a new fork.

A fork, with the pages that both sides then copy, costs more than all the rest of a short job.

Each process has a line to its agent. It sends a byte when it is free, and then gets a line of JSON
with the next attempt's listener. When the line is closed, it takes no further attempt.
"""

from __future__ import annotations

import asyncio
import fcntl
import json
import socket
from contextlib import suppress

from skybus_agent import forks, handing, shell
from skybus_agent.journal import Identity, Journal
from skybus_agent.progress import Ending
from skybus_agent.runner import Runner
from skybus_agent.saver import Finish
from skybus_agent.steps import Work

SPARE_SECONDS = 3


class Runners:
    def __init__(self) -> None:
        self._spare: dict[socket.socket, asyncio.TimerHandle] = {}

    def start(self, work: Work, allowed_steps: int, listener: socket.socket) -> socket.socket:
        """Returns the line to the process that has taken it."""
        for line in reversed(list(self._spare)):
            with suppress(OSError):  # It still waits for the last job's daemons, or has ended.
                if line.recv(1) and _hand_over(line, work, allowed_steps, listener):
                    self._spare.pop(line).cancel()
                    return line
                self._dismiss(line)
        line, theirs = socket.socketpair()
        with theirs:
            keep = listener.fileno(), theirs.fileno()
            forks.fork(lambda: _serve(theirs, work, allowed_steps, listener), keep)
        line.setblocking(False)
        return line

    def keep(self, line: socket.socket) -> None:
        """For a while, now that its attempt has an outcome."""
        loop = asyncio.get_running_loop()
        self._spare[line] = loop.call_later(SPARE_SECONDS, self._dismiss, line)

    def _dismiss(self, line: socket.socket) -> None:
        self._spare.pop(line).cancel()
        line.close()


def resume(work: Work, ending: Ending, finish: Finish, listener: socket.socket) -> None:
    def body() -> int:
        Runner(work, _moved_clear(listener)).resume(ending, finish)
        return 0

    forks.fork(body, keep=[listener.fileno()])


def _hand_over(
    line: socket.socket, work: Work, allowed_steps: int, listener: socket.socket
) -> bool:
    """An order that does not fit at once is cut short, and so is never acted on."""
    fields = work.identity, work.spec, work.journal_folder.name, work.shared_host, allowed_steps
    order = json.dumps(fields).encode() + b"\n"
    return handing.send(line, order, listener) == len(order)


def _serve(line: socket.socket, work: Work, allowed_steps: int, listener: socket.socket) -> int:
    line, listener = _moved_clear(line), _moved_clear(listener)
    shell.reserve_descriptors()
    when_free = {*shell.DESCRIPTORS, line.fileno()}
    while _run(work, allowed_steps, listener) and {*forks.open_descriptors()} == when_free:
        order, handed = _next_order(line)
        if handed is None:
            break
        identity, spec, name, shared_host, allowed_steps = json.loads(order)
        folder, listener = work.journal_folder.with_name(name), handed
        work = Work(work.node, Identity(*identity), spec, folder, shared_host)
    return 0


def _run(work: Work, allowed_steps: int, listener: socket.socket) -> bool:
    try:
        return Runner(work, listener).run(allowed_steps)
    except OSError as error:
        with suppress(OSError):
            Journal(work.journal_folder).leave_last_words(error.strerror or type(error).__name__)
        raise


def _next_order(line: socket.socket) -> tuple[bytes, socket.socket | None]:
    with suppress(ConnectionError):
        line.send(b".")
        order, listener = handing.receive(line)
        while listener and not order.endswith(b"\n") and (more := line.recv(2**16)):
            order += more
        if order.endswith(b"\n"):
            return order, listener
    return b"", None


def _moved_clear(old: socket.socket) -> socket.socket:
    """To a number that is low enough for select, and not one of the shell's."""
    with old:
        number = fcntl.fcntl(old, fcntl.F_DUPFD_CLOEXEC, max(shell.DESCRIPTORS) + 1)
    return socket.socket(fileno=number)
