"""When a node that has lost its provisioner ends itself."""

from __future__ import annotations

from typing import NamedTuple

from skybus_shared.link.protocol import Desired, IdleRule


class Standing(NamedTuple):
    """What of the last desired state must outlast the agent."""

    version: int | None = None
    rule: IdleRule | None = None
    deadline: float | None = None
    idle_floor: float = 0  # Idle time counts from here at the earliest.

    def updated(self, desired: Desired, idle_since: float | None, now: float) -> Standing:
        rule = desired["idle_rule"]
        if rule is None:
            return Standing(desired["version"])
        is_new = self.rule is None or self.rule["idle_seconds"] != rule["idle_seconds"]
        floor = now if is_new or idle_since is None else max(self.idle_floor, idle_since)
        seconds = rule["deadline_seconds"]
        return Standing(desired["version"], rule, None if seconds is None else now + seconds, floor)

    def due(
        self, idle_since: float | None, away_since: float | None, *, is_owing: bool = False
    ) -> tuple[float, str] | None:
        """When to stop the machine if nothing changes, and why."""
        if self.rule is None or away_since is None:
            return None
        causes = []
        if idle_since is not None:
            idle_at = max(idle_since, self.idle_floor) + self.rule["idle_seconds"]
            causes.append((idle_at, "the node was idle and out of contact, and stopped itself"))
        if self.deadline is not None:
            causes.append((self.deadline, "the node reached its time limit, and stopped itself"))
        if not causes:
            return None
        moment, reason = min(causes)
        is_kept = is_owing and idle_since is not None  # A time limit still ends a running job.
        away = self.rule["owed_seconds"] if is_kept else self.rule["away_seconds"]
        return max(moment, away_since + away), reason
