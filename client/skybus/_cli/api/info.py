"""`api info` and `api token`."""

import os

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._login import choose_endpoint
from skybus._resources import ServerInfo
from skybus._words import count
from skybus_shared.home import Home
from skybus_shared.versions import RELEASE, rank


@click.command("info")
@session.output_option
def info_command(output: str) -> None:
    """Show the server's address, version and health, and who you are."""
    client = session.connect(None)
    info = client.info()
    # A newcomer is in no workspace, and must still be able to see who they are.
    health = client.diagnostics.health() if client.workspace in info.workspaces else None
    if output == "json":
        known = {key: value for key, value in vars(info).items() if value is not None}
        console.json(known | {"client_version": RELEASE, "health": health})
        return
    console.result(f"Endpoint:   {info.endpoint}\nVersion:    {info.version}")
    console.result(f"Client:     {RELEASE}")
    if health:
        console.result(f"Services:   {_by_version(health.versions)}")
    if health and health.agents:
        agents = (f"{version} on {count(n, 'node')}" for version, n in health.agents.items())
        console.result(f"Agents:     {', '.join(agents)}")
    console.result(f"User:       {info.user}\nRole:       {info.role}")
    console.result(f"Workspaces: {', '.join(info.workspaces) or 'none'}")
    console.result(f"Token:      {_about_token(info)}")
    if info.pids:
        processes = ", ".join(f"{name} {pid}" for name, pid in info.pids.items())
        console.result(f"Processes:  {processes}\nHome:       {Home.current().root}")
    if health is None:
        console.warn(f"The active workspace, {client.workspace}, is not one of yours.")
        return
    unwell = [f"{name}: {state}" for name, state in health.services.items() if state != "ok"]
    console.result("Health:     " + ("\n            ".join(unwell) or "ok"))
    for warning in health.warnings:
        console.warn(warning)


def _about_token(info: ServerInfo) -> str:
    source = "SKYBUS_TOKEN" if os.environ.get("SKYBUS_TOKEN") else "the saved login"
    origin = f"from {source if choose_endpoint() else 'the home'}"
    until = f", until {cells.clock(info.token_expires_at)}" if info.token_expires_at else ""
    return f"{info.token_id or 'built in'}, {origin}{until}"


def _by_version(services: dict[str, list[str]]) -> str:
    """During an upgrade, a service is under both."""
    found = sorted({version for each in services.values() for version in each}, key=rank)
    lines = (f"{v} ({', '.join(n for n in services if v in services[n])})" for v in found)
    return "\n            ".join(lines) or "none answers"


@click.command("token")
def token_command() -> None:
    """Print your bearer token for the REST API."""
    client = session.connect(None)
    if choose_endpoint():
        client.info()  # One that has expired or was revoked would only fail later, elsewhere.
    console.result(client.token())
