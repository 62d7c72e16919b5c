"""Reading a log so that a broken connection loses and repeats nothing."""

import json
import re
import time
from binascii import a2b_base64
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from skybus._errors import UnavailableError, WaitTimeoutError, from_problem
from skybus._patience import ServerAway
from skybus._resources import Json, Progress, Report, parse
from skybus._transport import Query, Transport
from skybus_shared.logtext import LogText, gap_in_words

HEARTBEAT_SECONDS = 10  # The server is never silent for longer in a stream of records.
QUIET_TEXT_SECONDS = 3600
# A new one, in what has been shown, moves all that comes after it.
_REMOVAL = re.compile(rb"\[skybus: [0-9,]+ bytes of rank [0-9]+'s output were removed here")
_ASK_AGAIN = "The log was cut short. Ask again."


class LogChunk(NamedTuple):
    rank: int
    offset: int  # Where `data` starts in that rank's log.
    data: bytes
    cursor: str  # Pass to `logs` to go on after this chunk.


@dataclass(frozen=True)
class LogGap:
    """Output that cannot be read. As a string, it says why."""

    rank: int
    offset: int
    size: int | None  # None at the end of a log whose node went away.
    cause: str  # lost, expired, capped or evicted
    task: int | None = None  # These two come with a search.
    attempt: int | None = None

    def __str__(self) -> str:
        return gap_in_words(self.rank, self.size, self.cause)


class Records:
    """A log's output, and the records around it."""

    def __init__(
        self,
        transport: Transport,
        report: Report,
        path: str,
        query: Query,
        *,
        subject: str,
        tail: int | None,
        cursor: str | None,
        timeout: float | None,
    ) -> None:
        self.path = path  # The reader may pin it down, once it knows which job it has.
        self.connections = 0
        self.gaps: list[LogGap] = []
        self._transport = transport
        self._report = report
        self._query, self._subject, self._tail, self._cursor = query, subject, tail, cursor
        self._deadline = None if timeout is None else time.monotonic() + timeout

    def __iter__(self) -> Iterator[LogChunk | LogGap | Json]:
        patience = self._transport.patience()
        while True:
            try:
                for record in self._connect():
                    if record["type"] == "error":
                        error = from_problem(record["error"])
                        if isinstance(error, UnavailableError):
                            raise ServerAway(error.message)
                        raise error
                    # These come even while logs cannot be read.
                    if record["type"] not in ("job", "task", "attempt"):
                        patience.recovered()
                    yield self._take(record)
                return
            except ServerAway as away:
                self._transport.close()  # By the next try, its port may be another server's.
                self._seconds_left()
                patience.wait(away)

    def show(self, text: LogText, item: LogChunk | LogGap) -> bytes:
        """Bytes that are known to be missing are marked. Those that only may be get a warning."""
        if isinstance(item, LogChunk):
            return text.feed(item.rank, item.data)
        if item.size is not None:
            return text.remark(str(item))
        self._warn(item)
        return b""

    def chunks_of(self, items: Iterable[object]) -> Iterator[LogChunk]:
        for item in items:
            if isinstance(item, LogChunk):
                yield item
            elif isinstance(item, LogGap):
                self._warn(item)

    def _warn(self, gap: LogGap) -> None:
        words = str(gap)
        self._report(Progress("warning", f"{words[0].upper()}{words[1:]}."))

    def _take(self, record: Json) -> LogChunk | LogGap | Json:
        if record["type"] == "output":
            self._cursor = cursor = record["cursor"]
            return LogChunk(record["rank"], record["offset"], a2b_base64(record["data"]), cursor)
        if record["type"] == "gap":
            self._cursor = record.get("cursor", self._cursor)
            self.gaps.append(gap := parse(LogGap, record))
            return gap
        return record

    def _connect(self) -> Iterator[Json]:
        self.connections += 1
        start = {"cursor": self._cursor} if self._cursor else {"tail": self._tail}
        query, headers = {**self._query, **start}, {"Accept": "application/x-ndjson"}
        silence = min(self._transport.timeout + HEARTBEAT_SECONDS, self._seconds_left())
        with self._transport.open("GET", self.path, query, headers, timeout=silence) as reply:
            while (line := reply.body.readline()).endswith(b"\n"):
                record = json.loads(line)
                if record["type"] == "end":
                    reply.body.read()  # Leaves the connection fit for the next call.
                    break
                yield record
                reply.socket.settimeout(min(silence, self._seconds_left()))
            else:
                raise ServerAway("The server hung up before the end of the log.")
        yield record

    def _seconds_left(self) -> float:
        left = float("inf") if self._deadline is None else self._deadline - time.monotonic()
        if left <= 0:
            raise WaitTimeoutError(f"{self._subject} has not finished yet.")
        return left


def read_text(transport: Transport, path: str, query: Query, shown: int = 0) -> Iterator[bytes]:
    """A log that has no cursor, from byte `shown`. After a break it is read from its start."""
    patience = transport.patience()
    timeout = QUIET_TEXT_SECONDS if query.get("follow") else None
    removals: set[bytes] = set()
    while True:
        try:
            position = 0
            with transport.open("GET", path, query, timeout=timeout) as reply:
                while block := reply.body.read1():
                    for mark in _REMOVAL.finditer(block):
                        if position + mark.start() < shown and mark[0] not in removals:
                            raise UnavailableError("The log has lost bytes meanwhile.", _ASK_AGAIN)
                        removals.add(mark[0])
                    position += len(block)
                    if position > shown:
                        patience.recovered()
                        yield block[shown - position :]
                        shown = position
            return
        except ServerAway as away:
            if shown and query.get("tail") is not None:  # Its tail now starts somewhere else.
                raise UnavailableError(str(away), _ASK_AGAIN) from None
            patience.wait(away)


def read_journal(
    transport: Transport, path: str, *, follow: bool, tail: int | None, **query: object
) -> Iterator[bytes]:
    so_far = b""
    if tail is not None:
        so_far = b"".join(read_text(transport, path, query))
        yield from so_far.splitlines(keepends=True)[-tail:] if tail else ()
    if follow or tail is None:
        yield from read_text(transport, path, {**query, "follow": follow}, len(so_far))
