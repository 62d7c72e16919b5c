"""The output of jobs, which the log-aggregator owns. One log is one rank of one attempt."""

from datetime import datetime
from typing import ClassVar, Literal

from pydantic import Field

from skybus_shared.contracts.base import Command, Message, Model, Query
from skybus_shared.logtext import GapCause

LOG_SIGNAL = "log"  # Keyed by a job's uid: one of its logs grew or was closed.
MAX_CHUNK_BYTES = 512 * 1024
MAX_SEARCH_CHARACTERS = 256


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
    tags: LogTags = LogTags()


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


class LogGap(Model):
    """Output that cannot be read."""

    rank: int
    offset: int
    size: int | None = Field(description="Null at the end of a log whose node went away.")
    cause: GapCause


class LogPage(Model):
    gaps: list[LogGap] = []  # They come before the spans.
    spans: list[Span]  # In the order they were written.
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


class LogHit(Model):
    """A line that has the text."""

    task: int = Field(description="0, but for a managed job of several tasks.")
    attempt: int
    rank: int
    offset: int = Field(description="Where `text` starts in that rank's log, in bytes.")
    time: datetime = Field(description="When the server received it.")
    text: str = Field(description=r"A byte that is not UTF-8 is spelled as in `\xff`.")
    truncated: bool = Field(description="The line is long, and this is the part with the text.")


class UnsearchedGap(LogGap):
    task: int
    attempt: int


class SearchPosition(Model):
    task: int = 0
    attempt: int = 0
    rank: int = 0
    offset: int = 0
    in_hit: bool = False  # The line that goes on here has been reported.


class Findings(Model):
    hits: list[LogHit]
    gaps: list[UnsearchedGap]
    next: SearchPosition | None  # None once these tasks' logs are searched to their ends.


class SearchLogs(Query[Findings], to="log-aggregator", name="search_logs"):
    """Searches for a moment, by task, attempt, rank and offset, and says how far it got."""

    tasks: dict[int, str]  # Each one's uid, by its number.
    attempt: int | None
    rank: int | None
    text: str
    ignore_case: bool
    start: SearchPosition
    limit: int
