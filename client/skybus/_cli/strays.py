"""`strays`."""

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._strays import Stray
from skybus._words import count

_REMOVED_AT_ONCE = 1000  # The most that one call may name.


@click.group("strays", invoke_without_command=True)
@click.option("-a", "--all", "removed", is_flag=True, help="Also those that have been removed.")
@session.output_option
def strays_command(removed: bool, output: str) -> None:
    """List machines with this installation's tag that no record knows."""
    if click.get_current_context().invoked_subcommand:
        return
    strays = session.connect(None).strays.list(removed=removed)
    if output == "json":
        console.json(strays)
        return
    if not strays:
        console.result("No strays.")
        return
    rows = [
        (
            stray.instance_id,
            cells.infra(stray),
            stray.cluster_name,
            stray.owner,
            cells.clock(stray.found_at),
            _fate(stray),
            stray.error,
        )
        for stray in strays
    ]
    console.table(("INSTANCE", "INFRA", "CLUSTER", "USER", "FOUND", "REMOVED", "ERROR"), rows)
    live = [stray for stray in strays if not stray.removed_at]
    if any(stray.remove_at is None for stray in live):
        console.note(
            "Since a restore, strays are held: they run, and cost, until `skybus strays remove`. "
            "`skybus strays resume` lets later ones be removed as usual."
        )
    if any(stray.remove_at for stray in live):
        console.note("To keep one, remove its skybus-installation tag before it is due.")


def _fate(stray: Stray) -> str | None:
    if stray.removed_at:
        return cells.clock(stray.removed_at)
    return f"due {cells.clock(stray.remove_at)}" if stray.remove_at else "held"


@strays_command.command("remove")
@click.argument("instances", metavar="[INSTANCE]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All that are listed now.")
@session.yes_option
def remove_command(instances: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Terminate strays now, with whatever runs on them."""
    if bool(instances) == everything:
        raise click.UsageError("Give instances or --all, but not both.")
    client = session.connect(None)
    if not (chosen := list(instances) or [stray.instance_id for stray in client.strays.list()]):
        console.result("No strays.")
        return
    session.confirm(f"Terminate {', '.join(chosen)}", yes=yes, named=not everything)
    removing = [
        stray
        for start in range(0, len(chosen), _REMOVED_AT_ONCE)
        for stray in client.strays.remove(chosen[start : start + _REMOVED_AT_ONCE])
    ]
    console.result(f"Removing {count(len(removing), 'machine')}. `skybus strays -a` shows the end.")


@strays_command.command("resume")
def resume_command() -> None:
    """After a restore, let strays that are found from now on be removed again."""
    session.connect(None).strays.resume()
    console.result("New strays are removed after their grace period. Held ones stay held.")
