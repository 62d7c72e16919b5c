"""The step that brings a task its last checkpoint, and the artifacts of the tasks before it."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path, PurePosixPath

from skybus_agent import blobs, files, snapshots
from skybus_agent.node import StepFailed
from skybus_shared import manifest
from skybus_shared.link.protocol import (
    MAX_BLOBS_PER_REQUEST,
    Keeping,
    RestoreRequest,
    SaveKind,
    StoredSave,
)
from skybus_shared.manifest import Entry


def restore(keeping: Keeping, attempt: str, task_folder: Path, journal_folder: Path) -> None:
    if save := keeping["checkpoint"]:
        cache = journal_folder / "checkpoint"
        entries = _Restore(attempt, "checkpoint").run(
            {"": [save]}, task_folder / "checkpoint", cache
        )
        (cache / "manifest").write_bytes(manifest.encode(entries))
        _say(f"restored the checkpoint of attempt {save['attempt']}", entries)
    if inputs := keeping["inputs"]:
        root, cache = task_folder / "inputs", journal_folder / "inputs"
        _say("fetched the inputs", _Restore(attempt, "artifacts").run(inputs, root, cache))


def merge(merged: dict[str, Entry], folder: str, entries: list[Entry]) -> None:
    """Adds them under the folder, but for those whose place is taken."""
    parts = PurePosixPath(folder).parts
    above = [Entry("/".join(parts[: n + 1]), "folder", mode=0o755) for n in range(len(parts))]
    moved = [entry._replace(path="/".join([*parts, entry.path])) for entry in entries]
    for entry in above + moved:
        parent = os.path.dirname(entry.path)
        if not parent or (parent in merged and merged[parent].kind == "folder"):
            merged.setdefault(entry.path, entry)


def _say(words: str, entries: list[Entry]) -> None:
    os.write(1, f"skybus: {words}: {snapshots.in_words(entries)}\n".encode())


class _Restore:
    def __init__(self, attempt: str, kind: SaveKind) -> None:
        self._attempt, self._kind = attempt, kind
        self._what = "the checkpoint" if kind == "checkpoint" else "the inputs"
        self._holders: dict[str, StoredSave] = {}  # By digest.
        self._manifests: dict[str, bytes] = {}

    def run(self, saves: dict[str, list[StoredSave]], root: Path, cache: Path) -> list[Entry]:
        self._holders = {save["manifest"]: save for each in saves.values() for save in each}
        blobs.persist(
            self._fetch_manifests, lambda: len(self._holders) - len(self._manifests), self._what
        )
        merged: dict[str, Entry] = {}
        try:
            for folder, ranks in saves.items():
                if folder.startswith("/") or ".." in folder.split("/"):
                    raise StepFailed(f"{folder!r} cannot be the folder of an input")
                merge(merged, folder, [])
                for save in ranks:
                    entries = list(manifest.decode(self._manifests[save["manifest"]].splitlines()))
                    self._holders.update((entry.digest, save) for entry in entries)
                    merge(merged, folder, entries)
        except manifest.ManifestError as error:
            raise StepFailed(f"the manifest of {self._what} is not valid: {error}") from None
        for each in (root, cache):
            each.mkdir(exist_ok=True)
        entries = sorted(merged.values())
        files.Sync(root, cache, self._what, self._download).run(entries, [])
        return entries

    def _fetch_manifests(self) -> None:
        digests = [each for each in self._holders if each not in self._manifests]
        del digests[MAX_BLOBS_PER_REQUEST:]
        with closing(self._download(digests)) as download:
            for digest in digests:
                data, size = bytearray(), self._holders[digest]["manifest_bytes"]
                while len(data) < size and (chunk := download.read(size - len(data))):
                    data += chunk
                if files.sha256(bytes(data)).hexdigest() != digest:
                    raise blobs.Refused("its manifest does not match its hash")
                self._manifests[digest] = bytes(data)

    def _download(self, digests: list[str]) -> blobs.Download:
        wanted = [(self._holders[d]["job"], self._holders[d]["rank"], d) for d in digests]
        request = RestoreRequest(attempt=self._attempt, kind=self._kind, blobs=wanted)
        return blobs.Download("restore", request)
