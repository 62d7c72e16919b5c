"""Opens tunnels to a node, for a caller who has been authorised."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from skybus_shared.contracts.base import Owned, Refusal, new_id
from skybus_shared.contracts.clusters import Cluster, ClusterStatus
from skybus_shared.contracts.tunnels import OpenTunnel, Target
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.pipe import Pipe


@dataclass(frozen=True)
class ReachedNode:
    bus: Bus
    caller: Owned
    cluster_name: str
    id: str

    @classmethod
    def of(cls, bus: Bus, caller: Owned, cluster: Cluster, index: int) -> Self:
        name = cluster.name
        cluster.require_node(index)
        if cluster.status not in (ClusterStatus.UP, ClusterStatus.UNREACHABLE):
            is_stopped = cluster.status is ClusterStatus.STOPPED
            hint = f"`skybus start {name}` starts it." if is_stopped else None
            raise Refusal("conflict", f"Cluster {name} is {cluster.status}, not UP.", hint)
        return cls(bus, caller, name, cluster.nodes[index].id)

    @asynccontextmanager
    async def tunnel(self, target: Target) -> AsyncIterator[Pipe]:
        query = OpenTunnel(**self.caller.ownership(), id=new_id(), node_id=self.id, target=target)
        async with Pipe.open(self.bus, query.id, "gateway") as pipe:
            await self.bus.ask(query)
            yield pipe
