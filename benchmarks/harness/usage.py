"""What a process and all below it use of the machine."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

MB = 10**6


class Family:
    def __init__(self, pid: int) -> None:
        self.root = psutil.Process(pid)

    def members(self) -> list[psutil.Process]:
        return [self.root, *self.root.children(recursive=True)]

    def megabytes(self) -> float:
        """PSS, in which a page that several processes share counts once."""
        return self._sum(lambda process: process.memory_full_info().pss) / MB

    def cpu_seconds(self) -> float:
        """With those of children that have ended, such as autovacuum's."""
        return self._sum(lambda process: sum(process.cpu_times()[:4]))

    def cpu_for(self, step: Callable[[], object]) -> float:
        before = self.cpu_seconds()
        step()
        return self.cpu_seconds() - before

    def percent_of_a_core(self, seconds: float) -> float:
        return 100 * self.cpu_for(lambda: time.sleep(seconds)) / seconds

    def _sum(self, reading: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.members():
            with suppress(psutil.NoSuchProcess):
                total += reading(process)
        return total


def resident_megabytes(process: psutil.Process) -> float:
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss / MB
    return 0


@contextmanager
def sampled(reading: Callable[[], float], every: float) -> Iterator[list[float]]:
    """The list grows until the block ends. Its first value is from before the block."""
    values, is_over = [reading()], threading.Event()

    def watch() -> None:
        while not is_over.wait(every):
            values.append(reading())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield values
    finally:
        is_over.set()
        watcher.join()
