"""Programs from conda-forge, fetched once into .venv. It needs neither root nor conda."""

import asyncio
import fcntl
import tempfile
from pathlib import Path

CACHE = Path(__file__).parents[2] / ".venv/conda"


def programs(*specs):
    """The folder that has the programs of these packages."""
    prefix = CACHE / "+".join(specs)
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "state").open("a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        state.seek(0)
        if not state.read():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                asyncio.run(_install(specs, prefix, Path(scratch)))
            state.write("complete")
    return prefix / "bin"


async def _install(specs, prefix, scratch):
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(scratch / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, scratch / "packages", show_progress=False)
