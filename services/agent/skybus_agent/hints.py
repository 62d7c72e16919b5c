"""Advice for scripts that expect a tool which this node lacks."""

from __future__ import annotations

import re

_NOT_FOUND = re.compile(rb"(?<![\w.-])(conda|uv|sudo): (?:command )?not found")
_NO_CONDA_FILE = re.compile(rb"(?:conda\.sh|(?:conda|forge)3?/bin/\w+): No such file")
_PASSWORD = re.compile(rb"sudo: (?:a password is required|a terminal is required|no tty present)")
_HINTS = {
    b"conda": "this node has no conda; use pip, or install conda in `setup`",
    b"uv": "this node has no uv; start `setup` with `pip install uv`",
    b"sudo": "this node has no sudo; leave it out, or install under your home folder",
    b"password": "sudo wants a password, which a job cannot type; allow it without one, "
    "or install under your home folder",
}


class HintFinder:
    """Remembers the first sign of a missing tool, however much output follows it."""

    def __init__(self) -> None:
        self.hint: str | None = None
        self._tail = b""

    def feed(self, data: bytes) -> None:
        if self.hint:
            return
        text = self._tail + data
        self._tail = text[-100:]
        # The plain searches keep a flood of output away from the slower patterns.
        if b"not found" in text and (match := _NOT_FOUND.search(text)):
            self.hint = _HINTS[match[1]]
        elif b": No such file" in text and _NO_CONDA_FILE.search(text):
            self.hint = _HINTS[b"conda"]
        elif b"sudo: " in text and _PASSWORD.search(text):
            self.hint = _HINTS[b"password"]
