"""The child process that builds a portable Python: MACHINE SCRATCH RESULT [ARCHIVE].

The last line of its standard error says why it failed.
"""

import os
import sys
from pathlib import Path

from skybus_provisioner.providers.portable_python import layout, sources
from skybus_provisioner.providers.portable_python.store import REJECTED_STATUS
from skybus_provisioner.providers.protocol import ProviderError, Rejected


def build(machine: str, scratch: Path, result: Path, archive: Path | None = None) -> None:
    if archive is None:
        layout.assemble(sources.fetch(machine, scratch), machine, result)
        return
    try:
        layout.assemble(sources.unpack(archive, scratch), machine, result)
    except Rejected as error:
        raise Rejected(f"Cannot use python_archive {archive}: {error}.") from None


def _main(machine: str, *paths: str) -> int:
    try:
        build(machine, *(Path(path).absolute() for path in paths))
    except (ProviderError, OSError) as error:
        prefix = "Cannot build a Python for nodes: " if isinstance(error, OSError) else ""
        print(prefix + " ".join(str(error).split()), file=sys.stderr, flush=True)
        return REJECTED_STATUS if isinstance(error, Rejected) else 1
    return 0


if __name__ == "__main__":
    os._exit(_main(*sys.argv[1:]))  # Without waiting for the downloader's threads.
