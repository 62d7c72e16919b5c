"""Time and memory at 1, 10 and 100 times the usual number of jobs, log followers and history.

The usual is a small team's: 10 unfinished jobs, 10 followers, and 1,000 of each kind of record.
Each of the three has a server of its own, and its module has its method and its criteria. Growth is
of the services' process, from before the first size. The whole server's memory also has Postgres's
connections, which come and go within a fixed number.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.growth import followers, history, jobs
from benchmarks.harness.figures import Figure
from benchmarks.harness.server import SIM, running


def measure(folder: Path, *, quick: bool) -> Iterator[Figure]:
    for part in jobs, history, followers:
        sizes = [part.USUAL * times for times in ((1, 3) if quick else (1, 10, 100))]
        with running(folder / part.__name__, SIM) as server:
            yield from part.at_sizes(server, sizes)
