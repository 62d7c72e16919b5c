"""What providers offer, what a cluster asks for, and the optimizer's choice between them."""

import base64
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, TypeAdapter

from skybus_shared import accelerators
from skybus_shared.contracts.base import Command, Event, Model, Owned, Page, Problem, Query
from skybus_shared.contracts.buckets import BucketUse, Whereabouts
from skybus_shared.contracts.volumes import VolumeKind, VolumeMount
from skybus_shared.spec import Resources, TaskConfig

Scope = Literal["zone", "region", "machine_type", "cloud"]  # The third is in all of the cloud.
STOP = "stop"  # In a machine's features: it can be stopped and started again.
CLONE = "clone_disk"  # The same: another cluster can start with a copy of its disk.
FIXED_PORTS = "fixed_ports"  # The same: it has only the ports that it was launched with.
OWN_ACCOUNT = "own_account"  # The same: it runs under its owner's own account on that host.


class Machine(Model):
    """A kind of node in a place."""

    cloud: str
    region: str | None = None
    zone: str | None = None
    zone_id: str | None = Field(default=None, description="Where names differ between accounts.")
    instance_type: str | None = None
    use_spot: bool = False
    hourly_price: float = Field(default=0, description="Dollars, for one node with its GPUs.")
    list_price: float | None = Field(default=None, description="Before a discount, if one applies.")
    disk_hourly_price: float | None = Field(default=None, description="For its boot disk.")
    on_demand_price: float | None = Field(
        default=None, description="For a spot node: the cheapest that fits on demand."
    )
    rented: bool = Field(default=False, description="Someone sends a bill for it.")
    cpus: float
    memory: float = Field(description="Gigabytes.")
    accelerators: dict[str, int | float] | None = None
    gpu_memory: float | None = Field(default=None, description="Gigabytes, for one GPU.")
    gpu_vendor: str | None = None
    image: str | None = Field(default=None, description="The container image that was asked for.")
    features: list[str] = Field(
        default=[],
        description="The optional `resources` and `config` settings that take effect, and `stop`.",
    )

    def shared_by(self, hosts: int) -> Self:
        """One host of a slice, with its share of the price."""
        shared = {"hourly_price", "list_price", "on_demand_price"}
        prices = self.model_dump(include=shared, exclude_none=True)
        return self.model_copy(update={key: round(prices[key] / hosts, 6) for key in prices})


class Host(Machine):
    """One of the team's own machines, or several that are alike. It has one model of GPU."""

    name: str | None = None
    count: int = 1
    repeats: int = Field(
        default=0,
        description="So many of them are in another entry too, as a node in two partitions is.",
    )
    free_gpus: int = 0
    free_cpus: float | None = Field(default=None, description="None if its nodes share them all.")
    free_memory: float | None = None
    scales: bool = Field(default=False, description="It is not there yet, but may be added.")
    gpu_tasks_only: bool = Field(default=False, description="Unless its zone is named.")
    slice_nodes: int | None = Field(default=None, description="It is taken whole, by so many.")


class Offer(Model):
    """A kind of machine, and what it costs in some places."""

    instance_type: str
    cpus: float
    memory: float
    accelerator: str | None = None
    accelerator_count: float = 0
    gpu_memory: float | None = Field(default=None, description="Gigabytes, for one GPU.")
    largest_disk: float | None = Field(default=None, description="Gigabytes.")
    regions: list[str]
    zones: dict[str, list[str]] = Field(default={}, description="For each region that has any.")
    hourly_price: float | None
    spot_hourly_price: float | None = None
    disk_price: float | None = Field(default=None, description="In place of its provider's.")
    sold_out: bool = Field(default=False, description="There was none when the cloud was asked.")

    def places(self) -> list[tuple[str, str | None]]:
        zoned = [(region, zone) for region in self.regions for zone in self.zones.get(region, ())]
        return [*zoned, *((region, None) for region in self.regions if not self.zones.get(region))]

    def narrowed(self, is_kept: Callable[[str, str | None], bool]) -> Self:
        """With only the regions and zones that pass, which may be none."""
        kept = [place for place in self.places() if is_kept(*place)]
        zones: dict[str, list[str]] = {}
        for region, zone in kept:
            zones.setdefault(region, []).extend(filter(None, [zone]))
        news = {"regions": list(zones), "zones": {r: names for r, names in zones.items() if names}}
        return self.model_copy(update=news)


