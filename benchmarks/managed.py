"""Recovery and a sweep, on `sim` with no provider delay. Its machines share the server's cores.

A preemption comes with no notice, and is timed from the call that takes the machine until a
follower has the output of an attempt that has restored its checkpoint: 11 runs. The sweep is the
whole `jobs launch` command, on two real agents that each run eight tasks at a time: 3 runs.
"""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.figures import Figure, wait_for
from benchmarks.harness.server import SIM, Server, running
from skybus import Task


def recovery(server: Server, runs: int) -> list[float]:
    client = server.client
    run = "echo attempt; echo 1 >$SKYBUS_CHECKPOINT_DIR/step; sleep 600"
    task = Task.from_yaml(f"checkpoint_interval: 0.2\nrun: {run}", infra="sim", use_spot=True)
    job = client.jobs.launch(task).managed_job
    seconds, taken_at = [], None
    for chunk in client.jobs.logs(job.id).chunks():
        if b"attempt\n" not in chunk.data:
            continue
        if taken_at:
            seconds.append(time.perf_counter() - taken_at)
        if len(seconds) == runs:
            break
        wait_for("a checkpoint", lambda: client.jobs.tasks(job.id)[0].checkpoint_at)
        time.sleep(0.5)
        taken_at = time.perf_counter()
        server.admin.sim.preempt(None)
    client.jobs.cancel([job.id])
    client.jobs.wait(job.id)
    return seconds


def time_sweep(server: Server, pool: str, tasks: int) -> float:
    """The command ends with the last task, and fails if one did."""
    words = "jobs", "launch", "-y", "--pool", pool, "--num-jobs", str(tasks), "true"
    return server.skybus.time(*words)


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    preemptions, sweeps, tasks = (2, 1, 100) if quick else (11, 3, 1000)
    with running(folder, SIM) as server:
        times = recovery(server, preemptions)
        yield Figure("From a preemption to new output", times, "s", at_most=2)
        with server.warm_pool("warm"):
            rates = [tasks / time_sweep(server, "warm", tasks) for _ in range(sweeps)]
        name = f"A sweep of {tasks:,} `true` tasks through a warm pool"
        yield Figure(name, rates, "a second", at_least=50)
