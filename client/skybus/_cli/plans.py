"""`plan`."""

import sys
from typing import Any, Literal

import click

from skybus._cli import plan_view, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._cli.task_flags import PATH, task_from, task_from_file, task_options
from skybus._plans import Plan


@click.command("plan")
@click.argument("task_file", required=False, type=PATH)
@click.option("--clouds", metavar="A,B", help="Compare these, or `all`. They need no accounts.")
@click.option(
    "--minimize", type=click.Choice(["cost", "time"]), default="cost", help="Default: cost."
)
@session.output_option
@task_options
@session.workspace_option
def plan_command(
    task_file: str | None,
    clouds: str | None,
    minimize: Literal["cost", "time"],
    output: str,
    workspace: str | None,
    **flags: Any,
) -> None:
    """Show where a file's tasks would run, and why. Exits with 1 if one fits nowhere.

    Flags will do without a file, as in: skybus plan --gpus H100:8 --clouds all
    """
    task = task_from_file(task_file, flags) if task_file else task_from((), flags)
    finish(session.connect(workspace).plan(task, clouds=clouds, minimize=minimize), output)


def finish(plan: Plan, output: str) -> None:
    (console.json if output == "json" else plan_view.show)(plan)
    if not plan.fits:
        unfit = [
            task.name or f"task {n}" for n, task in enumerate(plan.tasks, 1) if not task.choice
        ]
        console.error(f"No place can run {', '.join(unfit) if plan.tasks[1:] else 'this task'}.")
        sys.exit(ERROR)
