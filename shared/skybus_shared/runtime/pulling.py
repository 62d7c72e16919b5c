"""Reads a durable consumer, and goes on reading when its leader or our connection is replaced."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

log = logging.getLogger(__name__)

_AT_ONCE = 64
_PULL_SECONDS = 10
_REPLICATED_PULL_SECONDS = 1  # A pull dies with the leader that had it, and nobody says so.
_RETRY_SECONDS = 0.1
_BATCH_SECONDS = 0.1  # In case another replica has taken the backlog.


async def pull(
    client: Client, stream: str, consumer: str, receiver: Callable[[Msg], Awaitable[None]]
) -> None:
    """FastStream's own loop asks again with no pause, which takes a core while NATS elects."""
    jetstream, in_hand, has_room = client.jetstream(), 0, asyncio.Event()
    subscription = await jetstream.pull_subscribe_bind(consumer, stream)
    seconds, backlog = _REPLICATED_PULL_SECONDS, 0

    async def hand_over(message: Msg) -> None:
        nonlocal in_hand
        try:
            await receiver(message)
        except Exception as error:
            log.warning("%s is left to be delivered again: %r", message.subject, error)
        finally:
            in_hand -= 1
            has_room.set()

    async def learn_if_replicated() -> None:
        nonlocal seconds
        while True:
            await asyncio.sleep(_REPLICATED_PULL_SECONDS)
            with suppress(nats.errors.Error, TimeoutError):
                cluster = (await jetstream.consumer_info(stream, consumer)).cluster
                seconds = seconds if cluster and cluster.replicas else _PULL_SECONDS
                return

    async def leave() -> None:
        """Or closing the connection would wait for what is left in the subscription."""
        with suppress(nats.errors.Error, TimeoutError):
            await subscription.unsubscribe()

    async with AsyncExitStack() as stack:
        stack.push_async_callback(leave)
        group = await stack.enter_async_context(asyncio.TaskGroup())
        group.create_task(learn_if_replicated())
        while True:
            while in_hand >= _AT_ONCE:
                has_room.clear()
                await has_room.wait()
            # Only what is known to be there is asked for at once, or the fetch would wait for more.
            count, backlog = min(max(backlog, 1), _AT_ONCE - in_hand), 0
            try:
                if not client.is_connected:
                    raise nats.errors.ConnectionReconnectingError
                messages = await subscription.fetch(count, _BATCH_SECONDS if count > 1 else seconds)
            except (nats.errors.Error, TimeoutError) as error:
                await asyncio.sleep(0 if isinstance(error, TimeoutError) else _RETRY_SECONDS)
            except Exception:  # Nothing would start this loop again.
                log.exception("A pull from %s failed, and is repeated", stream)
                await asyncio.sleep(_REPLICATED_PULL_SECONDS)
            else:
                for message in messages:  # There may be none.
                    in_hand, backlog = in_hand + 1, message.metadata.num_pending
                    group.create_task(hand_over(message))
