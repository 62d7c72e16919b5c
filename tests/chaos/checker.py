"""Judges a campaign by what the jobs did and the cloud says. Pure: it imports no Skybus."""

import itertools
import re
from collections import Counter, defaultdict

TOLERANCE = 1e-6  # Dollars, for each machine: about a millisecond of its time.
DRAIN_SECONDS = 30  # How long faults may keep the last lines of an ended job on its node.
NO_ROOM = "No space left on device"
TURNED_AWAY = "the node could not start it"
_NODES_OWN_LINE = re.compile(r"^skybus: .*\n?", re.MULTILINE)


def lost_jobs(evidence):
    runs = _runs_by_job(evidence)
    for job in evidence.jobs:
        finished = defaultdict(set)
        for run in (run for run in runs[job.name] if run.finished):
            finished[run.attempt].add(run.rank)
        if job.refusal:
            if runs[job.name]:
                yield f"{job.name} ran, though it was refused: {job.refusal}"
        elif job.status is None:
            yield f"{job.name} never ended"
        elif job.last_status != job.status:
            yield f"{job.name} was {job.status}, and later {job.last_status}"
        elif job.status == "SUCCEEDED":
            if set(range(job.ranks)) not in finished.values():
                yield f"{job.name} is SUCCEEDED, but no attempt finished on every rank"
        elif not (job.cancelled_by or _had_no_room(job, runs[job.name], evidence)):
            yield f"{job.name} is {job.status}: {job.reason}"
        if job.status and not job.cancelled_by:
            for run in (run for run in runs[job.name] if run.last_seen > job.ended_by):
                yield f"{job.name}, {run.log}, ran on after it was {job.status}"


def double_starts(evidence):
    for (job, log), count in Counter((run.job, run.log) for run in evidence.runs).items():
        if count > 1:
            yield f"{job}, {log}, started {count} times"


def needless_attempts(evidence):
    """No fault of the server, a link or an agent is a reason to run a job again."""
    runs = _runs_by_job(evidence)
    for job in evidence.jobs:
        for old, new in itertools.pairwise(_attempts(runs[job.name])):
            if not _was_broken_off(job, old, min(run.began for run in new), evidence):
                yield f"{job.name} ran again, though nothing had befallen attempt {old[0].attempt}"


def overlaps(evidence):
    for job, runs in _runs_by_job(evidence).items():
        for old, new in itertools.permutations(runs, 2):
            if old.attempt < new.attempt and (seconds := old.last_seen - new.began) >= 0:
                yield f"{job}, {old.log}, lived {seconds:.2f} s into attempt {new.attempt}"


def lost_cancels(evidence):
    """Only jobs that never end by themselves are cancelled."""
    runs = _runs_by_job(evidence)
    for job in (job for job in evidence.jobs if job.cancelled_by):
        if job.status != "CANCELLED" and not _had_no_room(job, runs[job.name], evidence):
            yield f"{job.name} is {job.status or 'unfinished'} after its {job.cancelled_by}"
        for run in runs[job.name]:
            if run.attempt > job.last_attempt:
                yield f"{job.name}, {run.log}, was ordered after its {job.cancelled_by}"
            elif job.ended_by and run.last_seen > job.ended_by:
                yield f"{job.name}, {run.log}, ran on after its {job.cancelled_by}"


def damaged_logs(evidence):
    runs = _runs_by_job(evidence)
    for job in (job for job in evidence.jobs if job.status):
        if not (job.followed.ended and job.stored.ended):
            yield f"{job.name} has ended, and a reader of its log has not"
        if missing := job.stored.missing_bytes or job.followed.missing_bytes:
            yield f"{job.name}'s log has gaps of {missing} bytes"
        written = {run.log: run for run in runs[job.name]}
        for log in sorted({*written, *job.stored.texts, *job.followed.texts}):
            run, followed = written.get(log), job.followed.texts.get(log, "")
            stored = job.stored.texts.get(log, "")
            mishaps = run and _mishaps(job, run, job.ended_by + DRAIN_SECONDS, evidence)
            came_late = mishaps and _was_held_up(run, evidence)
            if not (followed == stored or (came_late and stored.startswith(followed))):
                yield f"{job.name}, {log}: its follower was not given what is stored"
            stored = _NODES_OWN_LINE.sub("", stored)
            if not (run.output if run else "").startswith(stored):
                yield f"{job.name}, {log}: what is stored is not what it wrote"
            elif run and not _may_be_short(job, run, mishaps, evidence):
                unstored = run.output.removeprefix(stored)
                # It may be ended between noting a line and printing it.
                if unstored.count("\n") > (job.status != "SUCCEEDED" or not run.finished):
                    yield f"{job.name}, {log}: its last {len(unstored)} bytes are not stored"


def machines_left(evidence):
    for machine in evidence.machines:
        if machine.status not in ("TERMINATED", "PREEMPTED"):
            yield f"{machine.id} is still {machine.status}"
    for process in evidence.processes:
        yield f"{process} still runs"


