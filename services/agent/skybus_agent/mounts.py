"""Where a destination really is, on a host that may not be ours to write on.

There, the data for a path outside the home folder is kept inside it, and shown at that path by a
private mount or else a link.
"""

from __future__ import annotations

import fcntl
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Iterator, NamedTuple

from skybus_agent import forks, namespace, read_only
from skybus_agent.node import Node, StepFailed
from skybus_shared.link import leftovers


class Shown(NamedTuple):
    """A folder elsewhere on the node that a task sees at a path of its own: see `presenting`."""

    source: str
    place: str | None  # Where the link or the bind mount is, once it has been made.


def shown(node: Node) -> dict[str, Shown]:
    """By destination."""
    rows = leftovers.read_json(node.state / "mounts" / "shown.json") or {}
    return {destination: Shown(*row) for destination, row in rows.items()}


def record_shown(node: Node, destination: str, row: Shown) -> None:
    with _locked(node):
        leftovers.write_json(
            node.state / "mounts" / "shown.json", {**shown(node), destination: row}
        )


def beyond_home(node: Node) -> list[Path]:
    """The folders that a container needs besides the home."""
    points = [Path(each) for each in [leftovers.mount_points(node.home).get("folder")] if each]
    sources = {Path(each.source) for each in shown(node).values()}
    covered = node.home, *points
    return points + sorted(s for s in sources if not any(_within(s, top) for top in covered))


def locate(node: Node, destination: str, is_folder: bool, shared_host: bool) -> Path:
    """Returns the path to write to."""
    path = _expand(node, destination)
    real = path.resolve() if is_folder else path.parent.resolve() / path.name
    home = node.home.resolve()
    if _within(real, home) or (not shared_host and _can_write(real)):
        return real
    real = real.resolve()
    ours = home, *(Path(each.source).resolve() for each in shown(node).values())
    if any(_within(real, folder) for folder in ours):  # By way of a link of ours.
        return real
    if _within(home, real):
        raise StepFailed(f"{destination} holds this cluster's home folder; use a path inside it")
    with _locked(node):
        claimed = None if shared_host else _claim(node, real, is_folder)
        return claimed or _make_private(node, real, is_folder)


def outside_home(node: Node, destination: str) -> Path | None:
    path = Path(os.path.normpath(_expand(node, destination)))
    if _within(node.home, path) and path != node.home:
        raise StepFailed(f"{destination} holds this cluster's home folder; use a path inside it")
    return None if _within(path, node.home) else path


def locate_for_container(node: Node, path: Path, is_folder: bool) -> Path:
    """The host gets no mount and no link: the path is one in the container."""
    data = _data(node, path)
    (data if is_folder else data.parent).mkdir(parents=True, exist_ok=True)
    with _locked(node):
        paths = sorted({*in_container(node), path})
        leftovers.write_json(node.state / "mounts" / "container.json", list(map(str, paths)))
    return data


def in_container(node: Node) -> dict[Path, Path]:
    """Each path in the container, and where its data is."""
    paths = map(Path, leftovers.read_json(node.state / "mounts" / "container.json") or [])
    return {path: _data(node, path) for path in paths}


def must_enter(node: Node) -> bool:
    return (node.state / "mounts").exists()


def enter(node: Node) -> None:
    """Puts the node's mounts in force for this process and those it starts."""
    if must_enter(node):
        with _locked(node):
            leftovers.restore_links(node.home)
            try:
                read_only.enter(node)
                _show(node, _mounted(node))
            except OSError as error:
                raise StepFailed(f"this cluster's mounts could not be restored: {error}") from None


def _expand(node: Node, destination: str) -> Path:
    if destination == "~" or destination.startswith("~/"):
        return node.home / destination[1:].lstrip("/")
    return node.workdir / destination


def _can_write(path: Path) -> bool:
    """An image's user may not be root."""
    return os.access(next(each for each in (path, *path.parents) if each.exists()), os.W_OK)


def _claim(node: Node, path: Path, is_folder: bool) -> Path | None:
    """On a machine of our own. A private mount there would take `sudo` away from the scripts."""
    data = path if is_folder else _data(node, path)
    script = 'mkdir -p "${1%/*}/" && ln -sfT "$2" "$1"'
    if is_folder:  # One with files in it may be the system's, which is not ours to take.
        script = 'mkdir -p "$1" && [ -z "$(ls -A "$1")" ] && chown "$3" "$1"'
    command = ["sudo", "-n", "sh", "-c", script, "sh", str(path), str(data), str(os.getuid())]
    with suppress(OSError, subprocess.CalledProcessError):
        subprocess.run(command, env=node.environment, capture_output=True, check=True)
        data.parent.mkdir(parents=True, exist_ok=True)
        return data
    return None


def _make_private(node: Node, path: Path, is_folder: bool) -> Path:
    data, mounted = _data(node, path), _mounted(node)
    if any(_within(path, other) for other in mounted):
        return data
    if path.exists() and path.is_dir() != is_folder:
        raise StepFailed(f"{path} is a {'file' if is_folder else 'folder'} on this shared host")
    (data if is_folder else data.parent).mkdir(parents=True, exist_ok=True)
    if not data.exists():
        data.touch()
    wanted = [*(other for other in mounted if not _within(other, path)), path]
    if _can_show(node, wanted):
        leftovers.write_json(node.state / "mounts" / "list.json", list(map(str, wanted)))
        covered = next(folder for folder in (path, *path.parents) if folder.exists())
        if covered not in (path, Path("/")):
            note = f"to show {path}, what is created directly in {covered} stays in this cluster"
            os.write(1, os.fsencode(f"skybus: {note}\n"))
        return data
    try:
        if os.path.lexists(path):
            raise FileExistsError(0, "the path is taken")
        leftovers.make_link(node.home, path, data)
    except OSError as error:
        raise StepFailed(
            f"cannot put files at {path}: this node allows no private mount, and no link "
            f"can be made there ({error.strerror}). Use a path under ~"
        ) from None
    return data


def _can_show(node: Node, paths: list[Path]) -> bool:
    def attempt() -> int:
        with suppress(OSError):
            _show(node, paths)
            return 0
        return 1

    return os.waitpid(forks.fork(attempt), 0)[1] == 0


def _show(node: Node, paths: list[Path]) -> None:
    # A mount that is down must not keep out someone who logs in. Its path is then missing.
    if paths := [path for path in paths if os.path.exists(_data(node, path))]:
        namespace.show({path: _data(node, path) for path in paths}, node.state / "mounts" / "views")


def _mounted(node: Node) -> list[Path]:
    return list(map(Path, leftovers.read_json(node.state / "mounts" / "list.json") or []))


def _data(node: Node, path: Path) -> Path:
    return node.state / "mounts" / "data" / path.relative_to("/")


def _within(path: Path, folder: Path) -> bool:
    return path == folder or folder in path.parents


@contextmanager
def _locked(node: Node) -> Iterator[None]:
    (node.state / "mounts").mkdir(exist_ok=True)
    with (node.state / "mounts" / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
