"""`secrets`."""

import os
import sys
from collections.abc import Sequence
from typing import BinaryIO

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._errors import InvalidRequestError
from skybus._secrets import SCOPES, Secret, SecretScope, split
from skybus_shared.saved_text import decode_saved

_MOST_READ = 2 * 64 * 1024 + 8  # The longest value, were it saved as UTF-16.
_MASKED_FROM = 4

scope_option = click.option(
    "--scope", type=click.Choice(SCOPES), help="Or write it before the name: workspace.NAME."
)


@click.group("secrets")
def secrets_command() -> None:
    """Secrets that the server keeps, for tasks to name."""


@secrets_command.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@scope_option
@click.option("--from-file", type=click.File("rb"), metavar="PATH", help="Read it from a file.")
@click.option("--from-env", metavar="VARIABLE", help="Read it from a variable.")
@session.output_option
@session.workspace_option
def set_command(
    name: str,
    scope: SecretScope | None,
    from_file: BinaryIO | None,
    from_env: str | None,
    output: str,
    workspace: str | None,
) -> None:
    """Store a secret, or replace its value. With no scope, it is personal.

    The value is asked for, or read from standard input. Work that is already submitted keeps
    the old one.
    """
    if click.get_current_context().args or "=" in name:  # Click's own error would quote it.
        raise click.UsageError(
            "A value on the command line would stay in your shell's history. "
            "Leave it out to be asked, or use standard input, --from-file or --from-env."
        )
    scope, name = split(name, scope)
    value = _value(name, from_file, from_env)
    secret = session.connect(workspace).secrets.set(name, value, scope=scope)
    if len(value.strip().encode()) < _MASKED_FROM:
        console.warn(f"It is under {_MASKED_FROM} bytes, so it is not masked in jobs' output.")
    if output == "json":
        console.json(secret)
    else:
        console.result(f"Secret {secret.scope}.{secret.name} is stored.")


@secrets_command.command("list")
@click.option("--scope", type=click.Choice(SCOPES), help="Only these.")
@session.output_option
@session.workspace_option
def list_command(scope: SecretScope | None, output: str, workspace: str | None) -> None:
    """List the secrets that your tasks can use, without their values."""
    secrets = session.connect(workspace).secrets.list(scope=scope)
    if output == "json":
        console.json(secrets)
    elif secrets:
        ordered = sorted(secrets, key=lambda each: (each.name, SCOPES.index(each.scope)))
        rows = [
            (each.name, each.scope, each.set_by, cells.ago(each.updated_at), _note(each, ordered))
            for each in ordered
        ]
        console.table(("NAME", "SCOPE", "SET BY", "UPDATED", "NOTE"), rows)
    else:
        console.result("No secrets.")


@secrets_command.command("delete")
@click.argument("name")
@scope_option
@session.yes_option
@session.workspace_option
def delete_command(name: str, scope: SecretScope | None, yes: bool, workspace: str | None) -> None:
    """Remove a secret; with no scope, your own. Submitted work keeps its copy."""
    scope, name = split(name, scope)
    session.confirm(f"Delete secret {scope or 'personal'}.{name}", yes=yes, named=True)
    secret = session.connect(workspace).secrets.delete(name, scope=scope)
    console.result(f"Secret {secret.scope}.{secret.name} is deleted.")


def _note(secret: Secret, nearest_first: Sequence[Secret]) -> str | None:
    if secret.is_lost:
        return "lost with its key: set it again"
    first = next(each for each in nearest_first if each.name == secret.name)
    return None if first is secret else f"the {first.scope} one comes first"


def _value(name: str, file: BinaryIO | None, variable: str | None) -> str:
    if file and variable is not None:
        raise click.UsageError("Give --from-file or --from-env, not both.")
    if variable is not None:
        if variable not in os.environ:  # It is not named, as `--from-env $TOKEN` gives the value.
            raise InvalidRequestError("--from-env names no variable that is set and exported.")
        return os.environ[variable]
    if file is None and sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, err=True))
    return text_of((file or sys.stdin.buffer).read(_MOST_READ + 1))


def text_of(content: bytes) -> str:
    """One line loses the ending that `echo` and editors add. Several stay as they are."""
    if len(content) > _MOST_READ:
        raise InvalidRequestError("A secret may have 64 KiB at most.")
    try:
        text = decode_saved(content)
    except UnicodeDecodeError:
        hint = "Store it as base64, and decode it in the job."
        raise InvalidRequestError("The secret's value is not text.", hint) from None
    line = text.rstrip("\r\n")
    return text if "\n" in line else line
