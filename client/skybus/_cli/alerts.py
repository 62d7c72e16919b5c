"""`alerts`."""

import sys
from collections.abc import Container, Sequence

import click

from skybus._alerts import Alert, AlertDestination
from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._words import count

SHOWN = 20
NOWHERE = "Alerts have no destination. Add one under `alerts.destinations` in config.yaml."


@click.group("alerts", invoke_without_command=True)
@click.option("--to", "destination", metavar="DESTINATION", help="Only this destination's.")
@click.option("--pending", is_flag=True, help="Only those that have not been delivered.")
@click.option("--message", metavar="ID", help="All that one message carried.")
@click.option("-a", "--all", "everything", is_flag=True, help=f"Not only the newest {SHOWN}.")
@session.output_option
@click.pass_context
def alerts_command(
    context: click.Context,
    destination: str | None,
    pending: bool,
    message: str | None,
    everything: bool,
    output: str,
) -> None:
    """List alerts, and why any has not been delivered."""
    if context.invoked_subcommand:
        return
    alerts = session.connect(None).alerts
    limit = None if everything or message or output == "json" else SHOWN + 1
    found = alerts.list(destination=destination, message_id=message, pending=pending, limit=limit)
    destinations = alerts.destinations()
    if output == "json":
        console.json(found)
        return
    _show_destinations(destinations)
    if found:
        console.result("")
        told = {(each.name, each.reason) for each in destinations}
        header = "TIME", "TO", "STATUS", "TRIES", "ALERT", "REASON"
        console.table(header, [_alert(each, told) for each in found[: limit and SHOWN]])
    elif destinations:
        console.result("\nNo alerts.")
    if len(found) == limit:
        console.note(f"These are the newest {SHOWN}. --all shows the rest.")


def _alert(each: Alert, told: Container[tuple[str, str | None]]) -> Sequence[object]:
    """A reason that its destination's row gives is not repeated."""
    reason = None if (each.destination, each.reason) in told else each.reason
    when = cells.clock(each.raised_at)
    return when, each.destination, each.status, str(each.tries), each.summary, reason


def _show_destinations(destinations: list[AlertDestination]) -> None:
    header = "DESTINATION", "CHANNEL", "STATUS", "PENDING", "LAST_DELIVERY", "NEXT_TRY", "REASON"
    rows = [
        (
            *(each.name, each.channel, each.status, str(each.pending)),
            *(cells.ago(each.delivered_at), cells.clock(each.next_try_at), each.reason),
        )
        for each in destinations
    ]
    if rows:
        console.table(header, rows)
    else:
        console.result(NOWHERE)


@alerts_command.command("destinations")
@session.output_option
def destinations_command(output: str) -> None:
    """List where alerts go, and how each place is doing."""
    destinations = session.connect(None).alerts.destinations()
    if output == "json":
        console.json(destinations)
    else:
        _show_destinations(destinations)


@alerts_command.command("test")
@click.argument("destination", required=False)
@session.output_option
def test_command(destination: str | None, output: str) -> None:
    """Send a message now, to one destination or to each. Exits with 1 if any fails."""
    tests = session.connect(None).alerts.test(destination)
    if output == "json":
        console.json(tests)
    else:
        rows = [(t.destination, t.channel, "FAILED" if t.error else "OK", t.error) for t in tests]
        console.table(("DESTINATION", "CHANNEL", "STATUS", "REASON"), rows)
    if any(test.error for test in tests):
        sys.exit(ERROR)


@alerts_command.command("retry")
@click.argument("destination")
def retry_command(destination: str) -> None:
    """Try a destination's pending alerts again without waiting."""
    pending = session.connect(None).alerts.retry(destination)
    console.result(f"Trying {count(pending, 'alert')} again.")


@alerts_command.command("discard")
@click.argument("destination")
@session.yes_option
def discard_command(destination: str, yes: bool) -> None:
    """Delete a destination's pending alerts, unsent."""
    session.confirm(f"Delete the pending alerts of {destination}", yes=yes, named=False)
    discarded = session.connect(None).alerts.discard(destination)
    console.result(f"Discarded {count(discarded, 'alert')}.")
