"""The Python that is really fetched from conda-forge, on a root with nothing but busybox."""

import asyncio
import os
import platform
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from skybus_provisioner.providers.portable_python import files_for
from skybus_provisioner.providers.protocol import ProviderError
from tests.agent.stand_in import StandIn, read_all

# That testbed installs busybox.
pytestmark = pytest.mark.usefixtures("bed")

MACHINE = platform.machine()
UID = 1234  # In no /etc/passwd.
FOLDER = "/opt/the node's: pythön"
IMAGE_VARIABLES = {
    "PATH": "/bin",
    "HOME": "/home/user",
    "LD_LIBRARY_PATH": "/decoys",
    "PYTHONHOME": "/decoys",
    "PYTHONPATH": "/decoys",
    "LANG": "ja_JP.EUC-JP",
}
# The mounts are private to the relay and its descendants, and end with them.
ENTER = f"""
mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" &&
exec {shutil.which("chroot")} --userspec={UID}:{UID} --groups= "$0" /bin/env -i "$@"
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def fetched(cache):
    return asyncio.run(files_for(MACHINE, cache, None))


def copy(files, folder):
    for file in files:
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.source, folder / file.path)
        (folder / file.path).chmod(0o755 if file.executable else 0o644)


@pytest.fixture
async def busybox_node(tmp_path, fetched):
    root = tmp_path / "root"
    for name in ("bin", "proc", "dev", "decoys", "home/user"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    subprocess_arguments = ["chroot", root, "/bin/busybox", "--install", "-s", "/bin"]
    assert await (await asyncio.create_subprocess_exec(*subprocess_arguments)).wait() == 0
    for name in ("libc.so.6", "libz.so.1", "libffi.so.8", "os.py"):
        (root / "decoys" / name).write_text("not what it seems")
    os.chown(root / "home/user", UID, UID)
    copy(fetched, root / FOLDER[1:])

    node = StandIn(root / "home/user")
    node.python = f"{FOLDER}/bin/python3"
    variables = [f"{name}={value}" for name, value in IMAGE_VARIABLES.items()]
    # As PID 1, the relay takes the agent and its jobs along when it ends.
    node.wrapper = ["unshare", "--pid", "--kill-child", "--mount", "sh", "-c", ENTER, root]
    node.wrapper += variables
    yield node
    if node.link:
        await node.disconnect()
    shutil.rmtree(node.state, ignore_errors=True)  # Its pids are not this machine's.
    await node.close()


async def test_the_agent_runs_a_job_without_glibc_or_root(busybox_node):
    step = busybox_node.files("~/data", {"grüße.txt": b"sent\n"})
    text = await busybox_node.output_of(step, "id -u; cat ~/data/*; ls /lib /usr 2>&1 | wc -l")
    assert text.split() == [str(UID), "sent", "2"]


async def test_jobs_get_the_environment_of_the_image(busybox_node):
    text = await busybox_node.output_of("env")
    seen = dict(line.split("=", 1) for line in text.splitlines())
    set_by_shells = {"PWD", "OLDPWD", "SHLVL", "_"}
    kept = {name: value for name, value in seen.items() if name not in set_by_shells}
    assert kept == {**IMAGE_VARIABLES, "PYTHONUNBUFFERED": "1"}


async def test_the_modules_that_the_agent_uses_work(busybox_node):
    check = (
        "import ctypes, fcntl, hashlib, mmap, os, pty, resource, socket, sys, termios;"
        "pty.openpty(); socket.getaddrinfo('127.0.0.1', 1);"
        "print(ctypes.CDLL(None).getuid(), hashlib.sha256().hexdigest()[:8],"
        "os.path.exists(sys.prefix + '/skybus-portable'))"
    )
    channel = await busybox_node.open(
        kind="exec", command=f'"{FOLDER}/bin/python3" -I -c "{check}"'
    )
    assert f"{UID} e3b0c442 True".encode() in await read_all(channel)


def test_only_the_result_is_kept_and_it_is_small(cache, fetched):
    kept = {path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert kept == {file.source for file in fetched}
    assert fetched[-1].path == "bin/python3"
    assert len(fetched) < 60
    assert sum(path.stat().st_size for path in kept) < 20e6


async def test_only_the_first_call_needs_conda_forge(cache, fetched, tmp_path, monkeypatch):
    (tmp_path / "none").mkdir()
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "none"))
    assert await files_for(MACHINE, cache, None) == fetched
    with pytest.raises(ProviderError, match=r"from conda-forge.*python_archive"):
        await files_for(MACHINE, tmp_path / "empty", None)
    assert [path.suffix for path in (tmp_path / "empty").iterdir()] == [".lock"]


async def test_a_python_for_the_other_cpu_is_fetched_too(cache):
    other, cpu = {"x86_64": ("aarch64", 183), "aarch64": ("x86_64", 62)}[MACHINE]
    contents = [file.source.read_bytes() for file in await files_for(other, cache, None)]
    assert {data[18] for data in contents if data.startswith(b"\x7fELF")} == {cpu}


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_a_packed_environment_of_the_oldest_python_runs_the_agent(tmp_path):
    prefix, archive = tmp_path / "env", tmp_path / "env.tar.gz"
    create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "python=3.8"]
    subprocess.run(create, check=True)
    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        tar.add(prefix, ".")
    shutil.rmtree(prefix)

    async def run_a_job():
        files = await files_for(MACHINE, tmp_path / "cache", archive)
        assert "libc.so.6" not in [Path(file.path).name for file in files]
        copy(files, tmp_path / "sent")
        node = StandIn(tmp_path / "home")
        node.python = str(tmp_path / "sent/bin/python3")
        try:
            return await node.output_of("echo done")
        finally:
            await node.close()

    assert asyncio.run(run_a_job()) == "done\n"
