"""Shows the standalone server's log, which must work while that server is down."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from skybus._cli.console import console
from skybus._errors import NotFoundError

POLL_SECONDS = 0.2
BLOCK_BYTES = 64 * 1024


def show_server_log(path: Path, *, follow: bool, tail: int | None) -> None:
    if not path.exists():
        raise NotFoundError(f"There is no log at {path}: the server has never run.")
    while True:
        with open(path, "rb") as file:
            if tail and (lines := deque(file, maxlen=tail)):
                console.output(b"".join(lines))
            tail, rotated = None, False
            while not rotated:
                with suppress(FileNotFoundError):
                    now, opened = path.stat(), os.fstat(file.fileno())
                    rotated = now.st_ino != opened.st_ino or now.st_size < file.tell()
                while block := file.read(BLOCK_BYTES):
                    console.output(block)
                if not follow:
                    return
                time.sleep(POLL_SECONDS)
