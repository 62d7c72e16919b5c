"""Sends a local path to the server: its manifest, and the content that the server lacks."""

import hashlib
import stat
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from skybus._errors import LocalFileError
from skybus._hashes import BLOCK_BYTES, FileChanged, HashCache, read_blocks
from skybus._resources import Progress, Report
from skybus._scan import Found, Scan
from skybus._transport import Transport
from skybus._words import count, size
from skybus_shared import manifest
from skybus_shared.home import Home

DIGESTS_PER_QUESTION = 10_000
BATCH_FILES = 1000
BATCH_BYTES = 32 * 1024 * 1024
TRIES = 3


def upload(transport: Transport, path: str, scan: Callable[[str], Scan], report: Report) -> str:
    """Returns the digest of the manifest."""
    for attempt in range(TRIES):
        report(Progress("waiting", f"Listing {path}"))
        listing = scan(path)
        if attempt == 0:
            for warning in listing.warnings:
                report(Progress("warning", warning))
        cache = HashCache(Home.current().cache, listing.root)
        try:
            return _Upload(transport, path, report).run(listing, cache)
        except FileChanged as error:
            cache.forget()
            changed = str(error)
    raise LocalFileError(
        f"{changed} keeps changing while it is being uploaded.",
        "Wait for whatever writes it, or leave it out in .skyignore or .gitignore.",
    )


class _Upload:
    def __init__(self, transport: Transport, label: str, report: Report) -> None:
        self._transport = transport
        self._label = label
        self._report = report
        self._total_bytes = 0
        self._stored_bytes = 0

    def run(self, listing: Scan, cache: HashCache) -> str:
        files, digests = listing.files, {}
        for number, file in enumerate(files):
            if number % 100 == 0 or file.status.st_size > BLOCK_BYTES:
                self._waiting(f"Reading {self._label}: {number} of {count(len(files), 'file')}")
            digests[file.path] = cache.digest(file)
        cache.save()
        encoded = manifest.encode(_entry(item, digests) for item in listing.found)
        if len(encoded) > manifest.MAX_MANIFEST_BYTES:
            raise LocalFileError(
                f"{self._label} has too many files to upload ({len(listing.found)}).",
                "Leave some out in .skyignore or .gitignore, or put them in an archive.",
            )
        manifest_digest = hashlib.sha256(encoded).hexdigest()
        by_digest = {digests[file.path]: file for file in files}
        missing = self._missing([*by_digest, manifest_digest])
        wanted = {digest: file for digest, file in by_digest.items() if digest in missing}
        self._total_bytes = sum(file.status.st_size for file in wanted.values())
        for batch in _batches(wanted):
            self._transport.retry(partial(self._send, batch))
            self._stored_bytes += sum(file.status.st_size for file in batch.values())
        if manifest_digest in missing:
            body = _header(manifest_digest, len(encoded)) + encoded
            self._transport.retry(lambda: self._post(body, len(body)))
        if wanted:
            sent = f"{len(wanted)} of {count(len(files), 'file')} ({size(self._total_bytes)})"
            self._report(Progress("step", f"Uploaded {sent} from {self._label}"))
        self._waiting("")
        return manifest_digest

    def _missing(self, digests: list[str]) -> set[str]:
        missing = set()
        for start in range(0, len(digests), DIGESTS_PER_QUESTION):
            body = {"digests": digests[start : start + DIGESTS_PER_QUESTION]}
            missing.update(self._transport.call("POST", "/uploads/missing", body=body)["digests"])
        return missing

    def _send(self, batch: Mapping[str, Found]) -> None:
        sizes = {digest: file.status.st_size for digest, file in batch.items()}
        self._post(self._body(batch), sum(len(_header(*item)) + item[1] for item in sizes.items()))

    def _post(self, body: bytes | Iterator[bytes], length: int) -> None:
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(length)}
        with self._transport.open("POST", "/uploads", headers=headers, body=body) as reply:
            reply.body.read()

    def _body(self, batch: Mapping[str, Found]) -> Iterator[bytes]:
        sent, buffer = self._stored_bytes, bytearray()
        for digest, file in batch.items():
            buffer += _header(digest, file.status.st_size)
            hasher = hashlib.sha256()
            for block in read_blocks(file):
                if len(buffer) >= BLOCK_BYTES:
                    yield bytes(buffer)
                    buffer.clear()
                    self._sending(sent)
                hasher.update(block)
                buffer += block
                sent += len(block)
            if hasher.hexdigest() != digest:
                raise FileChanged(file.source)
        self._sending(sent)
        yield bytes(buffer)

    def _sending(self, sent: int) -> None:
        self._waiting(f"Uploading {self._label}: {size(sent)} of {size(self._total_bytes)}")

    def _waiting(self, text: str) -> None:
        self._report(Progress("waiting", text))


def _header(digest: str, length: int) -> bytes:
    return f"{digest} {length}\n".encode()


def _entry(item: Found, digests: Mapping[str, str]) -> manifest.Entry:
    mode = item.status.st_mode & 0o777
    if item.target:
        return manifest.Entry(item.path, "link", target=item.target)
    if stat.S_ISDIR(item.status.st_mode):
        return manifest.Entry(item.path, "folder", mode=mode)
    return manifest.Entry(item.path, "file", digests[item.path], item.status.st_size, mode)


def _batches(files: Mapping[str, Found]) -> Iterator[dict[str, Found]]:
    """Bounded, so that a broken connection costs little."""
    batch: dict[str, Found] = {}
    total = 0
    for digest, file in files.items():
        batch[digest] = file
        total += file.status.st_size
        if total >= BATCH_BYTES or len(batch) >= BATCH_FILES:
            yield batch
            batch, total = {}, 0
    if batch:
        yield batch
