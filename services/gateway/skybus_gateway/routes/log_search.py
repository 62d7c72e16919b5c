"""Routes that search a job's output for some text."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Query
from pydantic import AfterValidator, Field

from skybus_gateway.api.context import Call, ClusterName, Limit, Reading
from skybus_gateway.api.streams import Index
from skybus_gateway.routes import jobs, managed
from skybus_gateway.routes.logs import check_rank
from skybus_gateway.task_logs import check_choice
from skybus_shared.contracts.base import Page
from skybus_shared.contracts.jobs import MAX_JOB_ID
from skybus_shared.contracts.logs import (
    MAX_SEARCH_CHARACTERS,
    LogHit,
    SearchLogs,
    SearchPosition,
    UnsearchedGap,
)

router = APIRouter(prefix="/v1", tags=["logs"])

_PAGE_SECONDS = 1
_POSITION = r"^([0-9]{1,9}\.){3}[0-9]{1,18}\.[01]$"

# Some tasks' uids by their numbers, from this one on, and the number to ask for next.
Tasks = Callable[[int], Awaitable[tuple[dict[int, str], int | None]]]


class SearchPage(Page[LogHit]):
    """A page takes about a second at most, so it may be empty and still have a `next`."""

    gaps: list[UnsearchedGap] = Field(description="What could not be searched.")


def _one_line(text: str) -> str:
    if "\n" in text or "\r" in text:
        raise ValueError("the text must be on one line, as each line is searched by itself")
    return text


Text = Annotated[
    str,
    Query(min_length=1, max_length=MAX_SEARCH_CHARACTERS, description="Not a pattern."),
    AfterValidator(_one_line),
]


@dataclass(frozen=True)
class Search:
    text: Text
    ignore_case: bool = False
    rank: Index = None
    after: Annotated[str | None, Query(pattern=_POSITION)] = None
    limit: Limit = 200


Asked = Annotated[Search, Depends()]


@router.get("/clusters/{name}/jobs/{job_id}/logs/search")
async def search_logs(
    call: Reading, name: ClusterName, job_id: jobs.JobChoice, asked: Asked
) -> SearchPage:
    """The lines that have the text, by attempt, rank and offset."""
    job = await jobs.get_job(call, name, job_id)
    check_rank(job, asked.rank)

    async def only(_: int) -> tuple[dict[int, str], None]:
        return {0: job.uid}, None

    return await _page(call, asked, None, only)


@router.get("/jobs/{job_id}/logs/search")
async def search_managed_logs(
    call: Reading,
    job_id: managed.JobChoice,
    asked: Asked,
    task: Annotated[managed.Words | None, Query(description="Its index or its name.")] = None,
    attempt: Annotated[int | None, Query(ge=1, le=MAX_JOB_ID)] = None,
) -> SearchPage:
    """The lines that have the text, by task, attempt, rank and offset."""
    job = await managed.get_managed_job(call, job_id)
    if task is None and job.tasks.total == 1:
        task = "0"

    async def tasks(first: int) -> tuple[dict[int, str], int | None]:
        if task is not None:
            one = (await managed.get_task(call, str(job.id), task)).task
            check_choice(one, asked.rank, attempt)
            return {one.index: one.uid}, None
        page = await managed.list_tasks(call, str(job.id), after=first - 1 if first else None)
        return {each.index: each.uid for each in page.items}, (
            int(page.next) + 1 if page.next else None
        )

    return await _page(call, asked, attempt, tasks)


async def _page(call: Call, asked: Search, attempt: int | None, tasks: Tasks) -> SearchPage:
    numbers = map(int, asked.after.split(".")) if asked.after else ()
    start = SearchPosition.model_validate(
        dict(zip(SearchPosition.model_fields, numbers, strict=False))
    )
    uids, next_task = await tasks(start.task)
    hits: list[LogHit] = []
    gaps: list[UnsearchedGap] = []
    ends_at = time.monotonic() + _PAGE_SECONDS
    while True:
        query = SearchLogs(
            **call.caller.ownership(),
            tasks=uids,
            attempt=attempt,
            rank=asked.rank,
            text=asked.text,
            ignore_case=asked.ignore_case,
            start=start,
            limit=asked.limit - len(hits),
        )
        found = await call.ask(query)
        hits, gaps = hits + found.hits, gaps + found.gaps
        if found.next is None and next_task is None:
            return SearchPage(items=hits, gaps=gaps)
        start = found.next or SearchPosition(task=next_task or 0)
        if not found.next or len(hits) >= asked.limit or time.monotonic() > ends_at:
            after = ".".join(str(int(number)) for number in dict(start).values())
            return SearchPage(items=hits, gaps=gaps, next=after)
