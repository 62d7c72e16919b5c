"""Reads the stream of events in order from a position, and says where some are missing."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Literal, NamedTuple, Self

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy, StreamInfo

from skybus_shared.contracts.base import Model, Refusal, new_id
from skybus_shared.runtime.bus import BUS_ERRORS
from skybus_shared.runtime.topology import EVENTS

QUIET_SECONDS = 5
_OUTAGE_TRIES = 20
_CALL_SECONDS = 0.75  # NATS drops a call that comes during an election, so it is soon made again.
_SILENCE_SECONDS = 3  # Three heartbeats: the consumer is on one server, and dies with it.
_PULL = {"batch": 256, "max_bytes": 2 * 1024 * 1024, "expires": QUIET_SECONDS * 10**9}


class Position(NamedTuple):
    history: int  # When the stream was made. One that is made again numbers its events anew.
    sequence: int

    def __str__(self) -> str:
        return f"{self.history}-{self.sequence}"

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split("-")))


class Gap(Model):
    """Events are missing here. Read the present state of what you follow again."""

    reason: Literal["expired", "reset"]
    detail: str


EXPIRED = Gap(reason="expired", detail="Some events after this position are no longer kept.")
RESET = Gap(reason="reset", detail="The stream of events was wiped after this position.")


class Step(NamedTuple):
    """With nothing in it, it says only how far the reader has got."""

    position: Position
    found: Msg | Gap | None = None


class EventReader:
    """`start` is the position after which, or the time from which, to read. None is from now."""

    def __init__(self, client: Client, start: Position | datetime | None, *, follow: bool) -> None:
        self._client = client
        self._jetstream = client.jetstream(timeout=_CALL_SECONDS)
        self._since = start if isinstance(start, datetime) else None
        self._position = start if isinstance(start, Position) else None
        self._follow = follow
        self._end: Position | None = None

    async def batches(self) -> AsyncGenerator[list[Step], None]:
        """Never silent for much longer than QUIET_SECONDS while NATS answers."""
        failures = 0
        while True:
            try:
                async with aclosing(self._read()) as batches:
                    async for batch in batches:
                        failures = 0
                        yield batch
                return
            except BUS_ERRORS:
                failures += 1
                if failures == _OUTAGE_TRIES:
                    raise Refusal("unavailable", "NATS is not answering.") from None
                await asyncio.sleep(0.25)

    async def _read(self) -> AsyncGenerator[list[Step], None]:
        """Any surprise raises, and the next call finds its place from the position alone."""
        if not self._client.is_connected:
            raise TimeoutError
        stream = await self._jetstream.stream_info(EVENTS)
        assert stream.created is not None
        newest = Position(int(stream.created.timestamp() * 1000), stream.state.last_seq)
        if gap := self._find_gap(stream, newest):
            self._position = gap.position
            yield [gap]
        if self._end is None or self._end.history != newest.history:
            self._end = newest
        if self._position is None and self._since is None:
            self._position = newest
        name = f"follower-{new_id()}"
        consumer = await self._jetstream.add_consumer(EVENTS, self._consumer(name))
        try:
            assert consumer.delivered is not None
            start = newest._replace(sequence=consumer.delivered.stream_seq)
            self._position = self._position or start
            yield [Step(self._position)]
            if self._follow or consumer.num_pending:
                async with aclosing(self._pull(name)) as batches:
                    async for batch in batches:
                        yield batch
        finally:
            with suppress(*BUS_ERRORS):  # Not waited for: it also expires by itself.
                await self._client.publish(
                    f"$JS.API.CONSUMER.DELETE.{EVENTS}.{name}", reply=self._client.new_inbox()
                )

    def _find_gap(self, stream: StreamInfo, newest: Position) -> Step | None:
        before_oldest = newest._replace(sequence=max(stream.state.first_seq - 1, 0))
        if self._position is None:
            return None
        if self._position.history != newest.history or self._position > newest:
            return Step(before_oldest, RESET)
        return Step(before_oldest, EXPIRED) if self._position < before_oldest else None

    def _consumer(self, name: str) -> ConsumerConfig:
        config = ConsumerConfig(
            name=name,
            ack_policy=AckPolicy.NONE,
            mem_storage=True,
            num_replicas=1,
            inactive_threshold=3 * QUIET_SECONDS,
        )
        if self._position is None:
            policy = DeliverPolicy.BY_START_TIME
            return config.evolve(deliver_policy=policy, opt_start_time=self._since)
        policy = DeliverPolicy.BY_START_SEQUENCE
        return config.evolve(deliver_policy=policy, opt_start_seq=self._position.sequence + 1)

    async def _pull(self, consumer: str) -> AsyncGenerator[list[Step], None]:
        """nats-py's own `fetch` holds an event back while it waits for its batch to fill."""
        assert self._position is not None
        assert self._end is not None
        inbox = await self._client.subscribe(self._client.new_inbox())
        terms = _PULL | {"idle_heartbeat": _PULL["expires"] // QUIET_SECONDS}
        ask = f"$JS.API.CONSUMER.MSG.NEXT.{EVENTS}.{consumer}", json.dumps(terms).encode()
        received = owed = 0
        batch: list[Step] = []
        try:
            while True:
                if not owed:
                    await self._client.publish(*ask, reply=inbox.subject)
                    owed = _PULL["batch"]
                message = await inbox.next_msg(_SILENCE_SECONDS)
                if message.data:
                    received, owed, counts = received + 1, owed - 1, message.metadata
                    if counts.sequence.consumer != received:
                        raise TimeoutError("an event was lost on its way from NATS")
                    batch += self._steps_to(
                        message, batch[-1].position if batch else self._position
                    )
                    is_last = not counts.num_pending or batch[-1].position >= self._end
                elif (status := (message.headers or {}).get("Status")) == "100":  # A heartbeat.
                    if not batch:
                        continue
                    is_last = False
                elif status == "503":
                    raise TimeoutError("the consumer is gone")
                else:
                    owed, is_last = 0, False  # The pull ran out of time or of bytes.
                is_done = is_last and not self._follow
                if is_done or not (owed and inbox.pending_msgs):
                    self._position = batch[-1].position if batch else self._position
                    yield batch or [Step(self._position)]
                    batch = []
                if is_done:
                    return
        finally:
            with suppress(*BUS_ERRORS):
                await inbox.unsubscribe()

    @staticmethod
    def _steps_to(message: Msg, last: Position) -> list[Step]:
        here = last._replace(sequence=message.metadata.sequence.stream)
        before = here._replace(sequence=here.sequence - 1)
        return [Step(before, EXPIRED)] * (last < before) + [Step(here, message)]
