"""The calls about managed jobs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Unpack

from skybus._calls import POLL_SECONDS, Caller, given
from skybus._errors import WaitTimeoutError
from skybus._filters import Filters, as_query, listed
from skybus._managed import JobSummary, ManagedJob, ManagedTask, SavedFile, TaskHistory
from skybus._requests import Request
from skybus._resources import When, parse
from skybus._streams import Records, read_journal
from skybus._task import Task
from skybus._task_logs import TaskLogStream
from skybus._transport import segment

if TYPE_CHECKING:
    from pathlib import Path

    from skybus._job_views import JobGraph, Timeline
    from skybus._log_search import LogSearch
    from skybus._plans import JobPlan
    from skybus._use import UtilisationHistory


class JobFilters(Filters, total=False):
    all_users: bool
    skip_finished: bool
    name: str | None
    pool: str | None
    parent: int | None  # A schedule's or a job group's id.
    infra: str | None
    submitted_after: When | None
    submitted_before: When | None
    ended_after: When | None
    deadline_at_risk: bool


class ManagedJobs(Caller):
    """Get one as `Client.jobs`. A `task` is named by its number in the job, or by its name."""

    def launch(
        self,
        task: Task,
        *,
        pool: str | None = None,
        num_jobs: int | None = None,
        job_group: int | str | None = None,
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Succeeds once the job is stored; see `managed_job`. It asks about no price."""
        self._calls.hand_over_environment()
        body = self._calls.with_uploads(task, only_workdir=pool is not None)
        body |= given(pool=pool, num_jobs=num_jobs, job_group=job_group, free_only=free_only)
        return self._calls.write("POST", "/jobs", body, wait)

    def plan(self, task: Task, *, pool: str | None = None, num_jobs: int | None = None) -> JobPlan:
        """Where `launch` would start each of the file's tasks."""
        from skybus._plans import JobPlan

        options = given(pool=pool, num_jobs=num_jobs)
        return parse(JobPlan, self._calls.ask_about("/plan/jobs", task, options))

    def queue(self, *, limit: int | None = 100, **filters: Unpack[JobFilters]) -> list[ManagedJob]:
        """Newest first. `search` also finds an id."""
        items = self._transport.pages("/jobs", as_query(filters, JobFilters), limit)
        return [parse(ManagedJob, item) for item in items]

    def summary(self, **filters: Unpack[JobFilters]) -> JobSummary:
        """How many jobs `queue` has with these filters, by status."""
        return parse(
            JobSummary, self._transport.call("GET", "/jobs/summary", as_query(filters, JobFilters))
        )

    def get(self, job_id: int | None = None) -> ManagedJob:
        """None is your latest."""
        return parse(ManagedJob, self._transport.call("GET", _job_path(job_id)))

    def watch(self, job_id: int, *, timeout: float | None = None) -> Iterator[ManagedJob]:
        """The job now and as it changes, until it has finished and its clusters are gone."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        yield (job := self.get(job_id))
        while not job.finished or job.cleaning_up:
            seconds = round(min(deadline - time.monotonic(), POLL_SECONDS), 3)
            if seconds <= 0:
                state = "is still cleaning up" if job.finished else "has not finished yet"
                raise WaitTimeoutError(f"Job {job.id} {state}.")
            query = {"after": job.version, "wait": seconds}
            answer = self._transport.call("GET", _job_path(job.id), query, wait=seconds)
            if answer["version"] > job.version:
                yield (job := parse(ManagedJob, answer))

    def wait(self, job_id: int, *, timeout: float | None = None) -> ManagedJob:
        """Returns the job once it has finished, whether or not it succeeded."""
        return next(job for job in self.watch(job_id, timeout=timeout) if job.finished)

    def tasks(
        self, job_id: int, *, statuses: Iterable[str] = (), limit: int | None = None
    ) -> list[ManagedTask]:
        query = {"status": listed(statuses)}
        items = self._transport.pages(f"{_job_path(job_id)}/tasks", query, limit)
        return [parse(ManagedTask, item) for item in items]

    def history(self, job_id: int, task: int | str = 0) -> TaskHistory:
        """The task, and how each of its attempts ended."""
        return parse(TaskHistory, self._transport.call("GET", _task_path(job_id, task)))

    def graph(self, job_id: int) -> JobGraph:
        """What its tasks depend on and sweep over, with the status of every one."""
        from skybus._job_views import JobGraph

        return parse(JobGraph, self._transport.call("GET", f"{_job_path(job_id)}/graph"))

    def timeline(self, job_id: int, task: int | str = 0) -> Timeline:
        """The task's waits, the places that it tried, its attempts, and its cost so far."""
        from skybus._job_views import Timeline

        return parse(Timeline, self._transport.call("GET", f"{_task_path(job_id, task)}/timeline"))

    def utilisation_history(self, job_id: int, task: int | str = 0) -> UtilisationHistory:
        """Of the clusters that the task ran on, while it did."""
        from skybus._use import UtilisationHistory

        path = f"{_task_path(job_id, task)}/utilisation/history"
        return parse(UtilisationHistory, self._transport.call("GET", path))

    def logs(
        self,
        job_id: int,
        task: int | str = 0,
        *,
        follow: bool = True,
        tail: int | None = None,
        rank: int | None = None,
        attempt: int | None = None,
        cursor: str | None = None,
        timeout: float | None = None,
    ) -> TaskLogStream:
        """Every attempt's output in turn, until the task ends. `tail` starts in the last one."""
        records = Records(
            self._transport,
            self._report,
            f"{_task_path(job_id, task)}/logs",
            {"follow": follow, "rank": rank, "attempt": attempt},
            subject=f"Task {task} of job {job_id}",
            tail=tail,
            cursor=cursor,
            timeout=timeout,
        )
        return TaskLogStream(records, rank, lambda: self.history(job_id, task).task)

    def search_logs(
        self,
        job_id: int,
        task: int | str | None = None,
        *,
        text: str,
        ignore_case: bool = False,
        rank: int | None = None,
        attempt: int | None = None,
    ) -> LogSearch:
        """The lines that have the text, which is no pattern, in one task's output or in all."""
        from skybus._log_search import LogSearch

        options = {"task": task, "attempt": attempt, "rank": rank, "ignore_case": ignore_case}
        return LogSearch(self._transport, _job_path(job_id), text, options)

    def journal(
        self, job_id: int, *, follow: bool = True, tail: int | None = None
    ) -> Iterator[bytes]:
        """What the job-controller did for it, and why."""
        path = f"{_job_path(job_id)}/journal"
        return read_journal(self._transport, path, follow=follow, tail=tail)

    def files(
        self, job_id: int, task: int | str = 0, *, checkpoint: bool = False
    ) -> list[SavedFile]:
        """The task's artifacts, or its last checkpoint, by rank and then by path."""
        from skybus._downloads import Source

        return Source(self._transport, _task_path(job_id, task), checkpoint).files()

    def download(
        self,
        job_id: int,
        task: int | str = 0,
        *,
        to: str | os.PathLike[str],
        checkpoint: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Puts those files in the folder `to`, and returns their paths.

        It writes nothing if that would replace a file that differs, unless `overwrite` allows it.
        """
        from skybus._downloads import Source, download

        source = Source(self._transport, _task_path(job_id, task), checkpoint)
        return download(source, to, overwrite=overwrite, report=self._report)

    def cancel(
        self,
        job_ids: int | Iterable[int] = (),
        *,
        name: str | None = None,
        pool: str | None = None,
        all_jobs: bool = False,
        all_users: bool = False,
        task: int | str | None = None,
        notice_seconds: float = 0,
        wait: bool = True,
    ) -> Request:
        """Succeeds once the cancel is sure to hold. With notice, tasks may checkpoint first."""
        body = given(name=name, pool=pool, task=None if task is None else str(task))
        body |= {"ids": [job_ids] if isinstance(job_ids, int) else list(job_ids)}
        body |= {"all": all_jobs, "all_users": all_users, "notice_seconds": notice_seconds}
        return self._calls.write("POST", "/jobs/cancel", body, wait)

    def retry(self, job_id: int, *, wait: bool = True) -> Request:
        """Runs again, under the same id, the tasks that did not succeed."""
        self._calls.hand_over_environment()
        return self._calls.write("POST", f"{_job_path(job_id)}/retry", None, wait)


def _job_path(job_id: int | None) -> str:
    return f"/jobs/{'latest' if job_id is None else segment(job_id)}"


def _task_path(job_id: int, task: int | str) -> str:
    return f"{_job_path(job_id)}/tasks/{segment(task)}"
