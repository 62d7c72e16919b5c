"""What a host has, what its nodes have taken of that, and which host a new node gets. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from skybus_provisioner.providers.gpus import Gpu
from skybus_provisioner.providers.protocol import NodeRef
from skybus_shared.contracts.base import Model
from skybus_shared.contracts.placement import Machine

_ROUNDING = 1e-6


class Hardware(NamedTuple):
    identity: str  # user@hostname
    address: str
    cpus: float
    memory: float
    gpus: list[Gpu]
    engines: list[str]
    gpu_trouble: str | None = None
    warnings: list[str] = []

    @property
    def hostname(self) -> str:
        return self.identity.rpartition("@")[2]


class Booking(Model):
    """What a node has taken. It is all that other accounts are told, and are believed."""

    hostname: str  # Hosts may share a home, and so the records.
    cpus: float = Field(ge=0, allow_inf_nan=False)
    memory: float = Field(ge=0, allow_inf_nan=False)
    gpus: list[str]


class Claim(Booking):
    """A node's record on its host."""

    node: NodeRef
    tags: dict[str, str]
    address: str


class Room(NamedTuple):
    cpus: float
    memory: float
    gpus: list[Gpu]

    def devices_for(self, machine: Machine) -> list[str] | None:
        """None if the node does not fit."""
        [(model, count)] = (machine.accelerators or {"": 0}).items()
        devices = [gpu.device for gpu in self.gpus if gpu.model == model][: int(count)]
        fits = machine.cpus <= self.cpus + _ROUNDING and machine.memory <= self.memory + _ROUNDING
        return devices if fits and len(devices) == count else None

    def after(self, machine: Machine) -> "Room":
        taken = self.devices_for(machine) or ()
        gpus = [gpu for gpu in self.gpus if gpu.device not in taken]
        return Room(self.cpus - machine.cpus, self.memory - machine.memory, gpus)


def room_on(hardware: Hardware, running: Sequence[Booking]) -> Room:
    claims = [claim for claim in running if claim.hostname == hardware.hostname]
    taken = {device for claim in claims for device in claim.gpus}
    return Room(
        max(round(hardware.cpus - sum(claim.cpus for claim in claims), 6), 0),
        max(round(hardware.memory - sum(claim.memory for claim in claims), 6), 0),
        [gpu for gpu in hardware.gpus if gpu.device not in taken],
    )


def preference(room: Room, machine: Machine) -> tuple[float, ...]:
    """Lowest first. GPU nodes are packed, to keep whole hosts free. Others avoid free GPUs."""
    return len(room.gpus), room.cpus if machine.accelerators else -room.cpus
