"""`workspace`."""

import sys
from dataclasses import asdict

import click

from skybus._cli import budgets, session
from skybus._cli.console import console
from skybus._workspace import chosen_workspace, save_active_workspace

users_argument = click.argument("users", metavar="USER...", nargs=-1, required=True)


@click.group("workspace")
def workspace_command() -> None:
    """Workspaces keep teams' work apart. Each has its members, providers and limits."""


@workspace_command.command("list")
@session.output_option
def list_command(output: str) -> None:
    """List the workspaces that you may use."""
    client = session.connect(None)
    found = client.workspaces.list()
    if output == "json":
        console.json(found)
    elif found:
        rows = [(w.name, "yes" * (w.name == client.workspace), ", ".join(w.members)) for w in found]
        console.table(("NAME", "IN USE", "MEMBERS"), rows)
    else:
        console.result("You are in no workspace. An admin can add you to one.")


@workspace_command.command("use")
@click.argument("name")
def use_command(name: str) -> None:
    """Act in this workspace from now on."""
    session.connect(None).workspaces.get(name)
    path, choice = save_active_workspace(name), chosen_workspace()
    console.result(f"Your workspace is now {name}, as saved in {path}.")
    if choice.name != name:
        console.warn(f"Here, {choice.source} overrides that with {choice.name}.")


@workspace_command.command("info")
@click.argument("name", required=False)
@session.output_option
def info_command(name: str | None, output: str) -> None:
    """Show a workspace's members, providers and limits."""
    client = session.connect(name)
    found = client.workspaces.get(client.workspace)
    providers = [provider.name for provider in client.check() if provider.enabled]
    limits = [budget for budget in client.budgets.list() if budget.scope == "workspace"]
    if output == "json":
        console.json(asdict(found) | {"providers": providers, "budgets": limits})
        return
    console.result(f"Workspace: {found.name}")
    console.result(f"Members:   {', '.join(found.members) or 'none but the admins'}")
    console.result(f"Providers: {', '.join(providers) or 'none; `skybus check` says why'}")
    console.result("Limits:" if limits else "Limits:    none; `skybus budgets set` makes one")
    if limits:
        budgets.show(limits)


@workspace_command.command("create")
@click.argument("name")
def create_command(name: str) -> None:
    """Make a workspace, unless it exists."""
    made = session.connect(None).workspaces.create(name)
    console.result(f"Workspace {made.name} is ready.")
    if made.members:
        console.note(f"It has members already: {', '.join(made.members)}.")
    else:
        console.note(f"To let people in: skybus workspace add-member {made.name} USER")


@workspace_command.command("delete")
@click.argument("name")
@session.yes_option
def delete_command(name: str, yes: bool) -> None:
    """Delete a workspace that has no work, with its list of members and its secrets."""
    session.confirm(f"Delete workspace {name}, with its secrets", yes=yes, named=True)
    session.connect(None).workspaces.delete(name)
    console.result(f"Workspace {name} is deleted.")


@workspace_command.command("add-member")
@click.argument("name")
@users_argument
def add_member_command(name: str, users: tuple[str, ...]) -> None:
    """Let users into a workspace."""
    workspaces = session.connect(None).workspaces

    def add(user: str) -> None:
        workspaces.add_member(name, user)
        console.result(f"{user} is a member of {name}.")

    sys.exit(session.attempt_each(users, add))


@workspace_command.command("remove-member")
@click.argument("name")
@users_argument
def remove_member_command(name: str, users: tuple[str, ...]) -> None:
    """Take users out of a workspace. Their work there runs on."""
    workspaces = session.connect(None).workspaces

    def remove(user: str) -> None:
        workspaces.remove_member(name, user)
        console.result(f"{user} is not a member of {name}.")

    sys.exit(session.attempt_each(users, remove))
