"""The streams, and the consumers that services read them with."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial

import nats.errors
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from skybus_shared.runtime.nats_rights import COMMANDS as COMMANDS
from skybus_shared.runtime.nats_rights import DEAD_LETTERS as DEAD_LETTERS
from skybus_shared.runtime.nats_rights import EVENTS as EVENTS
from skybus_shared.runtime.nats_rights import LOGS as LOGS
from skybus_shared.runtime.nats_rights import PUBLIC_EVENTS as PUBLIC_EVENTS
from skybus_shared.runtime.nats_rights import TRACES as TRACES
from skybus_shared.runtime.nats_rights import stream_of as stream_of

log = logging.getLogger(__name__)
Filters = Mapping[str, list[str]]  # A service's subjects, by stream.

DAY = 24 * 3600
MIB = 1024 * 1024
ACK_WAIT_SECONDS = 4  # How long a message that a killed process had taken stays out of reach.
EVENT_RETENTION_SECONDS = 7 * DAY
PATIENCE_SECONDS = 30  # For a cluster to elect its leaders, or for `skybus run init` to finish.
_NOT_CLUSTERED = 10074  # NATS's code for replicas on a single server.
_REMEDY = "Run this version's `skybus run init`, with SKYBUS_ADMIN_NATS_URL."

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


class TopologyError(Exception):
    pass


def consumer_filters(service: str, routes: Iterable[str]) -> dict[str, list[str]]:
    """One consumer a stream, as each idle one costs CPU. Maps stream to subjects."""
    filters: dict[str, set[str]] = {}
    for route in routes:
        # Taking every command, known or not, sends a stray one to the dead letters.
        subject = f"skybus.cmd.{service}.*" if route.startswith("skybus.cmd.") else route
        filters.setdefault(stream_of(route), set()).add(subject)
    return {stream: sorted(subjects) for stream, subjects in filters.items()}


async def declare(
    jetstream: JetStreamContext, service: str, filters: Filters, replicas: int | None = None
) -> None:
    """Takes an administrator's rights. Consumers have as many replicas as their streams."""
    await prepare(jetstream, {service: filters}, replicas)


async def prepare(
    jetstream: JetStreamContext, consumers: Mapping[str, Filters], replicas: int | None
) -> None:
    """Creates what is missing. Streams stay as they were tuned, but for their replicas."""
    for kind, stream in _STREAMS.items():
        wanted = stream.evolve(subjects=[f"skybus.{kind}.>"], num_replicas=replicas)
        await _patiently(partial(_ensure_stream, jetstream, wanted), f"make {stream.name}")
    if replicas:
        await _patiently(partial(_resize, jetstream, PUBLIC_EVENTS, replicas), "resize the mirror")
    for service, filters in consumers.items():
        for name, subjects in filters.items():
            consumer = ConsumerConfig(
                name=service,
                durable_name=service,
                filter_subjects=subjects,
                ack_policy=AckPolicy.EXPLICIT,
                ack_wait=ACK_WAIT_SECONDS,
            )
            making = partial(jetstream.add_consumer, name, consumer)
            await _patiently(making, f"make the {service}'s consumer of {name}")


async def verify(jetstream: JetStreamContext, service: str, filters: Filters) -> None:
    """For a service that may not make its consumers. One of a newer version may take more."""

    async def check(stream: str) -> None:
        try:
            config = (await jetstream.consumer_info(stream, service)).config
        except NotFoundError:
            raise TopologyError(f"It is missing. {_REMEDY}") from None
        taken = config.filter_subjects or [config.filter_subject or "*"]
        if lacking := [s for s in filters[stream] if not any(fnmatchcase(s, t) for t in taken)]:
            raise TopologyError(f"It does not take {', '.join(lacking)}. {_REMEDY}")

    for stream in filters:
        await _patiently(partial(check, stream), f"use the {service}'s consumer of {stream}")


async def _ensure_stream(jetstream: JetStreamContext, wanted: StreamConfig) -> None:
    if not await _resize(jetstream, str(wanted.name), wanted.num_replicas):
        await jetstream.add_stream(wanted)


async def _resize(jetstream: JetStreamContext, name: str, replicas: int | None) -> bool:
    """Says whether the stream exists."""
    try:
        config = (await jetstream.stream_info(name)).config
    except NotFoundError:
        return False
    if replicas and config.num_replicas != replicas:
        log.info("%s goes from %s replicas to %d", name, config.num_replicas, replicas)
        await jetstream.update_stream(config.evolve(num_replicas=replicas))
    return True


async def _patiently(step: Callable[[], Awaitable[object]], purpose: str) -> None:
    clock = asyncio.get_running_loop().time
    give_up_at = clock() + PATIENCE_SECONDS
    while True:
        try:
            await step()
        except (nats.errors.Error, TimeoutError, TopologyError) as error:
            if clock() >= give_up_at or _is_final(error):
                cause = getattr(error, "description", None) or str(error) or "NATS does not answer."
                if isinstance(error, ServiceUnavailableError):
                    cause = "JetStream is off, or most of its cluster's servers are down."
                raise TopologyError(f"Cannot {purpose}: {cause}") from None
            await asyncio.sleep(0.2)
        else:
            return


def _is_final(error: Exception) -> bool:
    return isinstance(error, APIError) and error.err_code == _NOT_CLUSTERED
