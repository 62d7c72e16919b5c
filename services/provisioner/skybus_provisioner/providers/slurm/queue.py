"""The user's jobs, from one `squeue` that serves every node."""

import asyncio
import math
import time
from typing import NamedTuple

from skybus_provisioner.providers.slurm.login import Login

USUAL_SECONDS = 10  # How old an answer may be, when nothing suggests a change.
GAP_SECONDS = 0.5  # Between any two calls.
_SQUEUE = """
unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS
SLURM_TIME_FORMAT=%s squeue --noheader --all --states=all --user="$(id -u)" \\
  --format='job|%A|%T|%V|%S|%e|%l|%Z|%r'
"""
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"),
    *("PREEMPTED", "REVOKED", "TIMEOUT"),
)


class Job(NamedTuple):
    id: str
    state: str
    reason: str = "None"
    submitted_at: int | None = None
    starts_at: int | None = None  # While it is pending, this is Slurm's guess.
    ends_at: int | None = None  # None with no time limit.

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class Queue:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._jobs: dict[str, Job] = {}
        self._asked_at = self._tried_at = -math.inf
        self._turn = asyncio.Lock()

    async def jobs(self, since: float) -> dict[str, Job]:
        """By the name of each one's folder, as they were at some time after `since`."""
        async with self._turn:
            if self._asked_at < since:
                await asyncio.sleep(self._tried_at + GAP_SECONDS - time.monotonic())
                self._tried_at = time.monotonic()
                self._jobs = parse(await self._login.run(_SQUEUE))
                self._asked_at = self._tried_at
        return self._jobs


def parse(listing: str) -> dict[str, Job]:
    jobs: dict[str, Job] = {}
    for line in listing.splitlines():
        if line.startswith("job|") and len(fields := line.split("|", 8)) == 9:
            _, number, state, submitted, start, end, limit, folder, reason = fields
            times = (int(text) if text.isdigit() else None for text in (submitted, start, end))
            job = Job(number, state, reason, *times)
            name = folder.rpartition("/")[2]
            if name not in jobs or not job.has_ended:
                jobs[name] = job._replace(ends_at=None) if limit == "UNLIMITED" else job
    return jobs
