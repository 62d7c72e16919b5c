"""Saving and restoring a checkpoint on `sim`, through the link and straight to a bucket: one run.

SeaweedFS shares the cores and loopback, so this shows what each route costs, and not what a long or
narrow link would add.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.figures import Failed, Figure
from benchmarks.harness.server import SIM, Server, running
from skybus import Task
from skybus_shared.link.protocol import MIN_DIRECT_BYTES
from tests.seaweed import seaweed

# The first attempt writes the files and fails. The second starts once they are restored.
_SCRIPT = """
import os, sys
if os.environ["SKYBUS_ATTEMPT"] == "1":
    os.chdir(os.environ["SKYBUS_CHECKPOINT_DIR"])
    count, size = map(int, sys.argv[1:])
    noise = os.urandom(min(size, 2**20))
    for number in range(count):
        with open(f"{number}.bin", "wb") as file:
            for start in range(0, size, len(noise)):
                file.write(os.urandom(16) + noise[16 : size - start])
    sys.exit(7)
"""


def shapes(megabytes: int) -> dict[str, tuple[int, int]]:
    """How many files, and of what size."""
    middling, small = max(megabytes // 5, 1), 3 * megabytes
    return {
        f"1 file of {megabytes:,} MB": (1, megabytes * 10**6),
        f"{middling:,} files of 1.1 MB": (middling, 1_100_000),
        f"{small:,} files of 4 kB": (small, 4000),
    }


def save_and_restore(server: Server, route: str, count: int, size: int) -> list[float]:
    """Seconds to save, to restore, and of the services' CPU."""
    client, services = server.client, server.process("services")
    document = {
        "resources": {"infra": "sim", "job_recovery": {"recover_on_exit_codes": [7]}},
        "checkpoint_interval": 3600,
        "envs": {"SCRIPT": _SCRIPT},
        "run": f'echo began $(date +%s.%N); {sys.executable} -c "$SCRIPT" {count} {size}; '
        "code=$?; echo ended $(date +%s.%N); exit $code",
    }
    before = sum(services.cpu_times()[:2])
    job = client.jobs.launch(Task.from_yaml(json.dumps(document))).managed_job
    log = b"".join(client.jobs.logs(job.id)).decode()
    went_direct = "straight to the object store" in log
    if (
        client.jobs.wait(job.id).status != "SUCCEEDED"
        or f"restored the checkpoint of attempt 1: {count} file" not in log
        or "files go through the server" in log
        or went_direct != (route == "direct" and size >= MIN_DIRECT_BYTES)
    ):
        raise Failed(f"The job went wrong:\n{log}")
    first, second = client.jobs.history(job.id).attempts
    ended, began = re.findall(r"ended (\S+)", log)[0], re.findall(r"began (\S+)", log)[1]
    return [
        first.ended_at.timestamp() - float(ended),
        float(began) - second.started_at.timestamp(),
        sum(services.cpu_times()[:2]) - before,
    ]


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    (store := folder / "store").mkdir()
    with seaweed(store) as buckets:
        buckets.new_bucket({"first": bytes(2**20)})  # It holds early writes back.
        for route in "link", "direct":
            direct = {"SKYBUS_OBJECT_STORE_DIRECT": str(route == "direct")}
            with running(folder / route, SIM, buckets.as_object_store() | direct) as server:
                save_and_restore(server, route, 1, MIN_DIRECT_BYTES)  # A first job loads code.
                for name, shape in shapes(10 if quick else 1000).items():
                    times = save_and_restore(server, route, *shape)
                    for part, seconds in zip(("save", "restore", "CPU"), times, strict=True):
                        yield Figure(f"{name}, {route}: {part}", [seconds], "s")
