"""Reports how busy the node's CPUs, memory and GPUs are, each time that it is asked."""

from __future__ import annotations

import os
import time
from contextlib import closing, suppress

from skybus_agent import loads
from skybus_agent.gpu_loads import NvidiaSmi
from skybus_agent.node import Node
from skybus_shared.link.mux import Channel
from skybus_shared.link.protocol import Sample


async def serve(node: Node, channel: Channel) -> None:
    scale = loads.scale_for(node, shared_host=bool(channel.header.get("shared_host")))
    last, last_at = _read(scale), time.monotonic()
    with closing(NvidiaSmi(node, channel.header.get("gpus") or [])) as nvidia_smi:
        while await channel.receive_json() is not None:
            load, moment = _read(scale), time.monotonic()
            cpus = None
            if load and last and moment > last_at:
                rate = (load.cpu_seconds - last.cpu_seconds) / (moment - last_at)
                cpus = round(min(max(rate, 0), os.cpu_count() or rate), 3)
            last, last_at = load, moment
            memory = load.memory_bytes if load else None
            await channel.send_json(Sample(cpus=cpus, memory=memory, gpus=await nvidia_smi.read()))


def _read(scale: loads.Scale) -> loads.Load | None:
    # Not all systems have Linux's files, and any error that got out would close the link.
    with suppress(Exception):
        return scale()
    return None
