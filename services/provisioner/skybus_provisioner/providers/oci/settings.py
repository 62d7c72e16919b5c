"""The `oci` section of config.yaml, and what is saved of a node."""

from typing import Annotated, Any

from pydantic import model_validator

from skybus_provisioner.providers.remote.ssh_target import shaped
from skybus_provisioner.providers.vm.settings import Name, VmSettings
from skybus_provisioner.providers.vm.sites import Site
from skybus_shared.spec.errors import Invalid

CompartmentId = Annotated[
    str, shaped(r"ocid1\.(compartment|tenancy)\.[-a-z0-9.]{1,200}", "an OCID, and not a name")
]
_IN_PLACE_OF_SKYPILOTS = (
    "Right under oci, write profile for oci_config_profile, compartment for compartment_ocid, "
    "vpc_name for vcn_ocid, subnet_names for vcn_subnet, and images for the image tags."
)


class OciSettings(VmSettings):
    heeded = (
        *("labels", "images", "vpc_name", "subnet_names", "allowed_cidrs", "use_internal_ips"),
        *("ssh_user", "unclaimed_seconds", "node_metadata_url"),
    )

    profile: Name | None = None
    """In OCI's config file, in place of `DEFAULT`."""
    compartment: CompartmentId | None = None
    """Its OCID. By default the root."""
    instance_principal: bool = False
    """Says that a policy lets the nodes stop and delete instances."""

    @model_validator(mode="before")
    @classmethod
    def _is_not_skypilots(cls, section: Any) -> Any:
        """Its settings are by region, and ours hold in all."""
        for key in "region_configs", "default":
            if isinstance(section, dict) and key in section:
                raise Invalid(f"{key!r} is SkyPilot's", _IN_PLACE_OF_SKYPILOTS, (key,))
        return section


class OciSite(Site):
    """Its `account` is a tenancy's id, and its `zone` has that tenancy's prefix."""

    compartment: str
    stops: bool = False  # It can be stopped, and that ends its bill.

    def groundwork(self) -> "OciSite":
        return OciSite(**self.model_dump(include={"account", "group", "cluster", "compartment"}))
