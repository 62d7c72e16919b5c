"""What measuring the nodes costs: with 100 real agents, and for a scrape of 10,000 nodes."""

import json
import os
import tempfile
import time
from pathlib import Path

import psutil

from skybus_provisioner.utilisation import series
from skybus_provisioner.utilisation.readings import Reading
from skybus_shared.contracts.base import now
from skybus_shared.contracts.placement import Machine
from skybus_shared.contracts.utilisation import GpuUse, NodeUse
from tests.system.deployment import SERVICES, Deployment
from tests.system.gpus import NvidiaSmi
from tests.waiting import until

NODES, SAMPLE_SECONDS, WINDOW_SECONDS = 100, 2, 10
SIM = {"enabled": True, "max_nodes": NODES}


def spent(groups: list[list[psutil.Process]]) -> list[float]:
    """CPU seconds of each group, over one window."""

    def so_far() -> list[float]:
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups]

    before = so_far()
    time.sleep(WINDOW_SECONDS)
    return [late - early for early, late in zip(before, so_far(), strict=True)]


def samples(folder: Path) -> None:
    gpus = NvidiaSmi(folder / "bin")
    gpus.show(*[90] * 8)
    with Deployment(folder) as bus:
        path = f"{gpus.folder}:{os.environ['PATH']}"
        bus.home.environment_file.write_text(json.dumps({"PATH": path}))
        bus.configure(sim=SIM, metrics={"sample_seconds": SAMPLE_SECONDS})
        bus.spawn("gateway", [name for name in SERVICES if name != "provisioner"])
        bus.start("gateway", "provisioner")
        bus.launch("a", f"{{num_nodes: {NODES}, resources: {{infra: sim, gpus: 'T4:8'}}}}")
        until(lambda: len(bus.http.get("/v1/clusters/a/utilisation").json()["nodes"]) == NODES)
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
        print(f"A sample costs the {name} {(busy - idle) / count * 1000:.1f} ms of CPU")


def scrape(nodes: int = 10_000) -> None:
    machine = Machine(cloud="sim", cpus=64, memory=256, accelerators={"T4": 8})
    sizes = {"memory_bytes": 2, "memory_used_bytes": 1}
    gpus = [GpuUse(device=str(device), utilisation=1, **sizes) for device in range(8)]
    use = NodeUse(id="", index=0, time=now(), cpus=64, cpus_used=1, gpus=gpus, **sizes)
    readings = [Reading(f"c{n}", f"c{n}", "default", machine, use, 0) for n in range(nodes)]
    began = time.process_time()
    count = sum(len(family.samples) for family in series.families(readings, 100))
    print(f"{nodes} nodes make {count} series in {(time.process_time() - began) * 1000:.0f} ms")


if __name__ == "__main__":
    scrape()
    with tempfile.TemporaryDirectory() as scratch:
        samples(Path(scratch))
