"""How resources read in a table."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Protocol

from skybus._resources import Autostop, Machine
from skybus._words import duration


class Timed(Protocol):
    @property
    def started_at(self) -> datetime | None: ...

    @property
    def ended_at(self) -> datetime | None: ...


class Placed(Protocol):
    @property
    def cloud(self) -> str | None: ...
    @property
    def region(self) -> str | None: ...
    @property
    def zone(self) -> str | None: ...


def clock(moment: datetime | None) -> str | None:
    return None if moment is None else f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def ago(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    return f"{duration((datetime.now(UTC) - moment).total_seconds()).split()[0]} ago"


def run_time(work: Timed) -> str | None:
    if work.started_at is None:
        return None
    return duration(((work.ended_at or datetime.now(UTC)) - work.started_at).total_seconds())


def gpus(accelerators: Mapping[str, float] | None) -> list[str]:
    return [f"{name}:{amount:g}" for name, amount in (accelerators or {}).items()]


def infra(thing: Placed) -> str:
    return "/".join(filter(None, (thing.cloud, thing.region, thing.zone)))


def age(dated: datetime | None, *, estimate: bool) -> str:
    return f"{'estimate, ' * estimate}{dated:%Y-%m-%d} ({ago(dated)})" if dated else "live"


def hardware(machine: Machine) -> str:
    size = machine.instance_type or f"{machine.cpus:g} CPU, {round(machine.memory, 1):g} GB"
    return ", ".join([size, *gpus(machine.accelerators), *["spot"] * machine.use_spot])


def autostop(rule: Autostop | None) -> str | None:
    return f"{duration(rule.idle_minutes * 60)}{' (down)' * rule.down}" if rule else None
