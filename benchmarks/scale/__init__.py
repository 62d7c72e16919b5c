"""The control plane at scale: a pool's rate, a storm of preemptions, and 10,000 running jobs.

The nodes are light stand-ins, all in one process that shares the server's cores. They speak the
real link protocol, take the agent's bundle, ship a line of output and answer for their use, but
start no process. Their provider has no delay. Each job is a launch of its own, with its own spot
cluster. What runs is counted by the stand-ins, and a job that runs twice fails the benchmark.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.figures import Figure
from benchmarks.scale import crowd, pool
from benchmarks.scale.site import running


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    storm, most = (20, 60) if quick else (1000, 10_000)
    with running(folder) as (server, cloud):
        yield from pool.rates(server, cloud, 100 if quick else 1000)
        jobs = crowd.Crowd(server, cloud)
        jobs.grow_to(storm)
        yield Figure(f"{storm:,} preemptions at once", [jobs.preempt(storm)], "s", at_most=60)
        yield from jobs.at_size(most, storm, rest_seconds=5 if quick else 120)
