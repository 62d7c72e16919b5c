"""The `aws` section of config.yaml, and what is saved of a node."""

from skybus_provisioner.providers.vm.settings import OPTIONAL, Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site

DEVICE = "/dev/xvdb"  # A volume's, with one more letter. No instance store gets such a name.


class AwsSettings(VmSettings):
    heeded = OPTIONAL

    profile: Name | None = None
    """In place of `AWS_PROFILE`."""
    security_group_name: Name | None = None
    """An existing group in place of ours. It must admit SSH and its own members."""
    instance_profile: Name | None = None
    """A name or an ARN, for the nodes."""
    disk_encrypted: bool = False
    """Encrypts disks with the account's default key."""


class AwsSite(Site):
    fast: bool = False  # It may have EFA, and so an Elastic IP.
    cloned_in: str | None = None  # The region of the disk that it starts with.
    volumes: list[str] = []  # Their ids, in the order of their devices.

    def groundwork(self) -> "AwsSite":
        """Short enough for a tag."""
        kept = {"account", "group", "cluster", "placed", "fast", "cloned_in"}
        return AwsSite(**self.model_dump(include=kept))
