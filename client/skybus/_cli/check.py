"""`check`."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import click

from skybus._cli import cells, session
from skybus._cli.console import console
from skybus._cli.exits import ERROR
from skybus._errors import NotFoundError
from skybus._resources import Provider

_ALIASES = {"k8s": "kubernetes"}
_WORKS = {True: "works", False: "fails", None: "unknown"}


@click.command("check")
@click.argument("names", metavar="[INFRA]...", nargs=-1)
@session.verbose_option
@session.output_option
@session.workspace_option
def check_command(
    names: tuple[str, ...], verbose: bool, output: str, workspace: str | None
) -> None:
    """Show which providers can be used, and how to mend the rest. Exits with 1 if none can.

    INFRA is a provider or a part of one, as in: skybus check ssh/lab k8s
    """
    parts = (name.lower().partition("/") for name in names)
    asked = [(_ALIASES.get(cloud, cloud), region or "*") for cloud, _, region in parts]
    providers = session.connect(workspace).check(*map("/".join, asked))
    known = [provider.name for provider in providers]
    if unknown := [cloud for cloud, _ in asked if cloud not in known]:
        raise NotFoundError(f"No provider is named {unknown[0]}.", f"Known: {', '.join(known)}.")
    if asked:
        providers = [
            _narrowed(provider, regions)
            for provider in providers
            if (regions := [region for cloud, region in asked if cloud == provider.name])
        ]
    if output == "json":
        console.json(providers)
    else:
        rows = [row for provider in providers for row in _rows(provider, verbose)]
        console.table(("INFRA", "STATUS", "DETAILS", "HOSTS"), [row[:4] for row in rows])
        hints = [f"{row[0]}: {row[4]}" for row in rows if row[4]]
        for line in ["", *hints] if hints else ():
            console.result(line)
    if not any(provider.enabled for provider in providers):
        sys.exit(ERROR)


def _narrowed(provider: Provider, regions: list[str]) -> Provider:
    def is_asked(region: str | None) -> bool:
        return any(fnmatchcase((region or "").lower(), each) for each in regions)

    if "*" in regions or not provider.parts:
        return provider
    if not (parts := [part for part in provider.parts if is_asked(part.region)]):
        known = ", ".join(dict.fromkeys(part.region for part in provider.parts))
        raise NotFoundError(f"{provider.name} has no {regions[0]}.", f"Known: {known}.")
    working = sum(part.works is True for part in parts)
    return replace(
        provider,
        enabled=bool(working),
        detail=f"{working} of {len(parts)} working",
        parts=parts,
        hosts=[host for host in provider.hosts if is_asked(host.region)],
    )


def _rows(provider: Provider, verbose: bool) -> Iterator[Sequence[object]]:
    status = "enabled" if provider.enabled else "disabled"
    hosts = "; ".join(dict.fromkeys(map(cells.hardware, provider.hosts))) if verbose else None
    yield provider.name, status, provider.detail, hosts or None, provider.hint
    for part in provider.parts:
        name = f"{provider.name}/{part.region}" + f" {part.host}" * bool(part.host)
        yield name, _WORKS[part.works], part.detail, None, part.hint
