"""`history`."""

from collections.abc import Sequence
from datetime import UTC, datetime

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._history import Try, Usage
from skybus._words import dollars, duration


@click.command("history")
@session.cluster_argument
@session.output_option
@session.workspace_option
def history_command(cluster: str, output: str, workspace: str | None) -> None:
    """Show each place that a cluster tried, and what its nodes have cost."""
    history = session.connect(workspace).history(cluster)
    if output == "json":
        console.json(history)
        return
    if not history.tries:
        console.result(f"No place was tried. `skybus logs {cluster} --provision` says why.")
        return
    header = "TIME", "TRY", "INFRA", "RESOURCES", "$/HOUR", "OUTCOME", "REASON"
    console.table(header, list(map(_try, history.tries)))
    if history.usage:
        console.result("")
        header = "NODE", "INFRA", "INSTANCE", "STARTED", "RAN", "$/HOUR", "ENDED_BY"
        console.table(header, list(map(_usage, history.usage)))
        console.result(f"Its nodes have cost {dollars(history.cost)}, without disks and data.")


def _try(each: Try) -> Sequence[object]:
    return (
        cells.clock(each.started_at),
        each.purpose,
        cells.infra(each.machine),
        f"{each.num_nodes}x({cells.hardware(each.machine)})",
        dollars(each.machine.hourly_price * each.num_nodes)[1:],
        each.outcome or "under way",
        each.reason,
    )


def _usage(each: Usage) -> Sequence[object]:
    return (
        str(each.node_index),
        cells.infra(each.machine),
        each.instance_id,
        cells.clock(each.started_at),
        duration(((each.ended_at or datetime.now(UTC)) - each.started_at).total_seconds()),
        dollars(each.machine.hourly_price)[1:],
        each.ended_by or "still running",
    )
