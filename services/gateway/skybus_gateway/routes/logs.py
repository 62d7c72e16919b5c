"""Routes that stream a cluster's logs: a job's output, its provisioning, and its hooks."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from fastapi import APIRouter

from skybus_gateway.api import streams
from skybus_gateway.api.context import ClusterName, Reading
from skybus_gateway.api.streams import Accept, Cursor, Index, Stream, Tail
from skybus_gateway.following import Follower, Record, Source, State
from skybus_gateway.routes.jobs import JobChoice, get_job
from skybus_shared.contracts.base import Refusal
from skybus_shared.contracts.clusters import (
    CLUSTER_SIGNAL,
    HookRun,
    ListHookRuns,
    ProvisionLog,
    ReadProvisionLog,
)
from skybus_shared.contracts.jobs import JOB_SIGNAL, Job
from skybus_shared.logtext import lone_rank

router = APIRouter(prefix="/v1/clusters/{name}", tags=["logs"])


@router.get("/jobs/{job_id}/logs", **streams.TEXT_OR_RECORDS)
async def read_logs(
    call: Reading,
    name: ClusterName,
    job_id: JobChoice,
    follow: bool = False,
    tail: Tail = None,
    rank: Index = None,
    cursor: Cursor = None,
    accept: Accept = "",
) -> Stream:
    """The output as it was written; or, with `Accept: application/x-ndjson`, as records."""
    job = await get_job(call, name, job_id)
    check_rank(job, rank)

    async def look() -> Source:
        nonlocal job
        return _source(job := await get_job(call, name, job.uid))

    bus, signal = call.gateway.service.bus, (JOB_SIGNAL, job.uid)
    follower = Follower(bus, call.caller, _source(job), look, signal, rank=rank, cursor=cursor)
    if tail is not None and cursor is None:
        await follower.skip_to_tail(tail)

    async def records() -> AsyncGenerator[Record, None]:
        yield State("job", job)
        async with aclosing(follower.records(follow=follow)) as found:
            async for record in found:
                yield record
        yield State("job", job, is_last=True)

    return streams.of_records(records(), lone_rank(rank, job.num_nodes), accept)


def check_rank(job: Job, rank: int | None) -> None:
    if rank is not None and rank >= (ranks := max(job.ranks, job.num_nodes)):
        hint = f"Its ranks are 0 to {ranks - 1}."
        raise Refusal("not-found", f"Job {job.id} has no rank {rank}.", hint)


def _source(job: Job) -> Source:
    return Source(job.uid, job.attempt, range(job.ranks), job.status.is_final, State("job", job))


@router.get("/provision-log", **streams.TEXT)
async def read_provision_log(
    call: Reading, name: ClusterName, node: Index = None, follow: bool = False
) -> Stream:
    """What was done to the cluster's machines, or to one of them. Node 0 is the head."""

    async def read(after: int) -> ProvisionLog:
        asker = call.caller.ownership()
        return await call.ask(ReadProvisionLog(**asker, name=name, node_index=node, after=after))

    signal = CLUSTER_SIGNAL, call.caller.workspace
    return await streams.of_notes(call.gateway.service.bus, read, signal, follow=follow)


@router.get("/hook-log", **streams.TEXT)
async def read_hook_log(
    call: Reading, name: ClusterName, follow: bool = False, tail: Tail = None
) -> Stream:
    """The output of each run of its hooks so far, also once it is gone."""
    query = ListHookRuns(**call.caller.ownership(), name=name)
    runs, signal = (await call.ask(query)).items, (CLUSTER_SIGNAL, call.caller.workspace)

    def source(run: HookRun) -> Source:
        return Source(run.job_uid, run.attempt, [run.rank], run.ended)

    async def look(run: HookRun) -> Source:
        has_ended = run not in (await call.ask(query)).items
        return source(run.model_copy(update={"ended": has_ended}))

    async def records() -> AsyncGenerator[Record, None]:
        for run in runs:
            bus = call.gateway.service.bus
            follower = Follower(bus, call.caller, source(run), partial(look, run), signal)
            if tail is not None:
                await follower.skip_to_tail(tail)
            async with aclosing(follower.records(follow=follow)) as found:
                async for record in found:
                    yield record

    return streams.of_records(records(), None if any(run.rank for run in runs) else 0)
