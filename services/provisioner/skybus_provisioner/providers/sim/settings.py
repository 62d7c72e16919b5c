"""The `sim` section of config.yaml, and what the simulated cloud sells. Its prices are made up."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from skybus_shared.contracts.placement import Offer

Region = Literal["east", "west", "europe"]
Zone = Literal["east-a", "east-b", "east-c", "west-a", "west-b", "europe-a"]
Fault = Literal[
    "no_capacity", "quota", "throttle", "create_timeout", "create_error", "ignored_delete"
]
Machines = Annotated[int, Field(ge=0)]
Delay = Annotated[float, Field(ge=0, le=3600)]

# What a machine costs there, as a share of its base price: on demand, and spot.
_ZONES: dict[Zone, tuple[float, float]] = {
    "east-a": (1, 0.3),
    "east-b": (1, 0.32),
    "east-c": (1, 0.34),
    "west-a": (1.1, 0.36),
    "west-b": (1.1, 0.38),
    "europe-a": (1.2, 0.4),
}
_CPU_PRICE = 0.05
_GPU_PRICES = {"T4": 0.5, "L4": 0.8, "V100": 2.5, "A100": 3, "H100": 6}


class SimSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    enabled: bool = False
    """Whether the simulated cloud is there."""
    max_nodes: int = Field(default=32, ge=1)
    """In one cluster."""
    capacity: dict[Zone, Machines] = {}
    """By zone, how many machines may run at once. Unlimited where not given."""
    quota: dict[Region | Literal["all"], Machines] = {}
    """The same by region, and under `all` for the account."""
    disk_price: float = Field(default=0, ge=0, le=1)
    """Dollars for a gigabyte-hour, also while the machine is stopped."""
    create_seconds: Delay = 0
    """How long a machine takes to come."""
    listing_lag_seconds: Delay = 0
    """Lookups show the machines of this long ago."""
    call_timeout_seconds: float = Field(default=30, ge=1, le=3600)
    """How long a call may take."""
    faults: dict[Fault, Annotated[float, Field(ge=0, le=1)]] = {}
    """The chance of each in a call."""
    seed: int = 0
    """Of those chances."""


def _offers() -> list[Offer]:
    kinds: list[tuple[str, int, str | None, int, float]] = [
        (f"sim.cpu-{cpus}", cpus, None, 0, cpus * _CPU_PRICE) for cpus in (2, 4, 8, 32)
    ]
    for model, price in _GPU_PRICES.items():
        kinds += [(f"sim.{model.lower()}-{n}", 8 * n, model, n, n * price) for n in (1, 2, 4, 8)]
    return [
        Offer(
            instance_type=name,
            cpus=cpus,
            memory=4 * cpus,
            accelerator=model,
            accelerator_count=count,
            regions=[zone.partition("-")[0]],
            zones={zone.partition("-")[0]: [zone]},
            hourly_price=round(price * on_demand, 4),
            spot_hourly_price=round(price * spot, 4),
        )
        for name, cpus, model, count, price in kinds
        for zone, (on_demand, spot) in _ZONES.items()
    ]


OFFERS = _offers()
