"""Reads and replaces the user's small files."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from skybus._errors import LocalFileError
from skybus_shared.home import open_private

MAX_FILE_BYTES = 1024 * 1024  # The server's limit. Knowing it here saves reading a huge file.


def read_small(path: str | os.PathLike[str], most: int = MAX_FILE_BYTES) -> bytes | None:
    """None if it is larger."""
    with open(os.path.expanduser(path), "rb") as file:
        content = file.read(most + 1)
    return content if len(content) <= most else None


def replace_file(path: Path, content: bytes, *, private: bool = False) -> None:
    """All at once, through any links, and keeping the owner and, unless `private`, the mode."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.urandom(8).hex()}")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(draft, "xb", opener=open_private) as file:
            file.write(content)
            file.flush()
            os.fsync(file)
        with suppress(FileNotFoundError):
            old = target.stat()
            if not private:
                draft.chmod(stat.S_IMODE(old.st_mode))
            with suppress(PermissionError):
                os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(target)
    except OSError as error:
        raise LocalFileError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
