"""So many clients follow one job's log, on `local`, which gets a line a second for 10 seconds.

The job copies them from a named pipe, and each follower must get them all, in order. The delay is
until the last follower has the line, and may be at most 1 s. The server's CPU time for a follower
and a line may be at most twice that at the usual size, and the services may grow by 20 MB and 200
kB a follower.
"""

import asyncio
import os
import resource
import shlex
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from benchmarks.growth.memory import Memory
from benchmarks.harness.figures import Failed, Figure
from benchmarks.harness.server import Server
from skybus import Task

USUAL = 10
_LINES = 10
_CLUSTER = "followed"


async def follow(server: Server, job: int, heard: asyncio.Queue[tuple[bytes, float]]) -> None:
    """By HTTP/1.0, whose answer has no chunks to parse."""
    address = urlsplit(server.endpoint)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    path = f"/v1/clusters/{_CLUSTER}/jobs/{job}/logs?follow=true"
    headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {server.token}"
    writer.write(f"GET {path} HTTP/1.0\r\n{headers}\r\n\r\n".encode())
    try:
        if b" 200 " not in (head := await reader.readuntil(b"\r\n\r\n")):
            raise Failed(f"A follower got {head!r}")
        async for line in reader:
            if line.startswith(b"line"):
                heard.put_nowait((line, time.perf_counter()))
        raise Failed("The server cut a follower off.")
    finally:
        writer.close()


async def feed(
    server: Server, job: int, pipe: int, size: int, memory: Memory
) -> tuple[list[float], float, list[Figure]]:
    """Each line's delay, the server's CPU seconds for them all, and its memory."""
    heard: asyncio.Queue[tuple[bytes, float]] = asyncio.Queue()

    async def send(number: int) -> float:
        sent_at = time.perf_counter()
        os.write(pipe, line := f"line {number}\n".encode())
        lines, moments = zip(*[await heard.get() for _ in range(size)], strict=True)
        if set(lines) != {line}:
            raise Failed(f"In place of {line!r}, followers got {set(lines)}")
        return max(moments) - sent_at

    family, delays = server.family(), []
    async with asyncio.timeout(300), asyncio.TaskGroup() as group:
        followers = [group.create_task(follow(server, job, heard)) for _ in range(size)]
        await send(0)  # Not counted: they are still connecting.
        cpu = family.cpu_seconds()
        for number in range(_LINES):
            delays.append(await send(number + 1))
            await asyncio.sleep(1 - delays[-1])
        cpu = family.cpu_seconds() - cpu
        held = memory.figures(f"{size:,} followers", may_grow=20 + size / 5)
        for follower in followers:
            follower.cancel()
    return delays, cpu, held


def at_sizes(server: Server, sizes: list[int]) -> Iterator[Figure]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    client, source = server.client, server.home.root.with_name("lines")
    os.mkfifo(source)
    client.launch(Task.from_command("true", infra="local"), _CLUSTER)
    memory, most_cpu = Memory(server), None
    for size in sizes:
        job = client.exec(Task.from_command(f"cat {shlex.quote(str(source))}"), _CLUSTER).job
        with open(source, "r+b", buffering=0) as pipe:
            delays, cpu, held = asyncio.run(feed(server, job.id, pipe.fileno(), size, memory))
        client.wait_for_job(_CLUSTER, job.id)
        name, cpu_each = f"{size:,} followers", 1000 * cpu / size / _LINES
        yield Figure(f"{name}: a line's delay", delays, "s", at_most=1)
        yield Figure(f"{name}: CPU for each and a line", [cpu_each], "ms", at_most=most_cpu)
        yield from held
        most_cpu = most_cpu or round(2 * cpu_each, 1)
