"""How logs go out over HTTP: as text, or as records."""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import Header, Query
from fastapi.responses import StreamingResponse

from skybus_gateway.api.context import Call
from skybus_gateway.following import Follower, Gap, Output, Record, Source, State
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import ProvisionLog
from skybus_shared.contracts.managed import Journal, TaskAttempt
from skybus_shared.logtext import LogText, gap_in_words
from skybus_shared.runtime.bus import Bus
from skybus_shared.runtime.waiting import woken

RECORDS = "application/x-ndjson"
Index = Annotated[int | None, Query(ge=0, le=1_000_000)]
Tail = Annotated[int | None, Query(ge=0, le=2**31, description="Only each rank's last lines.")]
Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,18}(\.[0-9]{1,18})*$", description="Resume here.")
]
Accept = Annotated[str, Header(include_in_schema=False)]


class Stream(StreamingResponse):
    media_type = "text/plain"

    def __init__(self, content: AsyncIterator[bytes], media_type: str | None = None) -> None:
        headers = {"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
        super().__init__(content, headers=headers, media_type=media_type)


# For a route's decorator.
TEXT: dict[str, Any] = {"status_code": 200, "response_class": Stream}
TEXT_OR_RECORDS: dict[str, Any] = TEXT | {"responses": {200: {"content": {RECORDS: {}}}}}


def of_records(records: AsyncGenerator[Record, None], lone: int | None, accept: str = "") -> Stream:
    """The lines of the `lone` rank are not marked."""
    if RECORDS in accept:
        return Stream(_as_records(records), RECORDS)
    return Stream(_as_text(records, LogText(lone_rank=lone)))


def of_source(
    call: Call,
    source: Source,
    look: Callable[[], Awaitable[Source]],
    signal: tuple[str, str],
    *,
    follow: bool,
    tail: int | None,
) -> Stream:
    async def records() -> AsyncGenerator[Record, None]:
        follower = Follower(call.gateway.service.bus, call.caller, source, look, signal)
        if tail is not None:
            await follower.skip_to_tail(tail)
        async with aclosing(follower.records(follow=follow)) as found:
            async for record in found:
                yield record

    return of_records(records(), 0)


async def of_notes(
    bus: Bus,
    read: Callable[[int], Awaitable[ProvisionLog | Journal]],
    signal: tuple[str, str],
    *,
    follow: bool,
) -> Stream:
    first = await read(0)

    async def lines() -> AsyncIterator[bytes]:
        page = first
        async with bus.watching(*signal) as changed:
            while page.notes or (follow and not page.settled):
                yield "".join(
                    f"{n.time:%Y-%m-%d %H:%M:%S}Z {n.text}\n" for n in page.notes
                ).encode()
                if not page.notes:
                    await woken(changed, 2)
                page = await read(page.last)

    return Stream(lines())


async def _as_records(records: AsyncGenerator[Record, None]) -> AsyncIterator[bytes]:
    async with aclosing(records):
        try:
            async for record in records:
                yield json.dumps(_fields(record)).encode() + b"\n"
        except Refusal as refusal:
            yield json.dumps({"type": "error", "error": dict(refusal.problem)}).encode() + b"\n"


def _fields(record: Record) -> dict[str, Any]:
    match record:
        case Output():
            return {
                "type": "output",
                **vars(record),
                "data": base64.b64encode(record.data).decode(),
            }
        case State():
            kind = "end" if record.is_last else record.kind
            return {"type": kind, record.kind: record.value.model_dump(mode="json")}
        case Gap():
            return {"type": "gap", **vars(record)}
    return {"type": "idle"}


async def _as_text(records: AsyncGenerator[Record, None], text: LogText) -> AsyncIterator[bytes]:
    """An error breaks the connection, so that a short log is not taken for a whole one."""
    async with aclosing(records):
        async for record in records:
            match record:
                case Output():
                    yield text.feed(record.rank, record.data)
                case Gap():
                    yield text.remark(gap_in_words(record.rank, record.size, record.cause))
                case State(value=TaskAttempt() as ended) if ended.cause:
                    end = f"\n[skybus: attempt {ended.number}: {ended.outcome}: {ended.cause}]\n"
                    yield text.flush() + end.encode()
                case State(is_last=False):
                    pass
                case _:
                    yield text.flush()
        yield text.flush()
