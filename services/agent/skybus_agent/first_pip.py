"""Stands in for the `pip` package in a new virtual environment, and installs it on first use.

It stays ahead of site-packages until pip is complete, so that no job imports half of one.
"""

import fcntl
import importlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path


def _install(stand_in: Path) -> None:
    hook = Path(sysconfig.get_path("purelib"), "first-pip.pth")
    with (stand_in / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not hook.exists():
            return
        if importlib.util.find_spec("ensurepip") is None:
            sys.exit(
                f"skybus: pip is not available: {os.path.realpath(sys.executable)} has no "
                "ensurepip. Install it (on Debian and Ubuntu, python3-venv) or name an image."
            )
        # ensurepip's own pip must not be misled by the job's settings.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
        result = subprocess.run(
            [sys.executable, "-m", "ensurepip", "--default-pip", "--upgrade"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            cwd=sys.prefix,
            env=environment,
        )
        if result.returncode:
            sys.exit(f"skybus: ensurepip could not install pip:\n{result.stdout}{result.stderr}")
        hook.unlink()


def _step_aside() -> None:
    stand_in = Path(__file__).parents[1]
    _install(stand_in)
    sys.path[:] = [entry for entry in sys.path if Path(entry) != stand_in]
    del sys.modules["pip"]
    importlib.invalidate_caches()
    importlib.import_module("pip")


if __name__ == "pip":
    _step_aside()
