"""Keeps a shared server's tasks off its own host, whatever name or address leads there."""

import os
from contextlib import suppress
from pathlib import Path
from shlex import quote

from skybus_provisioner.providers.protocol import ON_OWN_HOST, OWN_HOST_HINT, ProviderContext
from skybus_provisioner.providers.remote.shell import ScriptFailed, Unreachable

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_STATUS = 94


def guard(context: ProviderContext) -> str:
    """Shell code that exits there. A name alone may be a namesake's, and a kernel a neighbour's."""
    if not context.spares_own_host:
        return ""
    boot = ""
    with suppress(OSError):
        boot = Path(_BOOT_ID).read_text().strip()
    ours = quote(f"{os.uname().nodename} {boot}")
    return (
        f'[ "$(uname -n) $(cat {_BOOT_ID} 2>/dev/null)" != {ours} ] ||\n'
        f"  {{ echo {quote(ON_OWN_HOST)}; exit {_STATUS}; }}\n"
    )


def raise_if_guarded(failure: ScriptFailed) -> None:
    if failure.status == _STATUS:
        raise Unreachable(ON_OWN_HOST, OWN_HOST_HINT) from None