class Tariff(Model):
    """Dollars a gigabyte, for data that leaves a region."""

    to_internet: float = Field(ge=0, le=1000)
    """Dollars a gigabyte, to anywhere outside the cloud."""
    between_regions: float = Field(ge=0, le=1000)
    """Dollars a gigabyte, to another of its regions."""


class Abilities(Model):
    settings: list[str] = Field(
        default=[], description="The optional `resources` settings that take effect here."
    )
    disk_tiers: list[str] = []
    containers: bool = Field(default=False, description="An `image_id` may be `docker:NAME`.")
    mounts_buckets: bool = Field(default=True, description="Its nodes can have FUSE.")
    has_addresses: bool = Field(default=True, description="Other nodes can reach its nodes.")
    max_nodes: int | None = Field(default=None, description="In one cluster.")
    spot: bool = False
    stops: bool = Field(default=False, description="That ends the bill for all but the disks.")
    stops_spot: bool = False
    stops_except: list[str] = Field(default=[], description="Instance types; `*` is any text.")
    retired_types: list[str] = Field(default=[], description="Price lists may still have these.")
    types_with_gpu_image: list[str] | None = Field(
        default=None, description="If given, any other type with GPUs needs an `image_id`."
    )
    fixed_ports: bool = Field(default=False, description="None can be added after the launch.")
    holds_price: bool = Field(default=False, description="A machine keeps its price over a stop.")
    ends_own_bill: bool = Field(
        default=False, description="A node can stop or delete itself while the server is away."
    )
    queues: bool = Field(default=False, description="A node can wait for hosts that are taken.")
    spreads: bool = Field(
        default=False, description="Each of a cluster's nodes needs its own host."
    )
    volumes: list[VolumeKind] = Field(default=[], description="The first is the usual one.")
    host_paths: bool = Field(default=False, description="A task may mount its hosts' folders.")


class Reservation(Model):
    """Machines that the account pays for whether or not it runs them."""

    name: str
    zone: str
    instance_type: str
    accelerators: dict[str, int] | None = Field(default=None, description="If they are attached.")
    free: int


class Part(Model):
    """A host, a context or a cluster that a provider was told of; or a region that was checked."""

    region: str
    host: str | None = None
    works: bool | None = Field(description="None until it has answered.")
    detail: str
    hint: str | None = None


class ProviderStatus(Model):
    name: str
    enabled: bool
    detail: str
    hint: str | None = None
    lacks: Literal["sdk", "credentials", "permissions", "quota"] | None = None
    chosen: Literal["always", "last_resort", "when_named"] = Field(
        default="always", description="A last resort is also chosen when nothing else is enabled."
    )
    simulated: bool = False
    abilities: Abilities = Abilities()
    hosts: list[Host] = Field(default=[], description="The team's own machines.")
    offers: list[Offer] = Field(default=[], description="In place of the catalog's price list.")
    egress: Tariff | None = None
    disk_price: float | None = Field(default=None, description="Dollars for a gigabyte-hour.")
    parts: list[Part] = []
    zones: dict[str, dict[str, str]] | None = Field(
        default=None, description="The regions open to the account: their zones' ids, and names."
    )
    reservations: list[Reservation] = []
    places: list[str] = Field(default=[], description="If any, the workspace may use only these.")

    @property
    def is_own_hardware(self) -> bool:
        return bool(self.hosts or self.parts)


class Concern(Model):
    """A place whose news is worth a short wait. What is left out stands for any."""

    cloud: str | None = None
    region: str | None = None


class CheckProviders(Query[Page[ProviderStatus]], to="provisioner", name="check_providers"):
    seconds = 20

    concerns: list[Concern] = []
    afresh: bool = False  # Ask each of those places now, and wait also for the slow ones.
    audit: bool = False  # Also look into a cloud account's permissions and quotas.
    glance: bool = False  # Instead of all that: what every place said a short while ago.


class Steer(Model):
    """A region to try first, or last."""

    cloud: str
    region: str | None
    towards: bool


class Spread(Model):
    """Where a service's other spot replicas are. Each place is spelt CLOUD/REGION/ZONE."""

    taken: dict[str, int] = {}  # How many each has.
    ahead: int = 0  # How many more are being placed before this one.
    shunned: list[str] = []


