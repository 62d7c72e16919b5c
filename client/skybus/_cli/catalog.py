"""`catalog`."""

import sys
from datetime import UTC, datetime

import click

from skybus._catalog import PriceReport
from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._cli.task_flags import PATH
from skybus._errors import NotFoundError
from skybus._words import count

_BAD_ROWS_SHOWN = 10


@click.group("catalog")
def catalog_command() -> None:
    """The clouds' price lists."""


@catalog_command.command("list")
@session.output_option
def list_command(output: str) -> None:
    """Show where each list came from, and its age."""
    lists = session.connect(None).catalog.list()
    if output == "json":
        console.json(lists)
        return
    rows = [
        (p.cloud, p.rows, p.origin, p.dated and cells.age(p.dated, estimate=p.estimate), p.error)
        for p in lists
    ]
    console.table(("CLOUD", "ROWS", "FROM", "DATED", "LAST DOWNLOAD FAILED"), rows)


@catalog_command.command("refresh")
@click.argument("clouds", metavar="[CLOUD]...", nargs=-1)
@session.output_option
def refresh_command(clouds: tuple[str, ...], output: str) -> None:
    """Download the public lists. Where that fails, the last good one is kept."""
    catalog = session.connect(None).catalog
    console.waiting("Downloading")
    _report(catalog.refresh(name for each in clouds for name in each.split(",")), output)


@catalog_command.command("import")
@click.argument("folder", type=PATH)
@click.option(
    "--dated", type=click.DateTime(["%Y-%m-%d"]), help="Of the prices (default: of each file)."
)
@session.output_option
def import_command(folder: str, dated: datetime | None, output: str) -> None:
    """Load each CLOUD/vms.csv in a folder."""
    catalog = session.connect(None).catalog
    console.waiting("Importing")
    _report(catalog.import_folder(folder, dated=dated and dated.replace(tzinfo=UTC)), output)


@catalog_command.command("remove")
@click.argument("cloud")
def remove_command(cloud: str) -> None:
    """Forget a list that was downloaded or imported."""
    catalog = session.connect(None).catalog
    if cloud.lower() not in (each.cloud for each in catalog.list() if each.origin != "starter"):
        hint = "`skybus catalog list` shows them."
        raise NotFoundError(f"No list of {cloud} was downloaded or imported.", hint)
    catalog.remove(cloud)
    console.result(f"The list of {cloud} is removed.")


def _report(reports: list[PriceReport], output: str) -> None:
    console.waiting("")
    if output == "json":
        console.json(reports)
    for report in reports:
        if not report.error and output != "json":
            skipped = f", {report.skipped} skipped" * bool(report.skipped)
            console.result(f"{report.cloud}: {count(report.rows, 'row')}{skipped}")
        for row in report.bad_rows[:_BAD_ROWS_SHOWN]:
            console.warn(f"{report.cloud}/vms.csv:{row.line}: {row.cause}.")
        if report.skipped > _BAD_ROWS_SHOWN:
            console.warn(f"{report.cloud}: {report.skipped - _BAD_ROWS_SHOWN} more were skipped.")
        if report.error:
            console.error(f"{report.cloud}: {report.error}. Its prices are as they were.")
    if any(report.error for report in reports):
        sys.exit(ERROR)
