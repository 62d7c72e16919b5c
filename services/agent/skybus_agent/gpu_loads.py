"""How busy the node's own GPUs are, by nvidia-smi."""

from __future__ import annotations

import asyncio
import math
import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import IO

from skybus_agent.node import Node
from skybus_shared.link.protocol import GpuSample

PATIENCE_SECONDS = 10
_FIELDS = "index,uuid,utilization.gpu,memory.used,memory.total,power.draw,temperature.gpu"
_COMMAND = ("nvidia-smi", f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits")
_MAX_BYTES = 2**16


class NvidiaSmi:
    def __init__(self, node: Node, devices: list[str]) -> None:
        self._node, self._devices = node, devices
        self._process: subprocess.Popen[bytes] | None = None

    async def read(self) -> list[GpuSample]:
        """Nothing, if it is missing or hangs. One that a bad driver holds is not joined by more."""
        if not self._devices or (self._process and self._process.poll() is None):
            return []
        try:
            # asyncio's own subprocesses would need a thread, and the agent has none.
            self._process = subprocess.Popen(  # noqa: ASYNC220
                _COMMAND,
                env=self._node.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._process.stdout
            listing = await asyncio.wait_for(_drain(self._process.stdout), PATIENCE_SECONDS)
        except (OSError, asyncio.TimeoutError):
            return []
        finally:
            self.close()
        await _reap(self._process)
        return parse(listing.decode(errors="replace"), self._devices)

    def close(self) -> None:
        if self._process and self._process.poll() is None:
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)  # It may be a wrapper.


async def _reap(process: subprocess.Popen[bytes]) -> None:
    """Its output ends before it does, and the next read must not take it for one that hangs."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)


async def _drain(pipe: IO[bytes]) -> bytes:
    reader, output = asyncio.StreamReader(), b""
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    try:
        while len(output) < _MAX_BYTES and (data := await reader.read(_MAX_BYTES)):
            output += data
        return output
    finally:
        transport.close()


def parse(listing: str, devices: list[str]) -> list[GpuSample]:
    """`devices` are as CUDA_VISIBLE_DEVICES names them: an index, or the start of a UUID."""
    rows = [[field.strip() for field in line.split(",")] for line in listing.splitlines()]
    return [
        GpuSample(
            device=device,
            utilisation=_number(row[2], 0.01),
            memory_used_bytes=_number(row[3], 2**20),
            memory_bytes=_number(row[4], 2**20),
            power_watts=_number(row[5]),
            temperature_celsius=_number(row[6]),
        )
        for device in devices
        for row in rows
        if len(row) == _FIELDS.count(",") + 1
        if row[0] == device or (device.startswith("GPU-") and row[1].startswith(device))
    ]


def _number(text: str, unit: float = 1) -> float | None:
    with suppress(ValueError):  # What it cannot measure, it gives as [N/A] or the like.
        if math.isfinite(value := float(text)):
            return round(value * unit, 4)
    return None
