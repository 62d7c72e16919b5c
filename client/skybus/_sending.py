"""Sends files' content: small ones in batches, and large ones in parts.

After a break it asks the server what has come, and goes on from there.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import IO

from skybus._errors import ConflictError
from skybus._hashes import BLOCK_BYTES, FileChanged, read_blocks
from skybus._patience import ServerAway
from skybus._resources import Json, Progress, Report
from skybus._scan import Source
from skybus._transport import Query, Transport
from skybus._words import count, size
from skybus_shared.manifest import Entry

BATCH_FILES = 1000
BATCH_BYTES = 32 * 2**20
PART_BYTES = 32 * 2**20  # A larger file goes in parts.
CHECK_SECONDS = 120  # For the server to look up every file of the longest manifest.


class Sender:
    def __init__(self, transport: Transport, source: Source, report: Report) -> None:
        self.sent_bytes = 0  # Without what earlier commands sent.
        self._transport = transport
        self._source = source
        self._report = report
        self._files = self._length = self._done_files = self._done_bytes = 0
        self._began_at = 0.0
        self._wire_bytes = 0

    def is_whole(self, manifest: str) -> bool:
        body = {"manifests": [manifest]}
        answer = self._transport.call("POST", "/uploads/missing", body=body, wait=CHECK_SECONDS)
        return not answer["digests"]

    def missing(self, files: Mapping[str, Entry]) -> list[Entry]:
        answer = self._transport.call("POST", "/uploads/missing", body={"digests": list(files)})
        return [files[digest] for digest in answer["digests"]]

    def send(self, wanted: Callable[[], Iterable[Entry]], files: int, length: int) -> None:
        self._files, self._length, self._began_at = files, length, time.monotonic()
        self._done_files = self._done_bytes = self._wire_bytes = self.sent_bytes = 0
        has_large_files = False
        for batch in _batches(wanted()):
            if batch[0].size > PART_BYTES:
                has_large_files = True
                self._send_parts(batch[0])
            else:
                self._send_batch(batch)
            self._done_files += len(batch)
            self._done_bytes += sum(file.size for file in batch)
        for file in wanted() if has_large_files else ():
            if file.size > PART_BYTES:
                self._await_verdict(file)

    def send_manifest(self, digest: str, length: int, file: IO[bytes]) -> None:
        def body() -> Iterator[bytes]:
            yield _header(digest, length)
            file.seek(0)
            yield from iter(partial(file.read, BLOCK_BYTES), b"")

        whole = len(_header(digest, length)) + length
        self._transport.retry(lambda: self._stream("POST", "/uploads", {}, body(), whole))

    def _send_batch(self, batch: list[Entry]) -> None:
        patience, total = self._transport.patience(), sum(file.size for file in batch)
        left = self.missing({file.digest: file for file in batch})  # Twins may have gone by now.
        self.sent_bytes += sum(file.size for file in left)
        while left:
            length = sum(file.size for file in left)
            body = self._framed(left, len(batch) - len(left), total - length)
            length += sum(len(_header(file.digest, file.size)) for file in left)
            try:
                return self._stream("POST", "/uploads", {}, body, length)
            except ServerAway as away:
                patience.wait(away)
            before, left = len(left), self.missing({file.digest: file for file in left})
            if len(left) < before:
                patience.recovered()
        return None

    def _framed(self, files: list[Entry], done_files: int, done_bytes: int) -> Iterator[bytes]:
        buffer = bytearray()
        for number, file in enumerate(files, start=done_files):
            buffer += _header(file.digest, file.size)
            hasher = hashlib.sha256()
            for block in read_blocks(self._source, file.path, 0, file.size):
                if len(buffer) >= BLOCK_BYTES:
                    yield bytes(buffer)
                    buffer.clear()
                    self._show(number, done_bytes)
                hasher.update(block)
                buffer += block
                done_bytes += len(block)
            if hasher.hexdigest() != file.digest:
                raise FileChanged(file.path)
        self._show(done_files + len(files), done_bytes)
        yield bytes(buffer)

    def _send_parts(self, file: Entry) -> None:
        patience, offset = self._transport.patience(), self._standing(file)["received"]
        self.sent_bytes += file.size - offset
        while offset < file.size:
            end = min(offset + PART_BYTES, file.size)
            query, body = {"size": file.size, "offset": offset}, self._part(file, offset, end)
            try:
                self._stream("PATCH", f"/uploads/{file.digest}", query, body, end - offset)
            except (ServerAway, ConflictError) as error:
                # A conflict: a part that was cut off has been stored since we asked, or another
                # command is sending the same file.
                patience.wait(error if isinstance(error, ServerAway) else ServerAway(str(error)))
                end = self._standing(file)["received"]
            if end > offset:
                patience.recovered()
            offset = end

    def _part(self, file: Entry, start: int, end: int) -> Iterator[bytes]:
        for block in read_blocks(self._source, file.path, start, end):
            yield block
            start += len(block)
            self._show(0, start)

    def _await_verdict(self, file: Entry) -> None:
        while (standing := self._standing(file, wait=1))["status"] == "verifying":
            done = f"{size(standing['verified'])} of {size(file.size)}"
            self._report(Progress("waiting", f"The server is verifying {self._name(file)}: {done}"))
        if standing["status"] != "stored":
            raise FileChanged(file.path)

    def _name(self, file: Entry) -> str:
        return self._source.name if self._source.is_file else file.path

    def _standing(self, file: Entry, wait: float = 0) -> Json:
        return self._transport.call("GET", f"/uploads/{file.digest}", {"wait": wait}, wait=wait)

    def _stream(
        self, method: str, path: str, query: Query, body: Iterator[bytes], length: int
    ) -> None:
        def counted() -> Iterator[bytes]:
            for piece in body:
                self._wire_bytes += len(piece)
                yield piece

        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(length)}
        with self._transport.open(method, path, query, headers, counted()) as reply:
            reply.body.read()

    def _show(self, files: int, length: int) -> None:
        """Both count from the start of this batch or file."""
        done = f"{size(self._done_bytes + length)} of {size(self._length)}"
        if self._files > 1:
            done += f", {self._done_files + files} of {count(self._files, 'file')}"
        speed = size(self._wire_bytes / max(time.monotonic() - self._began_at, 0.1))
        self._report(Progress("waiting", f"Uploading {self._source.name}: {done}, {speed}/s"))


def _header(digest: str, length: int) -> bytes:
    return f"{digest} {length}\n".encode()


def _batches(files: Iterable[Entry]) -> Iterator[list[Entry]]:
    """A file that goes in parts is alone in its own."""
    batch: list[Entry] = []
    total = 0
    for file in files:
        if file.size > PART_BYTES:
            yield [file]
            continue
        batch.append(file)
        total += file.size
        if total >= BATCH_BYTES or len(batch) >= BATCH_FILES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
