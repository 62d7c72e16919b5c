"""A light stand-in for a node. It speaks the real link protocol, but starts no process.

An attempt prints one line. If its script is `true` it then succeeds, and otherwise it runs until
it is cancelled.
"""

import asyncio
import time
from contextlib import suppress

from skybus_shared.link import protocol
from skybus_shared.link.mux import Channel, Link, LinkError
from skybus_shared.link.protocol import DesiredAttempt, Hello, Report, Sample
from skybus_shared.link.relay import MARKER
from skybus_shared.versions import RELEASE

OUTPUT = b"started\n"
_HELLO = Hello(
    protocol=protocol.VERSION,
    oldest_protocol=protocol.OLDEST_VERSION,
    release=RELEASE,
    bundle="",
    pid=1,
    hostname="stand-in",
    python="3",
)


class Attempt:
    def __init__(self, wanted: DesiredAttempt) -> None:
        self.id, self.job = wanted["id"], wanted["job"]
        self.started_at = time.time()
        self.ran_at: float | None = None
        self.ended_at: float | None = None
        self.outcome: protocol.Outcome | None = None
        self.is_stored = False
        self.ends_at_once = bool(wanted["spec"]) and wanted["spec"]["steps"][-1]["script"] == "true"

    def end(self, outcome: protocol.Outcome) -> None:
        if self.outcome is None:
            self.outcome, self.ended_at = outcome, time.time()

    def report(self) -> Report:
        return Report(
            id=self.id,
            step=int(self.outcome == "succeeded"),
            begun=self.ran_at is not None,
            waiting=False,
            restoring=False,
            saving=False,
            outcome=self.outcome,
            exit_code=0 if self.outcome == "succeeded" else None,
            reason=None,
            started_at=self.started_at,
            ran_at=self.ran_at,
            marks=[("run", self.ran_at)] if self.ran_at else [],
            ended_at=self.ended_at,
            saves=0,
            saved_at=None,
            warned=False,
            timed_out=False,
            ports=[],
            proof_port=None,
            log_size=len(OUTPUT) * bool(self.ran_at) if self.outcome else None,
            drained=bool(self.outcome and (self.is_stored or not self.ran_at)),
        )


class Node:
    """Like an agent, it outlives its links."""

    def __init__(self, starts: list[tuple[str, str]]) -> None:
        self.attempts: dict[str, Attempt] = {}
        self._starts = starts  # The job and the id of each attempt that any node has started.
        self.is_linked = False  # It has been told what to run, over a link that still stands.
        self._has_agent = False
        self._link: Link | None = None

    @property
    def running(self) -> list[Attempt]:
        return [each for each in self.attempts.values() if each.ran_at and not each.outcome]

    def vanish(self) -> None:
        self.attempts = {}
        if self._link:
            self._link.close()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._take_agent(reader, writer)
        link = self._link = Link(reader, writer, on_node=True)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(link.run())
                while True:
                    group.create_task(self._serve_channel(link, await link.accept(), group))
        except* LinkError:
            self.is_linked &= link is not self._link

    async def _take_agent(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readexactly(int(await reader.readline()))
        left = int((await reader.readline()).split()[1])
        if not self._has_agent:
            writer.write(MARKER + b"send\n")
            while left:
                left -= len(await reader.readexactly(min(left, 2**18)))
            self._has_agent = True
        writer.write(MARKER + b"ready\n")

    async def _serve_channel(self, link: Link, channel: Channel, group: asyncio.TaskGroup) -> None:
        with channel, suppress(LinkError):
            if channel.header["kind"] == "meter":
                while await channel.receive_json() is not None:
                    await channel.send_json(Sample(cpus=1.0, memory=2**30, gpus=[]))
            elif channel.header["kind"] == "control":
                await self._serve_control(link, channel, group)

    async def _serve_control(self, link: Link, control: Channel, group: asyncio.TaskGroup) -> None:
        await control.send_json(_HELLO)
        told: set[str] = set()
        while desired := await control.receive_json():
            known, self.attempts = self.attempts, {}
            for wanted in desired["attempts"]:
                attempt = self.attempts[wanted["id"]] = known.get(wanted["id"]) or Attempt(wanted)
                before = attempt.ran_at, attempt.outcome
                self._follow(attempt, wanted)
                if attempt.id not in told or before != (attempt.ran_at, attempt.outcome):
                    await control.send_json(attempt.report())
                    if attempt.ran_at and not attempt.is_stored:
                        group.create_task(_ship(link, control, attempt))
            told, self.is_linked = set(self.attempts), True

    def _follow(self, attempt: Attempt, wanted: DesiredAttempt) -> None:
        if wanted["cancel"]:
            attempt.end("cancelled")
        elif wanted["allowed_steps"] and not (attempt.ran_at or attempt.outcome):
            attempt.ran_at = time.time()
            self._starts.append((attempt.job, attempt.id))


async def _ship(link: Link, control: Channel, attempt: Attempt) -> None:
    with await link.open({"kind": "log", "attempt": attempt.id, "offset": 0}) as channel:
        await channel.send(OUTPUT)
        if attempt.ends_at_once:
            attempt.end("succeeded")
            await control.send_json(attempt.report())
        with suppress(LinkError):  # The server no longer has this attempt open.
            attempt.is_stored = await channel.receive_json() is not None
    if attempt.outcome:
        await control.send_json(attempt.report())
