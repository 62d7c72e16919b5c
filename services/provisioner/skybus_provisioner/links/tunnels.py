"""Joins tunnels from the gateway to channels on a link."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from nats.aio.msg import Msg

from skybus_provisioner.editing import editing
from skybus_provisioner.records import NodeRecord
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.tunnels import OpenTunnel, TunnelOpened, tunnel_route
from skybus_shared.link.mux import Channel, ChannelClosed, Link, LinkError
from skybus_shared.runtime.leases import Lease
from skybus_shared.runtime.pipe import Pipe, PipeClosed
from skybus_shared.runtime.service import Service
from skybus_shared.runtime.waiting import through_outages

MAX_TUNNELS = 256  # To one node.
_OPEN_SECONDS = 4


class Tunnels:
    def __init__(
        self, service: Service, lease: Lease, node: NodeRecord, link: Link, group: asyncio.TaskGroup
    ) -> None:
        self._service = service
        self._lease = lease
        self._node = node
        self._link = link
        self._group = group
        self._open: set[str] = set()

    @asynccontextmanager
    async def offered(self) -> AsyncIterator[None]:
        """Only the holder of a node's link listens on its subject, and that is the routing."""

        async def receive(raw: Msg) -> None:
            self._group.create_task(self._service.queries.answer(raw, OpenTunnel, self._start))

        async with self._service.bus.listening(tunnel_route(self._node.id), receive):
            yield

    async def _start(self, query: OpenTunnel) -> TunnelOpened:
        if query.id in self._open:
            return TunnelOpened()
        if len(self._open) >= MAX_TUNNELS:
            raise Refusal("conflict", f"This node has {MAX_TUNNELS} tunnels open, the most it may.")
        header = query.target.model_dump(mode="json")
        async with AsyncExitStack() as stack:
            self._open.add(query.id)
            stack.callback(self._open.discard, query.id)
            try:
                async with asyncio.timeout(_OPEN_SECONDS):
                    channel = stack.enter_context(await self._link.open(header))
                    await channel.receive_json()
            except (LinkError, TimeoutError) as error:
                cause = str(error) or "the node did not answer"
                raise Refusal("conflict", f"Could not open the tunnel: {cause}.") from None
            pipe = await stack.enter_async_context(Pipe.open(self._service.bus, query.id, "node"))
            self._group.create_task(self._carry(channel, pipe, stack.pop_all()))
        return TunnelOpened()

    async def _carry(self, channel: Channel, pipe: Pipe, resources: AsyncExitStack) -> None:
        async with resources, asyncio.TaskGroup() as group:
            group.create_task(through_outages(self._record_count))
            await join(channel, pipe)
        await through_outages(self._record_count)

    async def _record_count(self) -> None:
        """An open tunnel holds off autostop."""
        async with self._lease.transaction() as tx, editing(tx, self._node.cluster_id) as edit:
            if node := edit.running_node(self._node.id):
                node.tunnels = len(self._open)
            if edit.cluster.autostop and edit.cluster.autostop.wait_for == "jobs_and_ssh":
                edit.mark_active()


async def join(channel: Channel, pipe: Pipe) -> None:
    """Returns when either end has left."""
    async with asyncio.TaskGroup() as group:
        pumps = [group.create_task(pump(channel, pipe)) for pump in (_to_node, _from_node)]
        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump in pumps:
            pump.cancel()


async def _to_node(channel: Channel, pipe: Pipe) -> None:
    """Returns when the user has left."""
    with suppress(PipeClosed):
        while True:
            data = await pipe.receive()
            with suppress(ChannelClosed):  # The node's last output may still be on its way.
                await channel.send(data) if data else channel.end()


async def _from_node(channel: Channel, pipe: Pipe) -> None:
    """Returns when the node has closed the channel and all it sent has been passed on."""
    with suppress(PipeClosed):
        with suppress(ChannelClosed):
            while data := await channel.receive():
                await pipe.send(data)
            await pipe.send(b"")
            await channel.wait_closed()
        pipe.fail(channel.close_reason or "")
