"""The file that a backup is. Every later release must read it, as docs/backups.md says.

A tar file, written and read in one pass. `manifest.json` is first, and `SHA256SUMS` is last.
"""

import hashlib
import lzma
import re
import tarfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from skybus_shared import versions

FORMAT = 1  # Grows only when an older reader would restore a new backup wrongly.
MANIFEST, SUMS = "manifest.json", "SHA256SUMS"
TABLES, MESSAGES, OBJECTS, HOME = "tables", "messages", "objects", "home"
PIECE_BYTES = 2**20
_MAX_MANIFEST_BYTES = 4 * 2**20
_NAME = re.compile(r"[^/\\\x00-\x1f]+(/[^/\\\x00-\x1f]+)*")


class BackupError(Exception):
    """The message is for the operator."""


class Table(BaseModel):
    columns: list[str]
    rows: int


class Schema(BaseModel):
    revision: str
    tables: dict[str, Table]
    sequences: dict[str, int]  # The last value of each that has been used.


class Head(BaseModel):
    """The part of the manifest that no format may change."""

    kind: Literal["skybus-backup"] = "skybus-backup"
    format: int
    release: str


class Manifest(Head):
    created_at: datetime
    schemas: dict[str, Schema]
    has_objects: bool
    home_files: list[str]


class Writer:
    def __init__(self, file: IO[bytes], manifest: Manifest) -> None:
        self._file, self._sums, self.size = file, bytearray(), 0
        self._owed, self._hash = 0, hashlib.sha256()
        self.add(MANIFEST, manifest.model_dump_json(indent=1).encode())

    def add(self, name: str, content: bytes) -> None:
        with self.adding(name, len(content)):
            self.write(content)

    @contextmanager
    def adding(self, name: str, size: int) -> Iterator[None]:
        """The block must `write` that many bytes."""
        if not is_sound_name(name):
            raise BackupError(f"{name!r} cannot be part of a backup.")
        info = tarfile.TarInfo(name)
        info.size, info.mode, info.mtime = size, 0o600, int(time.time())
        self._emit(info.tobuf(tarfile.PAX_FORMAT))
        self._owed, self._hash = size, hashlib.sha256()
        yield
        if self._owed:
            raise BackupError(f"{name} changed while it was read. Try again.")
        self._emit(bytes(-size % tarfile.BLOCKSIZE))
        self._sums += _line(self._hash.hexdigest(), name)

    def write(self, piece: bytes) -> None:
        self._owed -= len(piece)
        self._hash.update(piece)
        self._emit(piece)

    def finish(self) -> None:
        self.add(SUMS, bytes(self._sums))
        self._emit(bytes(2 * tarfile.BLOCKSIZE))
        self._file.flush()

    def _emit(self, data: bytes) -> None:
        self._file.write(data)
        self.size += len(data)


def is_sound_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and {".", ".."}.isdisjoint(name.split("/"))


def verify(file: IO[bytes]) -> Manifest:
    """Reads all of it. Raises BackupError unless it is whole, and of a format that we know."""
    manifest, expected = None, hashlib.sha256()
    try:
        for name, size, content in members(file):
            if manifest is None:
                if name != MANIFEST or size > _MAX_MANIFEST_BYTES:
                    break
                digest = hashlib.sha256(text := content.read()).hexdigest()
                manifest = _parse(text)
            else:
                digest = _digest(content)
            if name == SUMS and digest == expected.hexdigest():
                return manifest
            if name == SUMS or not is_sound_name(name):
                raise BackupError("The backup is damaged: it does not match its checksums.")
            expected.update(_line(digest, name))
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, UnicodeError):
        pass
    if manifest is None:
        raise BackupError("This is not a Skybus backup: it does not start with its manifest.")
    raise BackupError("The backup is cut short or damaged: its checksums were not reached.")


def members(file: IO[bytes], folder: str = "") -> Iterator[tuple[str, int, IO[bytes]]]:
    """The name within `folder`, size and content of each file. It may have been compressed."""
    file.seek(0)
    with tarfile.open(fileobj=file, mode="r:*") as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # There may be millions.
            if not info.isreg():
                raise tarfile.ReadError(info.name)
            if not folder or info.name.startswith(f"{folder}/"):
                content = archive.extractfile(info)
                assert content is not None
                yield info.name.removeprefix(f"{folder}/"), info.size, content


def _parse(text: bytes) -> Manifest:
    try:
        head = Head.model_validate_json(text)
        if head.format > FORMAT:
            raise too_new(head, f"its format is {head.format}, and this release reads {FORMAT}")
        return Manifest.model_validate_json(text)
    except ValidationError:
        raise BackupError("This is not a Skybus backup, or its manifest is damaged.") from None


def too_new(head: Head, why: str) -> BackupError:
    return BackupError(
        f"The backup was made by Skybus {head.release}, and this is {versions.RELEASE}: {why}. "
        f"Upgrade to {head.release} or later, and restore with that."
    )


def _digest(content: IO[bytes]) -> str:
    hashed = hashlib.sha256()
    while piece := content.read(PIECE_BYTES):
        hashed.update(piece)
    return hashed.hexdigest()


def _line(digest: str, name: str) -> bytes:
    return f"{digest}  {name}\n".encode()
