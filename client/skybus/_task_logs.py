"""The output of a managed job's task, through all of its attempts."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from skybus._managed import ManagedTask, TaskAttempt
from skybus._resources import parse
from skybus._streams import LogChunk, LogGap, Records
from skybus_shared.logtext import LogText, lone_rank


class TaskLogStream:
    """Iterate for bytes to show, or use `events` or `chunks`."""

    def __init__(
        self, records: Records, rank: int | None, look_up: Callable[[], ManagedTask]
    ) -> None:
        self.attempt: TaskAttempt | None = None  # The one whose output is being read.
        self._records = records
        self._rank = rank
        self._look_up = look_up
        self._task: ManagedTask | None = None
        self._end_is_due = False
        self._attempt_connection = 0

    @property
    def task(self) -> ManagedTask:
        """The task as last seen. After a followed stream ends, it has finished."""
        self._task = self._task or self._look_up()
        return self._task

    @property
    def gaps(self) -> list[LogGap]:
        """Those that it has come to so far."""
        return self._records.gaps

    def __iter__(self) -> Iterator[bytes]:
        return (event for event in self.events() if isinstance(event, bytes))

    def events(self) -> Iterator[bytes | TaskAttempt | ManagedTask]:
        """The bytes, the task when it changes, and each attempt before and after its output.

        An attempt has its `outcome` only the second time.
        """
        text = None
        for item in self._read():
            data = b""
            if isinstance(item, LogChunk | LogGap):
                text = text or LogText(lone_rank=lone_rank(self._rank, self.task.num_nodes))
                data = self._records.show(text, item)
            elif text and not isinstance(item, ManagedTask):
                data = text.flush()
            if data:
                yield data
            if isinstance(item, TaskAttempt):
                text = None
            if isinstance(item, TaskAttempt | ManagedTask):
                yield item

    def chunks(self) -> Iterator[LogChunk]:
        """Each rank's bytes exactly as it wrote them, in the stream's current `attempt`."""
        return self._records.chunks_of(self._read())

    def _read(self) -> Iterator[LogChunk | LogGap | TaskAttempt | ManagedTask | None]:
        """Yields None when the output pauses or ends."""
        for record in self._records:
            if isinstance(record, LogChunk | LogGap):
                yield record
                continue
            if record["type"] in ("idle", "end"):
                yield None
            if record["type"] == "end":
                yield from self._end_attempt()
            if record["type"] == "attempt":
                yield from self._see(parse(TaskAttempt, record["attempt"]))
            elif record["type"] in ("task", "end"):
                self._task = parse(ManagedTask, record["task"])
                yield self._task

    def _see(self, attempt: TaskAttempt) -> Iterator[TaskAttempt]:
        # What a new connection says first may repeat a beginning, with output still to come.
        is_fresh_connection = self._attempt_connection != self._records.connections
        self._attempt_connection = self._records.connections
        if self.attempt is None or attempt.number > self.attempt.number:
            yield from self._end_attempt()
            self.attempt, self._end_is_due = attempt, True
            yield replace(attempt, outcome=None, cause=None, exit_code=None, ended_at=None)
        elif attempt.number == self.attempt.number:
            self.attempt = attempt
            if not is_fresh_connection:
                yield from self._end_attempt()

    def _end_attempt(self) -> Iterator[TaskAttempt]:
        if self._end_is_due and self.attempt and self.attempt.outcome:
            self._end_is_due = False
            yield self.attempt
