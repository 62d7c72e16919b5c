"""The node's own virtual environment, laid out by hand (PEP 405) because that takes no time."""

from __future__ import annotations

import os
import pkgutil
import shlex
import shutil
import sys
from pathlib import Path

_FIRST_PIP = pkgutil.get_data("skybus_agent", "first_pip.py") or b""
_PIP = '#!/bin/sh\nexec {python} -m pip "$@"\n'
_ACTIVATE = """\
deactivate() {{
  PATH=":$PATH:"
  PATH="${{PATH%%":$VIRTUAL_ENV/bin:"*}}:${{PATH#*":$VIRTUAL_ENV/bin:"}}"
  PATH=${{PATH#:}}
  PATH=${{PATH%:}}
  unset VIRTUAL_ENV
  unset -f deactivate
}}
export VIRTUAL_ENV={folder}
export PATH="$VIRTUAL_ENV/bin:$PATH"
unset PYTHONHOME
"""
_PIP_FIRST = "import os, sys; sys.path.insert(0, os.path.join(sys.prefix, 'first-pip'))\n"


def is_possible() -> bool:
    """Not with the Python that is sent to a node that has none, which is cut down."""
    return not Path(sys.prefix, "skybus-portable").exists()


def create(folder: Path) -> None:
    if folder.exists():
        return
    base = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    version = ".".join(map(str, sys.version_info[:3]))
    python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
    pip = _PIP.format(python=shlex.quote(str(folder / "bin" / "python")))
    contents = {
        "pyvenv.cfg": f"home = {base.parent}\ninclude-system-site-packages = false\n"
        f"version = {version}\n",
        "bin/activate": _ACTIVATE.format(folder=shlex.quote(str(folder))),
        "bin/pip": pip,
        "bin/pip3": pip,
        "first-pip/pip/__init__.py": _FIRST_PIP.decode(),
        f"lib/{python}{'t' * ('t' in sys.abiflags)}/site-packages/first-pip.pth": _PIP_FIRST,
    }
    draft = folder.with_name(f".{folder.name}.{os.getpid()}")
    try:
        for name, text in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(os.fsencode(text))
        for name in ("pip", "pip3"):
            (draft / "bin" / name).chmod(0o755)
        for name in ("python", "python3", python):
            (draft / "bin" / name).symlink_to(base)
        (draft / "lib64").symlink_to("lib")
        draft.rename(folder)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not folder.exists():  # Otherwise another job was quicker.
            raise
