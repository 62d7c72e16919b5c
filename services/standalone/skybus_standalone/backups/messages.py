"""The messages that wait in NATS: with the tables, they are the whole state."""

import base64
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from skybus_shared.runtime import nats_rights, topology
from skybus_shared.runtime.bus import ID_HEADER

_MAX_OUTPUT_BYTES = 32 * 2**20  # Services wait while it is read. The rest becomes a marked gap.
# Traces harm nothing, and may tell what went wrong. The mirror is made again when it is asked for.
_WIPED = (topology.COMMANDS, topology.EVENTS, topology.LOGS, topology.DEAD_LETTERS)


class Message(NamedTuple):
    subject: str
    headers: dict[str, str]
    body: bytes

    def line(self) -> bytes:
        fields = {**self._asdict(), "body": base64.b64encode(self.body).decode()}
        return json.dumps(fields).encode() + b"\n"

    @classmethod
    def parse(cls, line: bytes) -> Self:
        fields = json.loads(line)
        return cls(fields["subject"], fields["headers"], base64.b64decode(fields["body"]))


async def queued(jetstream: JetStreamContext) -> list[Message]:
    """Commands and output. Their streams forget each once it is handled."""
    found = [each async for each in _read(jetstream, topology.COMMANDS)]
    room = _MAX_OUTPUT_BYTES
    async for chunk in _read(jetstream, topology.LOGS):
        if (room := room - len(chunk.body)) < 0:
            break
        found.append(chunk)
    return found


async def unhandled_events(jetstream: JetStreamContext) -> range:
    """Their numbers. The services that have handled one already know it by its id."""
    try:
        state = (await jetstream.stream_info(topology.EVENTS)).state
        consumers = await jetstream.consumers_info(topology.EVENTS)
    except NotFoundError:
        return range(0)
    floors = [
        each.ack_floor.stream_seq if each.ack_floor else 0
        for each in consumers
        if each.name in nats_rights.RIGHTS and (each.num_pending or each.num_ack_pending)
    ]
    return range(min(floors, default=state.last_seq) + 1, state.last_seq + 1)


def events(jetstream: JetStreamContext, numbers: range) -> AsyncIterator[Message]:
    return _read(jetstream, topology.EVENTS, numbers)


async def replace(
    jetstream: JetStreamContext, messages: Iterable[Message], replicas: int | None
) -> None:
    """Purging would not do: a stream would still drop the ids that it saw lately."""
    with suppress(NotFoundError):
        await jetstream.delete_stream(topology.PUBLIC_EVENTS)
    for name in _WIPED:
        with suppress(NotFoundError):
            tuned = (await jetstream.stream_info(name)).config
            await jetstream.delete_stream(name)
            await jetstream.add_stream(tuned)
    consumers = {name: nats_rights.consumers_of(name) for name in nats_rights.RIGHTS}
    await topology.prepare(jetstream, consumers, replicas)
    for message in messages:
        await jetstream.publish(message.subject, message.body, headers=message.headers or None)


async def _read(
    jetstream: JetStreamContext, stream: str, numbers: range = range(1, 2**63)
) -> AsyncIterator[Message]:
    number = numbers.start
    with suppress(NotFoundError):
        stop = min(numbers.stop, (await jetstream.stream_info(stream)).state.last_seq + 1)
        while number < stop:
            raw = await jetstream.get_msg(stream, seq=number, subject="skybus.>", next=True)
            assert raw.seq is not None
            if raw.seq >= stop:
                return
            headers = {
                k: v for k, v in (raw.headers or {}).items() if k in (ID_HEADER, "traceparent")
            }
            yield Message(str(raw.subject), headers, raw.data or b"")
            number = raw.seq + 1
