"""What a machine is doing, from its state and its operations. Pure.

`STOPPED` alone says little: a new machine begins so, and ends so if no hardware is found for it.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

from skybus_provisioner.providers.protocol import Fault, ProviderError, Rejected

WAITING = "Nebius is finding hardware for it"
# Nebius only stops it, so its disk would be billed and its quota held.
_PREEMPTED = Fault(
    reason="it was preempted, or shut itself down", kind="capacity", scope="region", discard=True
)
_PATIENCE = timedelta(minutes=20)  # Nebius itself gives up after about five.
_AT_BIRTH = timedelta(minutes=1)


class Act(NamedTuple):
    """An operation."""

    id: str
    verb: str  # Create, Start, Stop, Delete or another. Empty if Nebius does not say.
    began_at: datetime
    ended_at: datetime | None = None
    error: ProviderError | None = None


class Facts(NamedTuple):
    state: str
    created_at: datetime
    seen_at: datetime
    acts: list[Act]  # Oldest first. Old ones are forgotten.
    is_reconciling: bool = False
    is_meant_to_stop: bool = False
    is_spot: bool = False

    @property
    def latest(self) -> Act | None:
        return self.acts[-1] if self.acts else None

    @property
    def pending(self) -> Act | None:
        return self.latest if self.latest and self.latest.ended_at is None else None

    @property
    def is_ending(self) -> bool:
        return self.state == "DELETING" or (self.pending and self.pending.verb) == "Delete"

    @property
    def is_stopped(self) -> bool:
        is_busy = self.is_reconciling or self.pending or self.is_starting
        return self.state == "STOPPED" and not is_busy

    @property
    def is_starting(self) -> bool:
        if self.state == "RUNNING" or self.is_ending:
            return False
        if self.pending and self.pending.verb:
            return self.pending.verb in ("Create", "Start")
        is_new = not self.acts and self.seen_at - self.created_at < _AT_BIRTH
        is_about_to = self.state == "STOPPED" and (is_new or self.pending is not None)
        return self.state in ("CREATING", "STARTING") or (is_about_to and not self.is_meant_to_stop)


def waiting(facts: Facts) -> str | None:
    """Once that has gone on too long, it counts as a machine that does not boot."""
    began_at = facts.latest.began_at if facts.latest else facts.created_at
    return WAITING if facts.is_starting and facts.seen_at - began_at < _PATIENCE else None


def since(facts: Facts) -> datetime | None:
    """A guest's own shutdown leaves no operation, so its time is not known."""
    turns = [act for act in facts.acts if act.verb in ("Create", "Start", "Stop")]
    if not turns or turns[-1].error:
        return None
    is_so = facts.is_stopped if turns[-1].verb == "Stop" else facts.state == "RUNNING"
    return turns[-1].ended_at if is_so else None


def fault(facts: Facts) -> Fault | None:
    """A machine with a fault is given up, so one that can be started again must have none."""
    latest = facts.latest
    if facts.state != "ERROR" and not facts.is_stopped:
        return None
    if latest and latest.error and _is_birth(facts, latest):
        return fault_of(latest.error)
    if facts.state == "ERROR":
        return Fault(reason="it has crashed, and Nebius cannot restore it")
    return _PREEMPTED if facts.is_spot else None


def fault_of(error: ProviderError) -> Fault:
    return error.as_fault() if isinstance(error, Rejected) else Fault(reason=str(error))


def failed_start(facts: Facts) -> Act | None:
    latest = facts.latest
    has_failed = facts.is_stopped and latest and latest.error and latest.verb in ("Start", "")
    return latest if has_failed else None


def _is_birth(facts: Facts, act: Act) -> bool:
    is_first = len(facts.acts) == 1 and act.began_at - facts.created_at < _AT_BIRTH
    return act.verb == "Create" or (not act.verb and is_first)
