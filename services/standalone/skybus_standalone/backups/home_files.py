"""The files of a standalone home that cannot be made again."""

import os
from pathlib import Path

from skybus_shared.home import Home, open_private

KEYS = ("secret.key", "secret.key.old", "token", "providers/ssh-seed", "nats/subscriber.password")
_OTHERS = ("config.yaml", "shared")
SET_ASIDE = ".before-restore"


def read(home: Home, *, keys: bool) -> dict[str, bytes]:
    paths = {name: home.root / name for name in _OTHERS + KEYS * keys}
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


def write(home: Home, name: str, content: bytes) -> Path | None:
    """Returns where it has put the different file that was there, if there was one."""
    if name not in _OTHERS + KEYS:
        return None
    path, aside = home.root / name, None
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if path.exists():
        if (old := path.read_bytes()) == content:
            return None
        aside = path.with_name(path.name + SET_ASIDE)
        while aside.exists() and aside.read_bytes() != old:  # It may be the only copy of a key.
            aside = aside.with_name(f"{aside.name}~")
        _put(aside, old)
    _put(path, content)
    return aside


def _put(path: Path, content: bytes) -> None:
    with open(draft := f"{path}.partial", "wb", opener=open_private) as file:
        file.write(content)
        file.flush()
        os.fsync(file)
    os.replace(draft, path)
