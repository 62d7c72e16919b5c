"""`tokens`."""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.users import ROLES
from skybus._users import Role, Token
from skybus._words import count

user_option = click.option("--user", metavar="NAME", help="For an admin: whose (default: yours).")


def _days(text: str) -> float:
    """A click type. Its own FloatRange lets `nan` through."""
    if not 0 < float(text) < float("inf"):
        raise ValueError(f"{text} is not a number of days, above 0.")
    return float(text)


@click.group("tokens")
def tokens_command() -> None:
    """Tokens for scripts, service accounts and people."""


@tokens_command.command("create")
@click.argument("name", required=False)
@user_option
@click.option("--days", type=_days, metavar="N", help="Until it expires (usually 90).")
@click.option("--role", type=ROLES, help="The most that it may do (default: all its user may).")
@click.option("--only-in", metavar="WORKSPACE", help="The only workspace that it works in.")
@session.output_option
def create_command(
    name: str | None,
    user: str | None,
    days: float | None,
    role: Role | None,
    only_in: str | None,
    output: str,
) -> None:
    """Print a new token. NAME is a note of what it is for."""
    tokens = session.connect(None).tokens
    made = tokens.create(name, user=user, days=days, role=role, workspace=only_in)
    if output == "json":
        console.json(made)
    else:
        console.result(made.token)
    console.note(
        f"Token {made.id} of {made.user} works until {cells.clock(made.expires_at)}. "
        "It cannot be shown again."
    )


@tokens_command.command("list")
@user_option
@session.all_users_option
@click.option("-a", "--all", "ended", is_flag=True, help="Include those that ended lately.")
@session.output_option
def list_command(user: str | None, all_users: bool, ended: bool, output: str) -> None:
    """List tokens, with when each was last used."""
    found = session.connect(None).tokens.list(user=user, all_users=all_users, ended=ended)
    if output == "json":
        console.json(found)
    elif found:
        header = "ID", "USER", "KIND", "NAME", "LIMITED TO", "LAST USED", "ENDS"
        console.table(header, [_row(token) for token in found])
    else:
        console.result("No tokens.")


@tokens_command.command("revoke")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--all-of", metavar="USER", help="All of this user's, their running jobs' too.")
@session.yes_option
def revoke_command(ids: tuple[str, ...], all_of: str | None, yes: bool) -> None:
    """End tokens at once. A whole token will do for its ID."""
    if bool(ids) == (all_of is not None):
        raise click.UsageError("Give either tokens' ids or --all-of USER.")
    tokens = session.connect(None).tokens
    if all_of is not None:
        session.confirm(f"Revoke all tokens of {all_of}", yes=yes, named=True)
        console.result(f"Revoked {count(len(tokens.revoke_all(all_of)), 'token')} of {all_of}.")
        return

    def revoke(token_id: str) -> None:
        console.result(f"Token {token_id} of {tokens.revoke(token_id).user} is revoked.")

    # The secret part must not go into a URL.
    sys.exit(session.attempt_each([i.removeprefix("skybus_").split("_")[0] for i in ids], revoke))


def _row(token: Token) -> Sequence[object]:
    limits = ", ".join(filter(None, (token.role, token.workspace)))
    if token.revoked_at:
        ends = f"revoked {cells.ago(token.revoked_at)}"
    elif token.expires_at and token.expires_at <= datetime.now(UTC):
        ends = f"expired {cells.ago(token.expires_at)}"
    else:
        ends = cells.clock(token.expires_at) or "with its job"
    used = cells.ago(token.last_used_at) or "never"
    return token.id, token.user, token.kind, token.name, limits, used, ends
