"""How managed jobs, their tasks and their attempts read in a sentence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from skybus._cli import cells
from skybus._managed import ManagedJob, ManagedTask, TaskAttempt, TaskCounts
from skybus._resources import Machine
from skybus._words import dollars, duration

_ENDINGS = {"preempted": "was preempted", "lost": "was lost", "cancelled": "was stopped"}


def progress(tasks: TaskCounts) -> str:
    """Such as `412/1000, 3 failed`."""
    rest = {"running": tasks.running, "failed": tasks.failed, "cancelled": tasks.cancelled}
    parts = (f", {number} {word}" for word, number in rest.items() if number)
    return f"{tasks.succeeded}/{tasks.total}{''.join(parts)}"


def values(task: ManagedTask) -> str:
    return " ".join(f"{name}={value}" for name, value in task.matrix.items())


def labels(tasks: Sequence[ManagedTask]) -> dict[int, str]:
    """By index: a task's name, or its number where the name does not tell it from the others."""
    uses = Counter(task.name for task in tasks)
    return {t.index: t.name if t.name and uses[t.name] == 1 else str(t.index) for t in tasks}


def place(machine: Machine) -> str:
    price = f", {dollars(machine.hourly_price)} an hour" if machine.hourly_price else ""
    return f"{cells.infra(machine)} ({cells.hardware(machine)}{price})"


def attempt_news(attempt: TaskAttempt) -> str:
    if attempt.outcome is None:
        where = place(attempt.machine) if attempt.machine else attempt.cluster
        return f"Attempt {attempt.number} started on {where}."
    ending = f"Attempt {attempt.number} {_ENDINGS.get(attempt.outcome, attempt.outcome)}"
    return f"{ending}: {attempt.cause.rstrip('.')}." if attempt.cause else f"{ending}."


def next_run(job: ManagedJob) -> str:
    assert job.schedule
    when = f"'{job.schedule.cron}' ({job.schedule.time_zone})"
    if job.next_run_at is None:
        return f"{when}: no more runs"
    wait = duration((job.next_run_at - datetime.now(UTC)).total_seconds())
    return f"{when}: next at {job.next_run_at.astimezone():%Y-%m-%d %H:%M %Z}, in {wait}"


def outcome(work: ManagedJob | ManagedTask) -> str:
    """One line: its status, recoveries, cost, saving and deadline."""
    if isinstance(work, ManagedJob):
        subject = f"Job {work.id}"
    else:
        subject = f"Task {work.index} of job {work.job_id}"
    head = f"{subject}{f' ({work.name})' if work.name else ''}: {work.status}"
    if work.started_at and work.ended_at:
        seconds = (work.ended_at - work.started_at).total_seconds()
        head += f" after {duration(seconds)}" if seconds >= 1 else ""
    line = ", ".join([head, *_facts(work)]) + "."
    return f"{line} {sentence(work.reason)}" if work.reason else line


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def _facts(work: ManagedJob | ManagedTask) -> Iterator[str]:
    job = work if isinstance(work, ManagedJob) else None
    if job and job.schedule and job.next_run_at:
        yield next_run(job)
        return
    if job and job.tasks.total > 1:
        yield f"tasks {progress(job.tasks)}"
    yield "1 recovery" if work.recoveries == 1 else f"{work.recoveries} recoveries"
    if job and job.pool:
        yield f"on pool {job.pool}"
    else:
        is_settled = work.finished and not (job and job.cleaning_up)
        yield f"cost {dollars(work.cost)}{'' if is_settled else ' so far'}"
    if work.saved and round(work.saved, 4) > 0:
        share = work.saved / (work.saved + work.cost)
        yield f"{dollars(work.saved)} ({share:.0%}) less than on demand"
    if work.deadline:
        early = (work.deadline - (work.ended_at or datetime.now(UTC))).total_seconds()
        yield f"{duration(abs(early))} {'before' if early >= 0 else 'past'} its deadline"
