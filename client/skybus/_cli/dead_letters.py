"""`dead-letters`."""

import json
import sys
from collections.abc import Callable

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._client import Client
from skybus._diagnostics import DeadLetter
from skybus._words import count, size

_OUTCOMES = {
    "handled": "was handled",
    "not_needed": "was dropped: a copy of it was handled, or it was withdrawn",
    "settled_before": "had already been replayed or discarded",
}
_service_option = click.option("--service", metavar="NAME", help="Only those of this service.")


def _choosing(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        session.yes_option,
        _service_option,
        click.option("-a", "--all", "everything", is_flag=True, help="All of them, oldest first."),
        click.argument("ids", metavar="[ID]...", nargs=-1, type=click.IntRange(min=1)),
    ):
        command = option(command)
    return command


@click.group("dead-letters", invoke_without_command=True)
@_service_option
@session.output_option
@click.pass_context
def dead_letters_command(context: click.Context, service: str | None, output: str) -> None:
    """List, replay or discard messages that a service could not handle."""
    if context.invoked_subcommand is None:
        context.invoke(list_command, service=service, output=output)
    elif service or output != "table":
        raise click.UsageError(f"Put the options after `{context.invoked_subcommand}`.")


@dead_letters_command.command("list")
@_service_option
@session.output_option
def list_command(service: str | None, output: str) -> None:
    """List them, oldest first. This is the default."""
    letters = session.connect(None).diagnostics.dead_letters(service=service)
    if output == "json":
        console.json(letters)
    elif letters:
        rows = [
            (
                str(each.id),
                cells.ago(each.time),
                each.service,
                each.subject,
                each.request_id and each.request_id[:8],
                each.error,
            )
            for each in letters
        ]
        console.table(("ID", "SET_ASIDE", "SERVICE", "SUBJECT", "REQUEST", "ERROR"), rows)
    else:
        console.result("No dead letters.")


@dead_letters_command.command("show")
@click.argument("letter_id", metavar="ID", type=click.IntRange(min=1))
@session.output_option
def show_command(letter_id: int, output: str) -> None:
    """Show one with its body, in which all text but ids and names is masked."""
    letter = session.connect(None).diagnostics.dead_letter(letter_id)
    if output == "json":
        console.json(letter)
        return
    facts = {
        "Service": letter.service,
        "Subject": letter.subject,
        "Error": letter.error,
        "Set aside": f"{cells.clock(letter.time)}, on delivery {letter.deliveries}",
        "Request": letter.request_id,
        "Trace": letter.trace_id,
        "Body": size(letter.size) + ", not JSON and so not shown" * (letter.messages is None),
    }
    for title, fact in facts.items():
        if fact:
            console.result(f"{title + ':':11}{fact}")
    for message in letter.messages or ():
        console.result(json.dumps(message, indent=2, ensure_ascii=False))


@dead_letters_command.command("replay")
@_choosing
def replay_command(ids: tuple[int, ...], everything: bool, service: str | None, yes: bool) -> None:
    """Have their services handle them now. One that fails again stays.

    The command of a request is not replayed, since that request has failed: send it anew.
    """
    client = session.connect(None)

    def replay(number: str) -> None:
        outcome = client.diagnostics.replay(int(number))
        console.result(f"Dead letter {number} {_OUTCOMES.get(outcome, outcome)}.")

    sys.exit(session.attempt_each(_chosen(client, "Replay", ids, everything, service, yes), replay))


@dead_letters_command.command("discard")
@_choosing
def discard_command(ids: tuple[int, ...], everything: bool, service: str | None, yes: bool) -> None:
    """Delete them for good."""
    client = session.connect(None)

    def discard(number: str) -> None:
        client.diagnostics.discard(int(number))
        console.result(f"Dead letter {number} is discarded.")

    chosen = _chosen(client, "Discard", ids, everything, service, yes)
    sys.exit(session.attempt_each(chosen, discard))


def _chosen(
    client: Client,
    verb: str,
    ids: tuple[int, ...],
    everything: bool,
    service: str | None,
    yes: bool,
) -> list[str]:
    if bool(ids) == bool(everything or service):
        raise click.UsageError("Give ids, or else --all or --service.")
    if ids:
        return [str(number) for number in dict.fromkeys(ids)]
    letters: list[DeadLetter] = client.diagnostics.dead_letters(service=service)
    if letters:
        session.confirm(f"{verb} {count(len(letters), 'dead letter')}", yes=yes, named=False)
    else:
        console.result("No dead letters.")
    return [str(letter.id) for letter in letters]
