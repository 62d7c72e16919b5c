"""What one job has seen of spot capacity: how long it lasts, and how long it stays away. Pure."""

from dataclasses import dataclass

REMEMBERED_SPELLS = 16


@dataclass(frozen=True)
class SpotHistory:
    """Times are seconds since the job was submitted. The default has seen nothing."""

    available: bool = False
    since: float = 0.0
    """When the present spell or outage was first seen."""
    last_seen: float | None = None
    spells: tuple[float, ...] = ()
    """Lengths of the latest finished spells with spot, oldest first."""
    outages: tuple[float, ...] = ()
    """The same, without spot."""

    def seen(self, at: float, available: bool) -> "SpotHistory":
        if self.last_seen is None:
            return SpotHistory(available, at, at)
        at = max(at, self.last_seen)  # Clocks can step back.
        if available == self.available:
            return SpotHistory(available, self.since, at, self.spells, self.outages)
        length = at - self.since
        if available:
            return SpotHistory(True, at, at, self.spells, _with(self.outages, length))
        return SpotHistory(False, at, at, _with(self.spells, length), self.outages)

    def age(self, at: float) -> float:
        """How long the present spell or outage has lasted, if it still goes on."""
        return 0.0 if self.last_seen is None else max(0.0, at - self.since)


def _with(lengths: tuple[float, ...], newest: float) -> tuple[float, ...]:
    return (*lengths, newest)[-REMEMBERED_SPELLS:]
