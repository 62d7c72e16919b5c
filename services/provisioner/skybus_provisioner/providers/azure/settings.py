"""The `azure` section of config.yaml, and what is saved of a node."""

from typing import Annotated

from skybus_provisioner.providers.remote.ssh_target import shaped
from skybus_provisioner.providers.vm.settings import OPTIONAL, VmSettings
from skybus_provisioner.providers.vm.sites import Site

GUID = r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
GROUP_NAME = r"[-\w.()]{0,89}[-\w()]"
RESOURCE_NAME = r"[A-Za-z0-9][-\w.]{0,127}"
_USUAL_GROUP = "skybus"
_IDENTITIES = "Microsoft.ManagedIdentity/userAssignedIdentities"
_IDENTITY = (
    rf"(?i:/subscriptions/{GUID}/resourceGroups/{GROUP_NAME}/providers/{_IDENTITIES}/)?"
    + RESOURCE_NAME
)

MACHINES = "Microsoft.Compute/virtualMachines"


class AzureSettings(VmSettings):
    heeded = tuple(name for name in OPTIONAL if not name.endswith("_reservations"))

    subscription_id: Annotated[str, shaped(GUID, "a subscription's id, not its name")] | None = None
    """Where machines and volumes go."""
    resource_group: Annotated[str, shaped(GROUP_NAME, "a resource group's name")] = _USUAL_GROUP
    """Their group, which is made if need be."""
    managed_identity: Annotated[str, shaped(_IDENTITY, "an identity's name or id")] | None = None
    """A user-assigned identity for the nodes: its name in that group, or its id."""

    @property
    def is_meant_for_machines(self) -> bool:
        return bool(self.enabled or self.subscription_id or self.resource_group != _USUAL_GROUP)

    def identity_in(self, subscription: str) -> str | None:
        named = self.managed_identity
        if named is None or named.startswith("/"):
            return named
        return f"{group_id(subscription, self.resource_group)}/providers/{_IDENTITIES}/{named}"


class AzureSite(Site):
    """Its `account` is a subscription's id."""

    resource_group: str
    identity: str | None = None

    def id_of(self, kind: str, name: str = "") -> str:
        """With no name, the path at which they are listed."""
        return f"{group_id(self.account, self.resource_group)}/providers/{kind}/{name}".rstrip("/")

    def groundwork(self) -> "AzureSite":
        kept = {"account", "resource_group", "group", "cluster", "placed"}
        return AzureSite(**self.model_dump(include=kept))


def group_id(subscription: str, name: str) -> str:
    return f"/subscriptions/{subscription}/resourceGroups/{name}"
