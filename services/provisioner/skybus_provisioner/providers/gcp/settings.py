"""The `gcp` section of config.yaml, and what is saved of a node."""

from typing import Annotated

from pydantic import Field

from skybus_provisioner.providers.remote.ssh_target import shaped
from skybus_provisioner.providers.vm.settings import OPTIONAL, Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site

PROJECT_PATTERN = r"^[a-z0-9][-a-z0-9.:]{0,99}$"


class GcpSettings(VmSettings):
    heeded = OPTIONAL

    project: Annotated[str, shaped(PROJECT_PATTERN, "a project's id, and not its name")] | None = (
        None
    )
    """Its id, in place of that of the credentials."""
    service_account: Name | None = None
    """An e-mail address, or `default`, for the nodes."""
    manage_firewall: bool = True
    """`false` makes no rules, so the network's own must admit SSH, the nodes and `ports`."""
    queued_seconds: int = Field(default=3600, ge=1, le=30 * 86_400)
    """How long a queued TPU may wait."""


class GcpSite(Site):
    """Its `account` is a project's id."""

    host_project: str | None = None  # Of a shared VPC.
    cloned: bool = False
    tpu: bool = False
    queued: bool = False
    worker: int = 0  # Which of its slice's hosts it is.

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    def groundwork(self) -> "GcpSite":
        kept = {"account", "group", "cluster", "placed", "host_project", "cloned"}
        return GcpSite(**self.model_dump(include=kept))