def wrong_charges(evidence):
    bill = {machine.id: machine.cost for machine in evidence.machines}
    for machine in sorted({*bill, *evidence.ledger}):
        billed, noted = bill.get(machine, 0), evidence.ledger.get(machine, 0)
        if abs(billed - noted) > TOLERANCE:
            yield f"{machine} is billed ${billed:.6f}, and the ledger has ${noted:.6f}"


def work_done(evidence):
    runs = _runs_by_job(evidence)
    succeeded = Counter(job.kind for job in evidence.jobs if job.status == "SUCCEEDED")
    cancels = Counter(job.cancelled_by for job in evidence.jobs if runs[job.name])
    return {
        **{f"{kind} jobs finished": succeeded[kind] for kind in ("cluster", "managed", "pool")},
        **{f"running jobs ended by {how}": cancels[how] for how in ("cancel", "stop", "down")},
        "attempts that followed another": sum(
            len({run.attempt for run in each}) - 1 for each in runs.values() if each
        ),
        "log lines stored": sum(
            text.count("\n") for job in evidence.jobs for text in job.stored.texts.values()
        ),
        "machines billed": sum(machine.cost > 0 for machine in evidence.machines),
        "requests served": evidence.answers,
    }


def vacuity(evidence):
    planned = Counter(map(tuple, evidence.planned))
    bitten = Counter((each.action, each.target) for each in evidence.strikes if each.victim)
    for (action, target), count in (planned - bitten).items():
        yield f"{action} {target}: {count} of the {planned[action, target]} planned never bit"
    for name, count in work_done(evidence).items():
        least = 1 + planned.total() // (100 if "finished" in name else 500)
        if "followed" in name:
            least = min(least, planned["preempt", "warned"])
        if count < least:
            yield f"only {count} {name}, of at least {least}"


CHECKS = {
    "no accepted job lost": lost_jobs,
    "no attempt started twice": double_starts,
    "no job run again without cause": needless_attempts,
    "no two attempts live": overlaps,
    "no cancel lost": lost_cancels,
    "no log byte lost or repeated": damaged_logs,
    "no machine left": machines_left,
    "the ledger equals the bill": wrong_charges,
    "the run was not vacuous": vacuity,
    "nothing else went wrong": lambda evidence: evidence.troubles,
}


def judge(evidence):
    """What is wrong, by the name of each check that fails."""
    found = {name: list(check(evidence)) for name, check in CHECKS.items()}
    return {name: findings for name, findings in found.items() if findings}


def _runs_by_job(evidence):
    runs = defaultdict(list)
    for run in evidence.runs:
        runs[run.job].append(run)
    return runs


def _attempts(runs):
    """The runs of each, from the first attempt to the last."""
    numbers = sorted({run.attempt for run in runs})
    return [[run for run in runs if run.attempt == number] for number in numbers]


def _mishaps(job, run, by, evidence):
    """Of "preempt" and "kill", those that befell it by then. A pool's worker has many jobs."""
    return {
        strike.action
        for strike in evidence.strikes
        if strike.victim == run.machine and strike.began <= by
        if strike.action == "preempt"
        or (strike.target == "runner" and job.accepted_at <= strike.ended)
    }


def _was_broken_off(job, attempt, by, evidence):
    """A rank that never began has not said which machine was its own."""
    return len(attempt) < job.ranks or any(_mishaps(job, run, by, evidence) for run in attempt)


def _was_held_up(run, evidence):
    """A frozen provisioner may pass on a node's last lines after their log has been given up."""
    return any(
        (strike.action, strike.target) == ("pause", "provisioner")
        and strike.began - 1 <= run.last_seen <= strike.ended
        for strike in evidence.strikes
    )


def _may_be_short(job, run, mishaps, evidence):
    """Last lines go with a killed runner; with a machine or a full disk, if readers are told."""
    met_full_disk = any(
        (strike.action, strike.target) == ("fill", "nodes")
        and strike.began <= run.last_seen <= strike.ended
        for strike in evidence.strikes
    )
    return "kill" in mishaps or (job.stored.is_cut_short and (bool(mishaps) or met_full_disk))


def _had_no_room(job, runs, evidence):
    """A job that a full disk kept from starting may fail, if it says so. One at work may not,
    nor one that its node turned away and that could have gone to another.
    """
    if job.kind != "cluster" and TURNED_AWAY in (job.reason or ""):
        return False
    if job.status is None or (
        runs and not _was_broken_off(job, _attempts(runs)[-1], job.ended_by, evidence)
    ):
        return False
    return NO_ROOM in (job.reason or "") and any(
        (strike.action, strike.target) == ("fill", "nodes")
        and job.accepted_at <= strike.ended
        and strike.began <= job.ended_by
        for strike in evidence.strikes
    )
