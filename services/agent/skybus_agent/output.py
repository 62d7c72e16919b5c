"""An attempt's output, on its way from a pipe into the journal."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Callable, Collection

from skybus_agent.hints import HintFinder
from skybus_agent.journal import Journal
from skybus_agent.masking import Masker

_PIPE_BYTES = 2**20  # One read of this size empties a pipe.


class Output:
    def __init__(
        self, journal: Journal, secrets: Collection[str], on_stored: Callable[[], None]
    ) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.unstored = b""  # For want of room.
        self._journal, self._secrets, self._on_stored = journal, secrets, on_stored
        self._masker = Masker(secrets)
        self._hints = HintFinder()
        self._earlier_hint: str | None = None  # With no `set -e`, the next step is what fails.
        self._at_line_start = True

    @property
    def hint(self) -> str | None:
        return self._hints.hint or self._earlier_hint

    def begin_step(self) -> None:
        self._earlier_hint, self._hints = self._hints.hint, HintFinder()

    def hide(self, words: str) -> str:
        hidden = Masker(self._secrets).feed(words.encode(errors="replace"), final=True)
        return hidden.decode(errors="replace")

    def collect(self, *, final: bool = False) -> None:
        data = b""
        with suppress(BlockingIOError):
            data = os.read(self.reader, _PIPE_BYTES)
        self._hints.feed(data)
        self._emit(self._masker.feed(data, final=final))

    def note(self, words: str) -> None:
        line = f"skybus: {self.hide(words)}\n".encode()
        self._emit(line if self._at_line_start else b"\n" + line)

    def store(self, *, past_limit: bool = False) -> None:
        with suppress(OSError):  # A full disk.
            while self.unstored and (
                count := self._journal.append(self.unstored, past_limit=past_limit)
            ):
                self.unstored = self.unstored[count:]
                self._on_stored()

    def _emit(self, data: bytes) -> None:
        if data:
            self._at_line_start = data.endswith(b"\n")
            self.unstored += data
            self.store()
