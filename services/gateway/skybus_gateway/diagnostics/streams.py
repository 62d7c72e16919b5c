"""The streams and consumers as NATS sees them, which includes those of a service that is down."""

from skybus_shared.contracts.base import Model
from skybus_shared.runtime import metrics
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.database import SCHEMAS
from skybus_shared.runtime.dead_letters import Shelf
from skybus_shared.runtime.health import lag_of


class ConsumerState(Model):
    name: str
    lag: int
    in_hand: int
    redelivered: int


class StreamState(Model):
    name: str
    messages: int
    bytes: int
    max_bytes: int | None
    max_age_seconds: float | None
    first_sequence: int
    last_sequence: int
    consumers: list[ConsumerState]


async def read(bus: Bus) -> list[StreamState]:
    jetstream, found = bus.client.jetstream(), []
    for stream in await jetstream.streams_info():
        name, state = str(stream.config.name), stream.state
        if not name.startswith("SKYBUS_"):
            continue
        consumers = [
            ConsumerState(
                name=each.name,
                lag=lag_of(each),
                in_hand=each.num_ack_pending or 0,
                redelivered=each.num_redelivered or 0,
            )
            for each in await jetstream.consumers_info(name)
        ]
        found.append(
            StreamState(
                name=name,
                messages=state.messages,
                bytes=state.bytes,
                max_bytes=stream.config.max_bytes,
                max_age_seconds=stream.config.max_age,
                first_sequence=state.first_seq,
                last_sequence=state.last_seq,
                consumers=consumers,
            )
        )
    return found


async def set_gauges(bus: Bus) -> None:
    """A service that is down reports no lag of its own, and it is the one whose lag grows."""
    for stream in await read(bus):
        for consumer in stream.consumers:
            if consumer.name in SCHEMAS:  # Outsiders name their own consumers.
                metrics.CONSUMER_LAG.labels(consumer.name, stream.name).set(consumer.lag)
    counts = await Shelf(bus).counts()
    for service in SCHEMAS:
        metrics.DEAD_LETTERS.labels(service).set(counts.get(service, 0))
