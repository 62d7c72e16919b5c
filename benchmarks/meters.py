"""What measuring the nodes costs in CPU time.

A sample's cost is the difference between 100 real agents of 8 GPUs that sample every 2 seconds and
the same at rest, without `nvidia-smi`'s own. A scrape and the history are of 10,000 made-up nodes,
in this process, without Postgres's own.
"""

import asyncio
import json
import os
import random
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import psutil

import skybus_provisioner
from benchmarks.harness.figures import Figure
from skybus_provisioner.utilisation import series
from skybus_provisioner.utilisation.readings import Reading
from skybus_provisioner.utilisation.recording import Recorder
from skybus_shared.contracts.base import now
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.utilisation import GpuUse, NodeUse
from skybus_shared.home import Home
from skybus_shared.runtime import schemas
from skybus_shared.runtime.metric_config import Metrics
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.settings import Settings
from tests.backends import Backends
from tests.system.deployment import SERVICES, Deployment
from tests.system.gpus import NvidiaSmi
from tests.waiting import until

SAMPLE_SECONDS, WINDOW_SECONDS = 2, 10
SIM = {"enabled": True, "max_nodes": 100}


def spent(groups: list[list[psutil.Process]]) -> list[float]:
    """CPU seconds of each group, over one window."""

    def so_far() -> list[float]:
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups]

    before = so_far()
    time.sleep(WINDOW_SECONDS)
    return [late - early for early, late in zip(before, so_far(), strict=True)]


def samples(folder: Path, nodes: int) -> Iterator[Figure]:
    gpus = NvidiaSmi(folder / "bin")
    gpus.show(*[90] * 8)
    with Deployment(folder) as bus:
        path = f"{gpus.folder}:{os.environ['PATH']}"
        bus.home.environment_file.write_text(json.dumps({"PATH": path}))
        bus.configure(sim=SIM, metrics={"sample_seconds": SAMPLE_SECONDS})
        bus.spawn("gateway", [name for name in SERVICES if name != "provisioner"])
        bus.start("gateway", "provisioner")
        bus.launch("a", f"{{num_nodes: {nodes}, resources: {{infra: sim, gpus: 'T4:8'}}}}")
        until(lambda: len(bus.http.get("/v1/clusters/a/utilisation").json()["nodes"]) == nodes)
        pids = [(home / ".skybus-agent/agent.pid").read_text() for home in bus.node_homes()]
        agents = [psutil.Process(int(pid)) for pid in pids]
        groups = [agents, [psutil.Process(bus.processes["provisioner"].pid)]]
        time.sleep(2 * SAMPLE_SECONDS)  # Until each agent knows its host's other processes.
        first = gpus.calls()
        measuring, count = spent(groups), gpus.calls() - first
        bus.configure(sim=SIM, metrics={"sample_seconds": 3600})
        time.sleep(2 * SAMPLE_SECONDS)
        resting = spent(groups)
    for name, busy, idle in zip(("agent", "provisioner"), measuring, resting, strict=True):
        yield Figure(f"A sample, for the {name}", [(busy - idle) / count * 1000], "ms")


def scrape(nodes: int = 10_000) -> Figure:
    machine = Machine(cloud="sim", cpus=64, memory=256, accelerators={"T4": 8})
    sizes = {"memory_bytes": 2, "memory_used_bytes": 1}
    gpus = [GpuUse(device=str(device), utilisation=1, **sizes) for device in range(8)]
    use = NodeUse(id="", index=0, time=now(), cpus=64, cpus_used=1, gpus=gpus, **sizes)
    readings = [Reading(f"c{n}", f"c{n}", "default", machine, use, 0) for n in range(nodes)]
    began = time.process_time()
    count = sum(len(family.samples) for family in series.families(readings, 100))
    return Figure(
        f"Adding up {nodes:,} nodes into {count:,} series", [time.process_time() - began], "s"
    )


async def history(folder: Path, backends: Backends, rounds: int = 10) -> Figure:
    """With 10,000 nodes, a write is of 250 full curves, with four new samples for each."""
    migrations = Path(skybus_provisioner.__file__).with_name("migrations")
    environ = {
        "SKYBUS_NATS_URL": backends.nats_url,
        "SKYBUS_DATABASE_URL": backends.admin_database_url,
    }
    service = Service("provisioner", Settings(Home(folder), "", environ), migrations=migrations)
    await schemas.migrate(service._pool, "provisioner", migrations)
    recorder, pause = Recorder(service, Metrics), timedelta(seconds=50)
    machine, sizes = Machine(cloud="sim", cpus=1, memory=1), {"cpus": 1, "memory_bytes": 1}
    began, moment = 0.0, now()
    for number, count in enumerate([200] + [4] * rounds):
        began = time.process_time() if number == 1 else began
        for _ in range(count):
            moment += pause
            for node in map(str, range(250)):
                used = {"cpus_used": random.random(), "memory_used_bytes": 1, "gpus": []}
                use = NodeUse.model_validate(
                    sizes | used | {"id": node, "index": 0, "time": moment}
                )
                recorder.note(Reading(node, node, "default", machine, use, 0), moment - pause)
        await recorder.step()
    await service._pool.close()
    share = (time.process_time() - began) / (rounds * 5)
    return Figure("The history of 10,000 nodes, for the provisioner", [100 * share], "% of a core")


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    yield scrape()
    with Backends(folder / "history") as backends:
        yield asyncio.run(history(folder / "history", backends))
    yield from samples(folder, 4 if quick else 100)
