"""Follows a managed job, in the way that suits its shape, and ends with its outcome."""

import queue
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from skybus._cli import exits
from skybus._cli.console import STATUS_COLORS, console
from skybus._cli.managed import tables, words
from skybus._cli.managed.narration import Event, Narrator
from skybus._cli.session import command_line
from skybus._client import Client
from skybus._errors import UnavailableError, WaitTimeoutError
from skybus._managed import FAILURES, ManagedJob, ManagedTask
from skybus._task_logs import TaskLogStream

MOST_STREAMS = 16
MOST_FAILURES = 20
SETTLING_SECONDS = 5
COUNT_EVERY_SECONDS = 0.2  # A sweep changes faster than anyone reads, and each look costs a query.


@dataclass(frozen=True)
class Reading:
    """Which output to show."""

    follow: bool = True
    tail: int | None = None
    rank: int | None = None
    attempt: int | None = None

    def of(self, client: Client, task: ManagedTask) -> TaskLogStream:
        return client.jobs.logs(task.job_id, task.index, **vars(self))


def show_job(
    client: Client, job: ManagedJob, reading: Reading, only: ManagedTask | None = None
) -> NoReturn:
    """Exits with the job's code, or with that of its `only` task."""
    come_back = command_line("jobs", "logs", job.id, *([only.index] if only else []))
    console.on_interrupt = (
        f"Detached. Job {job.id} goes on.\n  To follow it: {come_back}\n"
        f"  To cancel it: {command_line('jobs', 'cancel', job.id)}"
    )
    if job.status == "SCHEDULED":
        console.result(words.outcome(job))
        console.note(f"Each run is a job of its own: {command_line('jobs', 'queue', '-v')}")
        sys.exit(0)
    try:
        if only:
            _show_in_turn(client, [only], reading, marked=False)
        else:
            _show_all(client, job, reading)
        work: ManagedJob | ManagedTask
        if only and job.tasks.total > 1:
            work = client.jobs.history(job.id, only.index).task
        else:
            work = _settled(client, job.id, to_the_end=reading.follow and not reading.attempt)
    except UnavailableError as error:
        error.hint = f"Job {job.id} goes on. To follow it: {come_back}"
        raise
    console.waiting("")
    console.note(words.outcome(work), STATUS_COLORS.get(work.status))
    sys.exit(exits.for_job_status(work.status) if work.finished else 0)


def _show_all(client: Client, job: ManagedJob, reading: Reading) -> None:
    if job.tasks.total > MOST_STREAMS or (job.kind == "sweep" and job.tasks.total > 1):
        _count_along(client, job, follow=reading.follow)
        return
    tasks = client.jobs.tasks(job.id)
    overlap = len(tasks) > 1 and job.kind != "pipeline"
    if overlap and reading.follow and not job.finished:
        _show_together(client, tasks, reading)
    else:
        _show_in_turn(client, tasks, reading, marked=overlap)


def _narrators(tasks: Sequence[ManagedTask], *, marked: bool) -> list[Narrator]:
    labels = words.labels(tasks) if len(tasks) > 1 else {}
    return [Narrator(labels.get(task.index), marked=marked) for task in tasks]


def _show_in_turn(
    client: Client, tasks: Sequence[ManagedTask], reading: Reading, *, marked: bool
) -> None:
    for task, narrator in zip(tasks, _narrators(tasks, marked=marked), strict=True):
        for event in reading.of(client, task).events():
            narrator.tell(event)
            console.waiting(narrator.waiting_for)
        narrator.finish()


def _show_together(client: Client, tasks: Sequence[ManagedTask], reading: Reading) -> None:
    heard: queue.Queue[tuple[Narrator, Event | Exception | None]] = queue.Queue(maxsize=64)

    def listen(task: ManagedTask, narrator: Narrator) -> None:
        try:
            for event in reading.of(client, task).events():
                heard.put((narrator, event))
            heard.put((narrator, None))
        except Exception as error:  # The main thread raises it.
            heard.put((narrator, error))

    live = _narrators(tasks, marked=True)
    for pair in zip(tasks, live, strict=True):
        threading.Thread(target=listen, args=pair, daemon=True).start()
    while live:
        narrator, event = heard.get()
        if isinstance(event, Exception):
            raise event
        if event is None:
            narrator.finish()
            live.remove(narrator)
        else:
            narrator.tell(event)
        waits = [each.waiting_for for each in live]
        console.waiting(waits[0] if waits and all(waits) else "")


def _count_along(client: Client, job: ManagedJob, *, follow: bool) -> None:
    for latest in client.jobs.watch(job.id) if follow else ():
        if latest.finished:
            break
        why = f" ({latest.reason})" if latest.reason else ""
        console.waiting(f"Job {job.id}: {words.progress(latest.tasks)}{why}")
        time.sleep(COUNT_EVERY_SECONDS)
    console.waiting("")
    failed = client.jobs.tasks(job.id, statuses=FAILURES, limit=MOST_FAILURES + 1)
    if failed:
        tables.show_tasks(failed[:MOST_FAILURES], as_note=True)
    if failed[MOST_FAILURES:]:
        console.note(f"More failed: {command_line('jobs', 'queue', job.id, '-a')}")
    example = failed[0].index if failed else 0
    console.note(f"For one task's output: {command_line('jobs', 'logs', job.id, example)}")
    if failed:
        console.note(f"To run the failed ones again: {command_line('jobs', 'retry', job.id)}")


def _settled(client: Client, job_id: int, *, to_the_end: bool) -> ManagedJob:
    """Its cost is known once its clusters are gone, which is worth a short wait."""
    job = client.jobs.wait(job_id) if to_the_end else client.jobs.get(job_id)
    if job.cleaning_up and to_the_end:
        console.waiting("Cleaning up")
        with suppress(WaitTimeoutError):
            for latest in client.jobs.watch(job_id, timeout=SETTLING_SECONDS):
                job = latest if latest.finished else job  # Someone may have retried it.
    return job
