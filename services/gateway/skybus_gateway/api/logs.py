"""Routes that stream logs: a job's output, and a cluster's provisioning."""

import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query
from fastapi.responses import StreamingResponse

from skybus_gateway.api.context import ClusterName, Reading
from skybus_gateway.api.jobs import JobChoice, get_job
from skybus_gateway.following import End, Follower, Gap, Output, Record
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import CLUSTER_SIGNAL, ReadProvisionLog
from skybus_shared.contracts.jobs import Job
from skybus_shared.logtext import LogText, lone_rank
from skybus_shared.runtime.waiting import woken

router = APIRouter(prefix="/v1/clusters/{name}", tags=["logs"])

RECORDS = "application/x-ndjson"
Index = Annotated[int | None, Query(ge=0, le=1_000_000)]


class _Stream(StreamingResponse):
    media_type = "text/plain"

    def __init__(self, content: AsyncIterator[bytes], media_type: str | None = None) -> None:
        headers = {"X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
        super().__init__(content, headers=headers, media_type=media_type)


@router.get(
    "/jobs/{job_id}/logs",
    status_code=200,
    response_class=_Stream,
    responses={200: {"content": {RECORDS: {}}}},
)
async def read_logs(
    call: Reading,
    name: ClusterName,
    job_id: JobChoice,
    follow: bool = False,
    tail: Annotated[int | None, Query(ge=0, description="Only each rank's last lines.")] = None,
    rank: Index = None,
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}(\.[0-9]{1,18})*$", description="Resume here.")
    ] = None,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> _Stream:
    """The output as it was written; or, with `Accept: application/x-ndjson`, as records."""
    job = await get_job(call, name, job_id)
    follower = Follower(call.gateway.service.bus, call.caller, job, rank=rank, cursor=cursor)
    if tail is not None and cursor is None:
        await follower.skip_to_tail(tail)
    records = follower.records(follow=follow)
    if RECORDS in accept:
        return _Stream(_as_records(records), RECORDS)
    return _Stream(_as_text(records, LogText(lone_rank=lone_rank(rank, job.num_nodes))))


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
        case Job():
            return {"type": "job", "job": record.model_dump(mode="json")}
        case End():
            return {"type": "end", "job": record.job.model_dump(mode="json")}
        case Gap():
            return {"type": "gap", "rank": record.rank}
    return {"type": "idle"}


async def _as_text(records: AsyncGenerator[Record, None], text: LogText) -> AsyncIterator[bytes]:
    """An error breaks the connection, so that a short log is not taken for a whole one."""
    async with aclosing(records):
        async for record in records:
            if isinstance(record, Output):
                yield text.feed(record.rank, record.data)
            elif not isinstance(record, Job):
                yield text.flush()
            if isinstance(record, Gap):
                yield b"\n[skybus: some of rank %d's output may be missing here]\n" % record.rank


@router.get("/provision-log", status_code=200, response_class=_Stream)
async def read_provision_log(
    call: Reading, name: ClusterName, node: Index = None, follow: bool = False
) -> _Stream:
    """What was done to the cluster's machines, or to one of them. Node 0 is the head."""
    query = ReadProvisionLog(**call.caller.ownership(), name=name, node_index=node, after=0)
    first = await call.ask(query)

    async def lines() -> AsyncIterator[bytes]:
        page = first
        async with call.gateway.service.bus.watching(CLUSTER_SIGNAL, query.workspace) as changed:
            while page.notes or (follow and not page.settled):
                yield "".join(
                    f"{n.time:%Y-%m-%d %H:%M:%S}Z {n.text}\n" for n in page.notes
                ).encode()
                if not page.notes:
                    await woken(changed, 2)
                page = await call.ask(query.model_copy(update={"after": page.last}))

    return _Stream(lines())
