"""`jobs download`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._cli.managed import words
from skybus._cli.managed.choosing import choose, job_and_task
from skybus._errors import LocalFileError, NotFoundError
from skybus._managed import ManagedTask
from skybus._words import count


@click.command("download")
@job_and_task
@click.option("--checkpoint", is_flag=True, help="The last checkpoint instead.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to put them (default: job-ID-artifacts, or job-ID-checkpoint).",
)
@click.option("--overwrite", is_flag=True, help="Replace files there that differ.")
@session.workspace_option
def download_command(
    target: tuple[str, ...],
    name: str | None,
    checkpoint: bool,
    folder: Path | None,
    overwrite: bool,
    workspace: str | None,
) -> None:
    """Fetch a job's artifacts, and print their folder. Of several tasks, each gets a folder."""
    client = session.connect(workspace)
    job, named = choose(client, target, name)
    kind = "checkpoint" if checkpoint else "artifacts"
    tasks = (
        client.jobs.tasks(job.id) if named is None else [client.jobs.history(job.id, named).task]
    )
    part = f"-task-{tasks[0].index}" if named is not None and job.tasks.total > 1 else ""
    folder = (folder or Path(f"job-{job.id}{part}-{kind}")).expanduser()
    files = 0
    for task, inside in zip(tasks, _folders(tasks, folder), strict=True):
        if task.attempts:
            options = {"checkpoint": checkpoint, "overwrite": overwrite}
            files += len(client.jobs.download(job.id, task.index, to=inside, **options))
    if not files:
        hint = "A task saves the paths that it lists under `artifacts`, when it ends."
        if checkpoint:
            hint = "A task saves what it writes in $SKYBUS_CHECKPOINT_DIR."
        raise NotFoundError(f"Job {job.id} is {job.status}, and has no {kind} stored.", hint)
    console.note(f"Downloaded {count(files, 'file')}.")
    console.result(str(folder))


def _folders(tasks: Sequence[ManagedTask], folder: Path) -> Iterator[Path]:
    if len(tasks) == 1:
        yield folder
        return
    for index, label in words.labels(tasks).items():
        inside = folder / (label if re.fullmatch(r"\w[\w.-]*", label) else str(index))
        if inside.is_symlink():
            raise LocalFileError(f"{inside} is in the way: it is not a real folder.")
        yield inside
