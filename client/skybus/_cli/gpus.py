"""`gpus`."""

from collections.abc import Sequence
from copy import copy

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._plans import GpuRow
from skybus._words import dollars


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
    return row.name, free, cells.infra(row), row.cluster, price or None


def _rented(row: GpuRow) -> Sequence[object]:
    return (
        f"{row.name}:{row.count:g}",
        row.gpu_memory and f"{row.gpu_memory:g}",
        cells.infra(row),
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


def _price(row: GpuRow, price: float | None) -> str | None:
    is_estimate = bool(row.prices and row.prices.estimate)
    return None if price is None else "~" * is_estimate + dollars(price)[1:]
