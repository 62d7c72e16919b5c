"""Messages that a service could not handle: kept in a stream until they are replayed or dropped."""

import json
import traceback
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, Literal, Self, cast

from nats.aio.msg import Msg
from nats.js.api import RawStreamMsg
from nats.js.errors import APIError, NotFoundError
from pydantic import ValidationError

from skybus_shared import masking
from skybus_shared.contracts.base import SERVER, Refusal, ServiceName, now
from skybus_shared.contracts.dead_letters import DeadLetter, DeadLetterEvent
from skybus_shared.runtime import reading
from skybus_shared.runtime.bus import ID_HEADER, Bus
from skybus_shared.runtime.topology import DEAD_LETTERS
from skybus_shared.runtime.transaction import Transaction

MARK = "dead-letter-"  # Begins the ids under which the inbox remembers what became of each.
_MOST_SHOWN = 50  # Messages of a bundle.


@dataclass(frozen=True)
class Letter:
    about: DeadLetter
    key: str  # Unlike its id, this is not used again after NATS has lost its data.
    body: bytes
    traceparent: str | None

    @classmethod
    def of(cls, number: int, service: str, headers: dict[str, str], body: bytes) -> Self:
        parent = headers.get("Skybus-Traceparent") or None
        time = headers.get("Skybus-Time")
        about = DeadLetter(
            **SERVER,
            id=number,
            service=cast(ServiceName, service),
            subject=headers.get("Skybus-Subject", ""),
            error=headers.get("Skybus-Error", ""),
            time=datetime.fromisoformat(time) if time else now(),
            deliveries=int(headers.get("Skybus-Deliveries", 1)),
            size=len(body),
            message_id=headers.get("Skybus-Message-Id") or None,
            request_id=headers.get("Skybus-Request") or None,
            trace_id=parent[3:35] if parent else None,
        )
        return cls(about, headers.get(ID_HEADER, str(number)), body, parent)

    def shown(self) -> list[Any] | None:
        """Its messages, masked. None if it is not JSON, and so cannot be masked."""
        with suppress(ValueError, zlib.error, RecursionError):
            if self.body[:1] == b"\x78":
                return [masking.message(json.loads(zlib.decompress(self.body)))]
            with suppress(ValueError):
                return [masking.message(json.loads(self.body))]
            lines = self.body.split(b"\n")[:_MOST_SHOWN]
            return [masking.message(json.loads(line)) for line in lines]
        return None

    def announce(self, tx: Transaction, verb: Literal["added", "replayed", "discarded"]) -> None:
        about = self.about
        # A subscriber that fails on these events would be fed new ones for ever.
        if not about.subject.startswith(DeadLetterEvent.route.removesuffix("*")):
            version, kind = 1 if verb == "added" else 2, f"dead_letter.{verb}"
            tx.send(DeadLetterEvent.about(self.key, version, about, about.service, kind))


class Shelf:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def add(self, service: str, raw: Msg, error: Exception, request_id: str | None) -> Letter:
        position, given = raw.metadata, raw.headers or {}
        stamp = int(position.timestamp.timestamp())
        headers = {
            ID_HEADER: f"{service}-{position.stream}-{position.sequence.stream}-{stamp}",
            "Skybus-Subject": raw.subject,
            "Skybus-Message-Id": given.get(ID_HEADER, ""),
            "Skybus-Traceparent": given.get("traceparent", ""),
            "Skybus-Request": request_id or "",
            "Skybus-Error": cause_of(error),
            "Skybus-Deliveries": str(position.num_delivered),
            "Skybus-Time": now().isoformat(),
        }
        headers = {name: " ".join(value.split())[:500] for name, value in headers.items() if value}
        jetstream = self._bus.client.jetstream()
        stored = await jetstream.publish(f"skybus.dlq.{service}", raw.data, headers=dict(headers))
        return Letter.of(stored.seq, service, headers, raw.data)

    async def get(self, number: int) -> Letter:
        try:
            return _letter(await self._bus.client.jetstream().get_msg(DEAD_LETTERS, number))
        except NotFoundError:
            detail = f"There is no dead letter {number}."
            raise Refusal("not-found", detail, "`skybus dead-letters` lists them.") from None

    async def read(self, service: str | None = None, *, after: int = 0) -> AsyncIterator[Letter]:
        """Oldest first."""
        subject = f"skybus.dlq.{service or '*'}"
        async for message in reading.stored(self._bus, DEAD_LETTERS, subject, after=after):
            yield _letter(message)

    async def remove(self, letter: Letter) -> None:
        try:
            await self._bus.client.jetstream().delete_msg(DEAD_LETTERS, letter.about.id)
        except APIError:
            with suppress(Refusal):  # Someone else has removed it just now.
                await self.get(letter.about.id)
                raise

    async def newest_id(self) -> int:
        return (await self._bus.client.jetstream().stream_info(DEAD_LETTERS)).state.last_seq

    async def counts(self) -> dict[str, int]:
        """By service."""
        info = await self._bus.client.jetstream().stream_info(DEAD_LETTERS, "skybus.dlq.*")
        return {key.rpartition(".")[2]: n for key, n in (info.state.subjects or {}).items()}


def _letter(message: RawStreamMsg) -> Letter:
    service = (message.subject or "").rpartition(".")[2]
    return Letter.of(message.seq or 0, service, message.headers or {}, message.data or b"")


class Unhandled(Exception):
    """A cause in our own words, which are safe to show."""


def cause_of(error: BaseException) -> str:
    """What failed and where. The error's own text is left to the log: it may quote the message."""
    kind = type(error).__name__
    if isinstance(error, Unhandled):
        return str(error)
    if isinstance(error, ValidationError):
        # Deeper parts of a location may be keys that a user chose.
        faults = (f"{(e['loc'] or ['body'])[0]} ({e['type']})" for e in error.errors()[:3])
        return f"{kind}: {', '.join(faults)}"
    if state := getattr(getattr(error, "orig", error), "sqlstate", None):
        kind += f" (SQLSTATE {state})"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = PurePath(frame.filename)
        if any(part.startswith("skybus_") for part in path.parts):
            return f"{kind} in {frame.name} ({path.name}:{frame.lineno})"
    return kind
