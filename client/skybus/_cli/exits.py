"""Exit codes. Those of jobs are SkyPilot's; click gives 2 for bad usage."""

from skybus._errors import JobNotFoundError, SkybusError

ERROR = 1
JOB_FAILED = 100
JOB_NOT_FINISHED = 101
NO_SUCH_JOB = 102
JOB_CANCELLED = 103
INTERRUPTED = 130
PIPE_CLOSED = 141


def for_error(error: SkybusError) -> int:
    return NO_SUCH_JOB if isinstance(error, JobNotFoundError) else ERROR


def for_job_status(status: str) -> int:
    if status.startswith("FAILED"):
        return JOB_FAILED
    return {"SUCCEEDED": 0, "CANCELLED": JOB_CANCELLED}.get(status, JOB_NOT_FINISHED)
