"""`debug-dump`."""

import click

from skybus._cli import session
from skybus._cli.completion import cluster_names
from skybus._cli.console import console
from skybus._words import size


@click.command("debug-dump")
@click.argument("path", metavar="[FILE | FOLDER]", required=False, type=click.Path())
@click.option(
    "-c", "--cluster", metavar="NAME", shell_complete=cluster_names, help="Only this cluster."
)
@click.option(
    "-j", "--job", type=click.IntRange(min=1), metavar="ID", help="Only this managed job."
)
@click.option("-r", "--request", metavar="ID", help="Only this request.")
@session.output_option
@session.workspace_option
def debug_dump_command(
    path: str | None,
    cluster: str | None,
    job: int | None,
    request: str | None,
    output: str,
    workspace: str | None,
) -> None:
    """Make a support bundle with no secret in it.

    It starts no server. If none answers, the bundle has what this machine knows.
    """
    client = session.connect(workspace, start_server=False, retry_for=0, timeout=5)
    console.waiting("Gathering")
    bundle = client.diagnostics.debug_dump(path, cluster=cluster, job=job, request=request)
    console.waiting("")
    if output == "json":
        console.json({"path": str(bundle.path), "missing": bundle.missing})
        return
    for why in dict.fromkeys(bundle.missing.values()):
        parts = [part for part, cause in bundle.missing.items() if cause == why]
        console.warn(f"Left out: {', '.join(parts[:3])}{', and more' * bool(parts[3:])}. {why}")
    console.result(f"Wrote {bundle.path} ({size(bundle.path.stat().st_size)}).")
    console.note("Secrets are masked. It does name your users, clusters, jobs and hosts.")
