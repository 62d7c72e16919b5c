"""The Pythons on this machine that a node might have."""

import shutil
import subprocess
import sys
from pathlib import Path


def pythons():
    """Maps (3, minor) to an interpreter, for those found through PATH or pyenv."""
    found = {
        (3, minor): shutil.which(f"python3.{minor}") for minor in range(6, sys.version_info[1])
    }
    if shutil.which("pyenv"):
        root = subprocess.run(["pyenv", "root"], capture_output=True, text=True).stdout.strip()
        for version in found:
            installed = Path(root).glob(f"versions/3.{version[1]}.*/bin/python")
            found[version] = next(map(str, installed), found[version])
    return {version: path for version, path in found.items() if path and "/shims/" not in path}
