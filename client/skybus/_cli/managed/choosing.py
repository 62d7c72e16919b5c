"""Which job and task a command means."""

from collections.abc import Callable

import click

from skybus._cli.jobs import JOB_ID
from skybus._client import Client
from skybus._errors import JobNotFoundError
from skybus._managed import ManagedJob


def job_and_task(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command `target` and `name`, for `choose`."""
    name = click.option("-n", "--name", help="The latest job of this name, in place of ID.")
    return click.argument("target", metavar="[ID] [TASK]", nargs=-1)(name(command))


def choose(
    client: Client, target: tuple[str, ...], name: str | None
) -> tuple[ManagedJob, str | None]:
    """The job, by default your latest, and the task if one is named."""
    if len(target) > (2 if name is None else 1):
        raise click.UsageError("Give one job, by its id or with -n, and at most one task.")
    if name is None:
        if target and not target[0].isdecimal():
            raise click.UsageError(f"{target[0]!r} is not a job's id. For a name, use -n.")
        job = client.jobs.get(JOB_ID(target[0]) if target else None)
        return job, next(iter(target[1:]), None)
    if not (jobs := client.jobs.queue(name=name, limit=1)):
        raise JobNotFoundError(f"You have no managed job named {name}.", "See `skybus jobs queue`.")
    return jobs[0], next(iter(target), None)
