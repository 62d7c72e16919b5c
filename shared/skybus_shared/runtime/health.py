"""Whether a service's work is moving. A backlog is healthy for as long as its front advances."""

import asyncio
import logging
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import sqlalchemy as sa
from nats.js.api import ConsumerInfo
from nats.js.errors import NotFoundError

from skybus_shared.runtime import metrics
from skybus_shared.runtime.bus import BUS_ERRORS, Bus
from skybus_shared.runtime.inbox import Inbox
from skybus_shared.runtime.pool import Pool

log = logging.getLogger(__name__)

STUCK_SECONDS = 30  # Longer than all the retries of one message.
CONSUMER_MISSING = "a NATS consumer is missing"
_ANSWER_SECONDS = 3
# Work may wait for a free place while those ahead of it make slow calls.
_LEASE_PATIENCE = 4
_OLDEST_UNSENT = sa.text("""
    SELECT sequence, extract(epoch FROM now() - created_at) AS age
    FROM outbox ORDER BY sequence LIMIT 1
""")
_LONGEST_DUE = sa.text("""
    SELECT kinds.kind, key, due_at FROM unnest(CAST(:kinds AS text[])) AS kinds (kind), LATERAL (
        SELECT key, due_at FROM leases
        WHERE leases.kind = kinds.kind AND holder IS NULL AND due_at <= now()
        ORDER BY due_at LIMIT 1
    ) AS due
""")


@dataclass(frozen=True)
class Front:
    """What is first in a line of waiting work."""

    position: Hashable  # It differs once the line has advanced.
    patience: float  # The seconds that it may stand still.


@dataclass
class Stalls:
    """Pure: tells from successive looks which lines stand still."""

    _seen: dict[str, tuple[Hashable, float]] = field(default_factory=dict)

    def look(self, fronts: Mapping[str, Front], moment: float) -> list[str]:
        """`fronts` has no entry for a line that is empty."""
        earlier, self._seen = self._seen, {}
        for line, front in fronts.items():
            position, since = earlier.get(line, (None, moment))
            self._seen[line] = front.position, since if position == front.position else moment
        return [line for line in fronts if moment - self._seen[line][1] > fronts[line].patience]


def lag_of(consumer: ConsumerInfo) -> int:
    return (consumer.num_pending or 0) + (consumer.num_ack_pending or 0)


class Health:
    def __init__(self, service: str, bus: Bus, inbox: Inbox, pool: Pool) -> None:
        self.stuck_seconds: float = STUCK_SECONDS
        self.streams: list[str] = []
        self.lease_kinds: list[str] = []
        self._service = service
        self._bus = bus
        self._inbox = inbox
        self._pool = pool
        self._stalls = Stalls()
        self._reading: asyncio.Task[dict[str, Front] | str] | None = None
        self._late_at = 0.0
        self._last: str | None = None

    async def trouble(self) -> str | None:
        """Why work is not moving, if it is not. Also brings the gauges up to date."""
        trouble = await self._examine()
        metrics.HEALTHY.labels(self._service).set(trouble is None)
        if trouble != self._last:
            self._last = trouble
            level = logging.WARNING if trouble else logging.INFO
            log.log(level, "The %s's health: %s", self._service, trouble or "ok")
        return trouble

    async def _examine(self) -> str | None:
        stored, streamed = await asyncio.gather(self._stored_fronts(), self._streamed_fronts())
        if isinstance(stored, str) or isinstance(streamed, str):
            return "; ".join(each for each in (streamed, stored) if isinstance(each, str))
        fronts = {}
        if self._inbox.is_busy:
            fronts["the inbox is stuck"] = Front(self._inbox.finished, self.stuck_seconds)
        return "; ".join(self._stalls.look(fronts | streamed | stored, time.monotonic())) or None

    async def _stored_fronts(self) -> dict[str, Front] | str:
        # A late one is left running: cancelling it would itself wait for a frozen Postgres.
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read_stored_fronts())
            self._late_at = time.monotonic() + _ANSWER_SECONDS
        # A roll call's questions are answered in turn, so later ones must not each wait anew.
        patience = max(self._late_at - time.monotonic(), 0)
        done, _ = await asyncio.wait([self._reading], timeout=patience)
        return done.pop().result() if done else "Postgres is not answering"

    async def _read_stored_fronts(self) -> dict[str, Front] | str:
        try:
            async with asyncio.timeout(STUCK_SECONDS), self._pool.connection() as db:
                unsent = (await db.execute(_OLDEST_UNSENT)).first()
                kinds = {"kinds": self.lease_kinds}
                due = (await db.execute(_LONGEST_DUE, kinds)).all() if self.lease_kinds else []
        except Exception as error:
            return f"Postgres is not answering ({type(error).__name__})"
        metrics.OUTBOX_AGE.labels(self._service).set(max(float(unsent.age), 0) if unsent else 0)
        patience = _LEASE_PATIENCE * self.stuck_seconds
        fronts = {
            f"{kind} leases are overdue": Front((key, due_at), patience)
            for kind, key, due_at in due
        }
        if unsent:
            fronts["the outbox is not draining"] = Front(unsent.sequence, self.stuck_seconds)
        return fronts

    async def _streamed_fronts(self) -> dict[str, Front] | str:
        if not self._bus.client.is_connected:
            return "NATS is unreachable"
        if denial := self._bus.denial:
            return denial
        jetstream, fronts = self._bus.client.jetstream(), {}
        for stream in self.streams:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    consumer = await jetstream.consumer_info(stream, self._service)
            except NotFoundError:
                return CONSUMER_MISSING
            except BUS_ERRORS as error:
                return f"NATS is not answering ({type(error).__name__})"
            metrics.CONSUMER_LAG.labels(self._service, stream).set(lag_of(consumer))
            if lag_of(consumer):
                # By the stream's numbers: delivering the same messages again is no progress.
                marks = (
                    each and each.stream_seq for each in (consumer.delivered, consumer.ack_floor)
                )
                position = (*marks, consumer.num_ack_pending)
                line = f"the consumer of {stream} does not advance"
                fronts[line] = Front(position, self.stuck_seconds)
        return fronts
