"""`users`."""

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._users import Role, User

ROLES = click.Choice(["admin", "user", "viewer"])
_KINDS = {"service": "service account"}


@click.group("users")
def users_command() -> None:
    """People and service accounts, and their roles. For admins."""


@users_command.command("list")
@click.option("-a", "--all", "removed", is_flag=True, help="Include those who were removed.")
@session.output_option
def list_command(removed: bool, output: str) -> None:
    """List the users."""
    found = session.connect(None).users.list(removed=removed)
    if output == "json":
        console.json(found)
        return
    rows = [
        (u.name, _KINDS.get(u.kind, u.kind), u.role, _places(u), cells.clock(u.removed_at))
        for u in found
    ]
    console.table(("NAME", "KIND", "ROLE", "WORKSPACES", "REMOVED"), rows)


@users_command.command("add")
@click.argument("name")
@click.option("--role", type=ROLES, default="viewer", help="Default: viewer, who only reads.")
@click.option(
    "-w",
    "--workspace",
    "workspaces",
    multiple=True,
    metavar="NAME",
    help="Make them a member; can be repeated (default: `default`).",
)
@click.option("--service-account", is_flag=True, help="For a program: it has only tokens.")
@session.output_option
def add_command(
    name: str, role: Role, workspaces: tuple[str, ...], service_account: bool, output: str
) -> None:
    """Add a user, or bring back one who was removed. For single sign-on, NAME is their e-mail."""
    user = session.connect(None).users.add(
        name, role=role, workspaces=workspaces or ["default"], service_account=service_account
    )
    _tell(user, output)
    console.note(
        f"To give them a token: {session.command_line('tokens', 'create', '--user', user.name)}"
    )


@users_command.command("set")
@click.argument("name")
@click.option("--role", type=ROLES, required=True, help="It holds at once, for all their tokens.")
@session.output_option
def set_command(name: str, role: Role, output: str) -> None:
    """Change a user's role."""
    _tell(session.connect(None).users.set_role(name, role), output)


@users_command.command("link")
@click.argument("name")
def link_command(name: str) -> None:
    """Give a user to the account that next signs in under that name.

    For one who has used tokens so far, or has a new account at the identity provider.
    """
    user = session.connect(None).users.link(name)
    console.result(f"Whoever next signs in as {user.name} is that user.")


@users_command.command("remove")
@click.argument("name")
@session.yes_option
def remove_command(name: str, yes: bool) -> None:
    """Revoke a user's tokens, delete their secrets, and keep them from signing in."""
    session.confirm(f"Remove user {name}, with their tokens and secrets", yes=yes, named=True)
    users = session.connect(None).users
    user = users.get(name)  # Once they are removed, they are in no workspace.
    users.remove(name)
    console.result(f"{user.name} is removed.")
    console.note("Their work runs on, and their schedules start more, until you end it. See:")
    for workspace in user.workspaces or ["WORKSPACE"]:
        console.note(f"  skybus status -u -w {workspace}")


def _places(user: User) -> str:
    return "all" if user.role == "admin" and not user.removed_at else ", ".join(user.workspaces)


def _tell(user: User, output: str) -> None:
    if output == "json":
        console.json(user)
        return
    where = "every workspace" if user.role == "admin" else _places(user) or "no workspace"
    console.result(f"{user.name} has the role {user.role}, in {where}.")
