"""Brings a task's artifacts or checkpoint to this machine. A node chose the names: trust none."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from skybus._errors import LocalFileError, NotFoundError, SkybusError, from_os_error
from skybus._folders import inner_folder
from skybus._managed import SavedFile
from skybus._patience import ServerAway
from skybus._resources import Progress, Report, parse
from skybus._transport import LARGEST_PAGE, Transport, segment
from skybus._words import count, size
from skybus_shared.manifest import stays_inside

BLOCK_BYTES = 1 << 20
TRIES = 3

Layout = dict[PurePosixPath, SavedFile]


class Source:
    def __init__(self, transport: Transport, task_path: str, checkpoint: bool) -> None:
        self.checkpoint = checkpoint
        self._transport = transport
        self._path = f"{task_path}/files"
        self._query = {"kind": "checkpoint" if checkpoint else "artifacts"}

    def files(self) -> list[SavedFile]:
        items = self._transport.pages(self._path, self._query, size=LARGEST_PAGE)
        return [parse(SavedFile, item) for item in items]

    def fetch(self, file: SavedFile, to: Path) -> None:
        self._transport.retry(partial(self._fetch_once, file, to))

    def _fetch_once(self, file: SavedFile, to: Path) -> None:
        hasher, mode = hashlib.sha256(), file.mode & 0o777 | 0o600
        with open(to, "wb", opener=partial(os.open, mode=mode)) as draft:
            for block in self._blocks(file):
                hasher.update(block)
                draft.write(block)
            if draft.tell() < file.size:
                raise ServerAway(f"The server hung up before the end of {file.path}.")
        if hasher.hexdigest() != file.digest:
            raise SkybusError(f"{file.path} arrived damaged: its SHA-256 is not the saved one.")

    def _blocks(self, file: SavedFile) -> Iterator[bytes]:
        path, query = f"{self._path}/{segment(file.digest)}", {**self._query, "rank": file.rank}
        with self._transport.open("GET", path, query) as reply:
            yield from iter(partial(reply.body.read, BLOCK_BYTES), b"")


def download(
    source: Source, to: str | os.PathLike[str], *, overwrite: bool, report: Report
) -> list[Path]:
    root = Path(to).expanduser()
    try:
        for _ in range(TRIES - 1):
            with suppress(NotFoundError):  # A running task has saved anew since we listed it.
                return _download(source, root, overwrite, report)
        return _download(source, root, overwrite, report)
    except OSError as error:
        error.filename = f"in {root}"
        raise from_os_error(error, "write") from None
    finally:
        report(Progress("waiting", ""))


def lay_out(files: list[SavedFile], *, by_rank: bool) -> Layout:
    """Where each goes, folders first. If ranks are merged, the lowest wins a path."""
    layout: Layout = {}
    for file in sorted(files, key=lambda file: (file.rank, file.path)):
        parts = file.path.split("/")
        if {"", ".", ".."} & set(parts) or "\0" in file.path + (file.target or ""):
            raise SkybusError(f"The saved path {file.path!r} is not inside the folder.")
        path = PurePosixPath(*[f"rank-{file.rank}"] * by_rank, *parts)
        above = list(reversed(path.parents[:-1]))
        if all(layout[folder].kind == "folder" for folder in above if folder in layout):
            for folder in above:
                layout.setdefault(folder, SavedFile(file.rank, str(folder), "folder", 0, 0, "", ""))
            layout.setdefault(path, file)
    return layout


def _download(source: Source, root: Path, overwrite: bool, report: Report) -> list[Path]:
    files = source.files()
    layout = lay_out(files, by_rank=source.checkpoint and any(file.rank for file in files))
    if outward := [path for path, file in layout.items() if _leads_out(path, file)]:
        link = f"{outward[0]}: it is a link to {layout[outward[0]].target}, outside the folder"
        others = f", like {count(len(outward) - 1, 'other')}" if outward[1:] else ""
        report(Progress("warning", f"Skipped {link}{others}."))
        for path in outward:
            del layout[path]
    if wanted := _missing(layout, root, overwrite=overwrite):
        root.mkdir(parents=True, exist_ok=True)
        # Nothing takes its place until all has arrived, so two saves are never mixed.
        with tempfile.TemporaryDirectory(prefix=".skybus-download-", dir=root) as staging:
            drafts = {path: Path(staging, str(number)) for number, path in enumerate(wanted)}
            total, done = sum(file.size or 0 for file in wanted.values()), 0
            for path, file in wanted.items():
                report(Progress("waiting", f"Downloading: {size(done)} of {size(total)}"))
                if file.kind == "file":
                    source.fetch(file, drafts[path])
                    done += file.size
                elif file.kind == "link":
                    drafts[path].symlink_to(file.target)
            for path, file in wanted.items():
                _place(root, path, None if file.kind == "folder" else drafts[path])
    return [root / path for path, file in layout.items() if file.kind != "folder"]


def _leads_out(path: PurePosixPath, file: SavedFile) -> bool:
    return file.kind == "link" and not stays_inside(str(path), file.target)


def _missing(layout: Layout, root: Path, *, overwrite: bool) -> Layout:
    """What is not there yet. Raises if something of the user's is in the way."""
    missing: Layout = {}
    differing = []
    for path, file in layout.items():
        if path.parent in missing or not os.path.lexists(root / path):
            missing[path] = file
        elif not _is_same(root / path, file):
            if file.kind == "folder" or stat.S_ISDIR((root / path).lstat().st_mode):
                found = "is not a real folder" if file.kind == "folder" else "is a folder"
                hint = "Move it away, or choose another folder."
                raise LocalFileError(f"{root / path} is in the way: it {found}.", hint)
            missing[path] = file
            differing.append(root / path)
    if differing and not overwrite:
        others = f", as do {count(len(differing) - 1, 'other')}" if differing[1:] else ""
        raise LocalFileError(
            f"{differing[0]} exists and differs{others}. Nothing was written.",
            "Choose another folder, or allow it with --overwrite.",
        )
    return missing


def _is_same(path: Path, file: SavedFile) -> bool:
    status = path.lstat()
    if file.kind == "folder":
        return stat.S_ISDIR(status.st_mode)
    if file.kind == "link":
        return stat.S_ISLNK(status.st_mode) and os.readlink(path) == file.target
    if not stat.S_ISREG(status.st_mode) or status.st_size != file.size:
        return False
    with open(path, "rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest() == file.digest


def _place(root: Path, path: PurePosixPath, draft: Path | None) -> None:
    with inner_folder(str(root), path.parent.parts) as parent:
        if draft is None:
            with suppress(FileExistsError):
                os.mkdir(path.name, dir_fd=parent)
        else:
            os.replace(draft, path.name, dst_dir_fd=parent)
