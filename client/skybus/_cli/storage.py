"""`storage`."""

from fnmatch import fnmatchcase

import click

from skybus._buckets import Bucket
from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._errors import NotFoundError, SkybusError


@click.group("storage")
def storage_command() -> None:
    """The buckets that tasks have named."""


@storage_command.command("ls")
@click.option("-v", "--verbose", is_flag=True, help="Also show URLs and owners.")
@session.output_option
@session.workspace_option
def list_command(verbose: bool, output: str, workspace: str | None) -> None:
    """List the buckets, and what uses them."""
    buckets = session.connect(workspace).storage.list()
    if output == "json":
        console.json(buckets)
    elif buckets:
        titles = "NAME", "STORE", "REGION", "MADE BY", "LAST USED", "USED BY", "STATUS"
        rows = [_row(each) + (each.url, each.owner) * verbose for each in buckets]
        console.table(titles + ("URL", "OWNER") * verbose, rows)
    else:
        console.result("No buckets.")


@storage_command.command("delete")
@click.argument("names", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="All of yours in the workspace.")
@click.option("--store", help="Only on this store, as s3 or gcs.")
@click.option("--forget", is_flag=True, help="Stop listing it, and leave it as it is.")
@click.option("--async", "detach", is_flag=True, help="Do not wait for it.")
@session.yes_option
@session.workspace_option
def delete_command(
    names: tuple[str, ...],
    everything: bool,
    store: str | None,
    forget: bool,
    detach: bool,
    yes: bool,
    workspace: str | None,
) -> None:
    """Delete buckets that Skybus made, with all that is in them. NAMES may be globs.

    Any other bucket is only taken off the list.
    """
    if bool(names) == everything:
        raise click.UsageError("Give the names of buckets, or --all.")
    client = session.connect(workspace)
    listed = [each for each in client.storage.list() if store in (None, each.store)]
    if everything:
        me = client.info().user
        chosen = [each for each in listed if each.owner == me]
    else:
        chosen = list({each.id: each for name in names for each in _named(name, listed)}.values())
    if not chosen:
        return console.result("No buckets.")
    if doomed := [each.url for each in chosen if each.ours and not forget]:
        # Unlike a machine, what is in it cannot be had again. So a name is not consent enough.
        session.confirm(f"Delete {', '.join(doomed)} and all the data there", yes=yes, named=False)
    has_failed = False
    for bucket in chosen:
        try:
            left = client.storage.delete(
                bucket.name, store=bucket.store, forget=forget, wait=not detach
            )
            console.result(_fate(left))
        except SkybusError as error:
            console.error(error.message, error.hint)
            has_failed = True
    if has_failed:
        raise SystemExit(ERROR)
    return None


def _named(pattern: str, listed: list[Bucket]) -> list[Bucket]:
    found = [each for each in listed if fnmatchcase(each.name, pattern) or each.url == pattern]
    if not found:
        raise NotFoundError(
            f"There is no bucket named {pattern}.", "`skybus storage ls` lists them."
        )
    if len(found) > 1 and all(each.name == pattern for each in found):
        stores = " and ".join(sorted(each.store for each in found))
        raise SkybusError(f"There is a bucket {pattern} on each of {stores}.", "Add --store.")
    return found


def _row(bucket: Bucket) -> tuple[str | None, ...]:
    made_by = "others" if not bucket.ours else "Skybus" + ", until unused" * (not bucket.persistent)
    return (
        *(bucket.name, bucket.store, bucket.region, made_by, cells.ago(bucket.last_used_at)),
        ", ".join(bucket.used_by) or None,
        f"{bucket.status}: {bucket.reason}" if bucket.reason else bucket.status,
    )


def _fate(bucket: Bucket) -> str:
    if bucket.status != "FORGOTTEN":
        return f"{bucket.url} is {'deleted' if bucket.status == 'DELETED' else 'being deleted'}."
    why = "" if bucket.ours else ", since Skybus did not make it"
    return f"{bucket.url} is no longer listed. It is left as it is{why}."
