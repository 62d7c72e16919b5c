"""Who Postgres runs as. It refuses root, and we add no user and open up no folder for it."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from skybus_standalone.program import CannotStart

NOBODY = 65534
# In a range that distributions leave unassigned, so that no other program shares it.
SPARE_ID = 65432


@dataclass(frozen=True)
class Account:
    """The caller itself, unless a field says otherwise."""

    wrapper: tuple[str, ...] = ()
    other_id: int | None = None

    @classmethod
    def for_folder(cls, folder: Path) -> "Account":
        if os.geteuid() != 0:
            return cls()
        if sys.platform != "linux":
            raise CannotStart(
                "Postgres does not run as root. Use an ordinary user, or set SKYBUS_DATABASE_URL."
            )
        # In a user namespace root goes by another number, and its files are still its own.
        if unshare := shutil.which("unshare"):
            masked = cls((unshare, "-U", f"--map-user={NOBODY}", f"--map-group={NOBODY}"))
            if masked.can_run(["/bin/sh", "-c", 'test -w "$0"', folder], {}):
                return masked
        return cls(other_id=SPARE_ID)  # Most containers forbid namespaces.

    def named(self) -> "Account":
        """An account that the system has a name for, as initdb demands."""
        return self if self.other_id is None else Account(other_id=NOBODY)

    def spawn(
        self,
        command: Sequence[str | Path],
        environ: Mapping[str, str],
        output: int,
        pass_fds: Sequence[int] = (),
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [*self.wrapper, *command],
            env=environ,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            pass_fds=pass_fds,
            start_new_session=True,
            user=self.other_id,
            group=self.other_id,
            extra_groups=None if self.other_id is None else [],
        )

    def can_run(self, command: Sequence[str | Path], environ: Mapping[str, str]) -> bool:
        try:
            return self.spawn(command, environ, subprocess.DEVNULL).wait() == 0
        except OSError:
            return False

    def path_to(self, folder: Path, descriptor: int) -> str:
        """An inherited descriptor leads another user past parent folders that are closed to it."""
        return str(folder) if self.other_id is None else f"/proc/self/fd/{descriptor}"

    def take(self, folder: Path) -> None:
        """Make this account the owner of one of our folders, if root can and must."""
        owner = self.other_id or 0
        if os.geteuid() == 0 and folder.stat().st_uid != owner:
            # The folder comes last, so an interrupted change is taken up again.
            for path in (*folder.rglob("*"), folder):
                os.lchown(path, owner, owner)
