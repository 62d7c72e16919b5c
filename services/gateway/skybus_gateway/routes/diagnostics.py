"""Routes for health, traces, dead letters and the support bundle."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from pydantic import Field

from skybus_gateway import store
from skybus_gateway.api.context import Administering, Call, ClusterName, Limit, Reading
from skybus_gateway.diagnostics import health, report, traces
from skybus_shared.contracts.base import Page, ServiceName
from skybus_shared.contracts.dead_letters import DeadLetter, Settled
from skybus_shared.contracts.jobs import MAX_JOB_ID
from skybus_shared.runtime import replaying
from skybus_shared.runtime.dead_letters import Shelf

router = APIRouter(prefix="/v1", tags=["diagnostics"])

LetterId = Annotated[int, Path(ge=1, le=2**62)]


class OpenedDeadLetter(DeadLetter):
    messages: list[Any] | None = Field(
        description="Its body, with all text masked but ids and names. None if it is not JSON."
    )


@router.get("/health")
async def get_health(call: Reading) -> health.Health:
    """Whether each service's work is moving, whichever process it is in."""
    return await health.check(call.gateway.service)


@router.get("/requests/{request_id}/trace")
async def get_trace(call: Reading, request_id: str) -> traces.Trace:
    """Where a request, and the job that it started, spent their time."""
    service = call.gateway.service
    async with service.connection() as db:
        request = await store.get(db, await store.resolve(db, call.caller, request_id))
    with service.bus.needed():
        await traces.collect(service.bus)
        return await traces.read(service.bus, request)


@router.get("/dead-letters")
async def list_dead_letters(
    call: Administering,
    service: ServiceName | None = None,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
    limit: Limit = 100,
) -> Page[DeadLetter]:
    """Messages that a service could not handle, oldest first."""
    bus, found = call.gateway.service.bus, []
    with bus.needed():
        async for letter in Shelf(bus).read(service, after=after):
            found.append(letter.about)
            if len(found) > limit:
                break
    return Page[DeadLetter].cut(found, limit, lambda last: str(last.id))


@router.get("/dead-letters/{letter_id}")
async def get_dead_letter(call: Administering, letter_id: LetterId) -> OpenedDeadLetter:
    """With the message, and why it failed."""
    bus = call.gateway.service.bus
    with bus.needed():
        letter = await Shelf(bus).get(letter_id)
    return OpenedDeadLetter(**dict(letter.about), messages=letter.shown())


@router.post("/dead-letters/{letter_id}/replay")
async def replay_dead_letter(call: Administering, letter_id: LetterId) -> Settled:
    """Have its service handle it now. If that fails, it stays. A request's command is refused."""
    return await _settle(call, letter_id, replay=True)


@router.delete("/dead-letters/{letter_id}")
async def discard_dead_letter(call: Administering, letter_id: LetterId) -> Settled:
    """Delete it, unhandled."""
    return await _settle(call, letter_id, replay=False)


async def _settle(call: Call, letter_id: int, *, replay: bool) -> Settled:
    return await replaying.settle(call.gateway.service.bus, call.caller, letter_id, replay=replay)


@router.get("/debug-report")
async def get_debug_report(
    call: Administering,
    cluster: ClusterName | None = None,
    job: Annotated[int | None, Query(ge=1, le=MAX_JOB_ID, description="A managed job.")] = None,
    request: Annotated[str | None, Query(max_length=32)] = None,
) -> report.Report:
    """What `skybus debug-dump` packs, masked. Naming some work leaves other work out."""
    await call.visit.audit(call.gateway.service)
    focus = report.Focus(cluster, job, request)
    return await report.Gathering(call.gateway.service, call.caller, focus).run()
