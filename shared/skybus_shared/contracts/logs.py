"""The output of jobs, which the log-aggregator owns. One log is one rank of one attempt."""

from datetime import datetime
from typing import ClassVar, Literal

from skybus_shared.contracts.base import Command, Message, Model, Query

LOG_SIGNAL = "log"  # Keyed by a job's uid: one of its logs grew or was closed.
MAX_CHUNK_BYTES = 256 * 1024


class LogTags(Model):
    """What a log is of, by the names that its user knows."""

    kind: Literal["job", "managed_job", "pool_worker", "hook"] = "job"
    cluster: str | None = None
    job: int | None = None
    job_name: str | None = None
    task: int | None = None
    task_name: str | None = None


class LogChunk(Message):
    """Chunks may repeat, overlap and overtake each other: the offset says where each belongs."""

    route: ClassVar[str] = "skybus.log.chunk"

    job_uid: str
    attempt: int
    rank: int
    offset: int
    time: datetime
    data: bytes


class CloseLog(Command, to="log-aggregator", name="close_log"):
    bundled = True

    job_uid: str
    attempt: int
    rank: int
    size: int | None  # None when the node went away with its last output, if there was any.


class Span(Model):
    rank: int
    offset: int
    data: bytes


class LogPage(Model):
    spans: list[Span]  # In the order they were written.
    skipped: dict[int, int] = {}  # Ranks whose next bytes were lost, and where each goes on.
    more: bool  # There is more to read now.
    closed: list[int]  # Ranks whose logs are complete.
    cut_short: list[int]  # Of those, the ones whose end may be missing.


class ReadLogs(Query[LogPage], to="log-aggregator", name="read_logs"):
    job_uid: str
    attempt: int
    offsets: dict[int, int]  # The ranks to read, and where to start in each.


class Offsets(Model):
    offsets: dict[int, int]


class FindTail(Query[Offsets], to="log-aggregator", name="find_tail"):
    """Where the last `lines` lines of each log start. With none, that is where it ends now."""

    job_uid: str
    attempt: int
    lines: int
