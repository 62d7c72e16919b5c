"""Reads what a stream holds, without a consumer."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from nats.js.api import RawStreamMsg
from nats.js.errors import NotFoundError

if TYPE_CHECKING:
    from skybus_shared.runtime.bus import Bus


async def stored(
    bus: Bus, stream: str, subject: str, *, after: int = 0
) -> AsyncIterator[RawStreamMsg]:
    """Oldest first."""
    jetstream = bus.client.jetstream()
    while True:
        try:
            message = await jetstream.get_msg(stream, after + 1, subject, next=True)
        except NotFoundError:
            return
        after = message.seq or 0
        yield message
