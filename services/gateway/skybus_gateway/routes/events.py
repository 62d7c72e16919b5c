"""Routes for events."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Header, Query, Request
from pydantic import AfterValidator, BaseModel, Field

from skybus_gateway.api.context import Administering, Reading, gateway_of
from skybus_gateway.api.streams import Stream
from skybus_gateway.api.times import Moment
from skybus_gateway.events import asyncapi, sse
from skybus_gateway.events.reading import EventReader, Position
from skybus_gateway.routes.server import VERSION
from skybus_shared.contracts.base import Refusal, now
from skybus_shared.contracts.events import types_matching_any
from skybus_shared.runtime.topology import PUBLIC_EVENTS

router = APIRouter(tags=["events"])

MAX_READERS = 100
_POSITION = r"^([0-9]{1,18}-[0-9]{1,18})?$"
_FRAME = {
    "type": "object",
    "description": "Each event of the stream.",
    "properties": {
        "event": {"enum": ["message", "gap", "problem", "end"]},
        "id": {"type": "string", "pattern": _POSITION},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_DAWN = datetime(2000, 1, 1, tzinfo=UTC)
_readers: set[object] = set()


class EventStream(Stream):
    media_type = sse.MEDIA_TYPE


class SubscriberAccess(BaseModel):
    url: str = Field(description="Of NATS, with a user who can only read events.")
    stream: str


def _known(patterns: list[str]) -> list[str]:
    return sorted(types_matching_any(patterns))


async def _seat(_: Reading) -> AsyncIterator[None]:
    if len(_readers) >= MAX_READERS:
        detail = f"This gateway already has {MAX_READERS} readers of events, which is its limit."
        raise Refusal("unavailable", detail, "Close one, or read from NATS.")
    _readers.add(seat := object())
    try:
        yield
    finally:
        _readers.remove(seat)


@router.get(
    "/v1/events",
    status_code=200,
    response_class=EventStream,
    responses={200: {"content": {sse.MEDIA_TYPE: {"schema": _FRAME}}}},
    dependencies=[Depends(_seat)],
)
async def stream_events(
    call: Reading,
    follow: Annotated[bool, Query(description="If false, it ends at the newest event.")] = True,
    types: Annotated[
        list[str],
        AfterValidator(_known),
        Query(alias="type", max_length=50, description="As `job.failed*`, or `cluster`."),
    ] = [],  # noqa: B006
    name: Annotated[
        str | None,
        Query(max_length=1000, description="Its name or id, or its cluster's, pool's or job's."),
    ] = None,
    owner: Annotated[str | None, Query(max_length=1000)] = None,
    all_workspaces: Annotated[bool, Query(description="All that the caller may read.")] = False,
    since: Moment | None = None,
    after: Annotated[str, Query(pattern=_POSITION, description="An `id` that it sent.")] = "",
    last_event_id: Annotated[str, Header(pattern=_POSITION, description="Overrides both.")] = "",
) -> EventStream:
    """CloudEvents as server-sent events. With no start: those to come, or else all that are kept.

    Besides them it sends events named `gap`, `problem` and `end`, and heartbeats.
    """
    start: Position | datetime | None = None if follow else _DAWN
    if position := last_event_id or after:
        start = Position.parse(position)
    elif since is not None:
        start = min(max(since, _DAWN), now())
    workspace = None if all_workspaces else call.caller.workspace
    choice = sse.Choice(frozenset(types) or None, workspace, owner, name)
    look = call.visit.take_over_rechecks()
    reader = EventReader(call.gateway.service.bus.client, start, follow=follow)
    stream = EventStream(sse.frames(reader.batches(), choice, look))
    stream.headers["Cache-Control"] = "no-store"
    return stream


@router.get("/v1/events/credentials")
async def get_subscriber_access(call: Administering) -> SubscriberAccess:
    """What an outside subscriber signs in to NATS with. It sees every workspace's events."""
    await call.visit.audit(call.gateway.service)
    if not (url := call.gateway.service.settings.subscriber_nats_url):
        hint = "Give your NATS a subscriber's account, and set SKYBUS_SUBSCRIBER_NATS_URL."
        raise Refusal("unsupported", "This server knows no credentials for subscribers.", hint)
    return SubscriberAccess(url=url, stream=PUBLIC_EVENTS)


@router.get("/v1/events/asyncapi")
async def get_asyncapi(_: Reading, request: Request) -> dict[str, Any]:
    """The AsyncAPI document. /asyncapi.json is the same, and needs no token."""
    return await _asyncapi(request)


@router.get("/asyncapi.json", include_in_schema=False)
async def _asyncapi(request: Request) -> dict[str, Any]:
    gateway = gateway_of(request)
    nats = urlsplit(gateway.service.settings.subscriber_nats_url or "nats://localhost:4222")
    own = request.url.scheme, request.url.netloc
    return asyncapi.document(VERSION, own, nats.netloc.rpartition("@")[2])
