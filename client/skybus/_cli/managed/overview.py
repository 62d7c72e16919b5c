"""The managed jobs and pools that `status` adds to its clusters."""

import threading

from skybus._cli.console import console
from skybus._client import Client
from skybus._errors import SkybusError
from skybus._managed import ManagedJob, Pool

MOST_JOBS = 10
PATIENCE_SECONDS = 1


def show_overview(workspace: str, *, jobs: bool, pools: bool, all_users: bool) -> None:
    """A job-controller that is away costs a second and a note."""
    answers: list[tuple[list[ManagedJob], list[Pool]] | SkybusError] = []

    def ask() -> None:
        try:
            with Client(
                workspace=workspace, on_progress=lambda _: None, retry_for=0, start_server=False
            ) as client:
                unfinished = []
                if jobs:
                    unfinished = client.jobs.queue(
                        all_users=all_users, skip_finished=True, limit=MOST_JOBS + 1
                    )
                answers.append((unfinished, client.pools.status() if pools else []))
        except SkybusError as error:
            answers.append(error)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(PATIENCE_SECONDS)
    answer = answers[0] if answers else SkybusError("The job-controller is slow to answer.")
    if isinstance(answer, SkybusError):
        console.note(f"Managed jobs and pools are left out. {answer.message}")
    elif any(answer):
        _show(*answer, all_users=all_users)


def _show(jobs: list[ManagedJob], pools: list[Pool], *, all_users: bool) -> None:
    from skybus._cli.managed import tables

    if jobs:
        console.result("\nManaged jobs")
        tables.show_jobs(jobs[:MOST_JOBS], with_user=all_users)
    if jobs[MOST_JOBS:]:
        console.note("There are more: skybus jobs queue --skip-finished")
    if pools:
        console.result("\nPools")
        tables.show_pools(pools)
