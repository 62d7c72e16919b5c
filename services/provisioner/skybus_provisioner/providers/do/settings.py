"""The `do` section of config.yaml, and what is saved of a node."""

from skybus_provisioner.providers.vm.settings import Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site


class DoSettings(VmSettings):
    heeded = "images", "vpc_name", "allowed_cidrs", "ssh_user"

    context: Name | None = None
    """One of doctl's, whose token is used."""


class DoSite(Site):
    fingerprint: str = ""  # Of the cluster's key, which can then be removed without the seed.

    @property
    def cluster_name(self) -> str:
        """Of its tag, its firewall and its key."""
        return f"skybus-{self.cluster}"

    @property
    def head_name(self) -> str:
        """Of the head's tag, and of the firewall that opens its ports."""
        return f"{self.cluster_name}-head"

    def groundwork(self) -> "DoSite":
        return DoSite(**self.model_dump(include={"account", "group", "cluster", "fingerprint"}))
