import os
import sys
import time

import pytest

from skybus_agent import gpu_loads, loads
from skybus_agent.node import Node
from skybus_agent.own_processes import Use, ticks_between
from skybus_shared.link.relay import STATE_FOLDER
from tests.system.gpus import NvidiaSmi
from tests.waiting import alive, eventually

MIB = 2**20
BURN = "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass\n"


async def sample(channel):
    await channel.send_json({})
    return await channel.receive_json()


async def test_on_a_shared_host_only_the_nodes_own_work_counts(node, tmp_path):
    gpus = NvidiaSmi(tmp_path / "bin")
    gpus.show(10, 20, "[N/A]", 40)
    node.environment["PATH"] += f":{gpus.folder}"
    (node.home / "burn.py").write_text(BURN)
    hold = "import time; held = b'x' * 200 * 2**20; print('held', flush=True); time.sleep(600)"
    python = f"{sys.executable} -IS"
    job = await node.start(
        f'(setsid env -i {python} -c "{hold}" &); until [ -e ~/go ]; do sleep 0.1; done\n'
        f"{python} ~/burn.py; echo burnt; sleep 600"
    )
    await node.printed(job, "held")
    channel = await node.link.open({"kind": "meter", "shared_host": True, "gpus": ["1", "GPU-2a"]})

    before_first = time.monotonic()
    await sample(channel)
    after_first = time.monotonic()
    (node.home / "go").touch()
    for _ in range(3):  # A neighbour's work.
        exec(BURN, {})
    await node.printed(job, "burnt")
    before_second = time.monotonic()
    second = await sample(channel)

    assert second["cpus"] * (time.monotonic() - before_first) > 0.27
    assert second["cpus"] * (before_second - after_first) < 0.9
    assert 200 * MIB < second["memory"] < 330 * MIB
    common = {"memory_used_bytes": 1024 * MIB, "memory_bytes": 81920 * MIB, "power_watts": 250.5}
    assert second["gpus"] == [
        {"device": "1", "utilisation": 0.2, "temperature_celsius": 61, **common},
        {"device": "GPU-2a", "utilisation": None, "temperature_celsius": 62, **common},
    ]

    (spoilt := node.home / STATE_FOLDER / "processes/spoilt.json").write_text("[1]")
    third = await sample(channel)
    spoilt.unlink()
    assert (third["cpus"], third["memory"], third["gpus"]) == (None, None, second["gpus"])


async def test_an_nvidia_smi_that_hangs_babbles_fails_or_is_missing_gives_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(gpu_loads, "PATIENCE_SECONDS", 0.3)
    program = NvidiaSmi(tmp_path).program
    nvidia_smi = gpu_loads.NvidiaSmi(Node(tmp_path, {b"PATH": os.fsencode(tmp_path)}), ["0"])
    wrapper = f"/bin/sleep 600 & echo $! > {tmp_path}/child; wait"
    chatty = "while :; do echo " + "babble" * 100 + "; done"
    for script in wrapper, chatty, "echo 'Driver/library version mismatch'; exit 18":
        program.write_text(f"#!/bin/sh\n{script}\n")
        assert await nvidia_smi.read() == []
        await eventually(lambda: not alive(nvidia_smi._process.pid))
    await eventually(lambda: not alive(int((tmp_path / "child").read_text())))
    program.unlink()
    assert await nvidia_smi.read() == []


async def test_an_nvidia_smi_that_has_answered_is_not_taken_for_one_that_hangs(tmp_path):
    program = NvidiaSmi(tmp_path).program
    linger = "exec /bin/sleep 600 >&-"  # Its output ends before it does.
    program.write_text(f"#!/bin/sh\necho '0, GPU-0abc, 50, 1, 2, 3, 4'\n{linger}\n")
    nvidia_smi = gpu_loads.NvidiaSmi(Node(tmp_path, {b"PATH": os.fsencode(tmp_path)}), ["0"])
    for _ in range(10):
        assert [gpu["utilisation"] for gpu in await nvidia_smi.read()] == [0.5]


def use(parent, ticks, reaped=0, started="1"):
    return Use(started, parent, ticks, reaped, 0)


INTERVALS = {
    "steady work": ({2: use(1, 10)}, {2: use(1, 25)}, 15),
    "a new child": ({2: use(1, 10)}, {2: use(1, 10), 3: use(2, 7, 1)}, 8),
    "a child that came and went": ({2: use(1, 10)}, {2: use(1, 10, 30)}, 30),
    "a long child has ended": ({2: use(1, 0), 3: use(2, 900)}, {2: use(1, 0, 905)}, 5),
    "so has its child": ({2: use(1, 0), 3: use(2, 1), 4: use(3, 900)}, {2: use(1, 0, 904)}, 3),
    "nobody waited for it": ({2: use(1, 0), 3: use(2, 900)}, {2: use(1, 4)}, 4),
    "a pid is used again": ({3: use(1, 900)}, {3: use(1, 2, started="9")}, 2),
}


@pytest.mark.parametrize(("before", "after", "ticks"), INTERVALS.values(), ids=list(INTERVALS))
def test_each_tick_is_counted_once(before, after, ticks):
    assert ticks_between(before, after) == ticks


MACHINE = {
    "proc/stat": "cpu  100 20 50 9000 70 10 20 500 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n",
    "proc/meminfo": "MemTotal: 1000 kB\nMemFree: 100 kB\nMemAvailable: 600 kB\nHugePages_Free: 0\n",
}
TOP = {"sys/fs/cgroup/cpu.stat": "usage_usec 7000000\nuser_usec 1\n"}
TOP["sys/fs/cgroup/memory.stat"] = "anon 5\ninactive_file 300\n"
OLD = {
    "sys/fs/cgroup/cpuacct/cpuacct.usage": "9000000000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "800\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 300\n",
}
PLACES = {
    "a machine": (TOP, (2, 400 * 1024)),
    "a machine with version 1": (OLD | {"sys/fs/cgroup/memory/release_agent": ""}, (2, 400 * 1024)),
    "a pod": (TOP | {"sys/fs/cgroup/memory.current": "1000\n"}, (7, 700)),
    "a pod with version 1": (OLD, (9, 500)),
}


@pytest.mark.parametrize(("files", "load"), PLACES.values(), ids=list(PLACES))
def test_a_node_of_our_own_is_its_machine_or_its_control_group(tmp_path, files, load):
    for name, text in (MACHINE | files).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert loads.scale_for(Node(tmp_path, {}), shared_host=False, root=tmp_path)() == load


def test_this_machines_own_files_are_understood(tmp_path):
    scale = loads.scale_for(Node(tmp_path, {}), shared_host=False)
    assert min(scale()) > 0
