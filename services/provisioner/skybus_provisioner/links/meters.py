"""Hears from a node how busy its CPUs, memory and GPUs are."""

from skybus_provisioner.providers.registry import Providers
from skybus_provisioner.records import NodeRecord
from skybus_shared.link.mux import Link
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.service import Service


class Meters:
    def __init__(self, service: Service, providers: Providers) -> None:
        self._service = service
        self._providers = providers

    async def watch(self, lease: Lease, node: NodeRecord, link: Link) -> None:
        """Runs for as long as the link does."""
