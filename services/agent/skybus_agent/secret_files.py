"""Secrets that a task wants as files. Each is there while some attempt that asked for it runs."""

from __future__ import annotations

import fcntl
import hashlib
import os
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, TypedDict

from skybus_agent import containers, mounts
from skybus_agent.node import Node, StepFailed
from skybus_shared.link import leftovers

_RECORD = "secret-files.json"


class _Placed(TypedDict):
    digest: str
    holders: list[str]  # The attempts' families.
    displaces: bool  # What was at its path waits beside it.
    inside: str | None  # Its path in the container, if that is another.


def place(node: Node, holder: str, files: dict[str, str], shared_host: bool) -> None:
    for destination, value in files.items():
        inside = mounts.outside_home(node, destination) if containers.is_wanted(node) else None
        try:
            if inside:
                path = mounts.locate_for_container(node, inside, False)
                path.touch()  # A mount of it must have a source, also once the secret is gone.
            else:
                path = mounts.locate(node, destination, False, shared_host)
            _write(node, holder, path, value.encode(), inside)
            if inside:
                containers.show(node, inside)
        except (OSError, StepFailed) as error:
            cause = getattr(error, "strerror", None) or error
            raise StepFailed(f"a secret cannot be put at {destination}: {cause}") from None


def release(node: Node, holder: str) -> list[Path]:
    """Returns the paths in the container that may still have a copy: see `wipe_copies`."""
    copies: list[Path] = []
    if not (node.state / _RECORD).exists():
        return copies
    with suppress(OSError), _record(node) as record:
        for name, placed in list(record.items()):
            placed["holders"] = [each for each in placed["holders"] if each != holder]
            if not placed["holders"]:
                with suppress(OSError):  # The next attempt to end tries again.
                    _remove(Path(name), placed)
                    del record[name]
                    copies += [Path(placed["inside"])] if placed["inside"] else []
        leftovers.write_json(node.state / _RECORD, record)
    return copies


def wipe_copies(node: Node, paths: list[Path]) -> None:
    """Where the image has a file at the path, the secret was copied over it. This takes a while."""
    for path in paths:
        with suppress(OSError, StepFailed):
            containers.show(node, path)


def _write(node: Node, holder: str, path: Path, content: bytes, inside: Path | None) -> None:
    digest = hashlib.sha256(content).hexdigest()
    with _record(node) as record:
        placed = record.get(str(path))
        if placed and placed["holders"] and placed["digest"] != digest:
            raise StepFailed("a job that is still running has another secret there")
        if path.is_dir():
            raise StepFailed("it is a folder")
        holders = placed["holders"] if placed else []
        if holder in holders:
            return
        displaces = placed["displaces"] if placed else os.path.lexists(path)
        record[str(path)] = _Placed(
            digest=digest,
            holders=[*holders, holder],
            displaces=displaces,
            inside=str(inside) if inside else None,
        )
        leftovers.write_json(node.state / _RECORD, record)  # First, so that a kill strands nothing.
        if holders and path.exists():
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if displaces and os.path.lexists(path) and not os.path.lexists(_aside(path)):
            path.rename(_aside(path))
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)


def _remove(path: Path, placed: _Placed) -> None:
    if not placed["displaces"]:
        path.unlink(missing_ok=True)
    elif os.path.lexists(_aside(path)):
        _aside(path).replace(path)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.before-secret")


@contextmanager
def _record(node: Node) -> Iterator[dict[str, _Placed]]:
    with (node.state / "secret-files.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield leftovers.read_json(node.state / _RECORD) or {}
