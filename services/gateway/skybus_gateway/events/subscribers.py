"""Makes the NATS consumers that outsiders ask for.

They have a NATS account of their own, in which their calls to make one lead here. NATS itself would
let a push consumer deliver to any subject, ours included, so only pull consumers are passed on.
They read a mirror, which has none of the services' consumers, and costs nothing until it is used.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig, StreamConfig, StreamSource
from nats.js.errors import NotFoundError

from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.topology import EVENTS, PUBLIC_EVENTS

_Answerer = Callable[[Client, str, bytes], Awaitable[bytes]]

MAX_CONSUMERS = 32
_PREFIX = "skybus.subscribers."  # Then the rest of the subject after `$JS.API.`.
_SETTINGS = {*ConsumerConfig.__dataclass_fields__, "max_batch", "max_expires", "max_bytes"}
_PLAIN_SETTINGS = _SETTINGS - {"deliver_subject"}
_MAKING = f"CONSUMER.CREATE.{PUBLIC_EVENTS}.>", f"CONSUMER.DURABLE.CREATE.{PUBLIC_EVENTS}.*"
_HARMLESS = (
    *(f"{call}.{PUBLIC_EVENTS}" for call in ("STREAM.INFO", "CONSUMER.NAMES", "CONSUMER.LIST")),
    f"CONSUMER.DELETE.{PUBLIC_EVENTS}.*",
)


async def serve(bus: Bus) -> None:
    """Any other call finds nobody listening."""
    client = bus.client
    answerers = {
        **dict.fromkeys(_MAKING, _make_consumer),
        **dict.fromkeys(_HARMLESS, _pass_on),
        "STREAM.NAMES": _name_streams,
    }
    for call, answerer in answerers.items():
        await client.subscribe(_PREFIX + call, "gateway", partial(_answer, client, answerer))
    await asyncio.Event().wait()


async def _answer(client: Client, answerer: _Answerer, call: Msg) -> None:
    if call.reply:
        answer = await answerer(client, call.subject.removeprefix(_PREFIX), call.data)
        await client.publish(call.reply, answer)


async def _name_streams(client: Client, call: str, body: bytes) -> bytes:
    await _ensure_mirror(client)
    return json.dumps({"total": 1, "offset": 0, "limit": 1, "streams": [PUBLIC_EVENTS]}).encode()


async def _make_consumer(client: Client, call: str, body: bytes) -> bytes:
    if request := _as_pull_consumer(body):
        return await _pass_on(client, call, request)
    error = {"code": 403, "err_code": 10003, "description": "only pull consumers are allowed"}
    return json.dumps({"error": error}).encode()


async def _pass_on(client: Client, call: str, body: bytes) -> bytes:
    await _ensure_mirror(client)
    return (await client.request(f"$JS.API.{call}", body, timeout=5)).data


def _as_pull_consumer(body: bytes) -> bytes | None:
    """Written anew from known keys, as NATS would also take `Deliver_Subject`."""
    try:
        request = json.loads(body)
        config = {key: value for key, value in request["config"].items() if value}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    if not config.keys() <= _PLAIN_SETTINGS:
        return None
    action = request.get("action", "")
    return json.dumps({"stream_name": PUBLIC_EVENTS, "config": config, "action": action}).encode()


async def _ensure_mirror(client: Client) -> None:
    jetstream = client.jetstream()
    try:
        await jetstream.stream_info(PUBLIC_EVENTS)
    except NotFoundError:
        source = (await jetstream.stream_info(EVENTS)).config
        mirror = StreamConfig(
            name=PUBLIC_EVENTS,
            mirror=StreamSource(name=EVENTS),
            max_age=source.max_age,
            max_bytes=source.max_bytes,
            num_replicas=source.num_replicas,
            max_consumers=MAX_CONSUMERS,
        )
        await jetstream.add_stream(mirror)
