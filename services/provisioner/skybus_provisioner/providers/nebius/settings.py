"""The `nebius` section of config.yaml, and what is saved of a node."""

from typing import Annotated

from pydantic import field_validator

from skybus_provisioner.providers.remote.ssh_target import PlaceName, shaped
from skybus_provisioner.providers.vm.settings import Name, Names, VmSettings
from skybus_provisioner.providers.vm.sites import Site
from skybus_shared.contracts.base import Model

ProjectId = Annotated[str, shaped(r"project-[-a-z0-9]{1,100}", "a project's id, as project-e00...")]
TenantId = Annotated[str, shaped(r"tenant-[-a-z0-9]{1,100}", "a tenant's id, as tenant-e00...")]


class NebiusSettings(VmSettings):
    heeded = (
        *("labels", "images", "vpc_name", "subnet_names", "allowed_cidrs", "use_internal_ips"),
        *("ssh_user", "unclaimed_seconds"),
    )

    profile: Name | None = None
    """One of the Nebius CLI's."""
    credentials_file_path: str | None = None
    """A service account's JSON file."""
    tenant_id: TenantId | None = None
    """For a person who is in several."""
    projects: dict[PlaceName, ProjectId] = {}
    """Their ids, by region."""
    fabrics: Names = []
    """InfiniBand fabrics to prefer, in order."""

    @field_validator("ssh_user")
    @classmethod
    def _is_not_reserved(cls, user: str) -> str:
        if user in ("root", "admin"):
            raise ValueError("must not be root or admin, which Nebius keeps for itself")
        return user


class NebiusSite(Site):
    """Its `account` is a project's id."""

    network: str
    subnet: str
    fabric: str = ""  # Of its GPU cluster, if it has one.


class Groundwork(Model):
    """What a cluster's machines share in one project."""

    project: str
    network: str
    group: str
    cluster: str
    fabric: str

    @classmethod
    def of(cls, site: NebiusSite) -> "Groundwork":
        shared = site.model_dump(include={"network", "group", "cluster", "fabric"})
        return cls(project=site.account, **shared)

    @property
    def workspace_firewall(self) -> str:
        return f"{self.group}-{self.network}"

    @property
    def head_firewall(self) -> str:
        return f"skybus-{self.cluster}-{self.network}"

    @property
    def gpu_cluster(self) -> str:
        """A later try may be on another fabric."""
        return f"skybus-{self.cluster}-{self.fabric}"
