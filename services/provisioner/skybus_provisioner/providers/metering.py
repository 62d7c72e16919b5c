"""The capability of a provider that can measure GPUs from outside their node."""

from typing import Protocol, runtime_checkable

from skybus_provisioner.providers.protocol import NodeRef
from skybus_shared.contracts.utilisation import GpuUse


@runtime_checkable
class SupportsGpuMeter(Protocol):
    async def gpu_use(self, node: NodeRef) -> list[GpuUse]:
        """Asked for each sample in which the agent could not measure all of the node's GPUs."""
