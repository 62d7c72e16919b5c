"""`jobs pool`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from skybus._cli import fleets, session
from skybus._cli.completion import pool_names
from skybus._cli.console import console
from skybus._cli.log_files import log_folder_option, save_log
from skybus._cli.managed import tables
from skybus._cli.submit import agrees_to_pay
from skybus._cli.task_flags import PATH, overrides_from, task_from_file, task_options
from skybus._client import Client
from skybus._errors import UnavailableError
from skybus._words import count, count_between

WORKERS_SHOWN = 10


@click.group("pool")
def pool_command() -> None:
    """Warm workers, which run `setup` once and then many jobs."""


@pool_command.command("apply")
@click.argument("task_file", required=False, type=PATH)
@click.option("-p", "--pool", shell_complete=pool_names, help="Pool to create or update, by name.")
@click.option("--workers", type=click.IntRange(min=0), metavar="N", help="Give it a fixed size.")
@fleets.mode_option
@click.option("--dryrun", is_flag=True, help="Show the plan for one worker, and change nothing.")
@task_options
@session.workspace_option
@session.yes_option
@session.async_option
def apply_command(
    task_file: str | None,
    pool: str | None,
    workers: int | None,
    mode: Literal["rolling", "blue_green"],
    dryrun: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
    **flags: Any,
) -> None:
    """Create or update a pool from a file, or resize it with -p NAME --workers N."""
    if task_file:
        task = task_from_file(task_file, flags)
        client = session.connect(workspace)
        if dryrun:
            from skybus._cli.plans import finish

            finish(client.pools.plan(task, pool, workers=workers), "table")
            return
        may_pay = yes or agrees_to_pay(
            lambda asking: asking.pools.plan(task, pool, workers=workers), workspace
        )
        request = session.send(
            lambda: client.pools.apply(
                task, pool, workers=workers, mode=mode, free_only=not may_pay, wait=False
            )
        )
    elif pool and workers is not None:
        if dryrun or overrides_from(**flags):
            raise click.UsageError("Without a task file, only --workers can change a pool.")
        client = session.connect(workspace)
        may_pay = yes or _agrees_to_resize(session.connect(workspace, retry_for=0), pool, workers)
        request = session.send(
            lambda: client.pools.resize(pool, workers, free_only=not may_pay, wait=False)
        )
    else:
        raise click.UsageError("Give a task file, or -p NAME --workers N.")
    if no_wait:
        session.print_id(request)
    elif applied := client.wait(request).pool:
        size = count_between(applied.scaling.min_workers, applied.scaling.max_workers, "worker")
        console.result(f"Pool {applied.name} is to have {size}.")
        watch = session.command_line("jobs", "pool", "status", applied.name)
        use = session.command_line("jobs", "launch", "-p", applied.name)
        console.note(f"To watch it: {watch}\nTo use it: {use} COMMAND")


def _agrees_to_resize(client: Client, name: str, workers: int) -> bool:
    try:
        pool = client.pools.get(name)
    except UnavailableError:
        return False
    if workers <= pool.scaling.max_workers:
        return False
    machines = [worker.machine for worker in pool.workers if worker.machine]
    question = f"Grow pool {name} to {count(workers, 'worker')}"
    return fleets.agrees_to_more(question, machines, pool.hourly_price, workers)


def _pools_argument(command: Callable[..., None]) -> Callable[..., None]:
    names = click.argument("names", metavar="[POOL]...", nargs=-1, shell_complete=pool_names)
    flag = click.option("-p", "--pool", "flagged", multiple=True, help="A pool, as a flag.")
    return names(flag(command))


@pool_command.command("status")
@_pools_argument
@click.option("-a", "--all", "everything", is_flag=True, help="List every worker.")
@session.verbose_option
@session.output_option
@session.workspace_option
def status_command(
    names: tuple[str, ...],
    flagged: tuple[str, ...],
    everything: bool,
    verbose: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List pools and their workers. A name may be a glob."""
    client = session.connect(workspace)
    pools = client.pools.status()
    if names := names + flagged:
        chosen = session.matching(names, [pool.name for pool in pools], "pool")
        pools = [pool for pool in pools if pool.name in chosen]
    if output == "json":
        console.json(pools)
        return
    if pools:
        tables.show_pools(pools, verbose=verbose)
    elif not names:
        console.result("No pools. To make one: skybus jobs pool apply -p NAME TASK_FILE")
    if any(pool.workers for pool in pools):
        console.result("")
        tables.show_workers(pools, limit=None if everything else WORKERS_SHOWN)
    if not everything and any(pool.workers[WORKERS_SHOWN:] for pool in pools):
        console.note("There are more workers. -a lists all.")


@pool_command.command("logs")
@click.argument("target", metavar="POOL [WORKER]", nargs=-1, shell_complete=pool_names)
@click.option("-p", "--pool", help="The pool, as a flag.")
@click.option("--controller", is_flag=True, help="Show what the job-controller did, and why.")
@session.follow_option
@session.tail_option
@click.option("-s", "--sync-down", is_flag=True, help="Save these, for each worker, in --dir.")
@log_folder_option
@session.workspace_option
def logs_command(
    target: tuple[str, ...],
    pool: str | None,
    controller: bool,
    follow: bool,
    tail: int | None,
    sync_down: bool,
    folder: Path,
    workspace: str | None,
) -> None:
    """Show the output of a worker's `setup`, by default the latest worker's."""
    if not (target := (pool, *target) if pool else target) or len(target) > 2:
        raise click.UsageError("Give a pool, and at most one worker's number.")
    name, worker = target[0], click.IntRange(min=0)(target[1]) if target[1:] else None
    if controller and worker is not None:
        raise click.UsageError("--controller takes no worker.")
    client, tail = session.connect(workspace), tail or None
    console.on_interrupt = f"Interrupted. To go back: {session.same_command()}"
    if sync_down:
        found = client.pools.get(name)
        folder = folder.expanduser() / Path(f"pool-{found.name}-{found.uid[:8]}").name
        save_log(client.pools.journal(name, follow=False, tail=tail), folder / "controller.log")
        numbers = [each.number for each in found.workers] if worker is None else [worker]
        for number in () if controller else numbers:
            log = client.pools.logs(name, number, follow=False, tail=tail)
            save_log(log, folder / f"worker-{number}.log")
        console.result(str(folder))
        return
    if controller:
        log = client.pools.journal(name, follow=follow, tail=tail)
    else:
        log = client.pools.logs(name, worker, follow=follow, tail=tail)
    for data in log:
        console.output(data)


@pool_command.command("down")
@_pools_argument
@click.option("-a", "--all", "everything", is_flag=True, help="All your pools.")
@session.workspace_option
@session.yes_option
@session.async_option
def down_command(
    names: tuple[str, ...],
    flagged: tuple[str, ...],
    everything: bool,
    workspace: str | None,
    yes: bool,
    no_wait: bool,
) -> None:
    """Cancel pools' jobs and terminate their workers."""
    if everything == bool(names := names + flagged):
        raise click.UsageError("Name pools, or give --all.")
    client = session.connect(workspace)
    question = "Terminate the workers of {} and cancel the jobs there"
    chosen = fleets.choose_to_end(
        client, names, client.pools.status, noun="pool", question=question, yes=yes
    )
    down = partial(client.pools.down, wait=False)
    fleets.end_each(client, chosen, down, "Pool {} is gone.", no_wait=no_wait)
