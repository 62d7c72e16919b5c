"""Joins the connections of a job with `api_server_access` to a gateway, while its attempt lasts."""

import asyncio
import time
from collections.abc import Mapping
from functools import partial

from skybus_provisioner.links import tunnels
from skybus_provisioner.records import Assignment
from skybus_shared.contracts.api_access import (
    LINE_SILENCE_SECONDS,
    IssueJobToken,
    OpenApiLine,
    token_subject,
)
from skybus_shared.contracts.base import Refusal, new_id
from skybus_shared.link.mux import Channel
from skybus_shared.runtime import sealing
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.pipe import Pipe

MAX_LINES = 128  # From one node.
_TRIES, _PAUSE_SECONDS = 10, 0.2  # For a gateway that is restarting.


async def token_for(bus: Bus, assignment: Assignment) -> dict[str, str]:
    query = partial(
        IssueJobToken,
        **assignment.ownership(),
        subject=token_subject(assignment.attempt_id, assignment.rank),
        name=f"job {assignment.job_name or assignment.job_id}",
    )
    return await sealing.ask(bus, lambda public_key: query(public_key=public_key))


class ApiLines:
    """Of one link."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._allowed: dict[str, Assignment] = {}
        self._cut_off_at: dict[str, float] = {}
        self._lines: dict[Channel, str] = {}

    def follow(self, assignments: Mapping[str, Assignment], grace_seconds: float) -> None:
        """A cancelled job has its grace to clean up in, and no more, whatever its node reports."""
        self._allowed = {
            key: each
            for key, each in assignments.items()
            if each.script and each.script.api_access and each.progress.outcome is None
        }
        for key in self._cut_off_at.keys() - self._allowed.keys():
            del self._cut_off_at[key]
        for key, assignment in self._allowed.items():
            if assignment.cancel and key not in self._cut_off_at:
                self._cut_off_at[key] = time.monotonic() + grace_seconds
                # A timer may fire a little early.
                asyncio.get_running_loop().call_later(grace_seconds + 0.05, self._cut_off)
        self._cut_off()

    async def serve(self, channel: Channel, attempt: str) -> None:
        if not self._is_allowed(attempt):
            return channel.close("its attempt has ended, or has no api_server_access")
        if len(self._lines) >= MAX_LINES:
            return channel.close(f"its node has {MAX_LINES} connections open, the most it may")
        assignment, self._lines[channel] = self._allowed[attempt], attempt
        try:
            await self._carry(channel, assignment)
        finally:
            del self._lines[channel]

    def _is_allowed(self, attempt: str) -> bool:
        is_in_time = time.monotonic() < self._cut_off_at.get(attempt, float("inf"))
        return attempt in self._allowed and is_in_time

    def _cut_off(self) -> None:
        for channel, attempt in self._lines.items():
            if not self._is_allowed(attempt):
                channel.close("its attempt has ended")

    async def _carry(self, channel: Channel, assignment: Assignment) -> None:
        subject, cause = token_subject(assignment.attempt_id, assignment.rank), None
        for _ in range(_TRIES):
            # A new id each time, or two replicas might answer on one pipe.
            query = OpenApiLine(**assignment.ownership(), id=new_id(), subject=subject)
            async with Pipe.open(self._bus, query.id, "node", LINE_SILENCE_SECONDS) as pipe:
                try:
                    await self._bus.ask(query, patience=0)
                except Refusal as refusal:
                    cause = refusal.problem.detail
                else:
                    await channel.send_json({"ready": True})
                    await tunnels.join(channel, pipe)
                    return
            await asyncio.sleep(_PAUSE_SECONDS)
        channel.close(cause)
