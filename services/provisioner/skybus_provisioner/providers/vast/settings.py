"""The `vast` section of config.yaml, and what is saved of a node."""

from pydantic import Field

from skybus_provisioner.providers.vm import container
from skybus_provisioner.providers.vm.settings import VmSettings
from skybus_provisioner.providers.vm.sites import Site

USUAL_IMAGE = "vastai/base-image:@vastai-automatic-tag"


class VastSettings(VmSettings):
    heeded = "images", "unclaimed_seconds"

    ssh_user: str = container.USER
    datacenter_only: bool = False
    """Takes only hosts in data centres."""
    min_reliability: float = Field(default=0.95, ge=0, le=1)
    """The least score that a host may have."""
    min_cuda_version: float = Field(default=12.4, ge=0, le=100)
    """That its driver must support."""
    min_rental_days: float = Field(default=3, ge=0, le=3650)
    """Until the offer's end date."""
    max_disk_price: float = Field(default=0.5, gt=0, le=100)
    """Dollars for a gigabyte-month."""
    max_traffic_price: float = Field(default=0.02, ge=0, le=100)
    """Dollars for a gigabyte, in or out."""
    daily_search_rows: int = Field(default=8000, ge=1000, le=10**7)
    """How much of the account's quota surveys may take. More makes them fresher."""

    @property
    def url(self) -> str:
        return self.endpoint or "https://console.vast.ai"


class VastSite(Site):
    is_bid: bool = False
    price: float = 0  # The most that its GPUs may cost, for an hour.
    has_usual_image: bool = True
