"""Rates and counts by key, in bounded memory."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Buckets:
    """A token bucket for each key. Past `most_keys`, the key that was idle longest starts anew."""

    def __init__(self, most_keys: int = 10_000) -> None:
        self._most_keys = most_keys
        self._spent: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()  # And when.

    def __len__(self) -> int:
        return len(self._spent)

    def take(self, key: Hashable, now: float, *, per_second: float, burst: int) -> float:
        """Returns 0, or else takes nothing and returns the seconds until there is one to take."""
        spent, then = self._spent.pop(key, (0.0, now))
        spent = max(0.0, min(spent, burst) - (now - then) * per_second)
        lacking = spent + 1 - burst
        self._spent[key] = (spent if lacking > 0 else spent + 1, now)
        if len(self._spent) > self._most_keys:
            self._spent.popitem(last=False)
        return max(0.0, lacking / per_second)


class Seats:
    """How many of something each key holds now."""

    def __init__(self) -> None:
        self._held: Counter[Hashable] = Counter()

    def __getitem__(self, key: Hashable) -> int:
        return self._held[key]

    @contextmanager
    def hold(self, key: Hashable) -> Iterator[None]:
        self._held[key] += 1
        try:
            yield
        finally:
            self._held[key] -= 1
            if not self._held[key]:
                del self._held[key]
