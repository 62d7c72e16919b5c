"""The managed jobs, pools and services that `status` adds to its clusters."""

from skybus._cli.console import console
from skybus._cli.glance import Glance
from skybus._client import Client
from skybus._errors import SkybusError
from skybus._managed import ManagedJob, Pool
from skybus._services import Service

MOST_JOBS = 10


def show_overview(
    workspace: str, *, jobs: bool, pools: bool, services: bool, all_users: bool
) -> None:
    """A controller that is away costs a second and a note."""

    def ask_about_jobs(client: Client) -> tuple[list[ManagedJob], list[Pool]]:
        unfinished = []
        if jobs:
            unfinished = client.jobs.queue(
                all_users=all_users, skip_finished=True, limit=MOST_JOBS + 1
            )
        return unfinished, client.pools.status() if pools else []

    managed = Glance(workspace, "job-controller", ask_about_jobs) if jobs or pools else None
    served = Glance(workspace, "serve-controller", _ask_about_services) if services else None
    if managed:
        _show_managed(managed.answer(), all_users=all_users)
    if served:
        _show_services(served.answer())


def _ask_about_services(client: Client) -> list[Service]:
    return client.serve.status()


def _show_managed(
    answer: tuple[list[ManagedJob], list[Pool]] | SkybusError, *, all_users: bool
) -> None:
    if isinstance(answer, SkybusError):
        console.note(f"Managed jobs and pools are left out. {answer.message}")
        return
    if not any(answer):
        return
    from skybus._cli.managed import tables

    jobs, pools = answer
    if jobs:
        console.result("\nManaged jobs")
        tables.show_jobs(jobs[:MOST_JOBS], with_user=all_users)
    if jobs[MOST_JOBS:]:
        console.note("There are more: skybus jobs queue --skip-finished")
    if pools:
        console.result("\nPools")
        tables.show_pools(pools)


def _show_services(answer: list[Service] | SkybusError) -> None:
    if isinstance(answer, SkybusError):
        console.note(f"Services are left out. {answer.message}")
    elif answer:
        from skybus._cli.serving import tables

        console.result("\nServices")
        tables.show_services(answer)
