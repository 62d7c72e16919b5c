"""Where each service's code is. Nothing here loads it."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The supervisor should not pay for pydantic in memory.
    from skybus_shared.contracts.base import ServiceName

# They start in this order, and stop in the opposite one.
PACKAGES: "dict[ServiceName, str]" = {
    "log-aggregator": "skybus_logs",
    "optimizer": "skybus_optimizer",
    "job-controller": "skybus_jobs",
    "provisioner": "skybus_provisioner",
    "serve-controller": "skybus_serve",
    "billing": "skybus_billing",
    "alerts": "skybus_alerts",
    "gateway": "skybus_gateway",
}


def migrations_in(package: str) -> Path:
    found = find_spec(package)
    assert found is not None
    return Path(str(found.origin)).with_name("migrations")
