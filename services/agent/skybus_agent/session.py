"""The agent's side of one link: desired state in, reports and output out, and tunnels."""

from __future__ import annotations

import asyncio
import os
import sys
import traceback
from contextlib import suppress
from typing import Awaitable, Callable

from skybus_agent import meter, tunnel
from skybus_agent.attempts import Attempt, Attempts
from skybus_agent.node import Node
from skybus_shared.link import protocol
from skybus_shared.link.mux import Channel, Link, LinkError
from skybus_shared.link.protocol import AttemptSpec, Desired, Hello, Report, Unknown
from skybus_shared.versions import RELEASE

RESEND_SECONDS = 1
_CHUNK = 2**18


class Session:
    def __init__(
        self,
        link: Link,
        node: Node,
        digest: str,
        attempts: Attempts,
        apply: Callable[[Desired], bool],
    ) -> None:
        self.link = link
        self.changed = asyncio.Event()
        self._node, self._digest, self._attempts, self._apply = node, digest, attempts, apply
        self._control: Channel | None = None
        self._is_restored = False
        self._tasks: set[asyncio.Future[None]] = set()
        self._shippers: dict[Attempt, asyncio.Future[None]] = {}
        self._specs: dict[str, AttemptSpec] = {}  # Those that came with a state too old to use.

    async def serve(self) -> None:
        """Returns when the link has ended."""
        self._spawn(self._accept())
        with suppress(LinkError):
            await self.link.run()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Awaitable[None]) -> asyncio.Future[None]:
        task: asyncio.Future[None] = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: asyncio.Future[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, LinkError):
            traceback.print_exception(type(error), error, error.__traceback__)
            self.link.close()  # A new link starts from a clean slate.

    async def _accept(self) -> None:
        while True:
            self._spawn(self._serve_channel(await self.link.accept()))

    async def _serve_channel(self, channel: Channel) -> None:
        kind = channel.header.get("kind")
        with channel:
            try:
                if kind == "control":
                    await self._serve_control(channel)
                elif kind == "port":
                    await tunnel.serve_port(channel)
                elif kind == "exec":
                    await tunnel.serve_exec(self._node, channel)
                elif kind == "shell":
                    await tunnel.serve_shell(self._node, channel)
                elif kind == "sftp":
                    await tunnel.serve_sftp(self._node, channel)
                elif kind == "hold":
                    await tunnel.serve_hold(channel)
                elif kind == "meter":
                    await meter.serve(self._node, channel)
                else:
                    channel.close(f"this agent does not know channels of kind {kind!r}")
            except OSError as error:
                channel.close(str(error))

    async def _serve_control(self, channel: Channel) -> None:
        if self._control:
            self._control.close("a newer control channel took its place")
        self._control = channel
        hello = Hello(
            protocol=protocol.VERSION,
            oldest_protocol=protocol.OLDEST_VERSION,
            release=RELEASE,
            bundle=self._digest,
            pid=os.getpid(),
            hostname=os.uname().nodename,
            python=sys.version.split()[0],
        )
        await channel.send_json(hello)
        reporter = self._spawn(self._report(channel))
        try:
            while desired := await channel.receive_json():
                self._receive(desired)
            await channel.wait_closed()
        finally:
            reporter.cancel()

    def _receive(self, desired: Desired) -> None:
        for item in desired["attempts"]:
            item["spec"] = item["spec"] or self._specs.get(item["id"])
        if self._apply(desired):
            self._specs.clear()
            self._is_restored = desired["restored"]
        else:
            self._specs.update({a["id"]: a["spec"] for a in desired["attempts"] if a["spec"]})

    async def _report(self, channel: Channel) -> None:
        sent: dict[Attempt, Report] = {}
        told = None
        while True:
            self.changed.clear()
            wanted = [attempt for attempt in self._attempts.by_id.values() if attempt.wanted]
            self._arrange_shippers(wanted)
            previous, sent = sent, {each: each.report() for each in wanted if each.is_taken_on}
            for attempt, report in sent.items():
                if report != previous.get(attempt):
                    await channel.send_json(report)
            if self._is_restored and told != (unknown := self._attempts.count_unknown()):
                await channel.send_json(Unknown(unknown_jobs=(told := unknown)))
            await self.changed.wait()

    def _arrange_shippers(self, wanted: list[Attempt]) -> None:
        for attempt in self._shippers.keys() - wanted:
            self._shippers.pop(attempt).cancel()
        for attempt in wanted:
            if attempt not in self._shippers and attempt.size > attempt.acknowledged:
                self._shippers[attempt] = self._spawn(self._ship(attempt))

    async def _ship(self, attempt: Attempt) -> None:
        while not attempt.drained:
            offset = attempt.acknowledged
            header = {"kind": "log", "attempt": attempt.identity.id, "offset": offset}
            with await self.link.open(header) as channel:
                acknowledger = self._spawn(self._take_acknowledgements(channel, attempt))
                try:
                    await _send_output(channel, attempt, offset, acknowledger)
                except LinkError:  # Acknowledgements may have come just ahead of the close.
                    await asyncio.wait([acknowledger])
            if attempt.acknowledged == offset:
                await asyncio.sleep(RESEND_SECONDS)

    async def _take_acknowledgements(self, channel: Channel, attempt: Attempt) -> None:
        while (ack := await channel.receive_json()) and attempt.wanted:
            attempt.acknowledge(ack["offset"])
            self.changed.set()


async def _send_output(
    channel: Channel, attempt: Attempt, offset: int, acknowledger: asyncio.Future[None]
) -> None:
    """Returns once the attempt is drained, or no more acknowledgements can come."""
    acknowledger.add_done_callback(lambda _: attempt.news.set())
    while attempt.wanted and not attempt.drained and not acknowledger.done():
        attempt.news.clear()
        if offset < attempt.acknowledged:  # It has more than we sent, and that is freed: restart.
            return
        if offset < attempt.size and (data := attempt.journal.read(offset, _CHUNK)):
            offset += len(data)
            await channel.send(data)
            continue
        if attempt.state.outcome is not None:
            channel.end()
        await attempt.news.wait()
