"""`plan` and `gpus`."""

import sys
from collections.abc import Sequence
from copy import copy
from typing import Any, Literal

import click

from skybus._cli import cells, plan_view, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._cli.task_flags import PATH, task_from, task_from_file, task_options
from skybus._plans import GpuRow, Plan
from skybus._words import dollars


@click.command("plan")
@click.argument("task_file", required=False, type=PATH)
@click.option("--clouds", metavar="A,B", help="Compare these, or `all`. They need no accounts.")
@click.option(
    "--minimize", type=click.Choice(["cost", "time"]), default="cost", help="Default: cost."
)
@session.output_option
@task_options
@session.workspace_option
def plan_command(
    task_file: str | None,
    clouds: str | None,
    minimize: Literal["cost", "time"],
    output: str,
    workspace: str | None,
    **flags: Any,
) -> None:
    """Show where a file's tasks would run, and why. Exits with 1 if one fits nowhere.

    Flags will do without a file, as in: skybus plan --gpus H100:8 --clouds all
    """
    task = task_from_file(task_file, flags) if task_file else task_from((), flags)
    finish(session.connect(workspace).plan(task, clouds=clouds, minimize=minimize), output)


def finish(plan: Plan, output: str) -> None:
    (console.json if output == "json" else plan_view.show)(plan)
    if not plan.fits:
        unfit = [
            task.name or f"task {n}" for n, task in enumerate(plan.tasks, 1) if not task.choice
        ]
        console.error(f"No place can run {', '.join(unfit) if plan.tasks[1:] else 'this task'}.")
        sys.exit(ERROR)


@click.group("gpus")
def gpus_command() -> None:
    """Accelerators: what is free, and what is for rent."""


@gpus_command.command("list")
@click.argument("name", metavar="[NAME[:COUNT]]", required=False)
@click.option("--infra", help="Only in CLOUD[/REGION].")
@click.option("--all-regions", is_flag=True, help="Every region, not only each cloud's cheapest.")
@click.option("-a", "--all", "everything", is_flag=True, help="Each cloud and count, and TPUs.")
@session.output_option
@session.workspace_option
def list_command(
    name: str | None,
    infra: str | None,
    all_regions: bool,
    everything: bool,
    output: str,
    workspace: str | None,
) -> None:
    """List free GPUs on your machines and clusters, and prices in the clouds.

    NAME is a model, such as H100 or H100:8, or an amount of memory, such as 80GB+.
    """
    rows = session.connect(workspace).gpus(name, infra=infra, all_regions=all_regions)
    if output == "json":
        console.json(rows)
        return
    own, rented = [r for r in rows if r.free is not None], [r for r in rows if r.free is None]
    if own:
        console.table(("GPU", "FREE", "INFRA", "CLUSTER", "$/HOUR"), list(map(_own, own)))
    if own and rented:
        console.result("")
    if rented and (name or everything or all_regions):
        header = "GPU", "GPU_MEM", "INFRA", "INSTANCE", "vCPUs", "MEM", "$/HOUR", "SPOT", "PRICES"
        console.table((*header, "NOTE"), list(map(_rented, rented)))
    elif rented:
        console.table(("GPU", "GPU_MEM", "COUNTS", "FROM $/GPU/HOUR", "CLOUDS"), _models(rented))
        console.note("`skybus gpus list NAME` shows each cloud's price, and -a shows all.")
    elif not own:
        console.result("No GPUs match. `skybus gpus list` shows the models.")
        console.note("`skybus catalog refresh` downloads the prices of more clouds.")
    if any(row.prices and row.prices.estimate for row in rented):
        console.note("~ is an estimate. `skybus catalog refresh` downloads the current lists.")


show_gpus_command = copy(list_command)  # Its older name in SkyPilot, which many scripts have.
show_gpus_command.hidden = True


def _own(row: GpuRow) -> Sequence[object]:
    price = row.hourly_price and dollars(row.hourly_price)[1:]
    free = f"{row.free} of {row.count * (1 if row.hosts is None else row.hosts):g}"
    return row.name, free, _place(row), row.cluster, price or None


def _rented(row: GpuRow) -> Sequence[object]:
    return (
        f"{row.name}:{row.count:g}",
        row.gpu_memory and f"{row.gpu_memory:g}",
        _place(row),
        row.instance_type,
        row.cpus and f"{row.cpus:g}",
        row.memory and f"{row.memory:.4g}",
        _price(row, row.hourly_price),
        _price(row, row.spot_hourly_price),
        row.prices and (cells.ago(row.prices.dated) or "live"),
        "sold out" if row.sold_out else None if row.launchable else "cannot launch",
    )


def _models(rows: list[GpuRow]) -> list[Sequence[object]]:
    """TPUs come in hundreds of sizes, so each generation gets one line."""
    models: dict[str, list[GpuRow]] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        is_tpu, key = row.name.startswith("tpu-"), row.model
        name = f"{row.name.rpartition('-')[0]}-N" if is_tpu else spellings.setdefault(key, row.name)
        models.setdefault(name, []).append(row)
    table: list[Sequence[object]] = []
    for model, offers in models.items():
        best = min(offers, key=lambda r: (r.sold_out, (r.hourly_price or float("inf")) / r.count))
        table.append(
            (
                model,
                best.gpu_memory and f"{best.gpu_memory:g}",
                ", ".join(f"{count:g}" for count in sorted({row.count for row in offers})),
                _price(best, best.hourly_price and best.hourly_price / best.count),
                ", ".join(_clouds(offers)),
            )
        )
    return table


def _clouds(offers: list[GpuRow]) -> list[str]:
    stocked = {row.cloud for row in offers if not row.sold_out}
    names = sorted({row.cloud for row in offers})
    return [name if name in stocked else f"{name} (sold out)" for name in names]


def _place(row: GpuRow) -> str:
    return "/".join(filter(None, (row.cloud, row.region, row.zone)))


def _price(row: GpuRow, price: float | None) -> str | None:
    is_estimate = bool(row.prices and row.prices.estimate)
    return None if price is None else "~" * is_estimate + dollars(price)[1:]
