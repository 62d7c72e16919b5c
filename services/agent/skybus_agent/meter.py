"""Reports how busy the node's CPUs, memory and GPUs are."""

from __future__ import annotations

from skybus_agent.attempts import Attempts
from skybus_agent.node import Node
from skybus_shared.link.mux import Channel


async def serve(node: Node, attempts: Attempts, channel: Channel) -> None:
    channel.close("not built yet")
