"""The output of a job on a cluster."""

from collections.abc import Iterator

from skybus._resources import Job, Json, Progress, Report, parse
from skybus._streams import LogChunk, LogGap, Records
from skybus._transport import Transport, segment
from skybus_shared.logtext import LogText, lone_rank


class LogStream:
    """Iterate for bytes to show, marked by rank if there are several, or use `chunks`."""

    def __init__(
        self,
        transport: Transport,
        report: Report,
        cluster: str,
        job_id: int | str | None,
        *,
        follow: bool,
        tail: int | None,
        rank: int | None,
        cursor: str | None,
        timeout: float | None,
    ) -> None:
        self._transport = transport
        self._report = report
        self._cluster = cluster
        self._job_id = job_id
        self._rank = rank
        self._records = Records(
            transport,
            report,
            f"{job_path(cluster, job_id)}/logs",
            {"follow": follow, "rank": rank},
            subject=f"The job on {cluster}",
            tail=tail,
            cursor=cursor,
            timeout=timeout,
        )
        self._job: Job | None = None

    @property
    def job(self) -> Job:
        """The job as last seen. After a followed stream ends, it has finished."""
        if self._job is None:
            self._see(self._transport.call("GET", job_path(self._cluster, self._job_id)))
        assert self._job is not None
        return self._job

    @property
    def gaps(self) -> list[LogGap]:
        """Those that it has come to so far."""
        return self._records.gaps

    def __iter__(self) -> Iterator[bytes]:
        text = None
        for item in self._read():
            if item:
                text = text or LogText(lone_rank=lone_rank(self._rank, self.job.num_nodes))
            if text and (data := self._records.show(text, item) if item else text.flush()):
                yield data

    def chunks(self) -> Iterator[LogChunk]:
        """Each rank's bytes exactly as it wrote them."""
        return self._records.chunks_of(self._read())

    def _read(self) -> Iterator[LogChunk | LogGap | None]:
        """Yields None when the output pauses or ends."""
        for record in self._records:
            if isinstance(record, LogChunk | LogGap):
                yield record
                continue
            if record["type"] in ("job", "end"):
                self._see(record["job"])
                waits = record["type"] == "job" and self.job.status == "PENDING"
                why = f"Job {self.job.id} is pending: {self.job.reason or 'about to start'}"
                self._report(Progress("waiting", why if waits else ""))
            if record["type"] in ("idle", "end"):
                yield None

    def _see(self, data: Json) -> None:
        self._job = parse(Job, data)
        # Its number could be another job's by the time we resume.
        self._records.path = f"{job_path(self._cluster, self._job.uid)}/logs"


def cluster_path(name: str) -> str:
    return f"/clusters/{segment(name)}"


def job_path(cluster: str, job_id: int | str | None) -> str:
    return f"{cluster_path(cluster)}/jobs/{'latest' if job_id is None else segment(job_id)}"