def slice_hosts(wanted: Resources) -> int:
    """Kubernetes has a node for each host, and the task counts those itself."""
    model = next(iter(wanted.accelerators or ()), "")
    return 1 if wanted.cloud == "kubernetes" else accelerators.slice_hosts(model)


class Demand(Model):
    """All that the choice of a task's place depends on."""

    resources: list[Resources]
    ordered: bool = False
    num_nodes: int = 1
    must_stop: bool = False  # It has an autostop rule that keeps its disks.
    needs_address: bool = False  # The other tasks of its group reach it by name.
    estimated_duration: float | None = None  # Seconds.
    inputs: dict[str, float] = {}  # Gigabytes, by URL.
    outputs: dict[str, float] = {}
    buckets: list[BucketUse] = []
    whereabouts: list[Whereabouts] = []  # Of those, in the same order, once they are known.
    config: TaskConfig | None = None
    steer: Steer | None = None
    spread: Spread | None = None
    volumes: list[VolumeMount] = []

    @property
    def slice_hosts(self) -> int:
        """A TPU slice is sold whole, and each of its hosts is one of `num_nodes`."""
        return slice_hosts(self.resources[0])

    @property
    def mounts_buckets(self) -> bool:
        return any(use.mode != "COPY" for use in self.buckets)

    def as_sold(self) -> Self:
        return self.model_copy(update={"num_nodes": max(self.num_nodes // self.slice_hosts, 1)})

    def with_buckets_at(self, whereabouts: list[Whereabouts]) -> Self:
        return self.model_copy(update={"whereabouts": whereabouts})

    def buying(self, *, spot: bool) -> Self:
        alike = [each.model_copy(update={"use_spot": spot}) for each in self.resources]
        return self.model_copy(update={"resources": alike})

    def concerns(self) -> list[Concern]:
        return list({Concern(cloud=each.cloud, region=each.region) for each in self.resources})


class Shortage(Model):
    """A place that could not give, or keep, a kind of machine."""

    kind: Literal["capacity", "quota", "preemption", "rejection", "failure"]
    scope: Scope
    machine: Machine
    nodes: int = Field(default=1, description="A cluster of fewer nodes might still fit.")
    reason: str


class CapacityEvent(Event, noun="capacity", verbs=("refused", "reclaiming", "preempted")):
    """A place refused a machine, gave notice, or took one back. The subject is the cluster."""

    data: Shortage

    @classmethod
    def of(cls, verb: str, shortage: Shortage, owner: Owned, cluster_id: str) -> Self:
        return cls(
            source="/skybus/provisioner",
            type=f"skybus.capacity.{verb}",
            subject=cluster_id,
            entityversion=1,
            **owner.ownership(),
            data=shortage,
        )


_STATUSES = TypeAdapter(list[ProviderStatus])


@lru_cache(maxsize=4)
def _deflated(text: bytes) -> str:
    return base64.b64encode(zlib.compress(text)).decode()


@lru_cache(maxsize=4)
def _inflated(packed: str) -> list[ProviderStatus]:
    try:
        return _STATUSES.validate_json(zlib.decompress(base64.b64decode(packed)))
    except zlib.error as error:
        raise ValueError(f"it cannot be unpacked: {error}") from None


# With their offers they are tens of kilobytes, and most launches carry the same as the last.
_PackedStatuses = Annotated[
    list[ProviderStatus],
    BeforeValidator(lambda value: _inflated(value) if isinstance(value, str) else value),
    PlainSerializer(lambda value: _deflated(_STATUSES.dump_json(value)), when_used="json"),
]


class PlaceCluster(Command, to="optimizer", name="place_cluster"):
    cluster_id: str
    question: int  # Comes back in the answer, so that a late one can be told apart.
    demand: Demand
    providers: _PackedStatuses
    tried: list[Shortage]  # Ruled out for this launch.
    free_only: bool


class UsePlan(Command, to="provisioner", name="use_plan"):
    """The optimizer's advice: the best place that is left, or why there is none."""

    cluster_id: str
    question: int
    machine: Machine | None = None
    resources: Resources | None = None  # The alternative that the machine meets.
    notes: list[str] = []
    problem: Problem | None = None
    may_free_up: bool = False  # Something fits, but is taken.
