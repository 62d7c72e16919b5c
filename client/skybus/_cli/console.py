"""Everything that the command prints. Results go to stdout, and talk about them to stderr."""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from typing import Any, SupportsFloat, TextIO

import click

from skybus._cli import text
from skybus._resources import Progress
from skybus._words import duration

TICK_SECONDS = 0.1
# Short waits pass in silence. Without a terminal each report is a line, so there are fewer.
LIVE_AFTER_SECONDS = 0.3
PLAIN_AFTER_SECONDS = 1.0
PLAIN_EVERY_SECONDS = 2.0
PLAIN_COUNT_SECONDS = 60.0  # The longest between two lines that differ only in their amounts.
ERASE_LINE = "\r\x1b[K"
_AMOUNT = re.compile(r"[\d.]+( [kMGT]?B)?")
STATUS_COLORS = {
    **dict.fromkeys(("UP", "READY", "SUCCEEDED", "enabled"), "green"),
    **dict.fromkeys(("INIT", "PENDING", "SETTING_UP", "AUTOSTOPPING"), "yellow"),
    **dict.fromkeys(("UNREACHABLE", "FAILED", "FAILED_SETUP", "FAILED_DRIVER"), "red"),
    **dict.fromkeys(("STARTING", "RECOVERING", "CANCELLING", "PROVISIONING"), "yellow"),
    **dict.fromkeys(("FAILED_PRECHECKS", "FAILED_NO_RESOURCE", "FAILED_CONTROLLER"), "red"),
    **dict.fromkeys(("CONTROLLER_INIT", "REPLICA_INIT", "NOT_READY", "PREEMPTED"), "yellow"),
    **dict.fromkeys(("FAILED_INITIAL_DELAY", "FAILED_PROBING", "FAILED_PROVISION"), "red"),
    **dict.fromkeys(("CREATING", "DELETING"), "yellow"),
    **dict.fromkeys(("RUNNING", "IN_USE"), "cyan"),
    "OK": "green",
    "WARNING": "yellow",
    "EXCEEDED": "red",
}


class Console:
    def __init__(self) -> None:
        self.on_interrupt = "Interrupted."  # Commands keep this saying how to come back.
        self._lock = threading.RLock()
        self._ticker: threading.Thread | None = None
        self._waiting_for = ""
        self._waiting_since = 0.0
        self._last_plain = ("", -PLAIN_EVERY_SECONDS)
        self._last_step = ""
        self._live_line_shown = False
        self._foretold: set[str] = set()  # A plan's warnings, which its request will repeat.
        self._mid_line = False  # A job's output stopped short of a newline.

    def progress(self, progress: Progress) -> None:
        if progress.kind == "waiting":
            self.waiting(progress.text)
        elif progress.kind == "warning":
            self.warn(progress.text)
        else:
            self._last_step = progress.text.lower()
            self.note(progress.text)

    def waiting(self, what: str) -> None:
        with self._lock:
            if not self._waiting_for:
                self._waiting_since = time.monotonic()
            self._waiting_for = what
            if not what:
                self._erase()
            elif self._ticker is None:
                self._ticker = threading.Thread(target=self._tick_forever, daemon=True)
                self._ticker.start()

    def note(self, message: str, color: str | None = None) -> None:
        self._print(sys.stderr, _paint(sys.stderr, _harmless_lines(message), color))

    def warn(self, message: str, *, once: bool = False) -> None:
        if message not in self._foretold:
            self.note(f"Warning: {message}", "yellow")
        if once:
            self._foretold.add(message)

    def error(self, message: str, hint: str | None = None) -> None:
        self.waiting("")
        self.note(f"Error: {message}", "red")
        if hint:
            self.note(hint)

    def interrupted(self) -> None:
        self.waiting("")
        self._mid_line |= sys.stderr.isatty()  # The terminal has echoed ^C.
        self.note(self.on_interrupt)

    def result(self, message: str) -> None:
        self._print(sys.stdout, _harmless_lines(message))

    def json(self, value: object) -> None:
        self._print(sys.stdout, json.dumps(value, indent=2, default=_plain))

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[object]], *, as_note: bool = False
    ) -> None:
        """A column that is empty in every row is left out."""
        stream = sys.stderr if as_note else sys.stdout
        kept = [i for i in range(len(header)) if any(row[i] not in (None, "") for row in rows)]

        def paint(title: str, cell: str) -> str:
            return _paint(stream, cell, STATUS_COLORS.get(cell) if title == "STATUS" else None)

        header, rows = [header[i] for i in kept], [[row[i] for i in kept] for row in rows]
        self._print(stream, "\n".join(text.table(header, rows, _columns(stream), paint)))

    def output(self, data: bytes) -> None:
        """A job's bytes, untouched."""
        with self._lock:
            self._erase()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            self._mid_line = not data.endswith(b"\n") and _shares_screen()

    def _print(self, stream: TextIO, line: str) -> None:
        with self._lock:
            self._erase()
            if self._mid_line:
                self._mid_line = False
                print(file=sys.stderr, flush=True)
            encoding = stream.encoding or "utf-8"
            print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream)
            stream.flush()

    def _erase(self) -> None:
        if self._live_line_shown:
            self._live_line_shown = False
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)

    def _tick_forever(self) -> None:
        with suppress(OSError, ValueError):
            while True:
                time.sleep(TICK_SECONDS)
                with self._lock:
                    if self._waiting_for:
                        self._show_wait(time.monotonic())

    def _show_wait(self, now: float) -> None:
        waited, what = now - self._waiting_since, text.harmless(self._waiting_for)
        if not _is_terminal(sys.stderr):
            if self._last_step and self._waiting_for.lower().endswith(self._last_step):
                return  # A long wait is also noted as a step, which has had its line.
            last, when = self._last_plain
            if waited >= PLAIN_AFTER_SECONDS and is_worth_a_line(what, last, now - when, waited):
                self._last_plain = (what, now)
                self._print(sys.stderr, what)
        elif waited >= LIVE_AFTER_SECONDS and not self._mid_line:
            spinner, clock = "-\\|/"[int(waited / TICK_SECONDS) % 4], f" ({duration(waited)})"
            room = max((_columns(sys.stderr) or 80) - len(clock) - 3, 2)
            line = f"{spinner} {text.wrap(what, room)[0]}{clock}"
            self._live_line_shown = True
            print(ERASE_LINE + line, end="", file=sys.stderr, flush=True)


def is_worth_a_line(what: str, last: str, since_last: float, waited: float) -> bool:
    """Without a terminal, a count that goes on is shown ever less often."""
    is_count = _AMOUNT.sub("", what) == _AMOUNT.sub("", last)
    pause = min(waited / 2, PLAIN_COUNT_SECONDS) if is_count else 0
    return what != last and since_last >= max(pause, PLAIN_EVERY_SECONDS)


def _harmless_lines(message: str) -> str:
    return "\n".join(map(text.harmless, message.split("\n")))


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _shares_screen() -> bool:
    return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())


def _columns(stream: TextIO) -> int | None:
    return (os.get_terminal_size(stream.fileno()).columns or None) if stream.isatty() else None


def _paint(stream: TextIO, message: str, color: str | None) -> str:
    wanted = color and _is_terminal(stream) and not os.environ.get("NO_COLOR")
    return click.style(message, fg=color) if wanted else message


def _plain(value: Any) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    return float(value) if isinstance(value, SupportsFloat) else asdict(value)


console = Console()
