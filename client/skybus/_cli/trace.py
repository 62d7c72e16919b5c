"""`trace`."""

import shutil

import click

from skybus._cli import session, waterfall
from skybus._cli.console import console
from skybus._errors import NotFoundError


@click.command("trace")
@click.argument("request_id", metavar="[REQUEST]", required=False)
@click.option("-v", "--verbose", is_flag=True, help="Show every span, each under its parent.")
@session.output_option
@session.workspace_option
def trace_command(
    request_id: str | None, verbose: bool, output: str, workspace: str | None
) -> None:
    """Show where a request spent its time.

    REQUEST is an id from `skybus api status -a`, or the start of one. The default is your latest.
    """
    client = session.connect(workspace)
    if request_id is None:
        if not (latest := client.requests(unfinished=False, limit=1)):
            raise NotFoundError("You have made no request in this workspace.")
        request_id = latest[0].id
    trace = client.diagnostics.trace(request_id)
    if output == "json":
        console.json(trace)
        return
    title = " ".join(filter(None, (trace.kind.replace("_", " "), trace.cluster_name)))
    console.result(f"Request {trace.request_id[:8]} ({title}): {trace.status}")
    if not trace.spans:
        why = "They are kept for 7 days" if trace.trace_id else "OTEL_SDK_DISABLED was set"
        console.result(f"It has no spans. {why}.")
        return
    width = shutil.get_terminal_size((100, 0)).columns
    console.result(f"Trace {trace.trace_id}\n")
    console.result("\n".join(waterfall.span_lines(trace, width, everything=verbose)))
    if trace.phases:
        console.result("\n" + "\n".join(waterfall.phase_lines(trace)))
    if trace.unfinished:
        console.result(
            f"`{trace.unfinished}` is not known to have ended, so it may take longer than is shown."
        )
    if trace.truncated:
        console.note("Only the first spans of each name were kept, so later work is missing here.")
