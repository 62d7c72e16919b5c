"""What a node is, given its job and its files. Pure."""

import re
from datetime import UTC, datetime

from skybus_provisioner.providers.protocol import Fault, Instance
from skybus_provisioner.providers.remote.shell import NOTICE_COMMAND
from skybus_provisioner.providers.slurm.allocation import Files
from skybus_provisioner.providers.slurm.queue import Job

START_SECONDS = 600  # From an allocation's start until a node must have reported.
_WAITS = {
    "None": "Slurm has not looked at it yet",
    "Priority": "other jobs are ahead of it",
    "Resources": "it is next, once enough is free",
    "BeginTime": "its start time has not come",
    "Dependency": "it depends on another job",
    "JobHeldAdmin": "an administrator holds it",
    "JobHeldUser": "it is held; `scontrol release` frees it",
    "Licenses": "a licence is in use",
    "PartitionDown": "the partition is down",
    "ReqNodeNotAvail": "nodes that it needs are down, drained or reserved",
    "Reservation": "its reservation has not begun",
}
_NEVER = {
    "PartitionConfig": "the partition cannot meet this request",
    "PartitionNodeLimit": "the partition does not allow this number of nodes",
    "PartitionTimeLimit": "its time is over the partition's limit",
    "BadConstraints": "no nodes meet its constraints",
    "DependencyNeverSatisfied": "the job that it depends on has failed",
    "InvalidAccount": "the account is not valid",
    "InvalidQOS": "the QOS is not valid",
    "AccountNotAllowed": "the account may not use this partition",
    "QOSNotAllowed": "the QOS may not be used in this partition",
}
_ENDS = {
    "TIMEOUT": "reached its time limit",
    "CANCELLED": "was cancelled",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "had a node that did not boot",
    "OUT_OF_MEMORY": "ran out of memory",
    "DEADLINE": "passed its deadline",
}
# For when the job has left the queue, or shows only as COMPLETING: what slurmstepd wrote.
_LAST_WORDS = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "oom[-_]kill": "OUT_OF_MEMORY",
    "CANCELLED AT": "CANCELLED",
}


def instance_of(files: Files, job: Job | None, now: float) -> Instance:
    """`job` is None once Slurm has forgotten it."""
    number, ready = job.id if job else files.job, files.ready or {}
    name = f"Slurm job {number}"
    waiting, fault = _progress(files, job, name, now)
    until = f", until {_clock(job.ends_at)}" if job and job.ends_at else ""
    return Instance(
        id=f"{number}.{files.rank}",
        running=fault is None,
        address=ready.get("address"),
        gpus=[gpu for gpu in ready.get("gpus", "").split(",") if gpu not in ("", "NoDevFiles")],
        shared_host=True,
        halt_command=["touch", f"{files.folder}/{files.rank}/end"],
        notice_command=NOTICE_COMMAND,
        notice_means="will reach its Slurm time limit",
        waiting=waiting,
        fault=fault,
        remark=f"on {ready.get('host')}, in {name}{until}",
        engines=["pyxis", "apptainer"],
    )


def is_out_of_date(files: Files, job: Job | None) -> bool:
    """Whether the files, which are read anew each time, know more than this word of the job."""
    if job is None:
        return True
    if job.state == "PENDING":
        return bool(files.marks.keys() - {"end"})
    return files.has_left and not job.has_ended


def _progress(
    files: Files, job: Job | None, name: str, now: float
) -> tuple[str | None, Fault | None]:
    if job is None or job.has_ended or job.state == "COMPLETING" or files.has_left:
        end = _end_of(files, job, name)
        return None, Fault(reason=end, by_job=end.endswith(_ENDS["OUT_OF_MEMORY"]))
    if job.state == "PENDING":
        code = re.split(r"[, ]", job.reason)[0]
        if why := _never(code):
            kind = "quota" if code.startswith(("QOSM", "AssocM")) else "rejection"
            reason = f"{name} can never start: {why} ({code})"
            return None, Fault.model_validate({"reason": reason, "kind": kind})
        is_limited = code.startswith(("QOS", "Assoc"))
        why = _WAITS.get(code, "a limit of the account or QOS is reached" if is_limited else None)
        waiting = f"{name} is pending: " + (f"{why} ({job.reason})" if why else job.reason)
        if (limit := files.record.gives_up_at) and now > limit:
            return None, Fault(reason=f"{waiting}, past provision_timeout", kind="capacity")
        return waiting, None
    if files.ready:
        return None, None
    if "wants-python" in files.marks:
        return "it has no Python, so one is being sent", None
    if job.state == "RUNNING" and job.starts_at and now > job.starts_at + START_SECONDS:
        return None, Fault(reason=f"{name} runs, but its node has not reported: {files.said}")
    return f"{name} is {'starting' if job.state == 'RUNNING' else job.state.lower()}", None


def _never(code: str) -> str | None:
    is_per_job = re.fullmatch(r"(QOS|Assoc)(Max\w+Per(Job|Node)(Limit)?|Min\w+)", code)
    return "it is outside a limit on each job" if is_per_job else _NEVER.get(code)


def _end_of(files: Files, job: Job | None, name: str) -> str:
    written = (state for words, state in _LAST_WORDS.items() if re.search(words, files.said))
    if end := _ENDS.get(job.state if job else "") or _ENDS.get(next(written, "")):
        return f"{name} {end}"
    if "end" in files.marks:
        return f"it has left {name}"
    if not (files.marks or files.said):
        return f"{name} ended without a word. Do its nodes see {files.folder}?"
    return f"{name} ended" + f": {files.said}" * bool(files.said)


def _clock(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%F %H:%M} UTC"
