"""The client's calls about the jobs in a cluster's queue."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from skybus._calls import Caller
from skybus._logs import LogStream, cluster_path, job_path
from skybus._requests import Request
from skybus._resources import (
    Job,
    parse,
)
from skybus._task import Task

if TYPE_CHECKING:
    from skybus._log_search import LogSearch


class JobCalls(Caller):
    def exec(self, task: Task, cluster: str, *, wait: bool = True) -> Request:
        """Sends the task's `workdir` and queues its `run`, without mounts or setup."""
        path = f"{cluster_path(cluster)}/jobs"
        return self._calls.write(
            "POST", path, self._calls.with_uploads(task, only_workdir=True), wait
        )

    def cancel(
        self,
        cluster: str,
        job_ids: Iterable[int] | None = None,
        *,
        all_jobs: bool = False,
        all_users: bool = False,
        wait: bool = True,
    ) -> Request:
        """Cancels these jobs, all of yours, everyone's, or else your latest unfinished one."""
        body = {"ids": list(job_ids or ()), "all": all_jobs, "all_users": all_users}
        if job_ids is not None and not any(body.values()):
            raise ValueError("job_ids is empty; leave it out to cancel the latest job")
        return self._calls.write("POST", f"{cluster_path(cluster)}/cancel", body, wait)

    def queue(
        self, cluster: str, *, all_users: bool = False, skip_finished: bool = False
    ) -> list[Job]:
        """Newest first."""
        query = {"all_users": all_users, "skip_finished": skip_finished}
        items = self._transport.pages(f"{cluster_path(cluster)}/jobs", query)
        return [parse(Job, item) for item in items]

    def job(self, cluster: str, job_id: int | str | None = None) -> Job:
        """Here and below, `job_id` is a job's id or its uid, and None is the latest."""
        return parse(Job, self._transport.call("GET", job_path(cluster, job_id)))

    def logs(
        self,
        cluster: str,
        job_id: int | str | None = None,
        *,
        follow: bool = True,
        tail: int | None = None,
        rank: int | None = None,
        cursor: str | None = None,
        timeout: float | None = None,
    ) -> LogStream:
        """The job's output: until it ends, or with `follow=False` what there is now."""
        return LogStream(
            self._transport,
            self._report,
            cluster,
            job_id,
            follow=follow,
            tail=tail,
            rank=rank,
            cursor=cursor,
            timeout=timeout,
        )

    def search_logs(
        self,
        cluster: str,
        job_id: int | str | None = None,
        *,
        text: str,
        ignore_case: bool = False,
        rank: int | None = None,
    ) -> LogSearch:
        """The lines of the job's output so far that have the text, which is no pattern."""
        from skybus._log_search import LogSearch

        path = job_path(cluster, self.job(cluster, job_id).uid)  # The same job on every page.
        return LogSearch(self._transport, path, text, {"ignore_case": ignore_case, "rank": rank})

    def wait_for_job(
        self, cluster: str, job_id: int | str | None = None, *, timeout: float | None = None
    ) -> Job:
        """Returns the job once it has finished, whether or not it succeeded."""
        stream = self.logs(cluster, job_id, tail=1, rank=0, timeout=timeout)
        for _ in stream.chunks():
            pass
        return stream.job
