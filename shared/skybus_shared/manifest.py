"""The list of files in an upload, one JSON object a line.

A manifest is stored like any file, under its SHA-256. The agent reads it too, so this module
keeps to the standard library and Python 3.8.
"""

from __future__ import annotations

import json
import re
from typing import Iterable, Iterator, NamedTuple

DIGEST_PATTERN = r"^[0-9a-f]{64}$"
MAX_MANIFEST_BYTES = 64 * 1024 * 1024
ROOT = "."


class ManifestError(ValueError):
    pass


class Entry(NamedTuple):
    path: str  # Relative, with "/" between its parts. An upload of one file calls it ROOT.
    kind: str  # "file", "folder" or "link"
    digest: str = ""
    size: int = 0
    mode: int = 0o644
    target: str = ""  # Where a link points.


def is_digest(text: str) -> bool:
    return re.fullmatch(DIGEST_PATTERN, text) is not None


def encode(entries: Iterable[Entry]) -> bytes:
    return "".join(json.dumps(entry._asdict()) + "\n" for entry in sorted(entries)).encode()


def decode(lines: Iterable[bytes]) -> Iterator[Entry]:
    """Yields the entries, refusing any that could be written outside the upload's folder."""
    folders = {""}
    seen: set[str] = set()
    for number, line in enumerate(lines, start=1):
        entry = _parse(line, number)
        if entry.path in seen or (seen and ROOT in (entry.path, *seen.intersection([ROOT]))):
            raise ManifestError(f"line {number}: {entry.path!r} clashes with an earlier entry")
        parent, _, name = entry.path.rpartition("/")
        is_single_file = entry.path == ROOT and entry.kind == "file"
        # Requiring a listed folder as the parent also rules out paths that lead through a link.
        inside = parent in folders and name not in ("", ".", "..") and entry.path[0] != "/"
        if not (is_single_file or inside):
            raise ManifestError(f"line {number}: {entry.path!r} is not inside a listed folder")
        if entry.kind == "folder":
            folders.add(entry.path)
        seen.add(entry.path)
        yield entry


def _parse(line: bytes, number: int) -> Entry:
    try:
        entry = Entry(**json.loads(line))
    except (TypeError, ValueError, RecursionError):
        raise ManifestError(f"line {number}: not a manifest entry") from None
    well_formed = (
        [type(value) for value in entry] == [str, str, str, int, int, str]
        and entry.kind in ("file", "folder", "link")
        and (entry.kind != "file" or is_digest(entry.digest))
        and "\0" not in entry.path + entry.target
    )
    if not well_formed:
        raise ManifestError(f"line {number}: a field has the wrong type or value")
    return entry._replace(mode=entry.mode & 0o777)
