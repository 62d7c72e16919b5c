"""What a run's figures depend on."""

import os
import platform
import re
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks.harness.figures import Skipped, milliseconds
from benchmarks.harness.table import number
from skybus_standalone import builds


def describe() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpuinfo)
    postgres, _ = builds.find_postgres(os.environ, None, lambda programs: programs)
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory, "
        f"a disk that syncs in {number(_sync_milliseconds())} ms, "
        f"and a load of {os.getloadavg()[0]:.1f} at the start.\n"
        f"Linux {platform.release()}, Python {platform.python_version()}, "
        f"Postgres {_version(postgres / 'postgres')}, "
        f"NATS {_version(builds.find_nats(os.environ))}."
    )


def price_lists() -> Path:
    folder = Path(os.environ.get("SKYBUS_TEST_DATA", "../shared/data"), "prices/catalog")
    if not folder.is_dir():
        raise Skipped(f"{folder} has no price lists. SKYBUS_TEST_DATA names the folder.")
    return folder.resolve()


def need_disk(folder: Path, gigabytes: float) -> None:
    if psutil.disk_usage(str(folder)).free < gigabytes * 1e9:
        raise Skipped(f"It needs {gigabytes:g} GB free in {folder.parent}.")


def _version(program: Path) -> str:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return found[0] if (found := re.search(r"\d+(\.\d+)+", said)) else said.strip()


def _sync_milliseconds() -> float:
    with tempfile.TemporaryFile(buffering=0) as file:
        return sorted(milliseconds(lambda: (file.write(bytes(4096)), os.fsync(file)), 21))[10]
