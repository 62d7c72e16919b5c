"""What a benchmark gives: figures, or the reason that it has none."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


class Failed(Exception):
    """The work went wrong, so its time would mean nothing."""


class Skipped(Exception):
    """This machine lacks something that the benchmark needs."""


@dataclass(frozen=True)
class Figure:
    """It is judged by the median of its values. A peer's figure of the same name goes beside it."""

    name: str
    values: list[float]
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def is_met(self) -> bool | None:
        """None with no target."""
        if self.at_most is not None:
            return self.median <= self.at_most
        return None if self.at_least is None else self.median >= self.at_least


def seconds(step: Callable[[], object]) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def repeat(step: Callable[[], float], runs: int) -> list[float]:
    step()  # Not counted: it fills the caches.
    return [step() for _ in range(runs)]


def milliseconds(step: Callable[[], object], runs: int) -> list[float]:
    return repeat(lambda: 1000 * seconds(step), runs)


def wait_for(what: str, condition: Callable[[], object], limit: float = 120) -> None:
    began = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - began) > limit:
            raise Failed(f"Waited {limit:.0f} seconds in vain for {what}.")
        time.sleep(min(max(waited / 50, 0.02), 0.25))
