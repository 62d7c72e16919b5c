"""The runner's side of saving: starts the saver once there is work for it, and hears from it."""

from __future__ import annotations

import json
import os
import signal
import socket
import time
from contextlib import suppress
from typing import Callable, Container

from skybus_agent import forks, writers
from skybus_agent.keeper import Keeper
from skybus_agent.saver import WATCH_SECONDS, Finish, Saver, Task
from skybus_agent.writers import Cut
from skybus_shared.link.processes import Process

AFTER_CANCEL_SECONDS = 300
_MAX_STARTS = 5


def died_of_signal(exit_code: int | None, sent: Container[int]) -> bool:
    """After a signal of ours, 143 may as well be what a handler exits with."""
    number = (exit_code or 0) - 128
    if number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGVTALRM, signal.SIGINT):
        return signal.SIGTERM not in sent and signal.SIGUSR1 not in sent
    return 0 < number < 32 and number not in sent


class Saving:
    def __init__(
        self,
        task: Task,
        keeper: Keeper,
        note: Callable[[str], None],
        saved: Callable[[float], None],
    ) -> None:
        self.task = task
        self.saver: socket.socket | None = None
        self.is_done = False
        self.failure: str | None = None  # Why the artifacts are not stored.
        self.sent: set[int] = set()  # The signals that we sent while its script still ran.
        self.has_signalled = False
        self.cuts: list[Cut] = []
        self.is_unseen = False  # It was ended by way of its container's engine.
        self._keeper, self._note, self._saved = keeper, note, saved
        self._orders: dict[str, object] = {}
        self._news = self._unsent = b""
        self._starts = 0
        self._heard_at = 0.0
        self._next_look = time.monotonic() + WATCH_SECONDS

    def has_work(self) -> bool:
        with suppress(OSError), os.scandir(self.task.folder) as entries:
            return bool(self.saver or next(entries, None))
        return bool(self.saver)

    def tend(self) -> None:
        if self.saver is None and not self.is_done and self._is_wanted():
            self._start()
        if self.saver and self._unsent:
            with suppress(OSError):
                self._unsent = self._unsent[self.saver.send(self._unsent) :]

    def order(self, name: str, value: object) -> None:
        if name not in self._orders:
            self._orders[name] = value
            self._unsent += json.dumps({name: value}).encode() + b"\n"
            self.tend()

    def hold(self) -> None:
        """The scripts are ending, so a file that is closed from now on may not be finished."""
        self.order("hold", time.monotonic())

    def before_signal(self, stopped: list[Process], number: int) -> None:
        if stopped:
            self.has_signalled = True
            if self._keeper.returncode is None:
                self.sent.add(number)
            if self.has_work() or self.task.keeping["artifacts"]:
                self.cuts += writers.cuts(stopped, number)

    def finish(self, finish: Finish) -> None:
        self.hold()
        self.order("finish", finish)

    def give_up_if_late(self, cancelled_at: float) -> None:
        now = time.monotonic()
        if now > cancelled_at + AFTER_CANCEL_SECONDS:
            self._give_up(f"it took over {AFTER_CANCEL_SECONDS} s after the cancel")
        elif now > max(cancelled_at, self._heard_at) + self.task.keeping["patience_seconds"]:
            self._give_up("the server could not be reached")

    def hear(self) -> None:
        assert self.saver
        data = b""
        with suppress(ConnectionError):
            data = self.saver.recv(2**16)
        self._heard_at = time.monotonic()
        *lines, self._news = (self._news + data).split(b"\n")
        for news in map(json.loads, lines):
            if "note" in news:
                self._note(news["note"])
            if "saved" in news:
                self._saved(news["saved"])
            if "done" in news:
                self.is_done, self.failure = True, news["done"]
        if not data or self.is_done:
            self.saver.close()
            self.saver = None

    def _is_wanted(self) -> bool:
        if "finish" in self._orders:
            return True
        if "hold" in self._orders or self._starts >= _MAX_STARTS:
            return False
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + WATCH_SECONDS
        return self.has_work()

    def _start(self) -> None:
        self._starts += 1
        if self._starts > 2 * _MAX_STARTS:
            return self._give_up("the process that saves kept dying")
        ours, theirs = socket.socketpair()

        def body() -> int:
            forks.set_title("skybus-saver")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The runner decides when it ends.
            return Saver(self.task, theirs).run()

        with theirs:
            try:
                self._keeper.start_helper(body, keep=[theirs.fileno()])
            except OSError:
                return ours.close()
        ours.setblocking(False)
        self.saver, self._news, self._heard_at = ours, b"", time.monotonic()
        self._unsent = json.dumps(self._orders).encode() + b"\n"
        return None

    def _give_up(self, cause: str) -> None:
        if not self.is_done:
            self._keeper.end_helper()
            self._note(f"the last save is given up: {cause}")
            self.is_done, self.failure = True, cause
