"""The folder that holds a managed task's checkpoint and inputs on this node."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from skybus_agent import forks
from skybus_shared.link import leftovers

_DISCARDED = ".discarded-"


def variables(folder: Path) -> dict[str, str]:
    return {
        "SKYBUS_CHECKPOINT_DIR": str(folder / "checkpoint"),
        "SKYBUS_INPUTS_DIR": str(folder / "inputs"),
    }


def create(folder: Path) -> None:
    """What an earlier attempt has left may not be what it saved."""
    if os.path.lexists(folder):
        _set_aside(folder)
    (folder / "checkpoint").mkdir(parents=True)


def discard(folder: Path) -> None:
    """Returns at once, with the name free."""
    if not os.path.lexists(folder):
        return
    with suppress(OSError):
        (folder / "checkpoint").rmdir()
    try:
        folder.rmdir()
    except OSError:
        with suppress(OSError):
            _set_aside(folder)


def _set_aside(folder: Path) -> None:
    folder.rename(folder.with_name(_DISCARDED + os.urandom(8).hex()))

    def remove() -> int:
        forks.set_title("skybus-cleaner")
        for each in folder.parent.glob(f"{_DISCARDED}*"):
            with suppress(OSError):  # Such as what a container's root has made.
                if each.is_symlink() or each.is_file():
                    each.unlink()
                else:
                    leftovers.remove_tree(each)
        return 0

    forks.fork(remove)
