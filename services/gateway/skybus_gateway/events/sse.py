"""Server-sent events, of what was asked for and may be seen."""

import json
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass

from nats.aio.msg import Msg
from pydantic import BaseModel

from skybus_gateway.events.reading import QUIET_SECONDS, Gap, Step
from skybus_gateway.identity.rights import Principal
from skybus_shared.contracts.base import Refusal

MEDIA_TYPE = "text/event-stream"
_NAMES = "name", "id", "job_id", "cluster", "pool"


@dataclass(frozen=True)
class Choice:
    """None is any."""

    types: frozenset[str] | None = None
    workspace: str | None = None
    owner: str | None = None
    name: str | None = None

    def body_of(self, message: Msg, reader: Principal) -> bytes | None:
        if self.types and message.subject.replace(".evt.", ".", 1) not in self.types:
            return None
        try:
            body = message.data if message.data[:1] == b"{" else zlib.decompress(message.data)
            event = json.loads(body)
            owner, workspace, data = event["owner"], event["workspace"], dict(event["data"])
            names = event["subject"], *(str(data[key]) for key in _NAMES if data.get(key))
        except (ValueError, LookupError, TypeError, zlib.error):
            return None  # Nobody is known to have a right to it.
        is_chosen = self.workspace in (None, workspace) and self.owner in (None, owner)
        is_named = self.name is None or self.name in names
        return body if is_chosen and is_named and reader.sees(workspace) else None


async def frames(
    batches: AsyncGenerator[list[Step], None],
    choice: Choice,
    look: Callable[[], Awaitable[Principal]],
) -> AsyncIterator[bytes]:
    """`look` is asked for each batch, so a stream ends with its caller's rights."""
    speak_at, last = 0.0, b""
    async with aclosing(batches):
        try:
            async for batch in batches:
                reader, last = await look(), _id(batch[-1])
                if text := b"".join(_frame(step, choice, reader) for step in batch):
                    yield text
                elif time.monotonic() >= speak_at:
                    # An id alone moves a client's position past the events that were left out.
                    yield b": heartbeat\n" + last + b"\n"
                else:
                    continue
                speak_at = time.monotonic() + QUIET_SECONDS - 1
        except Refusal as refusal:
            yield _named(b"problem", refusal.problem)
        else:
            yield last + b"event: end\ndata: {}\n\n"


def _frame(step: Step, choice: Choice, reader: Principal) -> bytes:
    if isinstance(step.found, Gap):
        return _id(step) + _named(b"gap", step.found)
    body = step.found and choice.body_of(step.found, reader)
    return _id(step) + b"data: " + b" ".join(body.splitlines()) + b"\n\n" if body else b""


def _id(step: Step) -> bytes:
    return f"id: {step.position}\n".encode()


def _named(name: bytes, data: BaseModel) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name, data.model_dump_json().encode())
