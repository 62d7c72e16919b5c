"""The one log of a standalone server: JSON lines from all its processes, in bounded space."""

import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from skybus_shared.home import open_private

MAX_BYTES = 10 * 2**20


class ServerLog:
    """Keeps the file and one older one, with `.1` after its name."""

    def __init__(self, path: Path, *, echo: bool = False, max_bytes: int = MAX_BYTES) -> None:
        self._path = path
        self._echo = echo
        self._max_bytes = max_bytes

    def write(self, source: str, lines: list[str]) -> None:
        text = "".join(f"{_as_json(source, line)}\n" for line in lines).encode(errors="replace")
        with suppress(OSError):
            if self._path.stat().st_size >= self._max_bytes:
                self._path.replace(f"{self._path}.1")
        # A full disk must not end the server.
        with suppress(OSError), open(self._path, "ab", opener=open_private) as file:
            file.write(text)
        if self._echo:
            with suppress(OSError):
                os.write(2, text)


def _as_json(source: str, line: str) -> str:
    if line.startswith('{"') and line.endswith("}"):
        return line
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "logger": source, "message": line}, ensure_ascii=False)
