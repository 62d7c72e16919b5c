"""Hides secrets in a stream of output."""

from __future__ import annotations

import json
import re
from typing import Iterable

from skybus_shared.link.protocol import MIN_MASKED_BYTES

MASK = b"***"


def _spellings(secret: bytes) -> list[bytes]:
    """As it is, and as JSON, Python's repr, `export -p` and `set -x` quote it."""
    text = secret.decode(errors="replace")
    quoted = (
        json.dumps(text)[1:-1],
        repr(text)[1:-1],
        re.sub(r'["$`\\]', r"\\\g<0>", text),
        text.replace("'", "'\\''"),
    )
    return [secret, *(spelling.encode() for spelling in quoted)]


class Masker:
    def __init__(self, values: Iterable[str]) -> None:
        wholes = [value.encode(errors="replace") for value in values]
        lines = {line.strip() for whole in wholes for line in whole.splitlines()}
        candidates = lines.union(whole.strip() for whole in wholes)
        long_enough = [pattern for pattern in candidates if len(pattern) >= MIN_MASKED_BYTES]
        self._patterns = {spelling for pattern in long_enough for spelling in _spellings(pattern)}
        self._held = b""
        self._covered = -1  # Where the last mask that went out ends, within the held bytes.

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        """Returns what is safe to store. Only a tail that may begin a secret is held back."""
        text = self._held + data
        cut = len(text) if final else self._undecided_from(text)
        pieces = []
        covered = self._covered
        for start, end in self._matches(text):
            if start >= cut:
                break
            if start >= covered:
                pieces += [text[max(covered, 0) : start], MASK]
            covered = max(covered, end)
        pieces.append(text[max(covered, 0) : cut])
        self._held, self._covered = text[cut:], covered - cut
        return b"".join(pieces)

    def _matches(self, text: bytes) -> list[tuple[int, int]]:
        spans = []
        for pattern in self._patterns:
            start = -1
            while (start := text.find(pattern, start + 1)) >= 0:
                spans.append((start, start + len(pattern)))
        return sorted(spans)

    def _undecided_from(self, text: bytes) -> int:
        cut = len(text)
        view = memoryview(text)
        for pattern in self._patterns:
            start = max(len(text) - len(pattern), -1)
            while (start := text.find(pattern[0], start + 1, cut)) >= 0:
                if pattern.startswith(view[start:]):
                    cut = start
        return cut
