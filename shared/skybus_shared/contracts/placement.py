"""What providers offer, and the optimizer's choice among it."""

from pydantic import Field

from skybus_shared.contracts.base import Command, Model, Page, Problem, Query
from skybus_shared.spec import Resources


class Machine(Model):
    """A kind of node in a place."""

    cloud: str
    region: str | None = None
    zone: str | None = None
    instance_type: str | None = None
    use_spot: bool = False
    hourly_price: float = Field(default=0, description="Dollars, for one node.")
    cpus: float
    memory: float = Field(description="Gigabytes.")
    accelerators: dict[str, int] | None = None
    gpu_memory: float | None = Field(default=None, description="Gigabytes, for one GPU.")
    gpu_vendor: str | None = None
    features: list[str] = Field(
        default=[], description="The optional `resources` settings that take effect here."
    )


class ProviderStatus(Model):
    name: str
    enabled: bool
    detail: str
    hint: str | None = None
    last_resort: bool = Field(
        default=False, description="Chosen only when named, or when nothing else is enabled."
    )
    max_nodes: int | None = Field(default=None, description="In one cluster.")
    hosts: list[Machine] = Field(
        default=[], description="The team's own machines, with the GPUs that are free on them."
    )


class CheckProviders(Query[Page[ProviderStatus]], to="provisioner", name="check_providers"):
    pass


class PlaceCluster(Command, to="optimizer", name="place_cluster"):
    cluster_id: str
    resources: list[Resources]
    ordered: bool
    num_nodes: int
    providers: list[ProviderStatus]


class UsePlan(Command, to="provisioner", name="use_plan"):
    """The optimizer's advice: candidates, best first, or why there are none."""

    cluster_id: str
    candidates: list[Machine]
    problem: Problem | None = None
