"""Routes that list and count managed jobs. They come before `/jobs/{job_id}`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from skybus_gateway.api.context import Limit, PoolName, Reading
from skybus_gateway.api.selecting import Infra, Owner, Search, selection
from skybus_gateway.api.times import Moment
from skybus_gateway.routes.jobs import JobId
from skybus_gateway.routes.managed import Statuses, Words
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.managed import (
    JobFilters,
    JobSummary,
    ListManagedJobs,
    ManagedJob,
    SummariseManagedJobs,
)

router = APIRouter(prefix="/v1", tags=["managed jobs"])


async def _filters(
    call: Reading,
    search: Search = "",
    status: Statuses = None,
    owner: Owner = "",
    all_users: bool = False,
    skip_finished: bool = False,
    name: Words | None = None,
    pool: PoolName | None = None,
    parent: Annotated[JobId | None, Query(description="A schedule's or a job group's id.")] = None,
    infra: Infra = None,
    submitted_after: Moment | None = None,
    submitted_before: Moment | None = None,
    ended_after: Moment | None = None,
    deadline_at_risk: bool = False,
) -> JobFilters:
    return JobFilters(
        **call.caller.ownership(),
        only=selection(search, status, owner),
        all_users=all_users,
        skip_finished=skip_finished,
        name=name,
        pool=pool,
        parent=parent,
        infra=infra,
        submitted_after=submitted_after,
        submitted_before=submitted_before,
        ended_after=ended_after,
        deadline_at_risk=deadline_at_risk,
    )


Filters = Annotated[JobFilters, Depends(_filters)]


@router.get("/jobs")
async def list_managed_jobs(
    call: Reading, filters: Filters, after: JobId | None = None, limit: Limit = 200
) -> Page[ManagedJob]:
    """Newest first, one for each job, however many tasks it has. `search` also finds an id."""
    return await call.ask(ListManagedJobs(**dict(filters), after=after, limit=limit))


@router.get("/jobs/summary")
async def summarise_managed_jobs(call: Reading, filters: Filters) -> JobSummary:
    """How many jobs the list has with these filters, by status."""
    return await call.ask(SummariseManagedJobs(**dict(filters)))
