"""Small disks that can be filled: each is a tmpfs, in a mount namespace of the campaign's own."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress

# Where each is mounted in the campaign's folder, and its MiB. Only what is written takes memory.
DISKS = {
    "postgres": ("backends/postgres", 512),
    "nats": ("backends/nats", 256),
    "objects": ("home/objects", 64),
    "nodes": ("home/providers/sim/machines", 256),
}
_MOUNT = "mount", "-t", "tmpfs", "-o"


class NoNamespace(Exception):
    pass


def namespace_command():
    """The words to put before a command, so that it may mount a tmpfs that nobody else sees."""
    said = "there is no `unshare`"
    for options in ["--mount"], ["--mount", "--user", "--map-root-user"]:
        with tempfile.TemporaryDirectory() as folder, suppress(FileNotFoundError):
            trial = ["unshare", *options, *_MOUNT, "size=1m", "tmpfs", folder]
            done = subprocess.run(trial, capture_output=True, text=True)
            if done.returncode == 0:
                return ["unshare", *options]
            said = done.stderr.strip()
    raise NoNamespace(said)


@contextmanager
def mounted(folder, name):
    """What is on the disk at the end is left in the folder under it."""
    path, size = folder / DISKS[name][0], DISKS[name][1]
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    subprocess.run([*_MOUNT, f"size={size}m,mode=700", "tmpfs", path], check=True)
    try:
        yield
    finally:
        copy = path.with_suffix(".copy")
        with suppress(shutil.Error):  # Sockets and pipes are left out.
            shutil.copytree(path, copy, symlinks=True)
        subprocess.run(["umount", "--lazy", path], check=True)
        copy.replace(path)


@contextmanager
def filler(folder, name):
    """Yields a function that takes all the room there is."""
    path = folder / DISKS[name][0]
    with tempfile.TemporaryFile(dir=path, buffering=0) as file:

        def fill():
            while free := shutil.disk_usage(path).free:
                size = os.fstat(file.fileno()).st_size
                with suppress(OSError):  # Another writer has had some of it.
                    os.posix_fallocate(file.fileno(), size, max(free // 2, 1))

        yield fill
