"""`config`."""

import json
from dataclasses import asdict

import click

from skybus._cli import session
from skybus._cli.console import console
from skybus._cli.task_flags import PATH, config_option, in_its_workspace
from skybus._configuration import SettingSource
from skybus._task import Task
from skybus._workspace import chosen_workspace

_LAYERS = {
    "server": "the server's defaults",
    "workspace": "the workspace's defaults",
    "flag": "--config",
    "fixed": "fixed by the admin",
}


@click.group("config")
def config_command() -> None:
    """The settings that tasks get from the server, your files and flags."""


@config_command.command("show")
@click.argument("task_file", required=False, type=PATH)
@config_option
@session.workspace_option
@session.output_option
def show_command(
    task_file: str | None, config: tuple[str, ...], workspace: str | None, output: str
) -> None:
    """Show a task's `config` with all its layers merged, and where each value comes from."""
    if task_file:
        task = Task.from_file("/dev/stdin" if task_file == "-" else task_file, config=list(config))
    else:
        task = Task.from_command("", config=list(config))
    task, choice = in_its_workspace(task), chosen_workspace(workspace)
    client = session.connect(workspace)
    found = client.config(task)
    source = choice.source if client.workspace == choice.name else "the task, or --config"
    if output == "json":
        console.json({"workspace": client.workspace, "workspace_source": source} | asdict(found))
        return
    console.result(f"Workspace: {client.workspace}" + (f" (from {source})" if source else ""))
    has_several = any(each.task for each in found.settings)
    rows: list[list[object]] = [
        [
            str(each.task) if has_several else None,
            each.key,
            json.dumps(each.value, ensure_ascii=False),
            " + ".join(map(_spell, each.sources)),
        ]
        for each in found.settings
    ]
    rows += [[None, key, "-", "locked by the admin"] for key in found.locked]
    if rows:
        console.table(["TASK", "SETTING", "VALUE", "FROM"], rows)
    else:
        console.note("No layer sets anything.")
    if found.has_policy:
        console.note("An admin policy may change more. `skybus launch --dryrun` says what.")


def _spell(source: SettingSource) -> str:
    name = _LAYERS.get(source.layer, source.layer)
    return f"{name} ({source.filename})" if source.filename else name
