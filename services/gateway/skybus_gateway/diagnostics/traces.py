"""One request's spans, and where its time went."""

from datetime import datetime

from pydantic import Field

from skybus_gateway.diagnostics.health import EVERYONE
from skybus_gateway.diagnostics.phases import Phase, phases_of, unfinished_step
from skybus_gateway.records import Kind, Request, RequestStatus
from skybus_shared.contracts.base import Model, now
from skybus_shared.contracts.diagnostics import Span
from skybus_shared.runtime import roll_call, spans
from skybus_shared.runtime.bus import Bus


class Trace(Model):
    request_id: str
    kind: Kind
    status: RequestStatus
    cluster_name: str | None
    trace_id: str | None
    started_at: datetime
    seconds: float = Field(description="The sum of its phases.")
    phases: list[Phase]
    unfinished: str | None = Field(description="A step that a node began, with no end known.")
    spans: list[Span] = Field(description="By their start. There are none once they have expired.")
    truncated: bool = Field(description="It had more spans than are kept.")


async def collect(bus: Bus) -> None:
    """Has the services store the spans that they hold."""
    await roll_call.call(bus, EVERYONE, "spans")


async def read(bus: Bus, request: Request) -> Trace:
    found, truncated = await spans.read(bus, request.trace_id) if request.trace_id else ([], False)
    found = sorted(_own(found, request.id), key=lambda span: span.started_at)
    phases = phases_of(found, (request.finished_at or now()).timestamp())
    return Trace(
        request_id=request.id,
        kind=request.kind,
        status=request.status,
        cluster_name=request.cluster_name,
        trace_id=request.trace_id,
        started_at=found[0].started_at if found else request.created_at,
        seconds=round(sum(phase.seconds for phase in phases), 6),
        phases=phases,
        unfinished=None if truncated else unfinished_step(found),
        spans=found,
        truncated=truncated,
    )


def _own(found: list[Span], request_id: str) -> list[Span]:
    """A caller that sends its own `traceparent` can put many requests in one trace."""
    children: dict[str | None, list[Span]] = {}
    for span in found:
        children.setdefault(span.parent_id, []).append(span)
    foreign = [span for span in found if span.details.get(spans.REQUEST, request_id) != request_id]
    for span in foreign:
        foreign += children.pop(span.id, [])
    foreign_ids = {span.id for span in foreign}
    return [span for span in found if span.id not in foreign_ids]
