"""Submits jobs through the SDK, follows and ends them, and writes down all that it is told."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from skybus import ConflictError, Task
from tests.chaos.evidence import Job, log_name

SCRIPT = Path(__file__).with_name("job.sh").read_text()
POLL_SECONDS = 0.5


@dataclass
class Ticket:
    """How to ask the server about a job."""

    job: Job
    id: int
    look: Callable
    logs: Callable


def read_logs(stream, into):
    for chunk in stream.chunks():
        attempt = stream.attempt.number if hasattr(stream, "attempt") else 1
        name = log_name(attempt, chunk.rank)
        into.texts[name] = into.texts.get(name, "") + chunk.data.decode()
    into.missing_bytes = sum(gap.size or 0 for gap in stream.gaps)
    into.is_cut_short = any(gap.size is None for gap in stream.gaps)
    into.ended = True


class User:
    def __init__(self, client, records):
        self.client, self.records = client, records
        self.jobs, self.tickets, self.troubles, self.threads = [], [], [], []
        self._numbers = itertools.count(1)

    def in_background(self, name, work):
        def run():
            try:
                work()
            except Exception as error:
                self.troubles.append(f"{name}: {error!r}")

        thread = threading.Thread(target=run, name=name, daemon=True)
        thread.start()
        self.threads.append(thread)
        return thread

    def variables(self, name, beats=None, finish=""):
        """For job.sh."""
        values = {"RECORDS": self.records, "JOB": name, "BEATS": beats or "", "FINISH": finish}
        return {key: str(value) for key, value in values.items()}

    def submit(self, kind, send, *, name=None, beats=None, finish="", num_nodes=1, **resources):
        """`send` is a call of the SDK that lacks only its task. None if the job is refused."""
        name = name or f"{kind}-{next(self._numbers)}"
        env, sent_at = self.variables(name, beats, finish), time.time()
        text = json.dumps(
            {"run": SCRIPT} | ({} if kind == "cluster" else {"checkpoint_interval": 2})
        )
        task = Task.from_yaml(text, name=name, env=env, num_nodes=num_nodes, **resources)
        request = send(task, wait=False)
        self.jobs.append(job := Job(name, kind, num_nodes, sent_at))
        try:
            request = self.client.wait(request)
        except ConflictError as error:  # Its cluster cannot be reached just now.
            job.refusal = error.message
            return None
        if kind == "cluster":
            told = request.job
            calls, address = (self.client.job, self.client.logs), (told.cluster, told.uid)
        else:
            told = request.managed_job
            calls, address = (self.client.jobs.get, self.client.jobs.logs), (told.id,)
        self.tickets.append(ticket := Ticket(job, told.id, *(partial(c, *address) for c in calls)))
        self.in_background(
            f"the follower of {name}", lambda: read_logs(ticket.logs(), job.followed)
        )
        return ticket

    def await_start(self, ticket):
        records = partial(self.records.glob, f"{ticket.job.name}.*")
        while not (any(path.stat().st_size for path in records()) or ticket.look().finished):
            time.sleep(POLL_SECONDS)

    def await_end(self, ticket):
        while not (told := ticket.look()).finished:
            time.sleep(POLL_SECONDS)
        job = ticket.job
        job.status, job.reason = told.status, told.reason
        job.ended_by = job.ended_by or time.time()

    def end(self, ticket, how, call):
        call()
        job = ticket.job
        if job.kind == "cluster":  # These calls return only once its processes are gone.
            job.ended_by, job.last_attempt = time.time(), 1
        else:
            job.last_attempt = self.client.jobs.history(ticket.id).task.attempts
        job.cancelled_by = how
        self.await_end(ticket)

    def look_back(self, ticket):
        ticket.job.last_status = ticket.look().status
        read_logs(ticket.logs(follow=False), ticket.job.stored)
