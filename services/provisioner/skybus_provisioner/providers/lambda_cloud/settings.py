"""The `lambda` section of config.yaml, and what is saved of a node before its launch."""

import hashlib

from skybus_provisioner.providers.vm.settings import Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site


class LambdaSettings(VmSettings):
    heeded = "labels", "images", "allowed_cidrs"

    credentials_file_path: Name | None = None
    """A file like `lambda_keys`, in place of that and the variable."""


class LambdaSite(Site):
    """Its `account` is the fingerprint of the API key."""

    region: str = ""
    asked_at: int = 0  # Unix time. Lambda does not say when a machine was made.
    has_peers: bool = False
    filesystems: int = 0

    @property
    def stem(self) -> str:
        """Names the SSH key and the rulesets of its cluster there, which can have no tags."""
        digest = hashlib.sha256(f"{self.account} {self.region}".encode()).hexdigest()
        return f"skybus-{self.cluster}-{digest[:12]}"
