"""The streams, and the consumers that services read them with."""

from collections.abc import Iterable

from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import NotFoundError

DAY = 24 * 3600
MIB = 1024 * 1024
ACK_WAIT_SECONDS = 4  # How long a message that a killed process had taken stays out of reach.
EVENT_RETENTION_SECONDS = 7 * DAY
COMMANDS = "SKYBUS_COMMANDS"
EVENTS = "SKYBUS_EVENTS"
PUBLIC_EVENTS = "SKYBUS_PUBLIC_EVENTS"  # A mirror, which the gateway makes for outsiders.
LOGS = "SKYBUS_LOGS"
DEAD_LETTERS = "SKYBUS_DEAD_LETTERS"
TRACES = "SKYBUS_TRACES"

_STREAMS = {
    # The inbox drops repeats. A long window here would also drop a lost command that is sent again.
    "cmd": StreamConfig(name=COMMANDS, retention=RetentionPolicy.WORK_QUEUE, duplicate_window=2),
    "evt": StreamConfig(name=EVENTS, max_age=EVENT_RETENTION_SECONDS, max_bytes=512 * MIB),
    # When this is full it refuses new chunks, which then wait in the nodes' journals.
    "log": StreamConfig(
        name=LOGS,
        retention=RetentionPolicy.WORK_QUEUE,
        max_bytes=256 * MIB,
        discard=DiscardPolicy.NEW,
    ),
    "dlq": StreamConfig(name=DEAD_LETTERS, max_age=30 * DAY, max_bytes=64 * MIB),
    "trc": StreamConfig(name=TRACES, max_age=7 * DAY, max_bytes=128 * MIB, duplicate_window=2),
}


def stream_of(subject: str) -> str:
    return str(_STREAMS[subject.split(".")[1]].name)


def consumer_filters(service: str, routes: Iterable[str]) -> dict[str, list[str]]:
    """One consumer a stream, as each idle one costs CPU. Maps stream to subjects."""
    filters: dict[str, set[str]] = {}
    for route in routes:
        # Taking every command, known or not, sends a stray one to the dead letters.
        subject = f"skybus.cmd.{service}.*" if route.startswith("skybus.cmd.") else route
        filters.setdefault(stream_of(route), set()).add(subject)
    return {stream: sorted(subjects) for stream, subjects in filters.items()}


async def declare(jetstream: JetStreamContext, service: str, filters: dict[str, list[str]]) -> None:
    """Creates what is missing. Streams that exist are left as their operator has tuned them."""
    for kind, stream in _STREAMS.items():
        try:
            await jetstream.stream_info(str(stream.name))
        except NotFoundError:
            await jetstream.add_stream(stream.evolve(subjects=[f"skybus.{kind}.>"]))
    for name, subjects in filters.items():
        consumer = ConsumerConfig(
            name=service,
            durable_name=service,
            filter_subjects=subjects,
            ack_policy=AckPolicy.EXPLICIT,
            ack_wait=ACK_WAIT_SECONDS,
        )
        await jetstream.add_consumer(name, consumer)
